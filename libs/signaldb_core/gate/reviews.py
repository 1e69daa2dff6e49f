"""What a gate says of people's reviews."""

from signaldb_core.compare.warnings import listed
from signaldb_core.models.gate import CHANGED_BY_REVIEWS, Gate
from signaldb_core.present import reviews as words

_DECIDED = {"pass": "pass", "fail": "fail", "inconclusive": "be inconclusive", "error": "end in an error"}


def tell_reviews(answer: Gate, by_judges: Gate | None) -> None:
    """`by_judges` is the same gate without the reviews, if they changed any verdict."""
    if not (comparison := answer.comparison):
        return
    notes = []
    if by_judges:
        answer.decision_without_reviews = by_judges.decision
    if by_judges and by_judges.decision != answer.decision:
        held = [each.gate for each in by_judges.reasons if each.decision == by_judges.decision]
        notes.append(
            f"{CHANGED_BY_REVIEWS}: on the judges' verdicts alone, the gate would "
            f"{_DECIDED[by_judges.decision]}{f' ({listed(list(dict.fromkeys(held)))})' * bool(held)}."
        )
    answer.notes[:0] = [*notes, *words.of_both(comparison)]
