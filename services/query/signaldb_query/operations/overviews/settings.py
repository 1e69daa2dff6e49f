"""Reading, trying out and saving an evaluator's settings."""

import time
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import BadData, Invalid
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.evaluators import EvaluatorSettings, SettingsPreview, VerdictChanges
from signaldb_core.present.formatting import count
from signaldb_core.records import arrays
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import NO_VERDICT, PASS, Rule, rules_for
from signaldb_core.text import fits
from signaldb_core.times import DAY, HOUR
from signaldb_query.operations.context import Context, Permission
from signaldb_store.read.runs import RunFilter

# How far back an evaluator's newest results are looked for, and how many of them are read.
_RUNS_SEARCHED, _PRODUCTION_SEARCHED_NS = 500, 30 * DAY
_RUNS_READ, _HOURS_READ, _RESULTS_READ = 5, 6, 200_000

# A run's id, or None for production; and its results.
_Sample = tuple[str | None, pa.Table]


def get_settings(context: Context, name: str) -> EvaluatorSettings:
    context.require(Permission.READ_RESULTS)
    return context.store.evaluators.settings(context.dataset_key).get(name, EvaluatorSettings())


def replace_settings(
    context: Context, name: str, settings: EvaluatorSettings, replaces: str | None = None
) -> EvaluatorSettings:
    """With `replaces`, only if that is the revision of the saved settings."""
    context.require(Permission.WRITE_EVALS)
    _check_name(name)
    if settings.pass_threshold is not None:
        samples = [] if settings.scale else list(_samples(context, name))
        _check_threshold(context, _rule(name, settings, samples), bool(samples))
    context.store.evaluators.replace_settings(context.dataset_key, name, settings, replaces, by=context.actor)
    return settings


def preview_settings(context: Context, name: str, settings: EvaluatorSettings) -> SettingsPreview:
    """Refuses what `replace_settings` would."""
    saved = get_settings(context, name)
    _check_name(name)
    samples = list(_samples(context, name))
    _check_threshold(context, _rule(name, settings, samples), bool(samples))
    effects, stated, judged = [], 0, 0
    for run_id, results in samples:
        before, after = (Rows(results, rules_for([results], {name: each})) for each in (saved, settings))
        own = after.name == arrays.position(after.names, name)
        old, new = before.verdict[own], after.verdict[own]
        stated, judged = stated + int(after.stated[own].sum()), judged + int((new != NO_VERDICT).sum())
        rates = [
            arrays.share(int((each == PASS).sum()), int((each != NO_VERDICT).sum())) for each in (old, new)
        ]
        effects.append(
            VerdictChanges(
                run_id=run_id,
                results=len(new),
                changed=int((old != new).sum()),
                pass_rate=rates[0],
                new_pass_rate=rates[1],
            )
        )
    warnings = []
    if settings.pass_threshold is not None and stated:
        warnings.append(
            f"the threshold has no effect on {stated:,} of these {count(judged, 'verdict')},"
            " which the harness or a label gave"
        )
    return SettingsPreview(revision=saved.revision, effects=effects, warnings=warnings)


def _check_name(name: str) -> None:
    if not name or not fits(name):
        raise BadData(f"an evaluator's name is 1 to {MAX_IDENTITY_BYTES} bytes")


def _rule(name: str, settings: EvaluatorSettings, samples: list[_Sample]) -> Rule:
    return rules_for([results for _, results in reversed(samples)], {name: settings})[name]


def _check_threshold(context: Context, rule: Rule, has_results: bool) -> None:
    (low, high), threshold = rule.scale, rule.pass_threshold
    if rule.threshold_assumed or low <= threshold <= high:
        return
    ends = f", {low:g} to {high:g}" if context.can(Permission.READ_RESULTS) else ""
    if not rule.scale_assumed:
        raise Invalid(f"the pass threshold {threshold:g} is outside the evaluator's scale{ends}")
    # Scores may yet go beyond those seen, and a limit that all of them keep to is a fair one.
    if has_results and rule.sign * threshold - max(rule.sign * low, rule.sign * high) > high - low:
        raise Invalid(
            f"the pass threshold {threshold:g} is far beyond the evaluator's scores{ends},"
            " so none would pass. If its scale does reach that far, set the scale too"
        )


def _samples(context: Context, name: str) -> Iterator[_Sample]:
    """The newest runs and hours of production that have results of the evaluator."""
    context.catch_up()
    store, key = context.store, context.dataset_key
    model, settings = store.read_model, store.read_model.settings(key)

    def holders(tallies: pa.Table) -> list[int]:
        return sorted(tallies.filter(pc.field("name") == name)["subject"].unique().to_pylist())

    runs, room = store.runs.matching(key, RunFilter(), _RUNS_SEARCHED), _RESULTS_READ
    having = holders(model.tallies.of_runs(key, [run.stamp for run in runs], settings, ()))
    for run in [run for run in runs if run.run in having][:_RUNS_READ]:
        yield run.run_id, model.records(key).results(model.reviewed.runs(key, [run.stamp]))[0]
        if (room := room - run.results) <= 0:
            break
    now_ns, parts, room = time.time_ns(), [], _RESULTS_READ
    hours = model.hours(key, (now_ns - _PRODUCTION_SEARCHED_NS) // HOUR, now_ns // HOUR)
    having = holders(model.tallies.of_hours(key, [each._replace(spans=None) for each in hours], settings, ()))
    for hour in having[::-1][:_HOURS_READ]:
        parts.append(store.records.production(key, hour, hour))
        if (room := room - parts[-1].num_rows) <= 0:
            break
    if parts and (results := pa.concat_tables(parts).filter(pc.field("name") == name)).num_rows:
        yield None, results
