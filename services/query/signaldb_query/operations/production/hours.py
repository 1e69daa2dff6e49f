"""What the tallies tell a list of traces: which hours to read, under which rules, and how many there are."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.lazy import lazy
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.production import TraceCounts, TraceFilter
from signaldb_core.records import arrays
from signaldb_core.records.names import folded
from signaldb_core.scoring.cells import spelt_once
from signaldb_core.scoring.pass_rule import FAIL, rule_for
from signaldb_core.scoring.tallies import MAX_CATEGORIES
from signaldb_query.operations.context import Context
from signaldb_query.operations.overviews.history import Timeline, read_history
from signaldb_query.operations.overviews.totals import texts_in, totals
from signaldb_store.derived.stamps import HourStamp, StoredSettings
from signaldb_store.read.scored_traces import Suspects, WantedLeads

# With more evaluators that have failures, naming them all in SQL would cost more than it saves.
_MAX_SUSPECTS = 100
_COLUMNS = ("labels", "categories", "live_trials")


class TraceChoices(NamedTuple):
    """The values that a filter can take in a time range."""

    agents: list[str]
    versions: list[str]
    evaluators: list[str]
    categories: list[str]


class TalliedHours:
    """The tallies of a filter's hours, which are those that its chart is drawn from."""

    def __init__(self, context: Context, wanted: TraceFilter, window: tuple[int, int]) -> None:
        self._context, self._wanted, self._window = context, wanted, window
        history, self.settings = _history(context, window)
        self._all = history
        self._parts = _with(history.parts, agent=wanted.agent, version=wanted.version)
        self._tallies = _with(
            history.tallies, agent=wanted.agent, version=wanted.version, name=wanted.evaluator
        )

    def matches(self) -> list[tuple[int, int]]:
        """The hours that can hold a match, newest first, each with a guess at how many."""
        wanted, parts, tallies = self._wanted, self._parts, self._tallies
        counts = [_by_hour(parts, "live_trials", "task_errors")]
        if wanted.evaluator:
            counts.append(_by_hour(tallies, "results", "task_errors"))
        if wanted.failing:
            counts.append(_by_hour(tallies, "fails") + _by_hour(parts, "task_errors"))
        if wanted.errors:
            counts.append(_by_hour(tallies, "errors"))
        if wanted.crashed:
            counts.append(_by_hour(parts, "task_errors"))
        if wanted.category:
            counts.append(self._of_category[0])
        for each in counts[1:]:
            counts[0] &= each
        return sorted((+counts[0]).items(), reverse=True)

    @lazy
    def _of_category(self) -> tuple[Counter[int], list[str]]:
        """Its results by hour, and its spellings."""
        category, context = folded(self._wanted.category or ""), self._context
        by_hour, spellings, crowded = Counter[int](), set[str](), set[int]()
        named = self._parts.select(["subject", "categories"]).drop_null()
        for hour, text in zip(*named.to_pydict().values(), strict=True):
            # Tallies hold only so many categories, and only the start of a long one.
            if len(counts := orjson.loads(text)) >= MAX_CATEGORIES or len(category) >= MAX_IDENTITY_BYTES:
                if hour not in crowded:
                    counts = dict.fromkeys(
                        context.store.scored_traces.categories(context.dataset_key, hour), 1
                    )
                crowded.add(hour)
            spellings.update(own := [each for each in counts if folded(each) == category])
            by_hour[hour] += sum(counts[each] for each in own)
        return by_hour, sorted(spellings)

    def wanted_leads(self) -> WantedLeads:
        wanted = self._wanted
        return WantedLeads(
            dataset_key=self._context.dataset_key,
            agent=wanted.agent,
            evaluator=wanted.evaluator,
            version=wanted.version,
            spellings=self._of_category[1] if wanted.category else None,
            suspects=self._suspects() if wanted.failing else None,
            errors=wanted.errors,
            crashed=wanted.crashed,
        )

    def _suspects(self) -> Suspects | None:
        failed = self._tallies.filter(pc.field("fails") > 0)
        names, name = arrays.encode(failed, "name")
        if len(names) > _MAX_SUSPECTS:
            return None
        rules, harmless = {}, defaultdict[str, list[str]](list)
        for each, rows in zip(names, arrays.members(name, len(names)), strict=True):
            rule = rules[each] = rule_for(self.settings.parsed.get(each))
            harmless[each] = [
                label for label in texts_in(failed, "labels", rows[-24:]) if rule.label_verdict(label) != FAIL
            ]
        corrected = sorted(_by_hour(failed, "corrected"))
        stamps = self._context.store.read_model.reviewed.hours(
            self._context.dataset_key, [HourStamp(hour, 0) for hour in corrected]
        )
        keys = (key for each in stamps if each.reviews for key in each.reviews.keys.to_pylist())
        return Suspects(rules, harmless, {key.partition("/")[0] for key in keys})

    def counts(self) -> TraceCounts | None:
        """Tallies know no categories' verdicts, and cannot be cut within an hour."""
        start, end = self._window
        first, last = (arrays.ints(self._tallies, name, start) for name in ("first_ns", "last_ns"))
        is_cut = ((first < start) | (last > end)) & (arrays.ints(self._tallies, "results", 0) > 0)
        if not self._wanted.evaluator or self._wanted.category or is_cut.any():
            return None
        [total] = totals(self._tallies, np.zeros(self._tallies.num_rows, np.int64), 1)
        return TraceCounts(
            results=total.results,
            passed=total.passed_trials,
            failed=total.trials - total.passed_trials,
            errors=total.errors,
            task_errors=total.task_errors,
        )

    def choices(self) -> TraceChoices:
        agent = self._wanted.agent
        parts, tallies = _with(self._all.parts, agent=agent), _with(self._all.tallies, agent=agent)
        categories = texts_in(parts, "categories", np.arange(parts.num_rows))
        return TraceChoices(
            agents=arrays.encode(self._all.parts, "agent")[0],
            versions=list(dict.fromkeys(reversed(parts["version"].drop_null().to_pylist()))),
            evaluators=arrays.encode(tallies, "name")[0],
            categories=spelt_once(categories)[0],
        )


