"""Analyses trace files and job folders. One bad file does not hide the others."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kerneltide.analysis.pipeline import Analysis
from kerneltide.analysis.result import Options, Result
from kerneltide.analysis.rollup import Rollup
from kerneltide.events.capture import Capture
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

    def add(to: Analysis, file: Path, advance: Callable[[int], None] | None = None) -> Analysis:
        for capture in _read(file, paths, options, to.notices, advance):
            to.add_capture(capture, str(file))
            if len(files) > 1 and _records_graph_capture(capture):
                to.graph_captures.append(str(file))
        return to

    analysis = Analysis(options)
    processes = min(options.processes or useful_processes(total), len(files))
    if processes > 1:
        from kerneltide.analysis.workers import forked_map

        parts = forked_map(lambda file: add(analysis.fresh(), file), files, processes)
        for size, part in zip(sizes, parts, strict=True):
            analysis.absorb(part)
            advance(size)
    else:
        for file in files:
            add(analysis, file, advance)
    result = analysis.finish()
    if not result.captures:
        causes = [failure.message for failure in result.failures]
        raise InputError("\n".join(causes) or f"{', '.join(map(str, paths))}: no traces found")
    found = tuple(analysis.graph_captures)
    if found and not options.graph_captures and Rollup.of_all(result).graph_launches:
        return analyze_paths(paths, replace(options, graph_captures=found), progress)
    return result


def _read(
    file: Path,
    given: Sequence[Path | str],
    options: Options,
    notices: list[Notice],
    advance: Callable[[int], None] | None,
) -> list[Capture]:
    try:
        reading = read_file(file, vendors=VendorTable(options.linker.vendors), progress=advance)
    except InputError as error:
        failure = Notice(str(file), "bad_file", 1, str(error))
        skipped = is_bystander(file, error, given)
        notices.append(notice(str(file), "skipped_file") if skipped else failure)
        return []
    notices += reading.notices
    return reading.captures


def _records_graph_capture(capture: Capture) -> bool:
    from kerneltide.simulator.graph_capture import records_graph_capture

    return records_graph_capture(capture)


def useful_processes(total_bytes: int) -> int:
    if total_bytes < _PARALLEL_BYTES or not hasattr(os, "sched_getaffinity"):
        return 1
    return min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0
