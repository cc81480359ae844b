"""Adds to a Parquet export the captures that it does not hold yet."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kerneltide.analysis.result import CaptureResult
from kerneltide.analysis.sources import Loader
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.events.capture import CaptureInfo
from kerneltide.tables import dataset
from kerneltide.tables.arrays import Arrow
from kerneltide.tables.schema import TABLES, schema_of
from kerneltide.tables.staging import Staging

#: A row group is written at either limit, which bounds the rows that wait in memory.
_GROUP_ROWS, _GROUP_PIECES = 65_536, 64
#: A part ends at either limit, which bounds the footer that waits in memory.
_PART_EVENTS, _PART_CAPTURES = 4_000_000, 1_024
#: Within this time, the rest of a capture whose end is missing may still be on its way.
_ARRIVING_NS = 3_600 * 10**9
_WORK_FOLDER = ".work"
#: Queries choose by these. The least and greatest of long texts would only fill the footer.
_WITH_STATISTICS = ["capture_id", "rank", "start_ns", "dur_ns"]


class Exported(NamedTuple):
    captures: list[CaptureInfo]
    #: Captures that were left out: those that the export held, and those that are still arriving.
    held: int
    arriving: int


def export_parquet(loader: Loader, folder: Path, *, leave_arriving: bool = True) -> Exported:
    ids_in = cache(lambda partition: _capture_ids(folder / "captures" / partition))
    with _work_folder(folder) as work:
        staging = Staging(work, lambda info: info.id not in ids_in(dataset.partition_of(info)))
        found = staging.read(loader)
        since_ns = time.time_ns() - _ARRIVING_NS if leave_arriving else 2**63
        ready = [c for c in found if not (c.info.end_ns > since_ns and staging.lost_its_end(c))]
        dataset.mark(folder)
        for partition, own in groupby(ready, lambda capture: dataset.partition_of(capture.info)):
            for part in _in_parts(list(own)):
                write_part(staging.rows, part, folder, partition, work)
    return Exported([c.info for c in ready], staging.passed_over, len(found) - len(ready))


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    """Lock the export, and undo what a run that was killed has left."""
    with ExitStack() as stack:
        try:
            if not folder.is_dir():
                folder.mkdir()
                stack.callback(_remove_if_empty, folder)
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            dataset.is_export(folder)
            _clear(folder)
            (folder / _WORK_FOLDER).mkdir()
        except BlockingIOError:
            raise KerneltideError(f"{folder}: another export is writing here") from None
        except FileExistsError:
            raise InputError(f"{folder}: is a file; Parquet is written to a folder") from None
        except OSError as error:
            raise InputError(f"{folder}: cannot write here: {error.strerror}") from None
        stack.callback(_clear, folder)
        yield folder / _WORK_FOLDER


def _remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()


def _clear(folder: Path) -> None:
    """Remove the work folder, and a part that was only half put in place."""
    work = folder / _WORK_FOLDER
    part = (work / "moving").read_text() if (work / "moving").exists() else ""
    if part.endswith(".parquet") and (work / "captures").exists():
        for table in TABLES:
            (folder / table / part).unlink(missing_ok=True)
    shutil.rmtree(work, ignore_errors=True)


def _put_in_place(work: Path, folder: Path, partition: Path, name: str) -> None:
    (work / "moving").write_text(str(partition / name))
    for table in sorted(TABLES, key=lambda table: table == "captures"):
        (folder / table / partition).mkdir(parents=True, exist_ok=True)
        (work / table).replace(folder / table / partition / name)
    (work / "moving").unlink()


def _capture_ids(partition: Path) -> set[str]:
    found: set[str] = set()
    for path in partition.glob("[!._]*.parquet"):
        try:
            with path.open("rb") as file:
                table = pq.ParquetFile(file).read(["capture_id"], use_threads=False)
            found.update(table["capture_id"].to_pylist())
        except (pa.ArrowException, OSError, KeyError):
            raise InputError(f"{path}: damaged, so it is not known what is exported") from None
    return found


def _in_parts(captures: Sequence[CaptureResult]) -> Iterator[Sequence[CaptureResult]]:
    first = events = 0
    for stop, capture in enumerate(captures, 1):
        events += capture.info.events
        if events >= _PART_EVENTS or stop - first >= _PART_CAPTURES or stop == len(captures):
            yield captures[first:stop]
            first, events = stop, 0


def write_part(
    rows_of: Callable[[CaptureResult], Iterator[tuple[str, Arrow]]],
    captures: Sequence[CaptureResult],
    folder: Path,
    partition: Path,
    work: Path,
) -> None:
    with ExitStack() as stack:
        writers = {table: stack.enter_context(_writer(work / table)) for table in TABLES}
        for capture in captures:
            for table, rows in rows_of(capture):
                writers[table].add(rows)
    _put_in_place(work, folder, partition, f"part-{captures[0].info.id}.parquet")


class _RowGroups:
    def __init__(self, writer: Arrow) -> None:
        self._writer, self._rows = writer, 0
        self._pieces: list[Arrow] = []

    def add(self, piece: Arrow) -> None:
        self._pieces.append(piece)
        self._rows += len(piece)
        if self._rows >= _GROUP_ROWS or len(self._pieces) >= _GROUP_PIECES:
            self.flush()

    def flush(self) -> None:
        if self._pieces:
            # Given pieces with different dictionaries, Parquet would spell out every row's text.
            self._writer.write_table(
                pa.concat_tables(self._pieces).unify_dictionaries().combine_chunks()
            )
            self._pieces, self._rows = [], 0


@contextmanager
def _writer(path: Path) -> Iterator[_RowGroups]:
    """The file's name is that of its table."""
    version = {"kerneltide.version": str(dataset.VERSION)}
    schema = schema_of(path.name, partitioned=True).with_metadata(version)
    options = {
        "compression": "zstd",
        "write_statistics": _WITH_STATISTICS,
        "use_dictionary": [field.name for field in schema if not field.name.endswith("_ns")],
    }
    with path.open("wb") as file:
        with pq.ParquetWriter(file, schema, **options) as writer:
            groups = _RowGroups(writer)
            yield groups
            groups.flush()
        file.flush()
        os.fsync(file.fileno())
