"""One figure's CUSUMs: of all results, of each version and of each category."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from signaldb_core.monitors.cusum import BLOCK, Cusum, ReferenceLevel, Stretch
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Floats, Ints
from signaldb_core.records.names import folded
from signaldb_core.times import DAY, HOUR

MAX_VERSIONS, MAX_CATEGORIES, MAX_NAME_CHARACTERS = 20, 30, 256
# A slice has stopped once it has had no result for this long.
STOPPED_NS = 7 * DAY
# A version also has once others have had this many observations, and this many times its usual gap.
_STOPPED_OBSERVATIONS, _STOPPED_GAPS = 300, 20


class Observations(NamedTuple):
    """In the order of time. Each is one trace, or the mean of one user's. A code of -1 is no name."""

    time_ns: Ints
    loss: Floats
    traces: Ints
    total: Floats
    version: Ints
    category: Ints
    versions: Sequence[str] = ()
    categories: Sequence[str] = ()


@dataclass(slots=True)
class SliceWatch:
    """A slice's CUSUM, and where its observations stand among all of the figure's."""

    name: str | None = None
    cusum: Cusum = field(default_factory=Cusum)
    is_new_version: bool = False  # It is held to the reference of all results.
    first_ns: int = 0
    last_ns: int = 0
    observations: int = 0
    last_place: int = 0
    usual_gap: float = 1.0
    share_of_rise: Stretch = field(default_factory=Stretch)  # A category's part of the whole's `suspect`.

    @property
    def longest_gap(self) -> float:
        """After so many observations of other versions, this one has been replaced."""
        return max(_STOPPED_OBSERVATIONS, _STOPPED_GAPS * self.usual_gap)


@dataclass(slots=True)
class ControlChart:
    """The slices divide the results among them, so more of them raise no more false alerts."""

    whole: SliceWatch = field(default_factory=SliceWatch)
    versions: dict[str, SliceWatch] = field(default_factory=dict)
    categories: dict[str, SliceWatch] = field(default_factory=dict)  # By folded name.

    def add(self, found: Observations, min_change: float) -> None:
        start, whole = self.whole.observations, self.whole.cusum
        places, levels = [-1], [whole.level]  # Each level holds after its place.
        for stretch, place, _ in _stretches(self.whole, found, np.arange(len(found.time_ns)), start):
            whole.add(stretch, min_change)
            if whole.level is not levels[-1]:
                places.append(place)
                levels.append(whole.level)
        rollbacks = self._add_versions(
            found, start, min_change, lambda at: levels[bisect_left(places, at) - 1]
        )
        self._add_categories(found, start, min_change, rollbacks)

    def _add_versions(
        self,
        found: Observations,
        start: int,
        min_change: float,
        level_at: Callable[[int], ReferenceLevel | None],
    ) -> list[float]:
        """Returns the places at which a firing version turned out to have been replaced."""
        rollbacks = []
        for name, rows in _members(found.versions, found.version):
            if name not in self.versions:
                is_new = level_at(start + int(rows[0])) is not None
                self.versions[name] = SliceWatch(name, is_new_version=is_new)
            watch = self.versions[name]
            for stretch, place, gap in _stretches(watch, found, rows, start):
                # An alert that was resolved as stopped needs new evidence, and not just a straggler.
                if watch.cusum.firing and gap > watch.longest_gap:
                    rollbacks.append(watch.last_place + watch.longest_gap)
                    watch.cusum.calm()
                watch.cusum.add(stretch, min_change, level_at(place) if watch.is_new_version else None)
                weight = stretch.observations / min(watch.observations + stretch.observations, 5 * BLOCK)
                watch.usual_gap += weight * (
                    (place - watch.last_place) / stretch.observations - watch.usual_gap
                )
        rollbacks += [
            each.last_place + each.longest_gap for each in self.versions.values() if each.cusum.firing
        ]
        for watch in sorted(self.versions.values(), key=lambda each: -each.last_place)[MAX_VERSIONS:]:
            del self.versions[watch.name or ""]
        return sorted(each for each in rollbacks if start <= each < self.whole.observations)

    def _add_categories(
        self, found: Observations, start: int, min_change: float, rollbacks: list[float]
    ) -> None:
        """A rollback clears them, or a rare one would keep the alert firing until it had proved itself."""
        members = {}
        for name, rows in _members(found.categories, found.category):
            if (key := folded(name)) in self.categories or self._makes_room(int(found.time_ns[rows[0]])):
                self.categories.setdefault(key, SliceWatch(name))
                members[key] = rows
        first_suspect = len(found.time_ns) - self.whole.cusum.suspect.observations
        for key, watch in self.categories.items():
            rows, passed = members.get(key, np.zeros(0, np.int64)), 0
            for stretch, place, _ in _stretches(watch, found, rows, start):
                if passed < len(rollbacks) and rollbacks[passed] < place:
                    passed = bisect_left(rollbacks, place)
                    watch.cusum.calm()
                watch.cusum.add(stretch, min_change)
            if passed < len(rollbacks):
                watch.cusum.calm()
            late = rows[rows >= first_suspect]
            earlier = watch.share_of_rise if first_suspect < 0 else Stretch()
            watch.share_of_rise = earlier.then(Stretch(len(late), float(found.loss[late].sum())))

    def live(self, now_ns: int) -> list[SliceWatch]:
        """The slices that still get results."""
        end = self.whole.observations
        versions = (each for each in self.versions.values() if end - each.last_place <= each.longest_gap)
        every = (self.whole, *versions, *self.categories.values())
        return [each for each in every if now_ns - each.last_ns <= STOPPED_NS]

    def relearn(self, since_ns: int, min_change: float, category: str | None = None) -> None:
        """If only this category has changed, the calm ones keep their references."""
        changed = [
            each
            for key, each in self.categories.items()
            if category is None or key == folded(category) or each.cusum.holds_alert
        ]
        for watch in (self.whole, *self.versions.values(), *changed):
            watch.cusum, watch.is_new_version = watch.cusum.relearnt(since_ns, min_change), False

    def _makes_room(self, now_ns: int) -> bool:
        if len(self.categories) < MAX_CATEGORIES:
            return True
        key, oldest = min(self.categories.items(), key=lambda item: item[1].last_ns)
        # One that never filled a block gives way sooner: ids that are sent as categories are such.
        if has_stopped := now_ns - oldest.last_ns > (STOPPED_NS if oldest.observations >= BLOCK else DAY):
            del self.categories[key]
        return has_stopped


