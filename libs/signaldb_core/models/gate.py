"""A release gate's policy and its answer."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from signaldb_core.models.base import Answer, Omittable, Request, Text
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.stability import MAX_RERUNS, Rerun, RerunPlan

Decision = Literal["error", "fail", "inconclusive", "pass"]

# In the order in which they decide.
EXIT_CODES: Mapping[Decision, int] = {"error": 2, "fail": 1, "inconclusive": 3, "pass": 0}
MAX_REASON_CASES = 100
CHANGED_BY_REVIEWS = "Reviews changed the decision"  # How that note starts.
_DECIDED = ("decision", "exit_code", "reasons")


def _is_number(value: object) -> object:
    if isinstance(value, bool | str):
        raise ValueError("must be a number")
    return value


def _as_id(value: object) -> object:
    """Case ids are often numbers, and a results file reads those as text too."""
    return str(value) if type(value) is int else value


_NUMBER = BeforeValidator(_is_number)
Share = Annotated[float, Field(ge=0, le=1), _NUMBER]
Percent = Annotated[float, Field(ge=0), _NUMBER]
Count = Annotated[int, Field(ge=0, lt=2**63), _NUMBER]


class Policy(Request):
    """What a gate lets through. Sizes of drops are shares of the evaluator's scale."""

    alpha: Annotated[float, Field(ge=1e-9, lt=1), _NUMBER] = Field(
        default=0.05, description="The level of the tests."
    )
    min_effect: Share = Field(
        default=0.01, description="The smallest drop that fails, as a share of the scale."
    )
    review_drop: Share = Field(
        default=0.05, description="The drop that needs a review even if it may be noise."
    )
    min_cases: Count = Field(default=5, description="The judged cases that the runs must share.")
    max_error_rate: Share = Field(
        default=0.10, description="The share of an evaluator's trials that may be lost."
    )
    max_missing_cases: Count = Field(
        default=0, description="How many of the baseline's cases may be left out."
    )
    max_broken_cases: Count = Field(
        default=0, description="How many more cases history or reruns may show to be broken than fixed."
    )
    max_p95_latency_increase_pct: Percent | None = Field(
        default=None, description="A hard limit. Left unset it is 50, with an allowance for noise."
    )
    max_cost_increase_pct: Percent | None = Field(
        default=None, description="A hard limit. Left unset it is 25, with an allowance for noise."
    )
    max_tokens_increase_pct: Percent | None = Field(default=None, description="A hard limit.")
    max_pass_rate_drop: Share | None = Field(default=None, description="A hard limit for each evaluator.")
    max_regressions: Count | None = Field(default=None, description="A hard limit on cases that regress.")
    min_judge_kappa: Share | None = Field(
        default=None, description="The kappa with people's reviews under which a judge cannot be trusted."
    )
    must_pass: list[Annotated[Text, BeforeValidator(_as_id)]] = Field(
        default=[],
        max_length=10_000,
        description="Case ids, categories or tags that must pass in every trial.",
    )
    must_call: dict[Text, Annotated[list[Text], Field(min_length=1, max_length=100)]] = Field(
        default={}, max_length=1_000, description="By case id, category or tag, the tools that it must call."
    )
    require_same_versions: StrictBool = Field(
        default=False, description="Refuse runs whose sets or evaluators differ in version."
    )
    check_inputs: StrictBool = Field(
        default=True, description="Refuse runs whose inputs show that the same ids are different cases."
    )
    evaluators: dict[Text, EvaluatorSettings] = Field(
        default={}, max_length=1_000, description="Evaluators' settings, laid over the dataset's."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, policy: object) -> object:
        if isinstance(policy, dict):
            _refuse_unknown_keys(policy, cls, "")
            evaluators = policy.get("evaluators")
            for name, settings in evaluators.items() if isinstance(evaluators, dict) else ():
                if isinstance(settings, dict):
                    _refuse_unknown_keys(settings, EvaluatorSettings, f" for the evaluator {name[:60]!r}")
        return policy

    def strict(self) -> Self:
        """For deterministic suites: no case may regress."""
        return self.model_copy(update={"max_regressions": 0})


def _refuse_unknown_keys(given: Mapping[str, object], model: type[Request], place: str) -> None:
    if unknown := [key for key in given if key not in model.model_fields]:
        raise ValueError(
            f"unknown key {unknown[0][:60]!r}{place}; the valid keys are {', '.join(model.model_fields)}"
        )


class PolicySource(Answer):
    """Which policy decided: one that came with the request, else the agent's stored one, else the default."""

    kind: Literal["request", "stored", "default"]
    agent: Omittable[str | None] = Field(default=None, description="Whose stored policy it is.")
    revision: Omittable[str | None] = None
    strict: bool = Field(default=False, description="The request also let no case regress.")


