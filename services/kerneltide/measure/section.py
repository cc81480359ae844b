"""The one model of a table in a report. Text, the page and workbooks each lay it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kerneltide.base.durations import format_duration

#: None is a figure that is not known.
Cell = str | int | float | bool | None


@dataclass(frozen=True)
class Column:
    """Numbers or short words, shown as they are. Its subclasses know their unit."""

    head: str | int
    decimals: int = 3
    signed: bool = False

    def spelled(self, cell: Cell) -> str:
        return "" if cell is None else self._spelled(cell)

    def _spelled(self, cell: Any) -> str:
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if not isinstance(cell, float):
            return str(cell)
        sign = "+" if self.signed and round(cell, self.decimals) else ""
        return f"{cell:{sign}z,.{self.decimals}f}"


class Name(Column):
    """Text from a trace, which may be very long."""


class Count(Column):
    def _spelled(self, cell: Any) -> str:
        return f"{cell:,}"


class Duration(Column):
    """Nanoseconds."""

    def _spelled(self, cell: Any) -> str:
        return format_duration(cell)


class Share(Column):
    """A part of a whole, where 1 is all of it."""

    def _spelled(self, cell: Any) -> str:
        return f"{cell:.1%}"


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def known(number: int) -> int | None:
    """Tables hold -1 for a rank or a step number that the trace does not give."""
    return number if number >= 0 else None


@dataclass(frozen=True)
class Section:
    #: A heading for people. Sections without one are data, which only workbooks and JSON have.
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    #: True if the rows go from most to least important, so that the tail may be left out.
    ranked: bool = True
    #: Short lines to show below the rows.
    notes: Sequence[str] = ()
    #: What the reader must know before trusting the rows.
    warning: str = ""
    #: What a workbook and its JSON call it.
    name: str = ""
    #: The heads of the columns that a terminal shows. None is all, and () leaves the section out.
    brief: Sequence[str] | None = None

    def records(self) -> list[dict[str, Cell]]:
        heads = [str(column.head) for column in self.columns]
        return [dict(zip(heads, row, strict=True)) for row in self.rows]
