"""Keeps what the agent did in each case of a run, so that a comparison need not read its spans."""

import base64
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from signaldb_core.changes.activity import ENDING_MARKS, Activity, AgentSpans, Event, cut_off
from signaldb_core.changes.setting_values import NUMBER_MARKS, TEXT_MARKS, AgentSettings, ValueReader, Values
from signaldb_core.scoring.cells import Rows
from signaldb_store.derived import saving
from signaldb_store.derived.rollups import Rollup, Rollups
from signaldb_store.derived.run_records import RunRecords
from signaldb_store.derived.stamps import RunStamp

_PIECE_CHARACTERS = 80


class _SavedActivity(Rollup):
    cases: list[str] = Field(default_factory=list)  # Empty for a run without spans.
    events: list[Event] = Field(default_factory=list)
    models: list[str] = Field(default_factory=list)
    providers: list[str] = Field(default_factory=list)
    texts: dict[str, dict[int, str]]  # Each setting's.
    # `traced`, `event`, `case`, `trials`, `called`, and each setting's two columns: end to end, compressed.
    numbers: str = ""
    lengths: list[int] = Field(default_factory=list)


def _packed(activity: Activity) -> _SavedActivity:
    settings = activity.settings
    columns = [activity.traced, activity.event, activity.case, activity.trials, settings.called]
    columns += [column for own in settings.values.values() for column in (own.case, own.digest)]
    return _SavedActivity(
        cases=activity.cases,
        events=activity.events,
        models=list(settings.models),
        providers=list(settings.providers),
        texts={name: dict(own.texts) for name, own in settings.values.items()},
        numbers=base64.b64encode(zlib.compress(np.concatenate(columns).astype("<i8").tobytes(), 1)).decode(),
        lengths=list(map(len, columns)),
    )


def _unpacked(saved: _SavedActivity) -> Activity | None:
    if not saved.cases:
        return None
    numbers = np.frombuffer(zlib.decompress(base64.b64decode(saved.numbers)), "<i8").astype(np.int64)
    traced, event, case, trials, called, *rest = np.split(numbers, np.cumsum(saved.lengths)[:-1])
    values = dict(zip(saved.texts, map(Values, rest[::2], rest[1::2], saved.texts.values()), strict=True))
    return Activity(
        cases=saved.cases,
        traced=traced,
        events=saved.events,
        event=event,
        case=case,
        trials=trials,
        settings=AgentSettings(models=saved.models, providers=saved.providers, called=called, values=values),
    )


class Activities:
    """The stamps must have `spans`."""

    def __init__(self, rollups: Rollups) -> None:
        self._rollups = rollups

    def of(self, records: RunRecords, runs: Sequence[RunStamp]) -> list[Activity | None]:
        """None for a run without spans of its agent."""

        def make(
            step: list[RunStamp], _: Mapping[int, _SavedActivity]
        ) -> tuple[list[_SavedActivity], list[saving.NewRows]]:
            found = _read(records, step)
            made = [_packed(found[run]) if run in found else _SavedActivity(texts={}) for run in step]
            for run, each in zip(step, made, strict=True):
                each.stamp(run)
            return made, []

        saved = self._rollups.current(records.dataset_key, "activity", _SavedActivity, runs, make)
        return list(map(_unpacked, saved))


def _read(records: RunRecords, runs: Sequence[RunStamp]) -> dict[RunStamp, Activity]:
    agents = {
        run: AgentSpans(Rows(results, {}), spans)
        for run, results, spans in zip(runs, records.results(runs), records.spans(runs), strict=True)
        if spans.num_rows
    }
    if not agents:
        return {}
    traces, readers = records.traces(list(agents)), {run: ValueReader() for run in agents}
    endings = cut_off(traces.around(ENDING_MARKS, _PIECE_CHARACTERS))
    for part in traces.pieces(NUMBER_MARKS, _PIECE_CHARACTERS, TEXT_MARKS):
        for run, own in agents.items():
            readers[run].read(part, own.case_of_calls(part))
    made = {run: own.activity(endings, readers[run].values()) for run, own in agents.items()}
    return {run: activity for run, activity in made.items() if activity.traced.any()}
