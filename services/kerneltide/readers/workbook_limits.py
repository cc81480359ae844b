"""What a workbook may hold. It is checked on the raw zip, as parsing is a hundred times slower."""

import zipfile
from pathlib import Path
from typing import BinaryIO

from kerneltide.base.errors import InputError
from kerneltide.readers.limits import KIB, MIB

MAX_UNPACKED_BYTES = 256 * MIB
#: Real workbooks compress 5 to 20 times. Small ones are exempt, whatever their ratio.
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 8 * MIB
MAX_PARTS = 2_000
#: Of one sheet that is read, and of the shared strings and styles.
MAX_SHEET_BYTES = 48 * MIB
MAX_ROWS = 250_000
MAX_CELLS = 4_000_000

_OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"
_RESAVE = "save it as an Excel workbook (.xlsx)"


def checked_archive(path: Path, file: BinaryIO) -> zipfile.ZipFile:
    """Check the declared sizes, beyond which `zipfile` never unpacks."""
    head, stored_bytes = file.read(4), file.seek(0, 2)
    if head == _OLD_OR_ENCRYPTED:
        raise InputError(f"{path}: it is an old .xls file or has a password; {_RESAVE} without one")
    if not head.startswith(b"PK"):
        raise InputError(f"{path}: {'it is no workbook' if head else 'it is empty'}; {_RESAVE}")
    _check_size(path, stored_bytes)
    archive = zipfile.ZipFile(file)
    names = archive.namelist()
    if len(names) > MAX_PARTS:
        raise InputError(f"{path}: has more than the limit of {MAX_PARTS:,} parts")
    unpacked_bytes = sum(part.file_size for part in archive.infolist())
    _check_size(path, unpacked_bytes)
    if unpacked_bytes > max(RATIO_EXEMPT_BYTES, stored_bytes * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"{path}: its decompression ratio is over the limit of {MAX_COMPRESSION_RATIO} to 1"
        )
    if "[Content_Types].xml" not in names or "xl/workbook.bin" in names:
        raise InputError(f"{path}: it is in another format; {_RESAVE}")
    for name in names:
        if _is_parsed_on_opening(archive, name):
            check_part(archive, name, f"{path}: its part {name}")
    return archive


def check_part(archive: zipfile.ZipFile, name: str, where: str) -> None:
    if archive.getinfo(name).file_size > MAX_SHEET_BYTES:
        raise InputError(f"{where} is larger than the limit of {MAX_SHEET_BYTES // MIB} MiB")
    content = archive.read(name)
    check_extent(content.count(b"<row"), content.count(b"<c "), where)


def check_extent(rows: int, cells: int, where: str) -> None:
    if rows > MAX_ROWS or cells > MAX_CELLS:
        limit = f"{MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
        raise InputError(f"{where} has more than the limit of {limit}")


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise InputError(f"{path}: unpacks to over the limit of {MAX_UNPACKED_BYTES // MIB} MiB")


def _is_parsed_on_opening(archive: zipfile.ZipFile, name: str) -> bool:
    """openpyxl leaves a sheet for later only if the sheet declares its extent."""
    with archive.open(name) as part:
        head = part.read(4 * KIB)
    return name.endswith(".xml") and b"<dimension " not in head and "pivotCache" not in name
