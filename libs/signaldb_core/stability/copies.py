"""Refuses reruns that would count trials again: a copy, a file that was added to, or a cache's answers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import BadData
from signaldb_core.records import columns

_MARKS = pa.schema([columns.RESULTS.field(name) for name in ("case_id", "trial", "trace_id", "latency_ms")])
_TELLING_DIGITS = 4  # Fresh trials match in so many about once in 10,000.


class _Marks(NamedTuple):
    """What fresh trials change."""

    latencies: set[tuple[str, float]]  # With their cases.
    traces: dict[tuple[str, str], float | None]  # By case and trace id, the latency.
    reused: set[str]  # Trace ids of several trials.

    @classmethod
    def of(cls, results: pa.Table) -> Self:
        rows = set(zip(*results.select(_MARKS.names).to_pydict().values(), strict=True))
        trials = Counter(trace for _, _, trace in {row[:3] for row in rows} if trace)
        by_latency = sorted(rows, key=lambda row: row[3] or 0)
        return cls(
            latencies={(case, latency) for case, _, _, latency in rows if latency},
            traces={(case, trace): latency for case, _, trace, latency in by_latency if trace},
            reused={trace for trace, count in trials.items() if count > 1},
        )


def refuse_copies(baseline: pa.Table, candidate: pa.Table, rounds: Sequence[pa.Table]) -> None:
    if not rounds:
        return
    given = pa.concat_tables(rounds)
    old, new = (_Marks.of(_touching(run, given)) for run in (baseline, candidate))
    fresh = [_Marks.of(each) for each in rounds]
    # What both runs have, or several trials, the harness gives every time.
    fixed_latencies = old.latencies & new.latencies
    fixed_traces = {trace for _, trace in old.traces} & {trace for _, trace in new.traces}
    fixed_traces.update(*(marks.reused for marks in (old, new, *fresh)))

    traces, latencies = old.traces | new.traces, old.latencies | new.latencies
    earlier = [run.latencies for run in (old, new) if _is_telling(run.latencies - fixed_latencies)]
    for own in fresh:
        telling = _is_telling(own.latencies - fixed_latencies)
        same_trace = any(
            key in traces and key[1] not in fixed_traces and len({latency, traces[key]} - {None}) < 2
            for key, latency in own.traces.items()
        )
        holds_earlier = any(each <= own.latencies for each in earlier)
        if same_trace or holds_earlier or (telling and own.latencies <= latencies):
            raise BadData(
                "a rerun repeats the trace ids or latencies of a run or of another rerun, so it is a copy:"
                " give each trial once, and run it without a cache"
            )
        traces |= own.traces
        latencies |= own.latencies
        earlier += [own.latencies] * telling


def _touching(run: pa.Table, given: pa.Table) -> pa.Table:
    run = columns.complete(run, _MARKS)
    of_case, of_trace = (pc.is_in(run[name], given[name].drop_null()) for name in ("case_id", "trace_id"))
    return run.filter(pc.or_(of_case, of_trace))


def _is_telling(latencies: set[tuple[str, float]]) -> bool:
    """Whether they have too many digits to repeat by chance.

    The first two digits and the zeros after them say little, as in a timeout's 30,002, and neither does one
    more. Of latencies that begin alike, all but the longest count as one digit.
    """
    alike = defaultdict(list)
    for _, latency in latencies:
        if (digits := len(f"{abs(latency):.9e}"[3:11].strip("0"))) > 1:
            alike[f"{latency:.1e}"].append(digits)
    return sum(max(digits) + len(digits) - 1 for digits in alike.values()) >= _TELLING_DIGITS
