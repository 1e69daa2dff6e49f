"""Warnings about how results were read, each with the way to put it right."""

import shlex
from collections.abc import Sequence
from typing import get_args

import numpy as np

from signaldb_core.compare.alignment import Alignment
from signaldb_core.compare.pairing import Pairing
from signaldb_core.models.base import Direction
from signaldb_core.models.runs import Run
from signaldb_core.present.formatting import count as counted
from signaldb_core.present.reviews import DISAGREEMENTS
from signaldb_core.scoring.doubts import is_about_unit
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.scoring.scored_run import ScoredRun

MAX_NAMED = 10
_DIRECTIONS = get_args(Direction)


def listed(names: Sequence[str], total: int | None = None) -> str:
    """The first few of `names`, which may themselves be the first of `total`."""
    shown = names[:MAX_NAMED]
    rest = (total or len(names)) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "") if shown else f"{rest:,} not listed"


def settings_command(name: str, options: str) -> str:
    quoted = shlex.quote(name)
    arguments = f"{options} -- {quoted}" if name.startswith("-") else f"{quoted} {options}"
    return f"signaldb-cli evals evaluators set {arguments}"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _span(low: float, high: float) -> str:
    return f"{low:g} to {high:g}"


def midpoint(low: float, high: float) -> str:
    return f"--pass-threshold {low / 2 + high / 2:.6g}"


def scale_warnings(*runs: ScoredRun) -> list[str]:
    """Evaluators whose scores do not fit the scale or threshold that they are read with."""
    seen: dict[str, tuple[Rule, float, float]] = {}
    for run in runs:
        for name, (low, high) in run.score_ranges.items():
            _, lowest, highest = seen.get(name, (None, low, high))
            seen[name] = run.rule(name), min(low, lowest), max(high, highest)
    warnings = {name: text for name in sorted(seen) if (text := _scale_warning(name, *seen[name]))}
    rest = list(warnings)[MAX_NAMED:]
    more = [f"The scores of {listed(rest)} do not fit their settings either."] if rest else []
    return [*list(warnings.values())[:MAX_NAMED], *more]


def _scale_warning(name: str, rule: Rule, low: float, high: float) -> str | None:
    if not rule.sign or (rule.scale_assumed and is_about_unit((low, high))):
        return None
    bottom, top = min(rule.scale[0], low), max(rule.scale[1], high)
    threshold = f" {midpoint(bottom, top)}" if rule.threshold_assumed else ""
    fix = settings_command(
        name, f"--direction {rule.direction} --scale {_number(bottom)} {_number(top)}{threshold}"
    )
    passing = f"passes at 0.5 or {'more' if rule.sign > 0 else 'less'}"
    if rule.scale_assumed and (low < 0 or high > 1):
        problem = f"has scores from {_span(low, high)} and no scale"
        problem += f", and still {passing}" if rule.threshold_assumed else ""
    elif (bottom, top) != rule.scale:
        problem = f"has scores from {_span(low, high)}, outside its scale of {_span(*rule.scale)}"
    else:
        return None
    return f"{name} {problem}. Check these values, then run: {fix}"


def threshold_warnings(*runs: ScoredRun) -> list[str]:
    """Evaluators with a scale other than 0 to 1, whose verdicts still come from the default threshold."""
    rules = {name: run.rule(name) for run in runs for name in run.decided_by_score}
    return [
        f"{name} has a scale of {_span(*rule.scale)} but the default pass threshold of 0.5. "
        f"Check this value, then run: {settings_command(name, midpoint(*rule.scale))}"
        for name, rule in sorted(rules.items())
        if rule.threshold_assumed and not rule.scale_assumed and rule.scale != (0, 1)
    ][:MAX_NAMED]


def direction_note(pair: Alignment) -> list[str]:
    """Only a score has a direction; a label or verdict says which way is good."""
    scored = pair.baseline.score_ranges.keys() | pair.candidate.score_ranges.keys()
    assumed = [
        name
        for name, rule in zip(pair.names, pair.rules, strict=True)
        if rule.direction_assumed and name in scored and name not in pair.directions_in_doubt
    ]
    if not assumed:
        return []
    fix = settings_command(assumed[0] if len(assumed) == 1 else "NAME", "--direction lower")
    return [
        f"Higher scores are assumed to be better for {listed(assumed)}. "
        f"If not, set direction under [evaluators] in the policy, or run: {fix}"
    ]


