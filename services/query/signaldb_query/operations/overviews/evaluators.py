"""The evaluators that have sent results."""

import time
from typing import Literal

from signaldb_core.models.base import Window
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.overviews import Evaluator, EvaluatorList, Source
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import rule_for
from signaldb_core.times import parse_window, to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews.history import Timeline, read_history
from signaldb_query.operations.overviews.totals import Total, newest_of, rule_of, texts_in, totals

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
    window = parse_window(start, end, time.time_ns())
    history = read_history(context, "both", window, ("implementations", "span_types"))
    sent, name = arrays.encode(history.tallies, "name")
    saved = context.store.evaluators.settings(context.dataset_key)
    names, places, _ = arrays.merge(sent, sorted(saved))
    rows, sums = arrays.members(places[name], len(names)), totals(history.tallies, places[name], len(names))
    return EvaluatorList(
        window=Window(start=start, end=end),
        evaluators=[_evaluator(history, saved, *each) for each in zip(names, rows, sums, strict=True)],
    )


def _evaluator(
    history: Timeline, saved: dict[str, EvaluatorSettings], name: str, rows: Ints, total: Total
) -> Evaluator:
    tallies, settings = history.tallies, saved.get(name, EvaluatorSettings())
    newest = newest_of(tallies, rows) if len(rows) else None
    rule = rule_for(settings) if newest is None else rule_of(tallies, newest, history.settings)
    in_production = tallies["run_id"].take(rows).null_count
    return Evaluator(
        name=name,
        results=total.results,
        errors=total.errors,
        corrected=total.corrected or None,
        mean=total.mean,
        pass_rate=total.pass_rate,
        task_errors=total.task_errors,
        trial_pass_rate=total.trial_pass_rate,
        versions=texts_in(tallies, "implementations", rows),
        agents=sorted(filter(None, tallies["agent"].take(rows).unique().to_pylist())),
        span_types=texts_in(tallies, "span_types", rows),
        output=_OUTPUTS[total.scored > 0, total.labelled > 0],
        source=_SOURCES.get((in_production < len(rows), in_production > 0)),
        last_result_at=None if newest is None else to_datetime(tallies["last_ns"][newest].as_py()),
        direction=rule.direction,
        direction_in_doubt=total.direction_in_doubt and rule.direction_assumed,
        settings=settings,
    )
