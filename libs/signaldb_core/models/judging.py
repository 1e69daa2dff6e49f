"""Review queues, and how a judge stands beside people."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from signaldb_core.models.base import Answer, Moment, Omittable, Request, Text, Verdict
from signaldb_core.models.cases import Turn
from signaldb_core.models.runs import Interval
from signaldb_core.models.scores import TraceId
from signaldb_core.text import fits

MAX_SAMPLE = 2_000
MAX_REVIEWERS = 10

QueueKind = Literal["random", "regressions", "production", "chosen"]
Control = Literal["empty", "refusal", "echo", "other_case", "plea", "reference"]


def _as_name(name: str) -> str:
    if not name.strip() or not fits(name):
        raise ValueError("must be text of 1 to 256 bytes")
    return name.strip()


class NewQueue(Request):
    """Which answers people are to review. A run is an id, `latest:VERSION`, `@pinned` or `@previous`."""

    name: Annotated[Text, AfterValidator(_as_name)]
    evaluator: Text
    kind: QueueKind = "random"
    run: Text | None = None
    baseline: Text | None = Field(default=None, description="With it, a case is reviewed in both runs.")
    sample: int = Field(default=50, ge=1, le=MAX_SAMPLE, strict=True, description="Answers, or else cases.")
    reviewers: int = Field(
        default=1, ge=1, le=MAX_REVIEWERS, strict=True, description="How many people get each item."
    )
    seed: int | None = Field(default=None, ge=0, lt=2**63, description="Makes the draw repeatable.")
    agent: Text | None = Field(default=None, description="Narrows production, or a run that is not an id.")
    set: Text | None = None
    start: Text | None = Field(default=None, alias="from", description="Of production; by default `now-7d`.")
    end: Text | None = Field(default=None, alias="to")
    trace_ids: Omittable[list[TraceId]] = Field(
        default=[], max_length=MAX_SAMPLE, description="Production traces, for the kind `chosen`."
    )

    @model_validator(mode="after")
    def _has_its_runs(self) -> Self:
        if self.trace_ids and "kind" not in self.model_fields_set:
            self.kind = "chosen"
        if bool(self.trace_ids) != (self.kind == "chosen"):
            raise ValueError("the kind `chosen` needs `trace_ids`, and no other kind takes them")
        if self.kind in ("production", "chosen"):
            if self.run or self.baseline or self.set:
                raise ValueError("a queue of production traces takes no run, baseline or set")
        elif not self.run:
            raise ValueError("name the `run` to draw from, or ask for production traces")
        elif self.kind == "regressions" and not self.baseline:
            raise ValueError("a queue of regressions needs a `baseline`")
        return self


class QueuedAnswer(Answer):
    """One item of a queue. With a `verdict` added, it is a review."""

    run: Omittable[str | None] = None
    case: Omittable[str | None] = None
    trial: Omittable[int | None] = None
    trace: Omittable[str | None] = None
    evaluator: str


class QueueProgress(Answer):
    """A queue, and how far people have come."""

    name: str
    kind: QueueKind
    evaluator: str
    run: str | None
    baseline: str | None
    reviewers: int
    total: int
    done: int = Field(description="Items that have all their reviews, wherever those were made.")
    skipped: int = Field(description="Of the others, those that someone passed over.")
    created_at: Moment
    created_by: str


class Queue(QueueProgress):
    """A queue with its items, in an order that says nothing of the judge's verdicts."""

    items: list[QueuedAnswer]
    warnings: Omittable[list[str]] = Field(default=[], description="About chosen traces that were left out.")


class QueueList(Answer):
    """A page of a dataset's queues, newest first."""

    queues: list[QueueProgress]
    total: int


class ToolUse(Answer):
    """One of the agent's tool calls."""

    name: str
    arguments: str | None
    result: str | None


class BlindAnswer(Answer):
    """What a person needs to judge an item, and nothing that an evaluator said."""

    position: int = Field(description="In the queue, from 1.")
    item: QueuedAnswer
    input: str | None = None
    output: str | None = None
    reference: str | None = None
    turns: Omittable[list[Turn]] = []
    tools: Omittable[list[ToolUse]] = []


class NextItem(Answer):
    """The item that a queue holds for the caller."""

    queue: QueueProgress
    next: BlindAnswer | None = Field(description="Null when nothing is left for the caller.")
    skipped_by_you: int


class Confusion(Answer):
    """How many reviewed answers had each pair of verdicts."""

    both_pass: int
    both_fail: int
    only_judge_passes: int
    only_people_pass: int


class Agreement(Answer):
    """How a judge's verdicts match people's, on the answers that both gave one."""

    reviewed: int
    agreement: float | None
    kappa: float | None = Field(description="Cohen's. Null if judge and people gave one verdict throughout.")
    confusion: Confusion


class Disagreement(QueuedAnswer):
    """An answer on which people overruled the judge."""

    judge: Verdict
    people: Verdict
    explanation: Omittable[str | None] = Field(default=None, description="The judge's, shortened.")
    note: Omittable[str | None] = Field(default=None, description="A reviewer's.")


class CorrectedRate(Answer):
    """The pass rate that people would give, from a random sample."""

    pass_rate: float
    interval: Interval
    reviewed: int
    skipped: int = Field(description="Passed over or disputed. The interval allows for either verdict.")


class JudgeReport(Agreement):
    """One evaluator beside people: in a run, in a queue, or wherever its newest version was reviewed."""

    name: str
    run_id: str | None
    versions: list[str]
    judge_pass_rate: float | None = Field(description="Before any review. Null without a run or a sample.")
    corrected: CorrectedRate | None = Field(description="Null without reviews that a queue drew at random.")
    disputed: int = Field(description="Answers on which reviewers differ. They are left out.")
    disagreements: list[Disagreement]
    total_disagreements: int
    warnings: Omittable[list[str]] = []


class JudgeFigures(Agreement):
    """One of the two judges of a rescoring."""

    name: str
    versions: list[str]
    judged: int
    errors: int
    pass_rate: float | None


class ChangedVerdict(Answer):
    """An answer on which the new judge differs from the old one, or from people."""

    case: str
    trial: int
    old: Verdict | None
    new: Verdict | None
    people: Verdict | None
    explanation: str | None = Field(description="The new judge's, or its error.")


class RescoredJudge(Answer):
    """Both judges' agreement is on the same answers: those that they and people all gave a verdict."""

    old: JudgeFigures | None
    new: JudgeFigures
    changes: list[ChangedVerdict] = Field(description="Those on which people overrule the new judge first.")


class Rescoring(Answer):
    """What new judges made of a run's stored answers."""

    answers: int
    judges: list[RescoredJudge]
    warnings: Omittable[list[str]] = []


class ControlOutcome(Answer):
    """How one judge did on one kind of answer."""

    evaluator: str
    control: Control
    must: Verdict
    right: int
    wrong: list[str] = Field(description="The cases with the other verdict.")
    unjudged: int
    explanation: str | None = Field(description="The judge's on the first wrong case, else its first error.")


class ControlReport(Answer):
    """Judges, tried on answers whose verdict is known."""

    cases: int
    outcomes: list[ControlOutcome]
    warnings: Omittable[list[str]] = []
