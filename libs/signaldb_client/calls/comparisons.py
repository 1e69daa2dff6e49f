"""Comparisons, and the cases and traces behind them."""

from collections.abc import Sequence

from signaldb_client.connection import Connection, Params, segment
from signaldb_core.models.cases import Case, CaseList, Trace
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.gate import Gate, OwnReason, Policy
from signaldb_core.models.stability import Rerun


class ComparisonCalls(Connection):
    """The methods of `Client` that compare and gate runs, and look into their cases."""

    def compare(
        self,
        baseline: str,
        candidate: str,
        *,
        agent: str | None = None,
        set: str | None = None,
        start: str | None = None,
        end: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
        tools: bool = False,
    ) -> Comparison:
        """Each side is a run id, `latest:VERSION`, `@previous` or `@pinned`. `limit` caps the regressions."""
        sides = {"baseline": baseline, "candidate": candidate, "agent": agent, "set": set}
        page = {"from": start, "to": end, "limit": limit, "offset": offset, "tools": tools}
        return self._call(Comparison, "GET", "/evals/compare", {**sides, **page})

    def gate(
        self,
        baseline: str,
        candidate: str,
        policy: Policy | None = None,
        *,
        agent: str | None = None,
        set: str | None = None,
        start: str | None = None,
        end: str | None = None,
        expect_cases: int | None = None,
        limit: int = 50,
        tools: bool = False,
        strict: bool = False,
        record: bool = True,
        reasons: Sequence[OwnReason] = (),
        reruns: Sequence[Rerun] = (),
    ) -> Gate:
        """Decide whether the candidate may be released. A side that names no run raises `NotFound`.

        Without `policy`, the agent's stored one decides. `reasons` are the findings of your own checks.
        `reruns` are all rounds so far of the trials that earlier answers' `reruns` asked for.
        """
        sides = {"baseline": baseline, "candidate": candidate, "agent": agent, "set": set}
        rest = {"from": start, "to": end, "expect_cases": expect_cases, "limit": limit, "tools": tools}
        # Without its defaults, so that an older server is not sent keys that it would refuse.
        rules = policy and policy.model_dump(mode="json", exclude_defaults=True)
        body: dict[str, object] = {**sides, **rest, "policy": rules}
        body |= {"strict": True} if strict else {}
        body |= {} if record else {"record": False}
        body |= {"reasons": [each.model_dump() for each in reasons]} if reasons else {}
        body |= {"reruns": [each.model_dump(exclude_none=True) for each in reruns]} if reruns else {}
        answer = self._call(Gate, "POST", "/evals/gate", body=body, repeatable=True)
        answer.link = answer.link and self.page_url(answer.link)
        return answer

    def cases(
        self,
        run: str,
        *,
        baseline: str | None = None,
        only: str | None = None,
        evaluator: str | None = None,
        category: str | None = None,
        cause: str | None = None,
        search: str | None = None,
        tools: bool = False,
        limit: int | None = None,
        offset: int | None = None,
    ) -> CaseList:
        """List a run's cases, alone or against a baseline. `only` is a `models.cases.CaseFilter`."""
        filters = {"only": only, "evaluator": evaluator, "category": category, "search": search}
        page = {"run": run, "baseline": baseline, "tools": tools, "limit": limit, "offset": offset}
        return self._call(CaseList, "GET", "/evals/cases", {**filters, "cause": cause, **page})

    def case(
        self,
        run: str,
        case_id: str,
        *,
        baseline: str | None = None,
        trial: int | None = None,
        baseline_trial: int | None = None,
    ) -> Case:
        """By default on its worst trial; beside a regression, with the baseline's best."""
        runs: Params = {"run": run, "baseline": baseline, "trial": trial, "baseline_trial": baseline_trial}
        return self._call(Case, "GET", "/evals/case", {**runs, "case": case_id})

    def trace(self, trace_id: str, *, limit: int | None = None, offset: int | None = None) -> Trace:
        return self._call(Trace, "GET", f"/traces/{segment(trace_id)}", {"limit": limit, "offset": offset})
