"""Whether the same case id is the same case in two runs.

Ids that a harness counts out follow a shuffle, or shift when a case is added. The cases' inputs show that.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from signaldb_core.records import arrays
from signaldb_core.records.names import composed, with_case_ids, with_composed_ids

Inputs = Mapping[str, str]  # By case id.

# Of a longer input, this many characters at each end are compared by their words, and the rest by a hash.
_END = 2000
_MIN_CHANGED, _SAMPLED, _RIVALS = 5, 200, 3
# Chinese, Japanese and Korean have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u2e80-\U0010ffff]|\d+|[^\W\d_\u2e80-\U0010ffff]+")


@dataclass(frozen=True, slots=True, kw_only=True)
class Pairing:
    """How the baseline's cases line up with the candidate's. By default, by id."""

    renamed: Mapping[str, str] = field(default_factory=dict)  # From a baseline's id to the comparison's.
    mismatched: tuple[str, ...] = ()  # Ids that are different cases, and that inputs cannot pair instead.

    def applied_to(self, baseline: pa.Table) -> pa.Table:
        if not self.renamed:
            return baseline
        return with_case_ids(with_composed_ids(baseline), lambda case_id: self.renamed.get(case_id, case_id))


BY_ID = Pairing()


def inputs_of(tables: Iterable[pa.Table]) -> dict[str, str]:
    """Each case's input, shortened if it is long. Where its results disagree, the first in sorted order."""
    inputs: dict[str, str] = {}
    for table in tables:
        if not {"case_id", "input"} <= set(table.column_names):
            continue
        found = (
            table.select(["case_id", "input"]).drop_null().group_by("case_id").aggregate([("input", "min")])
        )
        for case_id, text in zip(found["case_id"].to_pylist(), found["input_min"].to_pylist(), strict=True):
            case_id, text = composed(case_id), _abridged(composed(text).strip())
            if text:
                inputs[case_id] = min(text, inputs.get(case_id, text))
    return inputs


def _abridged(text: str) -> str:
    if len(text) <= 2 * _END:
        return text
    return f"{text[:_END]} {int.from_bytes(hashlib.sha256(text.encode()).digest()[:16])} {text[-_END:]}"


def pair_cases(before: Inputs, after: Inputs, baseline: pa.Table, candidate: pa.Table) -> Pairing:
    """Pair by id, unless inputs have moved to other ids. An input that was only edited has not."""
    pairing = _by_inputs(before, after, baseline, candidate)
    common = before.keys() & after.keys()
    edited = sum(before[case] != after[case] for case in common)
    if pairing.renamed or edited < max(_MIN_CHANGED, len(common) / 2):
        return pairing
    # A new prompt around every question hides which have moved, so try the questions alone.
    again = _by_inputs(_without_prompt(before), _without_prompt(after), baseline, candidate)
    return again if again.renamed else pairing


def _without_prompt(inputs: Inputs) -> Inputs:
    own = _own_words(list(inputs.values()))
    return {case: " ".join(sorted(words)) for case, words in zip(inputs, own, strict=True) if words}


def _by_inputs(before: Inputs, after: Inputs, baseline: pa.Table, candidate: pa.Table) -> Pairing:
    changed = sorted(case for case in before.keys() & after.keys() if before[case] != after[case])
    if not changed:
        return BY_ID
    old, new = _cases_by_input(before, after), _cases_by_input(after, before)
    moved = {
        old[text][0]: new[text][0]
        for text in old.keys() & new.keys()
        if len(old[text]) == len(new[text]) == 1
    }
    involved = moved.keys() | moved.values()
    rest = [case for case in changed if case not in involved]
    # An input that several cases share shows that ids have moved, but not which case went where.
    shared = [case for case in changed if len(old.get(after[case], ())) == len(new[after[case]]) > 1]
    if len(rest) == len(changed):
        if 2 * len(shared) >= len(changed):
            return Pairing(mismatched=tuple(shared))
        common = len(before.keys() & after.keys())
        unrelated = len(changed) >= max(_MIN_CHANGED, common / 2) and _are_unrelated(changed, before, after)
        return Pairing(mismatched=tuple(changed)) if unrelated else BY_ID

    known_before, known_after = (
        set(map(composed, arrays.encode(run, "case_id")[0])) for run in (baseline, candidate)
    )
    displaced = sorted((known_before & set(moved.values())) - moved.keys())
    arrived = sorted((known_after & moved.keys()) - set(moved.values()))
    unrelated = len(rest) >= _MIN_CHANGED and _are_unrelated(rest, before, after)
    if shared or unrelated or (displaced and arrived):
        return Pairing(mismatched=tuple(shared or changed))
    taken = known_before | known_after
    return Pairing(renamed=moved | {case: _unused(case, taken) for case in displaced})


def _cases_by_input(inputs: Inputs, other: Inputs) -> dict[str, list[str]]:
    """The cases of each input, without those that have the same input in the other run."""
    cases = defaultdict(list)
    for case, text in inputs.items():
        if other.get(case) != text:
            cases[text].append(case)
    return dict(cases)


def _unused(case: str, taken: set[str]) -> str:
    """An id for a case that only the baseline ran, whose own id is another case's in the candidate."""
    while case in taken:
        case += " (baseline)"
    taken.add(case)
    return case


def _are_unrelated(cases: list[str], before: Inputs, after: Inputs) -> bool:
    """Whether most inputs are no more like the one with their id than they are like other cases'."""
    sample = cases[:: -(-len(cases) // _SAMPLED)]
    old, new = _own_words([before[case] for case in sample]), _own_words([after[case] for case in sample])
    step = max(len(sample) // (_RIVALS + 1), 1)
    unrelated = 0
    for at, words in enumerate(new):
        rivals = (old[(at + step * turn) % len(old)] for turn in range(1, _RIVALS + 1))
        if words and old[at]:
            unrelated += _likeness(words, old[at]) <= max(_likeness(words, rival) for rival in rivals)
    return 2 * unrelated > len(sample)


def _own_words(texts: list[str]) -> list[set[str]]:
    """Each text's words, without those of the prompt that most of them share."""
    words = [set(_WORD.findall(text.casefold())) for text in texts]
    counts = Counter(word for each in words for word in each)
    return [{word for word in each if 2 * counts[word] <= len(texts)} for each in words]


def _likeness(left: set[str], right: set[str]) -> float:
    return len(left & right) / len(left | right)
