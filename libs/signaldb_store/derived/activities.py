"""Keeps what the agent did in each case of a run, so that a comparison need not read its spans."""

import base64
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import orjson
import pyarrow as pa
from pydantic import Field

from signaldb_core.changes.activity import ENDING_MARKS, Activity, AgentSpans, Event, cut_off
from signaldb_core.changes.settings import AgentSettings, values_in
from signaldb_core.records import columns
from signaldb_core.scoring.cells import Rows
from signaldb_store.derived import saving
from signaldb_store.derived.rollups import Rollup, Rollups
from signaldb_store.derived.run_records import RunRecords
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.read.trace_spans import TraceSpans

_ENDING_CHARACTERS = 80


class _SavedActivity(Rollup):
    cases: list[str] = Field(default_factory=list)  # Empty for a run without spans.
    events: list[Event] = Field(default_factory=list)
    numbers: str = ""  # `traced`, `event`, `case` and `trials`, end to end and compressed.
    settings: AgentSettings = AgentSettings()


def _packed(activity: Activity) -> _SavedActivity:
    numbers = np.concatenate([activity.traced, activity.event, activity.case, activity.trials]).astype("<i4")
    return _SavedActivity(
        cases=activity.cases,
        events=activity.events,
        numbers=base64.b64encode(zlib.compress(numbers.tobytes(), 1)).decode(),
        settings=activity.settings,
    )


def _unpacked(saved: _SavedActivity) -> Activity | None:
    if not saved.cases:
        return None
    numbers = np.frombuffer(zlib.decompress(base64.b64decode(saved.numbers)), "<i4").astype(np.int64)
    event, case, trials = np.split(numbers[len(saved.cases) :], 3)
    return Activity(
        cases=saved.cases,
        traced=numbers[: len(saved.cases)],
        events=saved.events,
        event=event,
        case=case,
        trials=trials,
        settings=saved.settings,
    )


class Activities:
    """The stamps must have `spans`."""

    def __init__(self, rollups: Rollups) -> None:
        self._rollups = rollups

    def of(self, records: RunRecords, runs: Sequence[RunStamp]) -> list[Activity | None]:
        """None for a run without spans of its agent."""

        def make(
            step: list[RunStamp], _: Mapping[int, _SavedActivity]
        ) -> tuple[list[_SavedActivity], list[saving.Rows]]:
            found = _read(records, step)
            made = [_packed(found[run]) if run in found else _SavedActivity() for run in step]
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
    traces, samples = records.traces(list(agents)), {run: own.sample() for run, own in agents.items()}
    endings = cut_off(traces.around(ENDING_MARKS, _ENDING_CHARACTERS))
    values, found = _settings_of_spans(traces, columns.stack(samples.values())), {}
    for run, own in agents.items():
        settings = AgentSettings(models=own.used("model"), providers=own.used("provider"))
        for span in samples[run].to_pylist():
            settings.add(span["case_id"], values.get((span["trace_id"], span["span_id"]), {}))
        if (activity := own.activity(endings, settings)).traced.any():
            found[run] = activity
    return found


def _settings_of_spans(traces: TraceSpans, wanted: pa.Table) -> dict[tuple[str, str], dict[str, str]]:
    found = {}
    texts: dict[str, str] = {}  # Most spans have the same prompt, which is then held once.
    for part in traces.attribute(wanted, None) if wanted.num_rows else ():
        for trace_id, span_id, attributes in zip(*part.to_pydict().values(), strict=True):
            values = values_in(orjson.loads(attributes))
            found[trace_id, span_id] = {name: texts.setdefault(text, text) for name, text in values.items()}
    return found
