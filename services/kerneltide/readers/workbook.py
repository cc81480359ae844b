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
from typing import Any, BinaryIO

from kerneltide.events.errors import InputError
from kerneltide.readers.limits import MIB

MAX_UNPACKED_BYTES = 128 * MIB
#: Real workbooks compress 5 to 20 times. Small ones are exempt, whatever their ratio.
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 8 * MIB
MAX_PARTS = 2_000
#: Of one sheet that is read.
MAX_SHEET_BYTES = 48 * MIB
MAX_ROWS = 250_000
MAX_CELLS = 4_000_000
_LAST_ROW = 1_048_576
_HEADER_WITHIN_ROWS = 50

_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"
_RESAVE = "save it as an Excel workbook (.xlsx)"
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
        if type(value) not in (int, float) or not 0 <= value < 1e30:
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
        text = "".join(typed.split()).lstrip("'")
        if _THOUSANDS_OR_DECIMALS.fullmatch(text):
            cause = f"is the text {text!r}, whose comma could mark thousands or decimals"
            raise self.error(column, f"{cause}; store it as a number")
        if _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        elif _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(".", "").replace(",", ".")
        return float(text) if _NUMBER.fullmatch(text) else None


class Workbook:
    def __init__(self, path: Path, book: Any, part_bytes: dict[str, int]) -> None:
        self.path = path
        self._part_bytes = part_bytes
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
        if self._part_bytes.get(sheet._worksheet_path, 0) > MAX_SHEET_BYTES:
            raise InputError(f"{where} is larger than the limit of {MAX_SHEET_BYTES // MIB} MiB")
        # The declared extent is often wrong, in either direction.
        sheet.reset_dimensions()
        rows = cells = 0
        with _damage_named(self.path):
            for number, line in enumerate(sheet.iter_rows(values_only=True), 1):
                cells += len(line)
                if rows >= MAX_ROWS or cells > MAX_CELLS or number > _LAST_ROW:
                    limit = f"{MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
                    raise InputError(f"{where} has more than the limit of {limit}")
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
            part_bytes = _checked_parts(path, file)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield Workbook(path, book, part_bytes)


def _checked_parts(path: Path, file: BinaryIO) -> dict[str, int]:
    """Check the declared sizes, beyond which `zipfile` never unpacks."""
    head, stored_bytes = file.read(4), file.seek(0, 2)
    if head == _OLD_OR_ENCRYPTED:
        raise InputError(f"{path}: it is an old .xls file or has a password; {_RESAVE} without one")
    if not head.startswith(b"PK"):
        raise InputError(f"{path}: {'it is no workbook' if head else 'it is empty'}; {_RESAVE}")
    too_large = InputError(f"{path}: unpacks to over the limit of {MAX_UNPACKED_BYTES // MIB} MiB")
    if stored_bytes > MAX_UNPACKED_BYTES:
        raise too_large
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    sizes = {part.filename: part.file_size for part in parts}
    if len(parts) > MAX_PARTS:
        raise InputError(f"{path}: has more than the limit of {MAX_PARTS:,} parts")
    if sum(sizes.values()) > MAX_UNPACKED_BYTES:
        raise too_large
    if sum(sizes.values()) > max(RATIO_EXEMPT_BYTES, stored_bytes * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"{path}: its decompression ratio is over the limit of {MAX_COMPRESSION_RATIO} to 1"
        )
    if "[Content_Types].xml" not in sizes or "xl/workbook.bin" in sizes:
        raise InputError(f"{path}: it is in another format; {_RESAVE}")
    return sizes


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
