"""Times as users write them, and as the store keeps them."""

import re
from datetime import UTC, datetime, timedelta

from signaldb_core.errors import BadData

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MAX_NS = 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_PART = re.compile(r"([0-9]{1,19})(ns|us|ms|s|m|h|d)")
_FRACTION = re.compile(r"(?<=:[0-9]{2})\.([0-9]+)")


def parse_duration(text: str) -> int:
    """Read `2h15m` as nanoseconds."""
    if not text or _PART.sub("", text):
        raise BadData(f"{text[:40]!r} is not a duration: write one like 90s, 2h15m or 7d")
    return sum(int(count) * _UNITS[unit] for count, unit in _PART.findall(text))


def parse_time(text: str, now_ns: int) -> int:
    """Read RFC 3339, epoch nanoseconds, `now` or `now-7d` as nanoseconds that the store can hold."""
    text = text.strip()
    if text == "now":
        moment = now_ns
    elif text.startswith(("now-", "now+")):
        moment = now_ns + parse_duration(text[4:]) * (-1 if text[3] == "-" else 1)
    elif re.fullmatch(r"[0-9]{1,19}", text):
        moment = int(text)
    else:
        moment = _parse_rfc3339(text)
    return min(max(moment, 0), MAX_NS)


def _parse_rfc3339(text: str) -> int:
    # datetime stops at microseconds, so the fraction is read apart.
    fraction = _FRACTION.search(text)
    try:
        moment = datetime.fromisoformat(_FRACTION.sub("", text).upper())
    except ValueError:
        raise BadData(
            f"{text[:40]!r} is not a time: write one like now-7d, 2026-09-27T10:04:00Z or epoch nanoseconds"
        ) from None
    whole = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
    return whole * SECOND + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)


def parse_window(start: str, end: str, now_ns: int) -> tuple[int, int]:
    """Both ends are inclusive."""
    start_ns, end_ns = parse_time(start, now_ns), parse_time(end, now_ns)
    if start_ns > end_ns:
        raise BadData(f"the time range starts ({start}) after it ends ({end})")
    return start_ns, end_ns


def from_datetime(moment: datetime) -> int:
    """`moment` must have a time zone."""
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def to_datetime(time_ns: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=time_ns // 10**6)
