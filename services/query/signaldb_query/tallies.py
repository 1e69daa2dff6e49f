"""Counts per agent, version and evaluator, which overviews add up across runs and hours."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from signaldb_core import arrays
from signaldb_core.models.base import Direction
from signaldb_core.pass_rule import FAIL, PASS, Rule, verdicts

# Per evaluator, in one run or hour. Overviews only show the most common label, and a few of the rest.
_MAX_TEXTS = 20


class Tally(BaseModel):
    agent: str | None
    version: str | None
    name: str
    direction: Direction
    results: int
    errors: int
    passes: int
    fails: int
    scored: int
    mean: float | None
    labelled: int
    labels: dict[str, int]
    implementations: list[str]
    span_types: list[str]
    first_ns: int
    last_ns: int

    @property
    def pass_rate(self) -> float | None:
        return arrays.share(self.passes, self.passes + self.fails)


class Total:
    """Tallies added up."""

    def __init__(self, tallies: Iterable[Tally]) -> None:
        self.tallies = each = list(tallies)
        self.results = self.errors = self.scored = self.labelled = passes = fails = 0
        for tally in each:
            self.results += tally.results
            self.errors += tally.errors
            self.scored += tally.scored
            self.labelled += tally.labelled
            passes, fails = passes + tally.passes, fails + tally.fails
        self.pass_rate = arrays.share(passes, passes + fails)
        parts = [tally.mean * (tally.scored / self.scored) for tally in each if tally.mean is not None]
        self.mean = arrays.finite(sum(sorted(parts))) if parts else None

    @property
    def newest(self) -> Tally:
        return max(self.tallies, key=lambda tally: tally.last_ns)

    def top_label(self) -> tuple[str, int]:
        counts = sum((Counter(tally.labels) for tally in self.tallies), Counter[str]())
        return min(counts.items(), key=lambda item: (-item[1], item[0]))


def count_results(results: pa.Table, rules: Mapping[str, Rule], spans: pa.Table) -> list[Tally]:
    """`results` are `columns.SCORING`, and may also have `agent` and `version`."""
    results = results.filter(pc.field("name").is_valid())
    verdict, time = verdicts(results, rules), arrays.ints(results, "time_ns", 0)
    failed = arrays.present(results, "error")
    score = np.where(failed, np.nan, arrays.floats(results, "score"))
    labels, label = arrays.encode(results, "label")
    implementations, implementation = arrays.encode(results, "evaluator")
    span_types, span_type = _span_types(results, spans)

    names, name = arrays.encode(results, "name")
    agents, agent = arrays.encode(results, "agent")
    versions, version = arrays.encode(results, "version")
    _, sender = arrays.group((agent + 1) * (len(versions) + 1) + version + 1)
    groups, group = arrays.group(sender * len(names) + name)
    return [
        Tally(
            agent=agents[agent[rows[0]]] if agent[rows[0]] >= 0 else None,
            version=versions[version[rows[0]]] if version[rows[0]] >= 0 else None,
            name=names[name[rows[0]]],
            direction=rules[names[name[rows[0]]]].direction,
            results=len(rows),
            errors=int(failed[rows].sum()),
            passes=int((verdict[rows] == PASS).sum()),
            fails=int((verdict[rows] == FAIL).sum()),
            scored=int((~np.isnan(score[rows])).sum()),
            mean=arrays.mean(score[rows]),
            labelled=int(((label[rows] >= 0) & ~failed[rows]).sum()),
            labels=_most_common(labels, label[rows[~failed[rows]]]),
            implementations=list(_most_common(implementations, implementation[rows])),
            span_types=list(_most_common(span_types, span_type[rows])),
            first_ns=int(time[rows].min()),
            last_ns=int(time[rows].max()),
        )
        for rows in arrays.members(group, len(groups))
    ]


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
