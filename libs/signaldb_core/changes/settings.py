"""What differs between two runs' models, prompts, tools and sampling settings."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from signaldb_core import semconv
from signaldb_core.changes.quoting import quoted, redacted
from signaldb_core.changes.setting_values import NO_VALUES, PROMPT, TOOLS, AgentSettings, Values
from signaldb_core.models.changes import SettingChange
from signaldb_core.records.arrays import Ints
from signaldb_core.text import excerpt
from signaldb_core.traces.trajectory import align

MAX_DIFF_LINES = 40

_SHOWN, _SHOWN_OF_LINE, _ALIGNED_LINES = 300, 400, 1000
_LINE_ENDS = re.compile(r"\n|(?<=[.!?])\s+|(?<=。)")
_NOT_KEPT = "(not kept, as the run has too many different ones)"


def differences(before: AgentSettings, after: AgentSettings) -> Iterator[SettingChange]:
    """Both must give a case the same number."""
    for name, old, new in (
        ("model", before.models, after.models),
        ("provider", before.providers, after.providers),
    ):
        if old != new:
            yield of_values(name, old, new)
    shared = np.intersect1d(before.called, after.called, assume_unique=True)
    for name in (*semconv.SAMPLING, PROMPT, TOOLS) if len(before.called) and len(after.called) else ():
        then, now = (side.values.get(name, NO_VALUES) for side in (before, after))
        if len(shared):
            then, now = (own.where(np.isin(own.case, shared)) for own in (then, now))
        gone, came = _only_in(then, now), _only_in(now, then)
        touched = np.union1d(gone.case, came.case)
        if len(shared):
            is_change = len(touched) and (
                (len(gone.case) and len(came.case))
                # A value that only a few cases add may be that of a step which the other run did not take.
                or 2 * len(touched) > len(shared)
                or _is_any_replaced(then, now, touched)
            )
        else:
            is_change = _is_usual(gone, len(before.called)) or _is_usual(came, len(after.called))
        if is_change:
            if len(shared):
                then, now = (own.where(np.isin(own.case, touched)) for own in (then, now))
            change = _described(name, (then, now), (gone, came))
            change.cases = len(touched) if len(touched) < len(shared) else None
            yield change


def of_values(name: str, before: Sequence[str], after: Sequence[str]) -> SettingChange:
    old, new = (excerpt(", ".join(values), _SHOWN) or None for values in (before, after))
    return SettingChange(name=name, baseline=old, candidate=new)


def _only_in(ours: Values, theirs: Values) -> Values:
    return ours.where(~np.isin(ours.digest, theirs.digest))


def _is_usual(values: Values, cases: int) -> bool:
    return bool(2 * np.unique(values.digest, return_counts=True)[1].max(initial=0) > cases)


def _is_any_replaced(before: Values, after: Values, cases: Ints) -> bool:
    """Whether one of the cases has values in both runs, and none in common."""
    old, new = (
        set(zip(*(column[np.isin(side.case, cases)].tolist() for column in side[:2]), strict=True))
        for side in (before, after)
    )
    in_old, in_new, kept = ({case for case, _ in pairs} for pairs in (old, new, old & new))
    return bool((in_old & in_new) - kept)


def _described(name: str, sides: tuple[Values, Values], only: tuple[Values, Values]) -> SettingChange:
    texts = {**sides[0].texts, **sides[1].texts}
    if name in semconv.SAMPLING:
        digests = (np.unique(side.digest).tolist() for side in sides)
        return of_values(name, *(sorted(texts[each] for each in own if each in texts) for own in digests))
    telling = [own if len(own.case) else side for own, side in zip(only, sides, strict=True)]
    old, new = (_texts_by_case(own, texts) for own in telling)
    # A prompt that is filled in is compared within one case.
    case = next((each for each in new if each in old), -1)
    then, now = (own.get(case) or next(iter(own.values()), "") for own in (old, new))
    if any(len(own.case) and not text for own, text in zip(telling, (then, now), strict=True)):
        return of_values(name, *([_NOT_KEPT] * bool(len(own.case)) for own in telling))
    shown = (_tool_names(text) if name == TOOLS else text for text in (then, now))
    baseline, candidate = (quoted(text, _SHOWN) or None for text in shown)
    return SettingChange(name=name, baseline=baseline, candidate=candidate, diff=_diff(name, then, now))


def _texts_by_case(values: Values, texts: Mapping[int, str]) -> dict[int, str]:
    """A text for each case that has one which was kept. The commonest come first."""
    case, digest, _ = values.where(np.isin(values.digest, np.array(list(texts), np.int64)))
    _, which, counts = np.unique(digest, return_inverse=True, return_counts=True)
    found: dict[int, str] = {}
    for at in np.lexsort((digest, case, -counts[which])).tolist():
        found.setdefault(int(case[at]), texts[int(digest[at])])
    return found


def _tool_names(text: str) -> str:
    return ", ".join(line.partition(": ")[0] for line in text.splitlines())


def _diff(name: str, before: str, after: str) -> list[str]:
    split = str.splitlines if name == TOOLS else _LINE_ENDS.split
    old, new = ([line.strip() for line in split(redacted(text)) if line.strip()] for text in (before, after))
    if max(len(old), len(new)) > _ALIGNED_LINES:  # Aligning takes time by the square of the length.
        both = set(old) & set(new)
        old, new = ([line for line in side if line not in both][:_ALIGNED_LINES] for side in (old, new))
    edits = [(edit, line) for edit, line in align(old, new) if edit != "same"]
    lines = []
    for edit, line in edits[:MAX_DIFF_LINES]:
        others = [other for kind, other in edits[:MAX_DIFF_LINES] if kind != edit]
        lines.append(f"{'-' if edit == 'removed' else '+'} {_where_it_differs(line, others)}")
    rest = len(edits) - len(lines)
    return lines + [f"… and {rest:,} more"] * bool(rest)


def _where_it_differs(line: str, others: Sequence[str]) -> str:
    """A long line from a little before it parts from the most like of the others, in whole words."""
    start = 0
    if len(line) > _SHOWN_OF_LINE:
        same = max((_common_start(line, other) for other in others), default=0)
        start = max(line.rfind(mark, 0, max(same - _SHOWN_OF_LINE // 4, 0)) for mark in ' "') + 1
    return "…" * bool(start) + excerpt(line[start:], _SHOWN_OF_LINE)


def _common_start(left: str, right: str) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(left), len(right)))
