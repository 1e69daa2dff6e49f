"""Choosing some of a set's cases, for a quick run."""

from collections.abc import Sequence
from difflib import get_close_matches
from hashlib import sha256

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.records.names import composed, folded
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators.base import texts

_MAX_SUGGESTED_FROM = 10_000


def select(
    cases: Cases,
    *,
    ids: Sequence[str] = (),
    tags: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
) -> Cases:
    """The cases with one of `ids`, or with one of `tags` as a tag or category; then `sample` of those.

    A run of them is a subset run, unless they are all. A seed draws the same cases on any machine.

    Raises:
        BadData: An id or tag names no case.
    """
    ids, tags = texts(ids, "a case id", allow_none=True), texts(tags, "a tag", allow_none=True)
    if sample is not None and (type(sample) is not int or sample < 1):
        raise BadData("sample must be a whole number from 1")
    chosen = [case.id for case in cases]
    if ids or tags:
        by_id = {composed(each): [each] for each in chosen}
        by_tag: dict[str, list[str]] = {}
        for case in cases:
            for name in _labels(case):
                by_tag.setdefault(name, []).append(case.id)
        named = [_named(by_id, composed(each.strip()), "id") for each in ids]
        named += [_named(by_tag, folded(each), "tag or category") for each in tags]
        chosen = list({case_id for each in named for case_id in each})
    how = [*(f"--case {each}" for each in ids), *(f"--tag {each}" for each in tags)]
    if sample is not None:
        # Each case has a rank of its own, so one that joins the set displaces at most one other.
        chosen = sorted(chosen, key=lambda each: sha256(f"{seed} {each}".encode()).digest())[:sample]
        how.append(f"--sample {sample} --seed {seed}")
    return cases.only(chosen, " ".join(how))


def _labels(case: Case) -> set[str]:
    return {folded(name) for name in (*case.tags, case.category) if name}


def _named(known: dict[str, list[str]], name: str, kind: str) -> list[str]:
    if name not in known:
        close = get_close_matches(name[:200], list(known)[:_MAX_SUGGESTED_FROM], 1)
        hint = f": did you mean {quoted(close[0])}?" if close else ""
        raise BadData(f"no case has the {kind} {quoted(name)}{hint}")
    return known[name]