def _members(names: Sequence[str], codes: Ints) -> Iterator[tuple[str, Ints]]:
    """The busiest names' rows, the busiest first."""
    counts = np.bincount(codes + 1)[1:]
    busiest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 2 * MAX_CATEGORIES)]
    rank = np.full(len(counts) + 1, len(busiest))
    rank[busiest] = np.arange(len(busiest))
    for code, rows in zip(busiest.tolist(), arrays.members(rank[codes], len(busiest) + 1), strict=False):
        if len(names[code]) <= MAX_NAME_CHARACTERS:
            yield names[code], rows


def _stretches(
    watch: SliceWatch, found: Observations, rows: Ints, start: int
) -> Iterator[tuple[Stretch, int, int]]:
    """Cut where a block or an hour ends, each with its last place and its longest gap in places.

    `watch` is brought up to date after each.
    """
    if not len(rows):
        return
    time_ns, places = found.time_ns[rows], rows + start
    if not watch.observations:
        watch.first_ns, watch.last_ns, watch.last_place = int(time_ns[0]), int(time_ns[0]), int(places[0])
    gaps = np.diff(places, prepend=watch.last_place)
    cuts = (np.arange(len(rows)) + watch.cusum.block.observations) % BLOCK == 0
    cuts |= np.diff(time_ns // HOUR, prepend=-1) > 0
    first = np.flatnonzero(cuts)
    last = np.append(first[1:], len(rows)) - 1
    sums = (np.add.reduceat(each[rows], first) for each in (found.loss, found.traces, found.total))
    stretches = map(Stretch, *(each.tolist() for each in (last - first + 1, *sums, time_ns[first])))
    ends = (each.tolist() for each in (np.maximum.reduceat(gaps, first), places[last], time_ns[last]))
    for stretch, gap, place, last_ns in zip(stretches, *ends, strict=True):
        if watch.cusum.firing and stretch.first_ns - watch.last_ns > STOPPED_NS:
            watch.cusum.calm()
        yield stretch, place, gap
        watch.observations += stretch.observations
        watch.last_place, watch.last_ns = place, last_ns
