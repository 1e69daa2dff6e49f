"""What an Inspect score's value means, and how its reducers make one score of a sample's epochs."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable
from typing import Any

from signaldb_core.files.harnesses.shapes import Shape
from signaldb_core.files.harnesses.trials import FileScore
from signaldb_core.files.tables.cells import NUMBER
from signaldb_core.records.columns import NO_SCORE

# Reducers under which each epoch counts by itself, as trials do.
POOLING = frozenset({"mean", "collect"})

# Correct, partial, incorrect and no answer: each one's number, and its verdict.
_GRADES = {"C": (1.0, True), "P": (0.5, None), "I": (0.0, False), "N": (0.0, False)}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_STATISTICS: dict[str, Callable[[list[float]], float]] = {"max": max, "min": min, "median": statistics.median}
_COUNTING = re.compile(r"(at_least|pass_at|pass_k)_([0-9]{1,3})")


class Given(Shape):
    """What a scorer gave."""

    value: Any = None
    explanation: str | None = None
    reason: str | None = None
    history: Any = None  # Its edits.


def number_of(value: object) -> float | None:
    if isinstance(value, str) and not NUMBER.fullmatch(value):
        return _GRADES[value][0] if value in _GRADES else _WORDS.get(value.lower())
    try:
        return float(value) if isinstance(value, str | int | float) else None
    except OverflowError:
        return None


def score_of(name: str, value: object, found: Given) -> FileScore:
    if found.reason in ("grader_failed", "scoring_failed"):
        return FileScore(name=name, error=found.reason, explanation=found.explanation)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return FileScore(name=name, error=NO_SCORE, explanation=found.explanation)
    if not isinstance(value, str) or NUMBER.fullmatch(value):
        return FileScore(name=name, score=value, explanation=found.explanation)
    passed = _GRADES[value][1] if value in _GRADES else None
    return FileScore(
        name=name, score=number_of(value), label=value, passed=passed, explanation=found.explanation
    )


def reduced(reducer: str, epochs: list[FileScore]) -> FileScore | None:
    """As one of Inspect's own reducers with its default options would give it. None for any other."""
    name = epochs[0].name
    if reducer in ("mode", "majority"):
        votes = [each.label or number_of(each.score) for each in epochs]
        [(winner, count)] = Counter(votes).most_common(1)
        won = reducer == "mode" or 2 * count > len(votes)
        return epochs[votes.index(winner)] if won else FileScore(name=name, error=NO_SCORE)
    numbers = [number_of(each.score) or 0.0 for each in epochs]
    if reducer in _STATISTICS:
        return FileScore(name=name, score=_STATISTICS[reducer](numbers))
    if not (counting := _COUNTING.fullmatch(reducer)):
        return None
    kind, k = counting[1], int(counting[2])
    total, correct = len(numbers), sum(number >= 1 for number in numbers)
    explanation = f"{correct} of {total} epochs were correct, under the reducer {reducer}"
    if kind == "at_least":
        return FileScore(name=name, score=correct >= k, explanation=explanation)
    if total < k:
        return FileScore(name=name, error=NO_SCORE, explanation=explanation)
    # The chance that any, or all, of k epochs drawn from these are correct.
    draws = math.comb(total, k)
    good = draws - math.comb(total - correct, k) if kind == "pass_at" else math.comb(correct, k)
    return FileScore(name=name, score=good / draws, explanation=explanation)
