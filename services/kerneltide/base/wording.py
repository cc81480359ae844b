"""Counts, lists of numbers and times, as messages and labels spell them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby, pairwise


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ranges(numbers: Iterable[int], separator: str = ", ") -> str:
    """Write 0, 1, 2, 5 as "0-2, 5"."""
    placed = enumerate(sorted(set(numbers)))
    runs = ([number for _, number in run] for _, run in groupby(placed, lambda p: p[1] - p[0]))
    return separator.join(_span(run[0], run[-1]) for run in runs)


def missing_ranges(present: Iterable[int], count: int) -> str:
    """The `ranges` of the other numbers below `count`, which a damaged trace can make huge."""
    around = pairwise([-1, *sorted(present), count])
    return ", ".join(_span(a + 1, b - 1) for a, b in around if b - a > 1)


def utc_text(time_ns: int) -> str:
    """To the second, in a form that `--since` takes."""
    return f"{datetime.fromtimestamp(time_ns // 10**9, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def format_bytes(size_bytes: float) -> str:
    """To three significant digits, in powers of 1,024 as PyTorch gives them."""
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(value := size_bytes / size) >= 1:
            return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}"
    return f"{size_bytes:.0f} B"
