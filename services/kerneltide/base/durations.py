"""Durations as people type and read them."""

import re
from fractions import Fraction

from kerneltide.base.errors import InputError

_UNITS_NS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "μs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "sec": 10**9,
    "m": 60 * 10**9,
    "min": 60 * 10**9,
    "h": 3_600 * 10**9,
    "d": 86_400 * 10**9,
    "w": 604_800 * 10**9,
}
_TERM = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*([a-zµμ]+)\s*")


def parse_duration_ns(text: str, option: str = "duration") -> int:
    """Read "100ms", "1.5s" or "1h30m". A number needs its unit, unless it is 0."""
    lowered = text.strip().lower()
    if lowered == "0":
        return 0
    terms = _TERM.findall(lowered)
    if not terms or _TERM.sub("", lowered) or any(unit not in _UNITS_NS for _, unit in terms):
        raise InputError(f"{option}: {text!r} is not a duration; write it as 100ms, 60s, 5m or 2h")
    return round(sum(Fraction(number) * _UNITS_NS[unit] for number, unit in terms))


def format_duration(duration_ns: float) -> str:
    """Write a duration to three or four significant digits."""
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(duration_ns) >= size:
            value = duration_ns / size
            return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}"
    return f"{duration_ns:.0f} ns"
