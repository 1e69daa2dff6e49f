"""How numbers and times are written. Unknown is a dash, never 0."""

from datetime import datetime

UNKNOWN = "–"


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "sh")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def crashes(number: int) -> str:
    return count(number, "crash")


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # One failure in 10,000 must not read as 100%.
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def score(value: float | None, sign: str = "") -> str:
    if value is None:
        return UNKNOWN
    size = abs(value)
    if size >= 1e9 or 0 < size < 0.0005:
        return f"{value:{sign}.2g}"
    return f"{value + 0.0:{sign},.{3 if size < 10 else 1 if size < 1000 else 0}f}"


def score_change(change: float) -> str:
    # Means that differ in their last bits are the same mean.
    return score(change, "+") if abs(change) > 1e-12 else "0"


def points(change: float) -> str:
    """A change of a rate, in percentage points."""
    return f"{change * 100:+.1f}" if change else "0"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if ms < 10:  # Or a change of 400% would stand beside "0 ms → 0 ms".
        return f"{round(ms, 3):.2g} ms"
    return f"{ms:.0f} ms" if ms < 999.5 else f"{ms / 1000:,.2f} s"


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.{2 if amount >= 1 or not amount else 4 if amount >= 0.01 else 6}f}"


def moment(time: datetime | None) -> str:
    """In UTC, as the API gives it."""
    return UNKNOWN if time is None else f"{time:%Y-%m-%d %H:%M}"


def shortened(words: str, limit: int) -> str:
    words = " ".join(words.split())
    return words if len(words) <= limit else words[: limit - 1] + "…"
