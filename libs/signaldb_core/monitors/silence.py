"""Whether a gap in a stream of results is surprising."""

from dataclasses import dataclass, field

import numpy as np

from signaldb_core.records.arrays import Ints
from signaldb_core.times import DAY, HOUR

_DAY, _WEEK, _WEEKS = 24, 168, 3  # In hours.
# A gap must cover this many busy hours in a row, so that a change of the clocks is not one, and so many
# expected results.
_LEAST_HOURS, _LEAST_RESULTS = 2, 30
_LONGEST_DELAY_NS = 26 * HOUR


@dataclass(slots=True)
class Pulse:
    """When a monitor's results happened, and how late they came."""

    first_ns: int = 0
    last_ns: int = 0
    counts: dict[int, int] = field(default_factory=dict)  # By hour, for the last weeks.
    delays: dict[int, int] = field(default_factory=dict)  # The longest by day, for the last two.
    first_arrival_ns: int = 0
    last_arrival_ns: int = 0
    accepted_ns: int = 0  # Someone accepted the silence that began at this time.

    def add(self, time_ns: Ints, arrived_ns: Ints) -> None:
        """`time_ns` is sorted, and not empty."""
        self.first_ns, self.last_ns = self.first_ns or int(time_ns[0]), max(self.last_ns, int(time_ns[-1]))
        self.first_arrival_ns = self.first_arrival_ns or int(arrived_ns.min())
        self.last_arrival_ns = max(self.last_arrival_ns, int(arrived_ns.max()))
        hours, counts = np.unique(time_ns // HOUR, return_counts=True)
        for hour, count in zip(hours.tolist(), counts.tolist(), strict=True):
            self.counts[hour] = self.counts.get(hour, 0) + count
        oldest, today = self.last_ns // HOUR - _WEEKS * _WEEK, self.last_ns // DAY
        self.counts = {hour: count for hour, count in self.counts.items() if hour > oldest}
        self.delays = {
            day: int((arrived_ns - time_ns)[time_ns // DAY == day].max(initial=self.delays.get(day, 0)))
            for day in (today - 1, today)
        }

    def is_missed(self, now_ns: int, agent: "Pulse | None" = None) -> bool:
        """Whether results would surely have come by now. With `agent`, only the hours in which it had any."""
        # A judge that runs each night is always hours behind. A single backfill shows no such habit.
        if self.last_arrival_ns - self.first_arrival_ns > HOUR:
            now_ns -= min(max(self.delays.values(), default=0), _LONGEST_DELAY_NS)
        hours = expected = 0
        first = self.last_ns // HOUR + 1
        for hour in range(first, min(now_ns // HOUR, first + _WEEK)):
            least = self._least_in(hour) if agent is None or hour in agent.counts else 0
            hours, expected = (hours + 1, expected + least) if least else (0, 0)
            if hours >= _LEAST_HOURS and expected >= _LEAST_RESULTS:
                return True
        return False

    def _least_in(self, hour: int) -> int:
        """The fewest results in this hour of earlier weeks, or of earlier days until two weeks are known."""

        def earlier(step: int, times: int) -> list[int]:
            hours = range(hour - step, hour - step * times - 1, -step)
            return [self.counts.get(each, 0) for each in hours if self.first_ns < each * HOUR <= self.last_ns]

        known = earlier(_WEEK, _WEEKS)
        if not known and _may_be_weekend(hour):
            return 0
        if len(known) < 2:
            known += earlier(_DAY, 6)
        return min(known) if len(known) >= 2 else 0


def _may_be_weekend(hour: int) -> bool:
    """Somewhere: from Friday 00:00 to Monday 12:00, in UTC. Hour 0 began a Thursday."""
    return _DAY <= hour % _WEEK < 4 * _DAY + 12
