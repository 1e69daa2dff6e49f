"""The pass rule: an error has no verdict; else the harness's verdict, the label or the score decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from signaldb_core.models.base import Direction, Verdict
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.records.names import bare_label, folded
from signaldb_core.scoring.scales import Scale, assumed_scale

PASS, FAIL, NO_VERDICT = 1, 0, -1
VERDICT_NAMES: Mapping[int, Verdict | None] = {PASS: "pass", FAIL: "fail", NO_VERDICT: None}
PASS_LABELS = frozenset({"pass", "passed", "true", "yes", "correct", "safe"})
FAIL_LABELS = frozenset({"fail", "failed", "false", "no", "incorrect", "unsafe"})

DIRECTIONS: tuple[Direction, ...] = ("higher", "lower", "neutral")
_SIGNS = {"higher": 1, "lower": -1, "neutral": 0}


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """How one evaluator's results are read. Labels are `names.folded`."""

    direction: Direction = "higher"
    pass_threshold: float = 0.5
    min_change: float = 0.05
    scale: Scale = (0.0, 1.0)
    pass_labels: frozenset[str] = PASS_LABELS
    fail_labels: frozenset[str] = FAIL_LABELS
    # Assumed: neither set by a user nor sent by the harness.
    direction_assumed: bool = True
    scale_assumed: bool = True
    threshold_assumed: bool = True
    # Set by a user, so what the harness sends does not matter.
    direction_set: bool = False
    scale_set: bool = False
    has_scores: bool = False  # Some of its results do.

    @property
    def sign(self) -> int:
        """Multiply a change by this, and a gain is positive."""
        return _SIGNS[self.direction]

    def label_verdict(self, label: str) -> int:
        for word in (folded(label), bare_label(label)):
            if word in self.pass_labels or word in self.fail_labels:
                return PASS if word in self.pass_labels else FAIL
        return NO_VERDICT


DEFAULT_RULE = Rule()


def rule_for(
    settings: EvaluatorSettings | None,
    *,
    direction: Direction | None = None,
    scale: Scale | None = None,
    seen: Scale | None = None,
) -> Rule:
    """Settings win, then the `direction` and `scale` that the harness sent. `seen` is the scores' range."""
    settings = settings or EvaluatorSettings()
    direction, scale = settings.direction or direction, settings.scale or scale
    passing = frozenset(map(folded, settings.pass_labels or ()))
    failing = frozenset(map(folded, settings.fail_labels or ()))
    threshold, min_change = settings.pass_threshold, settings.min_change
    return Rule(
        direction=direction or DEFAULT_RULE.direction,
        pass_threshold=DEFAULT_RULE.pass_threshold if threshold is None else threshold,
        min_change=DEFAULT_RULE.min_change if min_change is None else min_change,
        scale=scale or assumed_scale(seen),
        # A label that a user lists leaves the other side's default list.
        pass_labels=PASS_LABELS - failing if settings.pass_labels is None else passing,
        fail_labels=FAIL_LABELS - passing if settings.fail_labels is None else failing,
        direction_assumed=direction is None,
        scale_assumed=scale is None,
        threshold_assumed=threshold is None,
        direction_set=settings.direction is not None,
        scale_set=settings.scale is not None,
        has_scores=seen is not None,
    )


class Observed(NamedTuple):
    """What one run's results say of an evaluator: the newest direction and scale, and the scores' range."""

    direction: Direction | None = None
    scale: Scale | None = None
    seen: Scale | None = None


def observe(results: pa.Table) -> dict[str, Observed]:
    names, name = arrays.encode(results, "name")
    directions = sent_directions(results, name, len(names)).tolist()
    low, high = (each.tolist() for each in sent_scales(results, name, len(names)))
    seen = arrays.ranges(name, len(names), usable_scores(results))
    return {
        each: Observed(
            (*DIRECTIONS, None)[directions[at]],
            (low[at], high[at]) if low[at] < high[at] else None,
            seen.get(at),
        )
        for at, each in enumerate(names)
    }


def rules_for(tables: Sequence[pa.Table], settings: Mapping[str, EvaluatorSettings]) -> dict[str, Rule]:
    """A rule for each evaluator in the tables or the settings."""
    return rules_from([observe(table) for table in tables], settings)