def _history(context: Context, window: tuple[int, int]) -> tuple[Timeline, StoredSettings]:
    """Also gives settings with each evaluator's newest direction, which a page's few results may lack.

    A chart goes by the newest in all of its range, so that of one point may have been sent outside the point.
    """
    history = read_history(context, "production", window, _COLUMNS)
    stored = context.store.read_model.settings(context.dataset_key)
    given = {name for name, each in stored.parsed.items() if each.direction}
    sent = history.tallies.select(["name", "direction", "last_ns"]).drop_null().sort_by("last_ns")
    used = dict(zip(sent["name"].to_pylist(), sent["direction"].to_pylist(), strict=True))
    used |= {name: each.direction for name, each in history.settings.parsed.items() if each.direction}
    names = set(arrays.encode(history.tallies, "name")[0]) - given
    newest = used | context.store.scored_traces.newest_directions(
        context.dataset_key, window, names - set(used)
    )
    if other := {
        name: newest[name] for name in names if newest.get(name, "higher") != used.get(name, "higher")
    }:
        history = read_history(
            context, "production", window, _COLUMNS, settings=stored.with_directions(other)
        )
    return history, stored.with_directions({name: newest[name] for name in newest.keys() - given})


def _with(rows: pa.Table, **values: str | None) -> pa.Table:
    for name, value in values.items():
        rows = rows.filter(arrays.equal_to(rows, name, value)) if value else rows
    return rows


def _by_hour(rows: pa.Table, *names: str) -> Counter[int]:
    """These columns' sum, for each hour in which it is above 0."""
    hours, hour = np.unique(arrays.ints(rows, "subject", 0), return_inverse=True)
    sums = np.bincount(hour, np.sum([arrays.ints(rows, name, 0) for name in names], axis=0), len(hours))
    return Counter(dict(zip(hours[sums > 0].tolist(), sums[sums > 0].astype(np.int64).tolist(), strict=True)))
