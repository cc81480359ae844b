"""The one model of a table in a report. Text, the page and workbooks each lay it out."""

from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import format_bytes

#: None is a figure that is not known.
Cell = str | int | float | bool | None
#: A smaller share would be shown as 0.0%.
VISIBLE = 0.0005


class Column(msgspec.Struct):
    """Numbers or short words, shown as they are. Its subclasses know their unit."""

    head: str | int
    decimals: int = 3
    signed: bool = False
    #: What a workbook adds to the head, to name the unit of `in_sheet`.
    sheet_unit: ClassVar[str] = ""

    def spelled(self, cell: Any) -> str:
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if not isinstance(cell, float):
            return "" if cell is None else str(cell)
        sign = "+" if self.signed and round(cell, self.decimals) else ""
        return f"{cell:{sign}z,.{self.decimals}f}"

    def in_sheet(self, cell: Cell) -> Cell:
        return cell


class Name(Column):
    """Text from a trace, which may be very long."""


class Kernel(Name):
    """Whole in files, and cut by `shown_kernel` in a terminal."""


class Count(Column):
    def spelled(self, cell: Any) -> str:
        return "" if cell is None else f"{cell:,}"


class Duration(Column):
    """Nanoseconds."""

    sheet_unit: ClassVar[str] = " ms"

    def spelled(self, cell: Any) -> str:
        return "" if cell is None else format_duration(cell)

    def in_sheet(self, cell: Any) -> Cell:
        return None if cell is None else cell / 1e6


class Bytes(Column):
    sheet_unit: ClassVar[str] = " MiB"

    def spelled(self, cell: Any) -> str:
        return "" if cell is None else format_bytes(cell)

    def in_sheet(self, cell: Any) -> Cell:
        return None if cell is None else cell / 2**20


class Share(Column):
    """A part of a whole, where 1 is all of it."""

    sheet_unit: ClassVar[str] = " %"

    def spelled(self, cell: Any) -> str:
        return "" if cell is None else f"{cell:.1%}"

    def in_sheet(self, cell: Any) -> Cell:
        return None if cell is None else cell * 100.0


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def known(number: int) -> int | None:
    """Tables hold -1 for a rank or a step number that the trace does not give."""
    return number if number >= 0 else None


class Section(msgspec.Struct, frozen=True):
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

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, self.warning] if self.warning else [*self.notes]

    def records(self) -> list[dict[str, Cell]]:
        heads = [str(column.head) for column in self.columns]
        return [dict(zip(heads, row, strict=True)) for row in self.rows]
