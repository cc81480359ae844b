"""Analyses trace files and job folders. One bad file does not hide the others."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kerneltide.analysis.pipeline import Analysis
from kerneltide.analysis.result import Options, Result
from kerneltide.events.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.files import discover, read_file

#: Told the stored bytes read so far, and the total.
Progress = Callable[[int, int], None]

# Less input than this is done before other processes would have paid for themselves.
_PARALLEL_BYTES = 1_000_000
_MAX_PROCESSES = 8


def analyze_paths(
    paths: Sequence[Path | str], options: Options, progress: Progress | None = None
) -> Result:
    """Raise `InputError` if no file at all can be read; else see `Result.failures`."""
    files = discover(paths)
    sizes = [_size(file) for file in files]
    total, done = sum(sizes), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    analysis = Analysis(options)
    processes = min(options.processes or _useful_processes(total), len(files))
    if processes > 1:
        for size, part in zip(sizes, _in_parallel(files, paths, options, processes), strict=True):
            analysis.absorb(part)
            advance(size)
    else:
        for file in files:
            _add_file(analysis, file, paths, options, advance)
    result = analysis.finish()
    if not result.captures:
        causes = [failure.message for failure in result.failures]
        raise InputError("\n".join(causes) or f"{', '.join(map(str, paths))}: no traces found")
    return result


def _add_file(
    analysis: Analysis,
    file: Path,
    given: Sequence[Path | str],
    options: Options,
    advance: Callable[[int], None] | None = None,
) -> Analysis:
    try:
        reading = read_file(file, vendors=VendorTable(options.linker.vendors), progress=advance)
    except InputError as error:
        skipped = is_bystander(file, error, given)
        failure = Notice(str(file), "bad_file", 1, str(error))
        analysis.notices.append(notice(str(file), "skipped_file") if skipped else failure)
        return analysis
    analysis.notices += reading.notices
    for capture in reading.captures:
        analysis.add_capture(capture, str(file))
    return analysis


def _in_parallel(
    files: list[Path], given: Sequence[Path | str], options: Options, processes: int
) -> Iterator[Analysis]:
    from kerneltide.analysis.workers import forked_map

    def alone(file: Path) -> Analysis:
        return _add_file(Analysis(options), file, given, options)

    return forked_map(alone, files, processes)


def _useful_processes(total_bytes: int) -> int:
    if total_bytes < _PARALLEL_BYTES or not hasattr(os, "sched_getaffinity"):
        return 1
    return min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0
