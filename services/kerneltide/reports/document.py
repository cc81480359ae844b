"""A report as plain values, which each output format lays out in its own way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kerneltide.base.durations import format_duration

Cell = str | int | float | bool | None

#: Columns of text, which are left-aligned and may be very long.
NAME_COLUMNS = ("kernel", "operator", "shapes")
#: In a chart of the largest kernels or operators.
TOP_BARS = 12
_SIGNED = ("change ms", "change %", "behind best %", "diff_time_ms")


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: Sequence[str | int]
    rows: Sequence[Sequence[Cell]]
    #: A heading for people. Sheets without one are data, and only workbooks and JSON have them.
    title: str = ""
    #: The columns that a terminal shows; none leaves the sheet out.
    brief: Sequence[str] = ()
    #: True if the rows go from most to least important, so that the tail may be left out.
    ranked: bool = False

    def records(self) -> list[dict[str, Cell]]:
        return [dict(zip(map(str, self.columns), row, strict=True)) for row in self.rows]


@dataclass(frozen=True)
class Chart:
    """Horizontal bars of milliseconds, with the series stacked."""

    title: str
    categories: Sequence[str]
    series: dict[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class Document:
    #: "report" or "comparison".
    kind: str
    title: str
    findings: list[str]
    #: What the reader must know before trusting the figures.
    warnings: list[str]
    #: How the figures were made.
    notes: list[str]
    sheets: list[Sheet]
    charts: list[Chart]
    #: For programs that read the JSON.
    facts: dict[str, Any] = field(default_factory=dict)


#: The same in the workbook and on the page.
COLORS = {
    "computation": "#3b7dd8",
    "exposed communication": "#e8923a",
    "exposed memcpy": "#8e6bbf",
    "idle": "#b4bcc6",
    "GPU time": "#3b7dd8",
    "step time": "#3b7dd8",
    "slower": "#d1495b",
    "faster": "#2a9d6f",
    "within noise": "#b4bcc6",
}


def format_ms(time_ms: float) -> str:
    return format_duration(time_ms * 1e6)


def known(value: float) -> float | None:
    return None if math.isnan(value) else value


def shown(column: str | int, cell: Cell) -> str:
    """Spell a cell for people."""
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if not isinstance(cell, float):
        return str(cell)
    sign = "+" if column in _SIGNED and round(cell, decimals(column)) else ""
    return f"{cell:{sign}z,.{decimals(column)}f}"


def decimals(column: str | int) -> int:
    return 1 if any(word in str(column) for word in ("%", "percent", "events")) else 3
