"""Reads tables from an .xlsx workbook, however a person has resaved it."""

import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kerneltide.base.errors import InputError
from kerneltide.readers import workbook_limits as limits

_LAST_ROW = 1_048_576
_HEADER_WITHIN_ROWS = 50

_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+(\.\d*)?")
_DECIMAL_COMMA = re.compile(r"(\d+|\d{1,3}(\.\d{3})+),\d+(e[-+]?\d+)?", re.IGNORECASE)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


@lru_cache(32_768)
def folded(text: str) -> str:
    """Reduce a sheet's, column's or row's name to what survives retyping."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


@dataclass(frozen=True)
class Row:
    """Cells by the folded name of their column."""

    where: str
    cells: dict[str, Any]

    def text(self, column: str) -> str:
        value = self.cells.get(folded(column))
        return "" if value is None else str(value).strip()

    def number(self, column: str) -> float:
        """Read a time or a count: finite, and not negative."""
        value = self.cells.get(folded(column))
        if value is None:
            raise self.error(column, "is empty, or a formula that was saved without its value")
        if isinstance(value, str):
            value = self._typed_number(column, value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e30:
            raise self.error(column, f"is {self.text(column)[:40]!r}, not a number from 0 up")
        return float(value)

    def whole(self, column: str) -> int:
        number = self.number(column)
        if not number.is_integer() or number >= 2**31:
            raise self.error(column, f"is {number:g}, not a whole number below 2^31")
        return int(number)

    def error(self, column: str, cause: str) -> InputError:
        return InputError(f"{self.where}: {column!r} {cause}")

    def _typed_number(self, column: str, typed: str) -> float | None:
        text = "".join(unicodedata.normalize("NFKC", typed).split()).lstrip("'")
        text = text.removesuffix("ms") if column.endswith("ms") else text
        if _THOUSANDS_OR_DECIMALS.fullmatch(text):
            cause = f"is the text {text!r}, whose comma could mark thousands or decimals"
            raise self.error(column, f"{cause}; store it as a number")
        if _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        elif _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(".", "").replace(",", ".")
        return float(text) if _NUMBER.fullmatch(text) else None


class Workbook:
    def __init__(self, path: Path, book: Any, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        self._sheets = {folded(sheet.title): sheet for sheet in reversed(book.worksheets)}
        self.sheet_names: list[str] = book.sheetnames

    def __contains__(self, sheet: str) -> bool:
        return folded(sheet) in self._sheets

    def table(self, sheet: str, columns: Sequence[str], *, optional: bool = False) -> list[Row]:
        """Return the rows under the first header that has all of `columns`."""
        where = f"{self.path}: sheet {sheet}"
        wanted = {folded(column) for column in columns}
        lines = self._lines(sheet, where) if sheet in self else iter(())
        header: list[str] = []
        for _, (_, line) in zip(range(_HEADER_WITHIN_ROWS), lines, strict=False):
            names = ["" if cell is None else folded(str(cell)) for cell in line]
            if wanted <= set(names):
                header, heading = names, line
                break
        if not header and optional:
            return []
        if not header:
            raise InputError(f"{where} has no header with {', '.join(map(repr, columns))}")
        if twice := [column for column in columns if header.count(folded(column)) > 1]:
            raise InputError(f"{where} has two columns named {twice[0]!r}")
        return [
            Row(f"{where}, row {number}", dict(zip(header, line, strict=False)))
            for number, line in lines
            if line != heading
        ]

    def _lines(self, name: str, where: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Yield the rows that hold anything, with their numbers."""
        sheet = self._sheets[folded(name)]
        # The declared extent is often wrong, in either direction.
        sheet.reset_dimensions()
        rows = cells = 0
        with _damage_named(self.path):
            limits.check_part(self._archive, sheet._worksheet_path, where)
            for number, line in enumerate(sheet.iter_rows(values_only=True), 1):
                cells += len(line)
                limits.check_extent(rows + 1 if number <= _LAST_ROW else number, cells, where)
                if any(cell is not None and str(cell).strip() for cell in line):
                    rows += 1
                    yield number, tuple(line)


@contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    import openpyxl

    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with file, warnings.catch_warnings():
        # They are about styles and extensions, of which none is used here.
        warnings.simplefilter("ignore")
        with _damage_named(path):
            archive = limits.checked_archive(path, file)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book), archive:
            yield Workbook(path, book, archive)


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # openpyxl passes on whatever its zip, XML and number parsers raise.
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path}: the workbook is damaged or cut short: {cause}") from None