def direction_warnings(pair: Alignment) -> list[str]:
    return [
        f"Cases are counted as if more were better for {name}, but nothing says that it is. "
        f"If it is not, run: {lower_is_better(name, pair.baseline, pair.candidate)}"
        for name in pair.directions_in_doubt[:MAX_NAMED]
    ]


def lower_is_better(name: str, *runs: ScoredRun) -> str:
    """The command that says so. A direction does not turn labels around."""
    by_label = any(name in run.answered_yes_or_no for run in runs)
    labels = " --pass-label no --pass-label false --fail-label yes --fail-label true"
    return settings_command(name, "--direction lower" + labels * by_label)


def pairing_warnings(pairing: Pairing) -> list[str]:
    if pairing.mismatched:
        return [
            f"{counted(len(pairing.mismatched), 'case')} have other inputs than the baseline's cases with "
            "their ids, so this sets different cases side by side. Give each case an id of its own."
        ]
    moved = f"The ids of {counted(len(pairing.renamed), 'case')} differ between the runs"
    return [f"{moved}, so those are paired by their inputs, under the candidate's ids."] * bool(
        pairing.renamed
    )


def version_differences(pair: Alignment, baseline: Run, candidate: Run) -> list[str]:
    """What differs between the runs, apart from the agent, that could move the scores."""
    found = []
    if baseline.set != candidate.set and baseline.set and candidate.set:
        found.append(f"The runs are of different eval sets: {baseline.set} and {candidate.set}.")
    elif baseline.set_version != candidate.set_version and baseline.set_version and candidate.set_version:
        found.append(
            f"The eval set's version changed from {baseline.set_version} to {candidate.set_version}."
        )
    if changed := list(changed_evaluators(pair).values()):
        found.append(f"An evaluator's version changed, which may move its scores: {listed(changed)}.")
    if turned := turned_around(pair):
        found.append(f"The runs sent different directions for {listed(turned)}.")
    return found


def subset_warnings(baseline: Run, candidate: Run) -> list[str]:
    return [
        f"The {role} is a subset run ({run.case_subset}), which cannot speak for the cases that it left out. "
        "To decide a release, run the whole set."
        for role, run in (("baseline", baseline), ("candidate", candidate))
        if run.case_subset
    ]


def changed_evaluators(pair: Alignment) -> dict[str, str]:
    """The evaluators whose version changed, each with the words for that."""
    before, after = (run.evaluator_versions for run in (pair.baseline, pair.candidate))
    return {
        name: f"{name} from {listed(before[name])} to {listed(after[name])}"
        for name in before
        if name in after and before[name] != after[name]
    }


def turned_around(pair: Alignment, *, unless_set: bool = False) -> list[str]:
    """The candidate's direction is used for both runs, so a change of it can turn a drop into a gain."""
    sent: dict[str, dict[str, None]] = {}
    for run in (pair.baseline, pair.candidate):
        for name, directions in run.sent_directions.items():
            sent.setdefault(name, {}).update(
                dict.fromkeys(each for each in directions if each in _DIRECTIONS)
            )
    return [
        f"{name} ({', then '.join(directions)})"
        for name, directions in sorted(sent.items())
        if len(directions) > 1 and not (unless_set and pair.candidate.rule(name).direction_set)
    ]


def left_out_warnings(pair: Alignment) -> list[str]:
    found = []
    for role, run in (("baseline", pair.baseline), ("candidate", pair.candidate)):
        rows = run.rows
        if count := int(np.sum(rows.is_result & ((rows.name < 0) | (rows.case >= len(rows.cases))))):
            found.append(
                f"Left out for want of a case id or evaluator name: {counted(count, 'result')} of the {role}."
            )
    return found


def still_waiting(run_id: str, results: int) -> str:
    return (
        f"{counted(results, 'result')} of {run_id!r} cannot count yet, for want of the spans above: "
        "flush the harness's spans, or close the run to stop waiting"
    )


def dispute_warnings(baseline: Run, candidate: Run) -> list[str]:
    sides = [
        f"{counted(run.reviews.disputed, 'verdict')} of the {role}"
        for role, run in (("baseline", baseline), ("candidate", candidate))
        if run.reviews and run.reviews.disputed
    ]
    return [f"Reviewers disagree on {' and '.join(sides)}. {DISAGREEMENTS}"] if sides else []
