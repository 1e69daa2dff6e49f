"""What reviews did, in words."""

from signaldb_core.models.comparison import Comparison
from signaldb_core.models.gate import CHANGED_BY_REVIEWS, Gate
from signaldb_core.models.runs import ReviewCounts
from signaldb_core.present.formatting import count

_NAMED = 5
DISAGREEMENTS = (
    "Until an editor settles it, a disagreement counts as a fail, and in a baseline as a pass,"
    " so it never helps a gate."
)


def summary(counts: ReviewCounts) -> str:
    """Such as `6 of 8 reviewed verdicts were corrected, by ann`."""
    rest = len(counts.reviewers) - _NAMED
    names = counts.reviewers[:_NAMED] + [f"{rest:,} more"] * (rest > 0)
    verb = "was" if 1 in (counts.corrected, counts.reviewed) else "were"
    parts = [f"{counts.corrected:,} of {count(counts.reviewed, 'reviewed verdict')} {verb} corrected"]
    parts[0] += f", by {', '.join(names)}" * bool(names)
    parts += [f"{counts.carried:,} carried over from the same answer elsewhere"] * bool(counts.carried)
    parts += [f"reviewers disagree on {counts.disputed:,}"] * bool(counts.disputed)
    return "; ".join(parts)


def of_both(comparison: Comparison) -> list[str]:
    sides = {"candidate": comparison.candidate.reviews, "baseline": comparison.baseline.reviews}
    return [f"In the {role}, {summary(counts)}." for role, counts in sides.items() if counts]


def notes_of(gate: Gate) -> list[str]:
    """Those of its notes that tell of reviews."""
    counts = of_both(gate.comparison) if gate.comparison else []
    return [note for note in gate.notes if note in counts or note.startswith(CHANGED_BY_REVIEWS)]
