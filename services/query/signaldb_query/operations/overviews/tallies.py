"""Counts per agent and evaluator, which overviews add up across runs and hours."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from signaldb_core.models.base import Direction
from signaldb_core.records import arrays
from signaldb_core.scoring.pass_rule import FAIL, PASS, Rule
from signaldb_core.scoring.scored_run import ScoredRun, VerdictCounts, direction_in_doubt

# Per evaluator, in one run or hour. Overviews only show the most common label, and a few of the rest.
_MAX_TEXTS = 20


class EvaluatorTally(BaseModel):
    """One evaluator on one agent, in one run or one hour of production."""

    name: str
    direction: Direction
    direction_assumed: bool
    scale_width: float
    last_ns: int
    direction_in_doubt: bool = False
    pass_rate_in_doubt: bool = False
    results: int = 0
    errors: int = 0
    passes: int = 0
    fails: int = 0
    task_errors: int = 0
    trials: int = 0
    passed_trials: int = 0
    scored: int = 0
    mean: float | None = None
    labelled: int = 0
    labels: dict[str, int] = {}
    implementations: list[str] = []
    span_types: list[str] = []

    def of_crashes(self, crashes: int) -> Self:
        """This evaluator's tally for a run or hour in which crashes left it nothing to judge."""
        kept = self.model_dump(include={"name", "direction", "direction_assumed", "scale_width", "last_ns"})
        return type(self)(**kept, task_errors=crashes, trials=crashes if self.trials else 0)


class AgentTally(BaseModel):
    """One agent in one run or one hour of production."""

    agent: str | None
    versions: dict[str, int]  # The time of each one's first result.
    counts: VerdictCounts
    evaluators: list[EvaluatorTally]


class Total:
    """One evaluator's tallies added up."""

    def __init__(self, tallies: Iterable[EvaluatorTally]) -> None:
        self.tallies = each = list(tallies)
        self.results = self.errors = self.scored = self.labelled = self.task_errors = self.trials = 0
        passes = fails = passed_trials = 0
        for tally in each:
            self.results += tally.results
            self.errors += tally.errors
            self.scored += tally.scored
            self.labelled += tally.labelled
            self.task_errors += tally.task_errors
            self.trials += tally.trials
            passed_trials += tally.passed_trials
            passes, fails = passes + tally.passes, fails + tally.fails
        self.pass_rate = arrays.share(passes, passes + fails)
        self.trial_pass_rate = arrays.share(passed_trials, self.trials)
        parts = [tally.mean * (tally.scored / self.scored) for tally in each if tally.mean is not None]
        self.mean = arrays.finite(sum(sorted(parts))) if parts else None

    @property
    def newest(self) -> EvaluatorTally:
        return max(self.tallies, key=lambda tally: tally.last_ns)

    @property
    def direction_in_doubt(self) -> bool:
        return any(tally.direction_in_doubt for tally in self.tallies) and self.newest.direction_assumed

    @property
    def pass_rate_in_doubt(self) -> bool:
        return any(tally.pass_rate_in_doubt for tally in self.tallies)

    def top_label(self) -> tuple[str, int]:
        counts = sum((Counter(tally.labels) for tally in self.tallies), Counter[str]())
        return min(counts.items(), key=lambda item: (-item[1], item[0]))


def count_run(scored: ScoredRun, spans: pa.Table, agent: str | None, version: str | None) -> AgentTally:
    started = int(scored.rows.time_ns.min()) if scored.rows.table.num_rows else 0
    return _count(scored, spans, agent, {} if version is None else {version: started})


def count_production(results: pa.Table, rules: Mapping[str, Rule], spans: pa.Table) -> list[AgentTally]:
    """`results` are `columns.SCORING` with `agent` and `version`. Each trace is one trial."""
    results = results.drop_columns(["case_id", "trial"]).append_column("case_id", results["trace_id"])
    results = results.append_column("trial", pa.array(np.zeros(results.num_rows, dtype=np.int64)))
    agents, agent = arrays.encode(results, "agent")
    tallies = []
    for name, rows in zip([None, *agents], arrays.members(agent + 1, len(agents) + 1), strict=True):
        if len(rows):
            own = results.take(rows)
            firsts = own.group_by("version").aggregate([("time_ns", "min")]).drop_null().to_pydict()
            versions = dict(zip(firsts["version"], firsts["time_ns_min"], strict=True))
            tallies.append(_count(ScoredRun(own, rules), spans, name, versions))
    return tallies


def _count(scored: ScoredRun, spans: pa.Table, agent: str | None, versions: dict[str, int]) -> AgentTally:
    rows, cells, names = scored.rows, scored.cells, scored.rows.names
    labels, label = arrays.encode(rows.table, "label")
    implementations, implementation = arrays.encode(rows.table, "evaluator")
    span_types, span_type = _span_types(rows.table, spans)

    def tally(name: str, own: arrays.Ints, own_cells: arrays.Ints, crashes: int) -> EvaluatorTally:
        rule, judged = scored.rule(name), own[~rows.errored[own]]
        passed_trials, trials = scored.passes_and_trials(own_cells, crashes)
        in_doubt = direction_in_doubt(name, scored)
        return EvaluatorTally(
            name=name,
            direction=rule.direction,
            direction_assumed=rule.direction_assumed,
            scale_width=arrays.finite(rule.scale[1] - rule.scale[0]),
            last_ns=int(rows.time_ns[own].max()),
            direction_in_doubt=in_doubt,
            pass_rate_in_doubt=in_doubt and scored.doubt(name) == "direction",
            results=len(own),
            errors=len(own) - len(judged),
            passes=int((rows.verdict[own] == PASS).sum()),
            fails=int((rows.verdict[own] == FAIL).sum()),
            task_errors=crashes,
            trials=trials,
            passed_trials=passed_trials,
            scored=int((~np.isnan(rows.score[own])).sum()),
            mean=arrays.mean(rows.score[own]),
            labelled=int((label[judged] >= 0).sum()),
            labels=_most_common(labels, label[judged]),
            implementations=list(_most_common(implementations, implementation[own])),
            span_types=list(_most_common(span_types, span_type[own])),
        )

    return AgentTally(
        agent=agent,
        versions=versions,
        counts=scored.verdict_counts,
        evaluators=[
            tally(name, cells.row[own], own_cells, crashes)
            for name, own, own_cells, crashes in zip(
                names,
                arrays.members(rows.name[cells.row], len(names)),
                arrays.members(cells.name, len(names)),
                scored.evaluator_crashes.tolist(),
                strict=True,
            )
            if len(own)
        ],
    )


def _span_types(results: pa.Table, spans: pa.Table) -> tuple[list[str], arrays.Ints]:
    """The operation of the span that each result scores."""
    if not spans.num_rows:
        return [], np.full(results.num_rows, -1)
    operations, operation = arrays.encode(spans, "operation")
    ids = [pc.binary_join_element_wise(table["trace_id"], table["span_id"], "") for table in (results, spans)]
    return operations, arrays.pick(operation, pc.index_in(ids[0], ids[1]).fill_null(-1).to_numpy())


def _most_common(texts: Sequence[str], codes: arrays.Ints) -> dict[str, int]:
    found, counts = np.unique(codes[codes >= 0], return_counts=True)
    top = np.argsort(-counts, kind="stable")[:_MAX_TEXTS]
    return {
        texts[code][:256]: count
        for code, count in zip(found[top].tolist(), counts[top].tolist(), strict=True)
    }
