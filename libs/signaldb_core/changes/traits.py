"""Everything that regressed cases might have in common. `causes` tests which of it they do."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from signaldb_core.changes.paired_activity import PairedActivity
from signaldb_core.changes.quoting import quoted
from signaldb_core.compare.alignment import Side
from signaldb_core.compare.run_pair import BETTER, FAILING, REGRESSION, RunPair
from signaldb_core.models.changes import MIN_CASES, CauseKind
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.pass_rule import FAIL

# What differs between two crashes of one kind: quoted values, and words with a digit or a slash.
_PARTICULARS = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|\S*[\d/]\S*""")


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedTrait:
    """A trait in words, and all the regressed cases that have it."""

    subject: str | None
    predicate: str  # Follows "31 of 35 regressions".
    cases: Ints


@dataclass(frozen=True, slots=True, kw_only=True)
class Trait:
    """Something that a case has or lacks."""

    kind: CauseKind
    key: str
    cases: Ints
    # The cases that would be regressions with this trait if the runs changed places.
    mirrored: Ints
    regressed: Flags  # The regressed cases that were looked at,
    rest: Flags  # and those that they are set against.
    describe: Callable[[Ints], SharedTrait]  # Takes its regressed cases.


class Outcomes:
    """The cases that regressed, those that would have with the runs swapped, and those that held."""

    def __init__(self, pair: RunPair) -> None:
        self.pair, before, sure = pair, pair.before, ~pair.moves_in_doubt
        self.regressed: Flags = pair.cases_of((pair.moves <= FAILING) & sure) | pair.new_and_crashed
        failed = pair.cases_of(before.verdict == FAIL) | (before.crashes > 0)
        self.improved: Flags = pair.cases_of((pair.moves == BETTER) & sure) | (failed & ~pair.after.ran)
        # A case that failed everything already had nothing to lose, so it shows nothing.
        could_regress = pair.cases_of(before.judged & (before.pass_rate != 0) & (pair.sign != 0))
        self.held: Flags = (could_regress | ~before.ran) & pair.after.ran & (pair.outcomes != REGRESSION)

    def trait(
        self, kind: CauseKind, key: str, cases: Ints, mirrored: Ints, describe: Callable[[Ints], SharedTrait]
    ) -> Iterator[Trait]:
        """Nothing, if too few cases moved to tell."""
        mirrored = mirrored[self.improved[mirrored]]
        if self.regressed[cases].sum() + len(mirrored) >= MIN_CASES:
            yield Trait(
                kind=kind,
                key=key,
                cases=cases,
                mirrored=mirrored,
                regressed=self.regressed,
                rest=self.held,
                describe=describe,
            )


def _plain(subject: str | None, predicate: str, cases: Ints) -> SharedTrait:
    return SharedTrait(subject=subject, predicate=predicate.format(f"`{subject}`"), cases=cases)


def of_cases(outcomes: Outcomes, hidden: Collection[str]) -> Iterator[Trait]:
    """Being new, and being in a category or tag. `hidden` stand in for tags that the reader may not see."""
    pair = outcomes.pair
    new, left_out = np.flatnonzero(~pair.before.ran), np.flatnonzero(~pair.after.ran)
    describe = partial(_plain, None, "are cases that the baseline did not run")
    yield from outcomes.trait("new_cases", "", new, left_out, describe)
    for (kind, name), cases in pair.slices.items():
        if len(cases) >= MIN_CASES and not (kind == "tag" and name in hidden):
            words = "are in the category {}" if kind == "category" else "have the tag {}"
            yield from outcomes.trait(kind, name, cases, cases, partial(_plain, name, words))


def of_activity(outcomes: Outcomes, activity: PairedActivity) -> Iterator[Trait]:
    """An event that a case's trials have more often than they had, and a tool that they call less."""
    pair, case = outcomes.pair, activity.case
    moved = np.flatnonzero(activity.before != activity.after)

    def describe(
        name: str, own: Ints, other: arrays.Floats, words: Sequence[str], cases: Ints
    ) -> SharedTrait:
        in_part = (other[own][pair.among(cases)[case[own]]] > 0).any()
        return _plain(name, words[bool(in_part)], cases)

    for (kind, name), own in zip(
        activity.events, arrays.members(activity.event[moved], len(activity.events)), strict=True
    ):
        if len(own := moved[own]) < MIN_CASES:
            continue
        rose, fell = (own[sign * (activity.after[own] - activity.before[own]) > 0] for sign in (1, -1))
        words = {
            "call": ("newly call {}", "call {} in more of their trials"),
            "tool_error": ("have a new error from the tool {}", "have more errors from the tool {}"),
            "cut_off": ("have a reply that is newly cut off ({})", "have more replies that are cut off ({})"),
        }[kind]
        more = partial(describe, name, rose, activity.before, words)
        yield from outcomes.trait(
            "tool_added" if kind == "call" else kind, name, case[rose], case[fell], more
        )
        if kind == "call":
            # A trial that crashed may not have come as far as the call.
            fell, rose = fell[pair.after.crashes[case[fell]] == 0], rose[pair.before.crashes[case[rose]] == 0]
            words = ("no longer call {}", "call {} in fewer of their trials")
            fewer = partial(describe, name, fell, activity.after, words)
            yield from outcomes.trait("tool_dropped", name, case[fell], case[rose], fewer)


def of_crashes(outcomes: Outcomes) -> Iterator[Trait]:
    """A kind of crash that a case did not have: by the error's first word, and by its first few."""
    pair = outcomes.pair
    if (pair.before.crashes + pair.after.crashes > 0).sum() < MIN_CASES:
        return
    old, new = _crashes(pair.before), _crashes(pair.after)

    def describe(key: str, cases: Ints) -> SharedTrait:
        errors = Counter(sorted(new[key][case] for case in cases.tolist()))
        words = "newly crash with {}" if len(errors) == 1 else "newly crash with an error like {}"
        return _plain(quoted(errors.most_common(1)[0][0], 160), words, cases)

    for key in sorted(old.keys() | new.keys()):
        then, now = old.get(key, {}).keys(), new.get(key, {}).keys()
        if len(then) + len(now) >= MIN_CASES:
            came, went = (np.array(sorted(cases), dtype=np.int64) for cases in (now - then, then - now))
            yield from outcomes.trait("crash", key, came, went, partial(describe, key))


def _crashes(side: Side) -> dict[str, dict[int, str]]:
    """By kind and case, an error's text."""
    rows = side.run.rows
    crashed = np.flatnonzero(rows.crashed & (rows.case < len(rows.cases)))
    if not len(crashed) or "task_error" not in rows.table.column_names:
        return {}
    texts, text = arrays.encode(rows.table.select(["task_error"]).take(crashed), "task_error")
    words = [_PARTICULARS.sub(" ", each[:300]).casefold().split() for each in texts]
    kinds = [{" ".join(own[:1]), " ".join(own[:6])} for own in words]
    case, found = np.flatnonzero(side.ran)[rows.case[crashed]], dict[str, dict[int, str]]()
    for at, own in sorted(set(zip(text.tolist(), case.tolist(), strict=True))):
        for kind in kinds[at] if at >= 0 else ():
            found.setdefault(kind, {}).setdefault(own, texts[at])
    return found
