"""Reads a CSV file a few thousand rows at a time, also after a spreadsheet has saved it."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from kerneltide.columns.table import Array
from kerneltide.readers import limits
from kerneltide.readers.blocks import Block
from kerneltide.readers.content import Chunks
from kerneltide.readers.limits import Refused
from kerneltide.readers.numbers import integers
from kerneltide.readers.reading import Tally

_BLOCK_ROWS = 4096
_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_WHOLE = re.compile(r"\s*([1-9]\d{0,2}([,. '\xa0\u202f])\d{3}(?:\2\d{3})*|\d+)(?:[.,]0+)?\s*")


class CsvTable:
    """`columns` is empty if no line near the top names any of `known`.

    A row that is blank in the `required` column, such as a row of totals, is left out and counted.
    """

    def __init__(self, chunks: Chunks, known: set[str], tally: Tally, required: str = "") -> None:
        self._required = required
        self._tally = tally
        self._ends_in_newline = True
        self._lines = self._split(chunks)
        self.columns: list[str] = []
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_EVENT_BYTES))
        for line in islice(self._lines, _TITLE_LINES):
            self._delimiter = max(_DELIMITERS, key=line.count)
            names = [_column_name(cell) for cell in line.split(self._delimiter)]
            if len(names) > 1 and known.intersection(names):
                self.columns = names
                break

    def blocks(self) -> Iterator[Block]:
        """The columns' names are in lower case, with underscores for spaces."""
        rows = self._rows()
        while block := list(islice(rows, _BLOCK_ROWS)):
            yield dict(zip(self.columns, zip(*block, strict=False), strict=False))

    def _rows(self) -> Iterator[list[str]]:
        """Yield the rows that have every column. A row never spans lines."""
        width = len(self.columns)
        while not self.columns[width - 1]:
            width -= 1
        key = self.columns.index(self._required) if self._required in self.columns else None
        for line in self._lines:
            row = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
            row = [cell.strip() for cell in row]
            if not any(row) or _column_name(row[0]) == self.columns[0] != "":
                continue
            if (
                len(row) >= width
                and not any(row[len(self.columns) :])
                and (key is None or row[key])
            ):
                yield row
            elif not self._ends_in_newline:
                self._tally.stopped_early()
            else:
                self._tally.add("unreadable", 1, "A row does not fit the header.")

    def _split(self, chunks: Chunks) -> Iterator[str]:
        rest = bytearray()
        for chunk in chunks:
            first, *others = chunk.replace(b"\r", b"\n").split(b"\n")
            rest += first
            if len(rest) > limits.MAX_EVENT_BYTES:
                raise limits.event_too_large()
            if others:
                lines, rest = [bytes(rest), *others[:-1]], bytearray(others[-1])
                yield from (line.decode(errors="backslashreplace") for line in lines if line)
        if rest:
            self._ends_in_newline = False
            yield rest.decode(errors="backslashreplace")


def _column_name(cell: str) -> str:
    return cell.strip(' "\t\ufeff').lower().replace(" ", "_")


def cells(block: Block, *names: str) -> Sequence[str]:
    """The first of these columns that the table has, or else blanks."""
    blanks = [""] * len(next(iter(block.values())))
    return next((block[name] for name in names if name in block), blanks)


def whole(cell: str) -> int | None:
    if cell.isascii() and cell.isdigit() and len(cell) < 40:
        return int(cell)
    if _ROUNDED.search(cell):
        raise Refused(
            "a spreadsheet has rounded its numbers to scientific notation; "
            "use the file as the profiler wrote it"
        )
    match = _WHOLE.fullmatch(cell[:60])
    return int(re.sub(r"\D", "", match[1])) if match else None


def numbers(block: Block, *names: str) -> Array:
    return integers([whole(cell) or 0 for cell in cells(block, *names)], 0)
