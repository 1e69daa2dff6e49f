"""Phrases that a judge uses of the regressed cases.

They are set against what it says of its other failures, so what it says of any failure is no cause.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from signaldb_core.changes.quoting import quoted
from signaldb_core.changes.traits import Outcomes, SharedTrait, Trait
from signaldb_core.compare.alignment import Side
from signaldb_core.compare.run_pair import BETTER, WORSE, RunPair
from signaldb_core.models.changes import MIN_CASES
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.pass_rule import FAIL, verdicts

# Gives at least these cases' results in one run, with their explanations and under the pair's ids.
ReadExplanations = Callable[[Side, Collection[str]], pa.Table]

# The evaluators that fell most, the cases of each group, and the characters of each explanation.
MAX_EVALUATORS, MAX_SAMPLED, MAX_READ = 3, 80, 400

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK}]|[^\W\d{_CJK}]+")
_Phrase = tuple[str, ...]


def of_explanations(outcomes: Outcomes, read: ReadExplanations, wanted: Flags) -> Iterator[Trait]:
    """Only the `wanted` cases are searched for phrases."""
    pair, groups, fell = outcomes.pair, {}, {}
    before, after, sure = pair.before, pair.after, ~pair.moves_in_doubt
    cells = (
        (pair.moves == WORSE) & (after.fails > 0) & sure,
        (pair.moves == BETTER) & (before.fails > 0) & sure,
        (pair.moves > WORSE) & (pair.moves != BETTER) & (before.fails > 0) & (after.fails > 0),
    )
    for name, own in zip(pair.names, pair.cells_of, strict=True):
        fell[name], better, failing = (pair.case[own][where[own]] for where in cells)
        worse, better, failing = (cases[wanted[cases]] for cases in (fell[name], better, failing))
        # Reading texts is the costly part, so an evaluator that is about level is passed over.
        is_worse = len(worse) - len(better) > (len(worse) + len(better)) ** 0.5
        if is_worse and len(worse) >= MIN_CASES and len(better) + len(failing):
            groups[name] = worse, better, failing
    names = sorted(groups, key=lambda name: len(groups[name][1]) - len(groups[name][0]))[:MAX_EVALUATORS]
    samples = {}
    for name in names:
        worse, better, failing = groups[name]
        share = MAX_SAMPLED / len(worse)  # The same of both, or their counts could not be compared.
        samples[name] = (
            _some(worse, share),
            _some(better, share),
            _some(failing, MAX_SAMPLED / (len(failing) or 1)),
        )
    new = _said(pair, after, read, {name: np.append(own[0], own[2]) for name, own in samples.items()})
    old = _said(pair, before, read, {name: own[1] for name, own in samples.items() if new[name]})
    for name in names:
        worse, better, failing = samples[name]
        said = new[name] | old.get(name, {})
        explained = pair.among(list(said))
        regressed, rest = pair.among(worse) & explained, pair.among(np.append(better, failing)) & explained
        improved, unread = pair.among(better), np.setdiff1d(fell[name], worse)
        for phrase, cases in _shared_phrases(said).items():
            if (regressed | improved)[cases].sum() >= MIN_CASES:
                yield Trait(
                    kind="explanation",
                    key=f"{name} {' '.join(phrase)}",
                    cases=cases,
                    mirrored=cases[improved[cases]],
                    regressed=regressed,
                    rest=rest,
                    describe=partial(_describe, pair, read, name, phrase, said, unread),
                )


def _some(cases: Ints, share: float) -> Ints:
    return cases[np.linspace(0, len(cases) - 1, round(len(cases) * min(share, 1))).round().astype(np.int64)]


def _said(
    pair: RunPair, side: Side, read: ReadExplanations, wanted: Mapping[str, Ints]
) -> dict[str, dict[int, str]]:
    """By evaluator and case, the explanation of a failure."""
    found: dict[str, dict[int, str]] = {name: {} for name in wanted}
    numbers = {name: dict(zip(pair.ids(own), own.tolist(), strict=True)) for name, own in wanted.items()}
    if not (case_ids := set[str]().union(*numbers.values())):
        return found
    results = read(side, case_ids)
    failed = arrays.present(results, "explanation") & (verdicts(results, side.run.rules) == FAIL)
    if failed.any():
        columns = results.select(["name", "case_id", "explanation"]).filter(failed).to_pydict()
        for name, case_id, text in zip(*columns.values(), strict=True):
            if (case := numbers.get(name, {}).get(case_id)) is not None:
                found[name][case] = min(text, found[name].get(case, text))
    return found


def _phrases(text: str) -> set[_Phrase]:
    """Each three words in a row. Numbers are left out, as they differ from case to case."""
    words = _WORD.findall(text[:MAX_READ].casefold())
    return set(zip(words, words[1:], words[2:], strict=False)) or {tuple(words)}


def _shared_phrases(said: Mapping[int, str]) -> dict[_Phrase, Ints]:
    """The cases of each phrase. Of phrases that always come together, one stands for all."""
    cases = defaultdict(list)
    for case in sorted(said):
        for phrase in _phrases(said[case]):
            cases[phrase].append(case)
    common = sorted(phrase for phrase, own in cases.items() if phrase and len(own) >= MIN_CASES)
    distinct = {tuple(cases[phrase]): phrase for phrase in common}
    return {phrase: np.array(own) for own, phrase in distinct.items()}


def _describe(
    pair: RunPair,
    read: ReadExplanations,
    name: str,
    phrase: _Phrase,
    said: Mapping[int, str],
    unread: Ints,
    cases: Ints,
) -> SharedTrait:
    [(example, _)] = Counter(said[case] for case in cases.tolist()).most_common(1)
    others = _said(pair, pair.after, read, {name: unread})[name]
    search = re.compile(r"[\W\d]*".join(map(re.escape, phrase))).search
    more = np.array([case for case, text in others.items() if search(text[:MAX_READ].casefold())], np.int64)
    return SharedTrait(
        subject=name,
        predicate=f"have like explanations from `{name}`, such as “{quoted(example, 200)}”",
        cases=np.union1d(cases, more),
    )
