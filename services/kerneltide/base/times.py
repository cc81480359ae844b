"""Times as people type them."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError

_SECOND_NS = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_WORD = re.compile(r"(?<![a-z])(second|sec|minute|min|hour|hr|day|week)s?(?![a-z])")
#: As `date` prints it.
_DATE_COMMAND = re.compile(r"[a-z]{3},? ([a-z]{3}) +(\d\d?) ([\d:]+(?: [ap]m)?) (\S+) (\d{4})")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TWELVE_HOUR = re.compile(r"(?<![\d:])(1[0-2]|0?[1-9])((?::\d\d){0,2}) ?([ap])m\b")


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


def _time_ns(text: str, now_ns: int) -> int:
    words = text.lower()
    if words == "now":
        return now_ns
    if words == "0":
        return 0
    with suppress(InputError):
        span = re.sub(r"^(now *)?- *| +ago$", "", re.sub(r"^(an?|last) ", "1 ", words))
        span = _UNIT_WORD.sub(lambda word: word[0][0], span)
        return now_ns - parse_duration_ns(span)
    if re.fullmatch(r"@\d{1,19}(\.\d+)?|\d{9,19}(\.\d+)?", words):
        return _epoch_ns(Decimal(words.lstrip("@")))
    text = _iso_spelling(words)
    moment = _on_named_day(text, now_ns) or datetime.fromisoformat(text)
    # datetime stops at microseconds, and traces do not.
    finer = re.search(r"[.,]\d{6}(\d{1,3})", text)
    since_epoch_us = (moment.astimezone() - _EPOCH) // timedelta(microseconds=1)
    return since_epoch_us * 1000 + (int(finer[1].ljust(3, "0")) if finer else 0)


def _iso_spelling(words: str) -> str:
    """Respell what other tools print, and what people abbreviate. Nothing ambiguous is taken."""
    if found := _DATE_COMMAND.fullmatch(words):
        month, day, clock, zone, year = found.groups()
        words = f"{year}-{_MONTHS.index(month) + 1}-{day} {clock} {zone}"
    words = re.sub(
        r"^(\d{4})[-/](\d\d?)[-/](\d\d?)(?!\d),?",
        lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}",
        words,
    )
    words = _TWELVE_HOUR.sub(
        lambda clock: f"{int(clock[1]) % 12 + 12 * (clock[3] == 'p')}{clock[2] or ':00'}", words
    )
    words = re.sub(r"(?<=[ t])(?=\d:\d\d)", "0", words)
    # Go, and so Alertmanager, prints the zone's name after its offset.
    words = re.sub(r"(?<=[+-]\d{4}) ([a-z]{2,5}|[+-]\d{2,4})$", "", words)
    words = re.sub(r" *(utc|gmt|z)$", "+00:00", words)
    return re.sub(r" (?=[+-]\d\d(:?\d\d)?$)", "", words).upper()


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
