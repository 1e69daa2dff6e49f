"""Production traces, scored as their tallies are: one agent's results on a trace in one hour are a trial."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.lazy import lazy
from signaldb_core.models.production import MAX_SCORES_SHOWN, PREVIEW_CHARACTERS, TraceFilter, TraceScore
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.names import folded
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS, VERDICT_NAMES, Rule
from signaldb_core.scoring.tallies import as_production
from signaldb_core.times import DAY, HOUR

# A result that is further than this from the one before it lists its trace anew.
REACH_NS = 7 * DAY


class JudgedTraces:
    """Some traces' production results. Rows are positions in `rows.table`."""

    def __init__(self, results: pa.Table, rules: Mapping[str, Rule]) -> None:
        results = as_production(results)
        hour = pc.divide(results["time_ns"], HOUR).cast(pa.string())
        trials = pc.binary_join_element_wise(hour, results["trace_id"], results["agent"].fill_null(""), "/")
        self.rows = Rows(results.drop_columns("case_id").append_column("case_id", trials), rules)
        self._versions, version = arrays.encode(self.rows.table, "version")
        self._version = self.rows.earliest(version, self.rows.case, self.rows.units)[self.rows.case]

    def listed(self, wanted: TraceFilter, window: tuple[int, int]) -> Iterator[tuple[int, str, int]]:
        """The time, trace and row of the result that lists each trace: its first that is asked for."""
        rows, (trace_ids, trace) = self.rows, self.rows.traces
        hits = np.flatnonzero(
            self._matching(wanted) & (rows.time_ns >= window[0]) & (rows.time_ns <= window[1])
        )
        hits = hits[np.lexsort((rows.case[hits], rows.time_ns[hits], trace[hits]))]
        is_first = (np.diff(trace[hits], prepend=-1) != 0) | (
            np.diff(rows.time_ns[hits], prepend=0) > REACH_NS
        )
        return ((int(rows.time_ns[at]), trace_ids[trace[at]], at) for at in hits[is_first].tolist())

    def _matching(self, wanted: TraceFilter) -> Flags:
        rows = self.rows

        def in_trial(some: Flags) -> Flags:
            return (arrays.tally(rows.case, rows.units, some) > 0)[rows.case]

        own = found = np.ones(len(rows.case), np.bool_)
        if wanted.evaluator:
            own = rows.is_result & (rows.name == arrays.position(rows.names, wanted.evaluator))
            # A crash that left nothing to judge counts against the evaluators that would have judged it.
            found = own | (rows.crashed & ~in_trial(rows.is_result))
        if wanted.agent:
            found = found & arrays.equal_to(rows.table, "agent", wanted.agent)
        if wanted.version:
            found = found & (self._version == arrays.position(self._versions, wanted.version))
        if wanted.category:
            names, category = rows.categories
            is_wanted = np.array([*(folded(each) == folded(wanted.category) for each in names), False])
            found = found & is_wanted[category][rows.case]
        if wanted.failing:
            found = found & in_trial(rows.crashed | (own & (rows.verdict == FAIL)))
        if wanted.crashed:
            found = found & in_trial(rows.crashed)
        return found & in_trial(own & rows.errored) if wanted.errors else found

    @lazy
    def _of_traces(self) -> list[Ints]:
        return arrays.members(self.rows.traces[1], len(self.rows.traces[0]))

    def described(self, at: int, agent: str | None) -> dict[str, object]:
        """What results say of this row's trace, as a `ScoredTrace`'s fields: all agents', or one's."""
        rows = self.rows
        own = self._of_traces[rows.traces[1][at]]
        own = own[np.abs(rows.time_ns[own] - rows.time_ns[at]) <= REACH_NS]
        if agent:
            own = own[arrays.equal_to(rows.table.select(["agent"]).take(own), "agent", agent)]
        own = own[np.argsort(rows.time_ns[own], kind="stable")]
        judged = own[rows.is_result[own] & (rows.name[own] >= 0)]
        verdicts, crashed = rows.verdict[judged], rows.crashed[own].any()
        judged = judged[np.lexsort((rows.name[judged], ~rows.errored[judged], verdicts != FAIL))]
        names, category = rows.categories
        overall = FAIL if crashed or FAIL in verdicts else PASS if PASS in verdicts else NO_VERDICT
        texts = rows.table.select(["task_error", "input", "output"]).take(own)
        return {
            "agent": rows.table["agent"][at].as_py(),
            "version": _first(self._versions, self._version[[at, *own]]),
            "category": _first(names, category[rows.case[[at, *own]]]),
            "verdict": VERDICT_NAMES[overall],
            "results": list(map(self._score, judged[:MAX_SCORES_SHOWN].tolist())),
            "total_results": len(judged),
        } | {
            name: preview(next(iter(texts[name].drop_null().to_pylist()), None))
            for name in texts.column_names
        }

    def _score(self, at: int) -> TraceScore:
        rows = self.rows
        said = {name: rows.table[name][at].as_py() for name in ("name", "label", "error", "explanation")}
        return TraceScore(
            name=said["name"],
            verdict=VERDICT_NAMES[rows.verdict[at]],
            corrected=bool(rows.corrected[at]) or None,
            score=arrays.known(rows.score[at]),
            label=preview(said["label"]),
            error=preview(said["error"]) if rows.errored[at] else None,
            explanation=preview(said["explanation"]),
            span_id=rows.table["span_id"][at].as_py(),
        )


def preview(text: str | None) -> str | None:
    return text if text is None or len(text) <= PREVIEW_CHARACTERS else f"{text[:PREVIEW_CHARACTERS]}…"


def _first(texts: list[str], codes: Ints) -> str | None:
    return next((texts[code] for code in codes.tolist() if code >= 0), None)
