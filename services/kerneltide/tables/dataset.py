"""The layout of a Parquet export: DIR/TABLE/workload=NAME/day=DATE/part-ID.parquet.

A part holds whole captures, and has a file in every table. Its file in `captures` is put in place
last, so a part counts only once that one is there.
"""

import hashlib
from pathlib import Path
from urllib.parse import quote

import msgspec

from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import InputError
from kerneltide.events.capture import CaptureInfo
from kerneltide.tables.staging import day_of

VERSION = 1
#: Spark, Trino and Arrow pass over a name that starts with an underscore.
MARKER = "_kerneltide.json"
#: A file system allows 255 bytes for a folder's name.
_MAX_NAME_BYTES = 240


class _Marker(msgspec.Struct):
    format: str
    version: int


def is_export(folder: Path) -> bool:
    """Raises `InputError` for an export that this release cannot use."""
    if not (marker := folder / MARKER).is_file():
        return False
    try:
        version = msgspec.json.decode(marker.read_bytes(), type=_Marker).version
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InputError(f"{marker}: damaged; it should name the export's version") from None
    if version > VERSION:
        raise InputError(
            f"{folder}: the export has version {version} and this kerneltide knows up to "
            f"{VERSION}: upgrade kerneltide"
        )
    return True


def mark(folder: Path) -> None:
    if not is_export(folder):
        with atomic_output(folder / MARKER) as file:
            file.write(msgspec.json.encode(_Marker("kerneltide tables", VERSION)) + b"\n")


def parts(folder: Path, table: str) -> list[Path]:
    """Also files that another tool has compacted, whatever their names."""
    return sorted((folder / table).glob("workload=*/day=*/[!._]*.parquet"))


def partition_of(info: CaptureInfo) -> Path:
    return Path(f"workload={_escaped(info.source.workload)}", f"day={day_of(info).isoformat()}")


def _escaped(workload: str) -> str:
    """Percent-encoded, as Hive does. A name that is too long is cut, and given a digest."""
    whole = workload.encode(errors="backslashreplace")
    text = quote(whole, safe="")
    if text.upper() in ("NULL", "__HIVE_DEFAULT_PARTITION__"):
        return f"%{ord(text[0]):02X}{text[1:]}"
    if len(text) <= _MAX_NAME_BYTES:
        return text
    start = whole[: _MAX_NAME_BYTES // 3 - 8].decode(errors="ignore")
    return quote(f"{start}#{hashlib.blake2b(whole, digest_size=6).hexdigest()}", safe="")
