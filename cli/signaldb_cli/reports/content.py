"""What every report of a gate says, whatever its format."""

import re
from collections.abc import Callable

from signaldb_core.models.changes import Cause
from signaldb_core.models.comparison import CaseChange
from signaldb_core.models.gate import Gate, Reason
from signaldb_core.present.formatting import count, shortened

MAX_REASONS = 20

_MEANINGS = {
    "pass": "nothing got worse by more than the policy allows",
    "fail": "the candidate should not be released",
    "inconclusive": "these runs cannot show that the candidate is safe",
    "error": "the runs could not be judged, which says nothing about the candidate",
}
_NAMED_CASES = 5
_COMMAND = re.compile(r"(?<=run:) (?=signaldb-cli )")


def meaning(answer: Gate) -> str:
    return _MEANINGS[answer.decision]


def named_cases(reason: Reason | Cause, written: Callable[[str], str] = str) -> str:
    shown = reason.cases[:_NAMED_CASES]
    rest = reason.total_cases - len(shown)
    return ", ".join(map(written, shown)) + (f" and {rest:,} more" if rest > 0 else "")


def split_note(note: str) -> list[str]:
    """Its words and, if it ends with one, a command that people will copy."""
    return _COMMAND.split(note, maxsplit=1)


def unlisted_reasons(answer: Gate) -> str | None:
    rest = len(answer.reasons) - MAX_REASONS
    return f"The JSON report has {count(rest, 'more reason')}." if rest > 0 else None


def worst_regressions(answer: Gate, limit: int) -> list[CaseChange]:
    """Broken cases, then each reason's worst, then each one's second: the largest drops may be noise."""
    places: dict[str, tuple[int, int]] = {}
    for order, reason in enumerate(answer.reasons):
        for place, case_id in enumerate(reason.cases):
            places[case_id] = min(places.get(case_id, (place, order)), (place, order))
    listed = answer.comparison.regressions if answer.comparison else []
    return sorted(
        listed,
        key=lambda case: (case.stability != "broken", case.case_id not in places, places.get(case.case_id)),
    )[:limit]


def crash(case: CaseChange) -> str | None:
    return case.task_error and f"The agent crashed: {shortened(case.task_error, 300)}"
