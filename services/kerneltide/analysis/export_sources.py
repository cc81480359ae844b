"""Gathers whole captures for `export`, from trace files, recordings or the log."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.analysis.replay import replay_windows
from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.log.protocol import Log
from kerneltide.log.recording.selection import Selection
from kerneltide.log.recording.sniff import is_recording
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.files import discover, read_file

#: Exported captures are held in memory together, and no viewer opens a trace of this size.
MAX_EVENTS = 5_000_000


@dataclass
class Gathered:
    """A window for each capture, in order of workload, rank and time."""

    windows: list[Window] = field(default_factory=list)
    #: For each window, the file or log that it came from.
    origins: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)


def gather_files(
    paths: Sequence[Path], selection: Selection, config: LinkerConfig, max_events: int = MAX_EVENTS
) -> Gathered:
    gathered = Gathered(files=discover(paths))
    found = (
        (window, str(path))
        for path in gathered.files
        for window in _file_windows(path, paths, selection, config, gathered.notices)
    )
    return _collect(found, gathered, ", ".join(map(str, paths)), max_events)


def gather_log(
    log: Log, selection: Selection, config: LinkerConfig, max_events: int = MAX_EVENTS
) -> Gathered:
    gathered = Gathered()
    windows = replay_windows(log, selection, config, gathered.notices)
    return _collect(((w, log.name) for w in windows), gathered, log.name, max_events)


def _file_windows(
    path: Path,
    given: Sequence[Path],
    selection: Selection,
    config: LinkerConfig,
    notices: list[Notice],
) -> Iterator[Window]:
    if is_recording(path):
        yield from replay_windows(path, selection, config, notices)
        return
    try:
        reading = read_file(path, vendors=VendorTable(config.vendors))
    except InputError as error:
        if not is_bystander(path, error, given):
            raise
        notices.append(notice(str(path), "skipped_file"))
        return
    notices += reading.notices
    for capture in reading.captures:
        if not capture.info.timed:
            raise InputError(f"{path}: has durations but no start times, so there is no timeline")
        if selection.admits(capture.info):
            yield from link(capture, config)


def _collect(
    found: Iterable[tuple[Window, str]], gathered: Gathered, where: str, max_events: int
) -> Gathered:
    kept: dict[tuple[str, int], tuple[Window, str]] = {}
    events = 0
    for window, path in found:
        for reason, count in (*window.lost_cpu.items(), *window.lost_gpu.items()):
            if reason not in window.capture.dropped:
                gathered.notices.append(notice(path, reason, count))
        key = (window.capture.id, window.index)
        if key in kept:
            gathered.notices.append(notice(path, "duplicate_capture"))
        elif size := len(window.host) + len(window.gpu):
            kept[key] = (window, path)
            if (events := events + size) > max_events:
                raise InputError(
                    f"{where}: over {max_events:,} events to export; select fewer with "
                    "--since, --until, --workload, --host or --rank"
                )
    if not kept:
        raise InputError(f"{where}: no capture with events matches the selection")
    for window, origin in sorted(kept.values(), key=lambda item: _order(item[0])):
        gathered.windows.append(window)
        gathered.origins.append(origin)
    return gathered


def _order(window: Window) -> tuple[str, int, int, str]:
    info = window.capture
    return info.source.workload, info.source.rank, window.t0_ns, info.id
