"""Cases whose input holds their reference, other than as one of the choices that it offers."""

import re
from collections.abc import Iterator, Sequence

from signaldb_core.cases.case import Case, check_names
from signaldb_core.models.eval_sets import value_text
from signaldb_core.models.set_audit import Lead
from signaldb_core.present.formatting import shortened
from signaldb_core.set_audit.texts import as_lines, folded

# Shorter answers, and these, turn up in any text by chance.
_FEWEST_CHARACTERS = 3
_LABELS = frozenset(("yes", "true", "false", "none", "null", "maybe", "unknown"))
# What so many inputs of cases with other answers also hold is part of the prompt.
_OTHERS_READ, _PROMPT_SHARE = 30, 0.3
# Where most inputs hold their answer, finding it there is the task.
_FEWEST_TO_TELL_THE_TASK = 10
_MOST_TERMS, _MOST_PLACES = 20, 20
_AROUND = 60

_STATED = re.compile(
    r"\b(?:answer|solution|reference|expected|gold|label|target)(?:[ _](?:answer|output))?"
    r"(?: is\b:?|[\"']? ?[:=]) *([^\n]*)"
)
_MARKER = r"(?:^[ \t]*[-*•] |(?:^|[\s(])(?:[a-j]|\d\d?)[).:] )"
_MARKERS = re.compile(_MARKER, re.MULTILINE)
_BEFORE_A_CHOICE = re.compile(
    r"(?:\b(?:or|vs\.?|versus)|[/|]|\b(?:options|choices|one of|between)\b[^.?!]*)\W*\Z"
)
_AFTER_A_CHOICE = re.compile(r"[\"')]*(?:(?:,[^,.?!\n]{1,30})*,? (?:or|vs\.?|versus)\b| ?[/|])")


def giveaways(cases: Sequence[Case], texts: Sequence[str]) -> tuple[list[Lead], list[str]]:
    """`texts` are their `searchable` inputs. Also gives warnings."""
    texts = [re.sub(r"[^\S\n]+", " ", text) for text in texts]
    answers = [list(_answers(case)) for case in cases]
    with_answers = [at for at, own in enumerate(answers) if own]
    sample = with_answers[:: -(-len(with_answers) // _OTHERS_READ) or 1]
    stated_in = {at: _stated(texts[at]) for at in sample}
    stated, held = [], []
    for at in with_answers:
        for terms in answers[at]:
            others = [each for each in sample if terms not in answers[each]]
            limit = max(_PROMPT_SHARE * len(others), 1)
            if _stated(texts[at]) == terms and sum(stated_in[each] == terms for each in others) < limit:
                start = next(each.start(1) for each in _STATED.finditer(texts[at]) if _value(each[1]))
                stated.append(_lead(cases[at], "states its answer", texts[at], start, terms[0]))
                break
            starts = [_given_at(term, texts[at]) for term in terms]
            if (
                min(starts) >= 0
                and sum(all(term in texts[each] for term in terms) for each in others) < limit
            ):
                held.append(_lead(cases[at], "holds what is expected", texts[at], starts[0], terms[0]))
                break
    if len(held) >= _FEWEST_TO_TELL_THE_TASK and 2 * len(held) > len(with_answers):
        return stated, [
            f"{len(held):,} of {len(with_answers):,} inputs hold their answer, as they do where the task is"
            " to find it. They are not listed: if it is not, the whole set gives its answers away."
        ]
    return stated + held, []


def _answers(case: Case) -> Iterator[list[str]]:
    """Each is the terms that together would pass."""
    checks = {name: case.expected[name] for name in check_names(case.expected)}
    similar = checks.get("similar_to")
    wholes = (
        case.reference,
        checks.get("exact"),
        similar.get("text") if isinstance(similar, dict) else similar,
    )
    found = [[as_lines(each)] for each in wholes if each is not None]
    if checks.keys() == {"must_contain"}:
        terms = checks["must_contain"]
        found.append(list(map(value_text, terms if isinstance(terms, list) else [terms])))
    for terms in found:
        if 0 < len(terms) <= _MOST_TERMS and all(
            cleaned := [_value(re.sub(r"[^\S\n]+", " ", folded(each))) for each in terms]
        ):
            yield cleaned


def _value(text: str) -> str:
    return text.strip(" \n\"'`*().!,")


def _stated(text: str) -> list[str]:
    """What follows each `Answer:` and the like. Worked examples state several."""
    return [value for each in _STATED.findall(text) if (value := _value(each))]


def _given_at(term: str, text: str) -> int:
    """Where the text has it as whole words, or -1. Also -1 if it offers it as a choice."""
    if len(term) < _FEWEST_CHARACTERS or term in _LABELS:
        return -1
    first, start = -1, -1
    for _ in range(_MOST_PLACES):
        if (start := text.find(term, start + 1)) < 0:
            break
        end = start + len(term)
        before, after = text[max(start - 200, 0) : start], text[end : end + 200]
        if _joins(before[-1:], term[0]) or _joins(term[-1], after[:1]):
            continue
        is_marked = (
            re.search(rf"{_MARKER}[\"']?\Z", before[-12:], re.MULTILINE) and _MARKERS.findall(text)[1:]
        )
        if is_marked or _BEFORE_A_CHOICE.search(before) or _AFTER_A_CHOICE.match(after):
            return -1
        first = start if first < 0 else first
    return first


def _joins(left: str, right: str) -> bool:
    """Whether two characters are of one word. Scripts without spaces have no such thing."""
    return all(each.isalnum() and each < "\u0e00" for each in (left, right))


def _lead(case: Case, what: str, text: str, start: int, term: str) -> Lead:
    begin, end = max(start - _AROUND, 0), start + len(term) + _AROUND
    quote = "…" * (begin > 0) + shortened(text[begin:end], 4 * _AROUND) + "…" * (end < len(text))
    return Lead(case_id=case.id, evidence=f"The input {what}, “{shortened(term, _AROUND)}”: {quote}")
