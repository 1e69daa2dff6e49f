"""Two runs' activity, by the cases of their pair."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.changes.activity import Activity, Event
from signaldb_core.changes.setting_values import AgentSettings
from signaldb_core.compare.alignment import Alignment, Side
from signaldb_core.compare.pairing import BY_ID
from signaldb_core.models.changes import ToolChange
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.stats import statistics

MAX_TOOLS = 50


class SideActivity(NamedTuple):
    """As `Activity`, with cases numbered as in the pair."""

    traced: Ints
    events: list[Event]
    event: Ints
    case: Ints
    trials: Ints
    settings: AgentSettings

    @classmethod
    def of(cls, pair: Alignment, side: Side, own: Activity) -> Self:
        pairing = pair.pairing if side is pair.before else BY_ID
        place = np.arange(len(own.cases))
        if pairing.renamed or own.cases != pair.cases:
            renamed = pairing.applied_to(pa.table({"case_id": pa.array(own.cases, pa.string())}))
            found = pc.index_in(renamed["case_id"], pa.array(pair.cases, pa.string()))
            place = found.fill_null(-1).to_numpy().astype(np.int64)
        traced = np.zeros(len(pair.cases), dtype=np.int64)
        traced[place[place >= 0]] = own.traced[place >= 0]
        kept, settings = place[own.case] >= 0, own.settings.renumbered(place)
        return cls(traced, own.events, own.event[kept], place[own.case[kept]], own.trials[kept], settings)

    def trials_with(self, event: Event) -> Ints:
        """For each case."""
        own = self.event == (self.events.index(event) if event in self.events else -1)
        return np.bincount(self.case[own], self.trials[own], len(self.traced)).astype(np.int64)


class PairedActivity:
    """Columns: in what share of a case's trials an event happened `before` and `after`.

    Only the cases whose spans both runs have are in them. A trace that was lost shows no change.
    """

    def __init__(self, before: SideActivity, after: SideActivity) -> None:
        self.traced: Flags = (before.traced > 0) & (after.traced > 0)
        self.events = sorted({*before.events, *after.events})
        number, size = {event: at for at, event in enumerate(self.events)}, len(self.traced)
        keys, shares = [], []
        for side in (before, after):
            kept = self.traced[side.case]
            event = np.array([number[each] for each in side.events], dtype=np.int64)[side.event[kept]]
            keys.append(event * size + side.case[kept])
            shares.append(side.trials[kept] / side.traced[side.case[kept]])
        union, place = arrays.group(np.concatenate(keys))
        self.event, self.case = np.divmod(union, size)
        self.before, self.after = (
            np.bincount(own, share, len(union)).astype(np.float64)
            for own, share in zip(np.split(place, [len(keys[0])]), shares, strict=True)
        )

    def tools(self) -> list[ToolChange]:
        then, now = self.before > 0, self.after > 0
        old, new, lost, gained = (
            arrays.tally(self.event, len(self.events), where).tolist()
            for where in (then, now, then & ~now, now & ~then)
        )
        calls = [at for at, event in enumerate(self.events) if event.kind == "call"]
        moved = sorted((at for at in calls if old[at] != new[at]), key=lambda at: -abs(new[at] - old[at]))
        return [
            ToolChange(
                name=self.events[at].name,
                baseline_cases=old[at],
                candidate_cases=new[at],
                significant=statistics.mcnemar(lost[at], gained[at]) * len(calls) <= 0.05,
            )
            for at in moved[:MAX_TOOLS]
        ]
