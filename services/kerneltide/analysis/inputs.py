"""Works through a command's input files: in how many processes, and how far it has come."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.readers.bystanders import is_bystander

_Answer = TypeVar("_Answer")

#: Told how much has been read so far, and the total.
Progress = Callable[[int, int], None]

# Less input than this is done before other processes would have paid for themselves.
_PARALLEL_BYTES = 1_000_000
_MAX_PROCESSES = 8


class Inputs:
    def __init__(self, files: Sequence[Path], progress: Progress | None) -> None:
        self.sizes = {file: _size_bytes(file) for file in files}
        self._total_bytes, self._done_bytes = sum(self.sizes.values()), 0
        self._progress = progress
        self._readable_twice = not any(map(_is_stream, files))

    def advance(self, count_bytes: int) -> None:
        self._done_bytes += count_bytes
        if self._progress:
            self._progress(self._done_bytes, self._total_bytes)

    def files_like(self, file: Path) -> float:
        """How many such files the input amounts to; 0 if a wrong guess could not be made good."""
        by_size = self._total_bytes / max(self.sizes[file], 1)
        return min(by_size, len(self.sizes)) if self._readable_twice else 0

    def processes(self, asked: int) -> int:
        """`asked` is 0 to choose by the cores and the input's size."""
        if not asked and self._total_bytes >= _PARALLEL_BYTES and hasattr(os, "sched_getaffinity"):
            asked = min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)
        return min(asked or 1, len(self.sizes))

    def map(self, work: Callable[[Path], _Answer], processes: int) -> Iterator[_Answer]:
        """Yield the answers in the order of the files."""
        answers: Iterator[_Answer] = map(work, self.sizes)
        if (count := self.processes(processes)) > 1:
            from kerneltide.analysis.workers import forked_map

            answers = forked_map(work, list(self.sizes), count)
        for size_bytes, answer in zip(self.sizes.values(), answers, strict=True):
            yield answer
            self.advance(size_bytes)


def unread(file: Path, error: InputError, given: Iterable[Path | str]) -> Notice:
    """A failure, unless the file only happens to lie in a folder of traces."""
    if is_bystander(file, error, given):
        return notice(str(file), "skipped_file")
    return bad_file(file, error)


def bad_file(file: Path, error: InputError) -> Notice:
    return Notice(str(file), "bad_file", 1, str(error))


def _size_bytes(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _is_stream(file: Path) -> bool:
    return os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file))
