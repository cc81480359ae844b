"""Reads a trace file of any format, which is found from its content."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Capture
from kerneltide.events.vendors import VendorTable
from kerneltide.readers import limits
from kerneltide.readers.content import Chunks, Progress, as_utf8, peek, unpacked
from kerneltide.readers.formats.kineto import RecordIds
from kerneltide.readers.json.document import Document
from kerneltide.readers.limits import Refused
from kerneltide.readers.paths import discover, rank_in
from kerneltide.readers.reading import NotATrace, Reading, Tally

__all__ = ["NotATrace", "Reading", "RecordIds", "discover", "read_file", "read_with_record_ids"]

_ARCHIVES = {
    b"PK\x03\x04": "a zip file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ\0": "compressed with xz",
    b"BZh": "compressed with bzip2",
}
_CSV_COLUMN = re.compile(rb"(?i)(start[_ ]timestamp|agent[_ ]type)[\" ]*[,;\t|\r\n]")
_TRACE_SUFFIXES = (".json", ".gz", ".csv", ".sqlite")
_TAR_MAGIC = slice(257, 262)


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
    path, tally = Path(path), Tally()
    with _opened(path, tally, progress) as chunks:
        captures = _read(path, chunks, vendors or VendorTable(), tally)
    return _reading(path, captures, tally)


def read_with_record_ids(
    path: str | os.PathLike[str], *, vendors: VendorTable | None = None
) -> tuple[Reading, RecordIds]:
    """Read a PyTorch profiler trace, with each host row's ids; -1 where it has none."""
    path, tally = Path(path), Tally()
    with _opened(path, tally, None) as chunks:
        head, text = peek(as_utf8(chunks))
        document = Document(text, vendors or VendorTable(), tally, keep_ids=True)
        captures = document.read() if _is_json(path, head) else []
        if [capture.info.format for capture in captures] != ["kineto"]:
            raise NotATrace("it is not a PyTorch profiler trace")
    return _reading(path, captures, tally), document.kineto.record_ids()


@contextmanager
def _opened(path: Path, tally: Tally, progress: Progress | None) -> Iterator[Chunks]:
    """Yield the content, and put the file's name in front of whatever goes wrong with it."""
    try:
        with path.open("rb") as file:
            limits.check_file_bytes(os.fstat(file.fileno()).st_size)
            head, chunks = peek(unpacked(file, tally, progress))
            if not head and tally.counts:
                raise Refused("its gzip stream is truncated or corrupt from the start")
            if not head:
                is_named_a_trace = path.suffix.lower() in _TRACE_SUFFIXES
                raise (Refused if is_named_a_trace else NotATrace)("the file is empty")
            yield chunks
    except NotATrace as error:
        raise NotATrace(f"{path}: not a trace: {error}") from None
    except Refused as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: {limits.too_deep()}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _read(path: Path, chunks: Chunks, vendors: VendorTable, tally: Tally) -> list[Capture]:
    head, chunks = peek(chunks)
    _refuse_known_strangers(path, head)
    if head.startswith(b"SQLite format 3\0"):
        from kerneltide.readers.formats import nsys

        return nsys.read(path, chunks, tally)
    head, text = peek(as_utf8(chunks))
    if _CSV_COLUMN.search(head) and not head.lstrip().startswith((b"{", b"[")):
        from kerneltide.readers.formats import rocprof_csv

        return rocprof_csv.read(path, text, tally)
    if _is_json(path, head):
        return Document(text, vendors, tally).read()
    raise NotATrace("it is no PyTorch, rocprofv3, Nsight Systems or TVM profile")


def _is_json(path: Path, head: bytes) -> bool:
    """A file that calls itself JSON and is not is broken, not merely something else."""
    if path.name.lower().removesuffix(".gz").endswith(".json"):
        return True
    return b"".join(head.split()).startswith((b'{"', b'[{"'))


def _refuse_known_strangers(path: Path, head: bytes) -> None:
    if head.startswith(b"Obj\x01"):
        raise NotATrace("it is a recording; analyse it with `kerneltide replay`")
    if head.startswith(b"NVIDIA Tegra Profiler Report") or path.suffix in (".nsys-rep", ".qdrep"):
        import shlex

        raise NotATrace(
            "it is a Nsight Systems report; export it first with "
            f"`nsys export --type sqlite {shlex.quote(str(path))}`"
        )
    if head.startswith(b"version https://git-lfs"):
        raise Refused("it is a Git LFS pointer; fetch the file with `git lfs pull`")
    if head[_TAR_MAGIC] == b"ustar":
        raise NotATrace("it is a tar archive; unpack it first")
    for magic, what in _ARCHIVES.items():
        if head.startswith(magic):
            raise NotATrace(f"it is {what}; unpack it first")


def _reading(path: Path, captures: list[Capture], tally: Tally) -> Reading:
    if len(captures) == 1 and captures[0].info.source.rank < 0:
        captures = [captures[0].with_source(rank=rank_in(path))]
    return Reading(captures, tally.notices(str(path)))
