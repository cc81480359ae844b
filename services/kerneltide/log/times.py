"""Times as people type them, and as messages show them."""

import re
import time
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal

from kerneltide.events.errors import InputError

_SECOND_NS = 10**9
_UNITS = {
    ("ms", "msec"): _SECOND_NS // 1000,
    ("s", "sec", "secs", "second", "seconds"): _SECOND_NS,
    ("m", "min", "mins", "minute", "minutes"): 60 * _SECOND_NS,
    ("h", "hr", "hrs", "hour", "hours"): 3600 * _SECOND_NS,
    ("d", "day", "days"): 86_400 * _SECOND_NS,
    ("w", "week", "weeks"): 7 * 86_400 * _SECOND_NS,
}
_UNIT_NS = {name: size for names, size in _UNITS.items() for name in names}
_TERM = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+) *")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_LENGTH = 64


def parse_span_ns(text: str, option: str) -> int:
    span_ns = _span_ns(text.strip().lower())
    if not span_ns or span_ns >= 2**63:
        raise InputError(f"{option} takes a duration such as 90m, 12h or 7d, not {text!r}")
    return span_ns


def parse_time_ns(text: str, option: str = "the time", now_ns: int | None = None) -> int:
    """Nanoseconds since the epoch. A time without a zone is local."""
    now_ns = time.time_ns() if now_ns is None else now_ns
    try:
        time_ns = _time_ns(text.strip(), now_ns)
        if abs(time_ns) < 2**63 - 1:
            return time_ns
    except (ValueError, OverflowError, OSError):
        pass
    raise InputError(
        f"{option} takes a time such as 2h (ago), 14:30, 2026-03-01, 2026-03-01T14:30 or "
        f"2026-03-01T14:30:00Z, not {text!r}"
    )


def format_time(time_ns: int) -> str:
    """In UTC, to the second, in a form that `parse_time_ns` takes."""
    return f"{_EPOCH + timedelta(seconds=time_ns // _SECOND_NS):%Y-%m-%dT%H:%M:%SZ}"


def _span_ns(words: str) -> int | None:
    terms = _TERM.findall(words) if len(words) <= _MAX_LENGTH else []
    if not terms or _TERM.sub("", words) or any(unit not in _UNIT_NS for _, unit in terms):
        return None
    return sum(int(Decimal(number) * _UNIT_NS[unit]) for number, unit in terms)


def _time_ns(text: str, now_ns: int) -> int:
    words = text.lower()
    if words == "now":
        return now_ns
    ago_ns = _span_ns(re.sub(r"^(now *)?- *| +ago$", "", words))
    if ago_ns is not None:
        return now_ns - ago_ns
    if re.fullmatch(r"@\d{1,19}(\.\d+)?|\d{9,19}(\.\d+)?", words):
        return _epoch_ns(Decimal(words.lstrip("@")))
    text = re.sub(r" *(utc|gmt|z)$", "+00:00", words).upper()
    text = re.sub(r" (?=[+-]\d\d:?\d\d$)", "", text)
    moment = _on_named_day(text, now_ns) or datetime.fromisoformat(text)
    # datetime stops at microseconds, and traces do not.
    finer = re.search(r"[.,]\d{6}(\d{1,3})", text)
    since_epoch_us = (moment.astimezone() - _EPOCH) // timedelta(microseconds=1)
    return since_epoch_us * 1000 + (int(finer[1].ljust(3, "0")) if finer else 0)


def _epoch_ns(number: Decimal) -> int:
    """Seconds, milliseconds, microseconds or nanoseconds: for real dates the size tells which."""
    return next(int(number * 10**e) for e in (9, 6, 3, 0) if number * 10**e < 10**20 or e == 0)


def _on_named_day(text: str, now_ns: int) -> datetime | None:
    """`today`, `yesterday`, either with a time of day, or a time of day alone, which is today's."""
    found = re.fullmatch(r"(TODAY|YESTERDAY)? *(\d{1,2}:\d\d.*)?", text)
    if not text or not found:
        return None
    clock = time_of_day.fromisoformat(re.sub(r"^(?=\d:)", "0", found[2] or "00:00"))
    today = datetime.fromtimestamp(now_ns // _SECOND_NS, clock.tzinfo).date()
    return datetime.combine(today - timedelta(days=found[1] == "YESTERDAY"), clock)
