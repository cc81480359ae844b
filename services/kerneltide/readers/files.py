"""Opens a trace file, and hands it to the reader that recognises its content."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Capture
from kerneltide.events.vendors import VendorTable
from kerneltide.readers import limits
from kerneltide.readers.content import Chunks, Progress, as_utf8, peek, unpacked
from kerneltide.readers.json.document import Document
from kerneltide.readers.limits import Refused
from kerneltide.readers.paths import discover, rank_in
from kerneltide.readers.reading import NotATrace, Reading, RecordIds, TraceFile
from kerneltide.readers.registry import DATABASES_NOT_READ, NOT_READ, READERS, Reader

__all__ = ["NotATrace", "Reading", "RecordIds", "discover", "read_file", "read_with_record_ids"]

_TRACE_SUFFIXES = (".json", ".gz", ".csv", ".sqlite", ".db", ".pb")


def read_file(
    path: str | os.PathLike[str],
    *,
    vendors: VendorTable | None = None,
    progress: Progress | None = None,
) -> Reading:
    """Return one sealed capture for each process in the file.

    `progress` is called with the number of stored bytes read since its last call.
    Raises `NotATrace` for a sound file of another kind, and `InputError` for a broken one.
    """
    return _read(TraceFile(Path(path), vendors or VendorTable()), progress)


def read_with_record_ids(
    path: str | os.PathLike[str], *, vendors: VendorTable | None = None
) -> tuple[Reading, RecordIds]:
    """Read a PyTorch profiler trace, with each host row's ids; -1 where it has none."""
    ids: list[RecordIds] = []
    reading = _read(TraceFile(Path(path), vendors or VendorTable(), record_ids=ids), None)
    if len(ids) != 1:
        raise NotATrace(f"{path}: not a trace: it is not a PyTorch profiler trace")
    return reading, ids[0]


def _read(file: TraceFile, progress: Progress | None) -> Reading:
    with naming_errors(file.path), file.path.open("rb") as stored:
        limits.check_file_bytes(os.fstat(stored.fileno()).st_size)
        head, chunks = peek(unpacked(stored, file.tally, progress))
        _refuse_what_we_do_not_read(file, head)
        captures = _captures(file, *peek(as_utf8(chunks)))
    if len(captures) == 1 and captures[0].info.source.rank < 0:
        captures = [captures[0].with_source(rank=rank_in(file.path))]
    return Reading(captures, file.tally.notices(str(file.path)))


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except NotATrace as error:
        raise NotATrace(f"{path}: not a trace: {error}") from None
    except Refused as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: {limits.too_deep()}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _refuse_what_we_do_not_read(file: TraceFile, head: bytes) -> None:
    if not head and file.tally.counts:
        raise Refused("its gzip stream is truncated or corrupt from the start")
    if not head:
        is_named_a_trace = file.path.suffix.lower() in _TRACE_SUFFIXES
        raise (Refused if is_named_a_trace else NotATrace)("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise Refused("it is a Git LFS pointer; fetch the file with `git lfs pull`")
    for start, suffixes, advice in NOT_READ:
        if re.match(start, head) or file.path.suffix in suffixes:
            raise NotATrace("it is " + advice.format(path=file.quoted_path))


def _captures(file: TraceFile, head: bytes, chunks: Chunks) -> list[Capture]:
    def read(reader: Reader, content: object) -> list[Capture]:
        return list(import_module(reader.module, "kerneltide.readers.formats").read(content, file))

    if head.startswith(b"SQLite format 3\0"):
        from kerneltide.readers.database import open_database

        readers = [reader for reader in READERS if reader.table]
        with open_database(file.path, chunks) as database:
            for reader in readers:
                if any(re.match(reader.table, name) for name in database.tables):
                    return read(reader, database)
            for table, advice in DATABASES_NOT_READ:
                if table in database.tables:
                    raise NotATrace("it is " + advice.format(path=file.quoted_path))
        raise NotATrace(f"it is a SQLite database, but no {_either(readers)} export")
    for reader in READERS:
        if reader.head and re.search(reader.head, head):
            return read(reader, chunks)
    if not _is_json(file.path, head):
        raise NotATrace(f"it is no {_either(READERS)} profile")
    readers = [reader for reader in READERS if reader.array or reader.keys]
    document = Document(chunks, file.tally, readers)
    if captures := document.checked(read(document.reader, document) if document.reader else []):
        return captures
    raise NotATrace(f"it is JSON, but no {_either(readers)} profile")


def _is_json(path: Path, head: bytes) -> bool:
    """A file that calls itself JSON and is not is broken, not merely something else."""
    if path.name.lower().removesuffix(".gz").endswith(".json"):
        return True
    return b"".join(head.split()).startswith((b'{"', b'[{"'))


def _either(readers: list[Reader]) -> str:
    *others, last = dict.fromkeys(reader.profiler for reader in readers)
    return f"{', '.join(others)} or {last}" if others else last
