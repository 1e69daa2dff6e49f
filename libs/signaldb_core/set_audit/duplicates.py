"""Cases that ask the same thing twice.

Near ones are found by MinHash over pairs of words, and then measured exactly, so the work grows with the
number of cases and not with its square.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import count

import numpy as np

from signaldb_core.cases.case import Case, declares_checks
from signaldb_core.cases.plain_data import canonical
from signaldb_core.models.set_audit import Lead
from signaldb_core.records.arrays import Ints
from signaldb_core.set_audit.texts import WORD

NEAR = 0.7  # The share of two inputs' word pairs that both have.
_FEWEST_PAIRS = 4
# These find 99% of the pairs at `NEAR`, and all but one in 4,000 at 0.8.
_BANDS, _ROWS = 16, 4


def duplicates(cases: Sequence[Case], texts: Sequence[str]) -> list[Lead]:
    """`texts` are their `searchable` inputs. Each lead names an earlier case."""
    leads, firsts = [], dict[bytes, int]()
    for at, case in enumerate(cases):
        given = case.input.strip() if isinstance(case.input, str) else case.input
        if (first := firsts.setdefault(sha256(canonical(given).encode()).digest(), at)) != at:
            but = ", but expects something else" * _expect_otherwise(case, cases[first])
            leads.append(_lead(case, cases[first], f"Has the same input as {cases[first].id}{but}.", 1.0))
    distinct = list(firsts.values())
    pairs, near = _word_pairs([texts[at] for at in distinct]), dict[int, tuple[float, int]]()
    for earlier, later in sorted(set(_candidates(pairs))):
        # Two questions about one long passage are alike too, but have different answers.
        if later in near or _expect_otherwise(cases[distinct[earlier]], cases[distinct[later]]):
            continue
        shared = len(np.intersect1d(pairs[earlier], pairs[later], assume_unique=True))
        if (similarity := shared / (len(pairs[earlier]) + len(pairs[later]) - shared)) >= NEAR:
            near[later] = similarity, earlier
    same_words = defaultdict[tuple[str, ...], list[int]](list)
    for later, at in enumerate(distinct):  # MinHash passes over short texts.
        if len(pairs[later]) < _FEWEST_PAIRS and (words := tuple(WORD.findall(texts[at]))):
            alike = same_words[words]
            for earlier in (*alike[:1], *alike[-1:]):
                if not _expect_otherwise(cases[distinct[earlier]], cases[at]):
                    near.setdefault(later, (1.0, earlier))
            alike.append(later)
    for later, (similarity, earlier) in sorted(near.items(), key=lambda each: (-each[1][0], each[0])):
        case, other = cases[distinct[later]], cases[distinct[earlier]]
        evidence = f"Its input shares {similarity:.0%} of its word pairs with that of {other.id}."
        leads.append(_lead(case, other, evidence, round(similarity, 3)))
    return leads


def _lead(case: Case, other: Case, evidence: str, similarity: float) -> Lead:
    return Lead(case_id=case.id, evidence=evidence, other_case_id=other.id, similarity=similarity)


def _expect_otherwise(*cases: Case) -> bool:
    references = [case.reference for case in cases]
    checks = [case.expected if declares_checks(case.expected) else None for case in cases]
    return any(None not in own and canonical(own[0]) != canonical(own[1]) for own in (references, checks))


def _word_pairs(texts: Sequence[str]) -> list[Ints]:
    """For each text its distinct ones as numbers, without those of a prompt that many of the texts share."""
    numbers, pairs = defaultdict[str, int](count(1).__next__), []
    for text in texts:
        words = np.array([0, *map(numbers.__getitem__, WORD.findall(text)), 0], np.int64)
        pairs.append(np.unique(words[:-1] << 32 | words[1:]))
    if not pairs:
        return []
    _, which, texts_with = np.unique(np.concatenate(pairs), return_inverse=True, return_counts=True)
    is_rare = texts_with[which] <= min(max(len(texts) // 2, 2), max(len(texts) // 100, 10))
    kept = np.split(is_rare, np.cumsum([len(each) for each in pairs[:-1]]))
    return [own[keep] for own, keep in zip(pairs, kept, strict=True)]


def _candidates(pairs: Sequence[Ints]) -> Iterator[tuple[int, int]]:
    """Of the texts that agree on a band of hashes, each with the first and with the one before it."""
    places = np.array([at for at, own in enumerate(pairs) if len(own) >= _FEWEST_PAIRS], np.int64)
    if len(places) < 2:
        return
    values = np.concatenate([pairs[at] for at in places]).astype(np.uint64)
    starts = np.cumsum([0, *(len(pairs[at]) for at in places[:-1])])
    factors = np.random.default_rng(0).integers(2**64, size=(_BANDS + 1, _ROWS), dtype=np.uint64) | np.uint64(
        1
    )
    for factor in factors[0]:  # Numbers that follow each other would not hash independently.
        values *= factor
        values ^= values >> np.uint64(32)
    for band in factors[1:]:
        keys = np.stack([np.minimum.reduceat(values * factor, starts) for factor in band]).sum(axis=0)
        order = np.argsort(keys, kind="stable")
        keys, members = keys[order], places[order]
        later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        for earlier in (np.searchsorted(keys, keys[later]), later - 1):
            yield from zip(members[earlier].tolist(), members[later].tolist(), strict=True)