def rules_from(
    runs: Sequence[Mapping[str, Observed]], settings: Mapping[str, EvaluatorSettings]
) -> dict[str, Rule]:
    """Of what the harness sent, a later run wins."""
    rules = {}
    for name in sorted(set(settings).union(*runs)):
        found = [run[name] for run in reversed(runs) if name in run]
        ends = [end for each in found for end in each.seen or ()]
        rules[name] = rule_for(
            settings.get(name),
            direction=next((each.direction for each in found if each.direction), None),
            scale=next((each.scale for each in found if each.scale), None),
            seen=(min(ends), max(ends)) if ends else None,
        )
    return rules


def sent_directions(results: pa.Table, groups: Ints, size: int) -> Ints:
    """The place in `DIRECTIONS` of each group's newest direction."""
    texts, text = arrays.encode(results, "direction")
    if not texts:
        return np.full(size, -1)
    sent = np.array([*(DIRECTIONS.index(each) if each in DIRECTIONS else -1 for each in texts), -1])[text]
    newest_first = ~arrays.ints(results, "time_ns", 0)
    return arrays.pick(sent, arrays.firsts(groups, size, (sent >= 0) & (groups >= 0), newest_first, sent))


def sent_scales(results: pa.Table, groups: Ints, size: int) -> tuple[Floats, Floats]:
    """The ends of each group's newest scale."""
    low, high = arrays.floats(results, "scale_min"), arrays.floats(results, "scale_max")
    if not (low < high).any():
        return np.full(size, np.nan), np.full(size, np.nan)
    newest_first = ~arrays.ints(results, "time_ns", 0)
    rows = arrays.firsts(groups, size, (low < high) & (groups >= 0), newest_first, low, high)
    return np.append(low, np.nan)[rows], np.append(high, np.nan)[rows]


def _is_silent(results: pa.Table) -> Flags:
    """A judge that timed out says nothing about the agent, and a crash is no judge's word."""
    crashed: Flags = arrays.ints(results, "kind", 0) == TASK_ERROR
    return arrays.present(results, "error") | crashed


def usable_scores(results: pa.Table) -> Floats:
    """The scores that count toward a mean."""
    return np.where(_is_silent(results), np.nan, arrays.floats(results, "score"))


def verdicts(results: pa.Table, rules: Mapping[str, Rule]) -> NDArray[np.int8]:
    """PASS, FAIL or NO_VERDICT for each row."""
    return verdicts_and_sources(results, rules)[0]


def verdicts_and_sources(results: pa.Table, rules: Mapping[str, Rule]) -> tuple[NDArray[np.int8], Flags]:
    """Also marks the verdicts that were stated, by the harness or a label, rather than read off a score."""
    names, name = arrays.encode(results, "name")
    by_name = [*(rules.get(each, DEFAULT_RULE) for each in names), DEFAULT_RULE]  # The last is for no name.
    sign = np.array([rule.sign for rule in by_name])[name]
    threshold = np.array([rule.pass_threshold for rule in by_name])[name]

    stated = np.full(results.num_rows, NO_VERDICT)
    labels, label = arrays.encode(results, "label")
    if labels:
        rows = np.flatnonzero(label >= 0)
        pairs, pair = arrays.group((name[rows] + 1) * len(labels) + label[rows])
        stated[rows] = np.array(
            [
                by_name[key // len(labels) - 1].label_verdict(labels[key % len(labels)])
                for key in pairs.tolist()
            ]
        )[pair]

    texts, sent = arrays.encode(results, "verdict")
    for code, text in ((PASS, "pass"), (FAIL, "fail")):
        if text in texts:
            stated[sent == texts.index(text)] = code

    score = arrays.floats(results, "score")
    by_score = np.where(np.isnan(score), NO_VERDICT, sign * score >= sign * threshold)
    verdict = np.where(stated == NO_VERDICT, by_score, stated)
    verdict[_is_silent(results) | (sign == 0)] = NO_VERDICT
    return verdict.astype(np.int8), (stated != NO_VERDICT) & (verdict != NO_VERDICT)
