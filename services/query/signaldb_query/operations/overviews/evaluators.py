"""The evaluators that have sent results, and their settings."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from signaldb_core.errors import BadData
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.base import Window
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.overviews import Evaluator, EvaluatorList, Source
from signaldb_core.scoring.pass_rule import rule_for
from signaldb_core.text import fits
from signaldb_core.times import parse_window, to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews.history import Entry, read_history
from signaldb_query.operations.overviews.tallies import EvaluatorTally, Total

# By whether there are scores and labels, and offline and production results.
_OUTPUTS: dict[tuple[bool, bool], Literal["score", "label", "score and label", "none"]] = {
    (True, True): "score and label",
    (True, False): "score",
    (False, True): "label",
    (False, False): "none",
}
_SOURCES: dict[tuple[bool, bool], Source] = {
    (True, True): "both",
    (True, False): "offline",
    (False, True): "production",
}


def list_evaluators(context: Context, *, start: str = "now-30d", end: str = "now") -> EvaluatorList:
    context.require(Permission.READ_RESULTS)
    context.catch_up()
    by_name = defaultdict(list)
    for entry in read_history(context, "both", parse_window(start, end, time.time_ns())):
        for tally in entry.tally.evaluators:
            by_name[tally.name].append((entry, tally))
    settings = context.store.evaluators.settings(context.dataset_key)
    return EvaluatorList(
        window=Window(start=start, end=end),
        evaluators=[
            _evaluator(name, by_name[name], settings.get(name, EvaluatorSettings()))
            for name in sorted(by_name.keys() | settings.keys())
        ],
    )


def _evaluator(
    name: str, entries: Sequence[tuple[Entry, EvaluatorTally]], settings: EvaluatorSettings
) -> Evaluator:
    total = Total(tally for _, tally in entries)
    offline = [entry.run_id is not None for entry, _ in entries]
    return Evaluator(
        name=name,
        results=total.results,
        errors=total.errors,
        mean=total.mean,
        pass_rate=total.pass_rate,
        task_errors=total.task_errors,
        trial_pass_rate=total.trial_pass_rate,
        versions=sorted({each for tally in total.tallies for each in tally.implementations}),
        agents=sorted({entry.tally.agent for entry, _ in entries if entry.tally.agent}),
        span_types=sorted({each for tally in total.tallies for each in tally.span_types}),
        output=_OUTPUTS[total.scored > 0, total.labelled > 0],
        source=_SOURCES.get((any(offline), not all(offline))),
        last_result_at=to_datetime(total.newest.last_ns) if entries else None,
        direction=total.newest.direction if entries else rule_for(settings).direction,
        direction_in_doubt=total.direction_in_doubt,
        settings=settings,
    )


def get_settings(context: Context, name: str) -> EvaluatorSettings:
    context.require(Permission.READ_RESULTS)
    return context.store.evaluators.settings(context.dataset_key).get(name, EvaluatorSettings())


def replace_settings(context: Context, name: str, settings: EvaluatorSettings) -> EvaluatorSettings:
    context.require(Permission.WRITE_EVALS)
    if not name or not fits(name):
        raise BadData(f"an evaluator's name is 1 to {MAX_IDENTITY_BYTES} bytes")
    context.store.evaluators.replace_settings(context.dataset_key, name, settings)
    return settings