class OwnReason(Request):
    """What a check of the caller's own has found. It can hold a candidate back, but never let one through."""

    gate: Annotated[Text, Field(min_length=1, max_length=100)]
    decision: Literal["fail", "inconclusive"]
    detail: Annotated[Text, Field(max_length=10_000)]


class GateRequest(Request):
    """Each side is a run id, `latest:VERSION`, `@previous` or `@pinned`."""

    baseline: Text
    candidate: Text
    policy: Policy | None = Field(default=None, description="In place of the agent's stored policy.")
    strict: StrictBool = Field(default=False, description="Whatever the policy, let no case regress.")
    record: StrictBool = Field(default=True, description="Keep the decision, if the key may upload.")
    reasons: list[OwnReason] = Field(default=[], max_length=1_000)
    agent: Text | None = Field(default=None, description="With `set`, narrows a side that is not an id.")
    set: Text | None = None
    start: Text | None = Field(default=None, alias="from", description="For `latest:`; by default `now-30d`.")
    end: Text | None = Field(default=None, alias="to")
    expect_cases: Count | None = Field(default=None, description="A candidate with fewer is an `error`.")
    limit: int = Field(default=50, ge=0, le=10_000, description="Caps the comparison's lists of cases.")
    tools: bool = Field(default=False, description="Mark the regressions' tool calls. Needs `traces:read`.")
    reruns: list[Rerun] = Field(
        default=[], max_length=MAX_RERUNS, description="Fresh trials of flipped cases: all rounds so far."
    )


class Reason(Answer):
    """One thing that keeps the candidate from passing."""

    gate: str = Field(description="The check that tripped: a policy key where there is one.")
    decision: Decision = Field(description="What this reason alone would decide.")
    detail: str
    cases: list[str] = Field(
        default=[], description=f"Worst first: up to `limit`, or {MAX_REASON_CASES} if that is more."
    )
    total_cases: int = 0


class Gate(Answer):
    """Whether the candidate may be released, and why not."""

    model_config = ConfigDict(
        json_schema_extra={
            "oneOf": [
                {
                    "properties": {
                        "decision": {"const": decision},
                        "exit_code": {"const": code},
                        "reasons": {"minItems": 1} if code else {"maxItems": 0},
                    }
                }
                for decision, code in EXIT_CODES.items()
            ]
        }
    )

    schema_version: str = "1.0"
    decision: Decision
    exit_code: int
    reasons: list[Reason] = Field(description="Those that decided come first.")
    notes: list[str] = Field(description="The comparison's warnings are among them.")
    policy: Policy | None = Field(description="Null when it could not be read.")
    policy_source: Omittable[PolicySource | None] = None
    recorded: bool = Field(default=False, description="The decision is kept with the candidate run.")
    comparison: Comparison | None = Field(description="Null when there were not two runs to compare.")
    link: Omittable[str | None] = Field(
        default=None, description="Two stored runs' page. The server gives a path, and the client a full URL."
    )
    decision_without_reviews: Omittable[Decision | None] = Field(
        default=None, description="On the judges' verdicts alone. Left out if reviews changed none."
    )
    reruns: Omittable[RerunPlan | None] = Field(default=None, description="Left out if no verdict flipped.")

    @classmethod
    def decide(
        cls, reasons: list[Reason], notes: list[str], policy: Policy | None, comparison: Comparison | None
    ) -> Self:
        reasons = sorted(reasons, key=lambda reason: list(EXIT_CODES).index(reason.decision))
        decision: Decision = reasons[0].decision if reasons else "pass"
        return cls(
            decision=decision,
            exit_code=EXIT_CODES[decision],
            reasons=reasons,
            notes=notes,
            policy=policy,
            comparison=comparison,
        )

    def with_reasons(self, own: Sequence[OwnReason]) -> Self:
        """Decided anew, so that no report says `pass` beside a check that failed."""
        whole = self.decide([*self.reasons, *(Reason(**dict(each)) for each in own)], [], None, None)
        update = {name: getattr(whole, name) for name in _DECIDED}
        if by_judges := self.decision_without_reviews:
            worst = min([by_judges, *(each.decision for each in own)], key=list(EXIT_CODES).index)
            update["decision_without_reviews"] = worst
            if worst == whole.decision:
                update["notes"] = [note for note in self.notes if not note.startswith(CHANGED_BY_REVIEWS)]
        return self.model_copy(update=update)

    @classmethod
    def refusal(cls, gate: str, detail: str, policy: Policy | None = None) -> Self:
        """The answer when nothing could be compared: a bad policy, an unknown run, no server."""
        return cls.decide([Reason(gate=gate, decision="error", detail=detail)], [], policy, None)
