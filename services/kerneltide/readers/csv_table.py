"""Reads a CSV file a few thousand rows at a time, also after a spreadsheet has saved it."""

import csv
from collections.abc import Iterator
from itertools import islice

from kerneltide.readers import limits
from kerneltide.readers.content import Chunks
from kerneltide.readers.reading import Tally

#: From a column's name, in lower case with underscores, to its cells.
Block = dict[str, tuple[str, ...]]

_BLOCK_ROWS = 4096
_TITLE_LINES = 20
_DELIMITERS = ",;\t|"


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
