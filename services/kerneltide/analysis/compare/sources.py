"""Reads whatever `report` and `compare` are given: traces, recordings, workbooks or the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.analysis.compare.model import Piece
from kerneltide.analysis.compare.traces import pieces_of
from kerneltide.analysis.compare.workbooks import OtherWorkbook, read_workbook
from kerneltide.analysis.inputs import Inputs, Progress, bad_file, unread
from kerneltide.analysis.pipeline import Analysis, analyze_windows
from kerneltide.analysis.result import Options, Result
from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.log.protocol import Log
from kerneltide.log.recording.selection import Selection
from kerneltide.log.recording.sniff import is_recording
from kerneltide.readers.files import discover, read_file
from kerneltide.readers.paths import rank_in
from kerneltide.readers.workbook import is_workbook

_OUR_JSON = re.compile(rb'\{\s*"kind": "(report|comparison)"')


@dataclass
class Loaded:
    pieces: list[Piece] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        return [found.message for found in self.notices if found.code == "bad_file"]

    def extend(self, other: "Loaded") -> None:
        self.pieces += other.pieces
        self.notices += other.notices
        self.files += other.files


def load_paths(
    paths: Sequence[Path],
    options: Options,
    selection: Selection,
    progress: Progress | None = None,
) -> Loaded:
    """Raise `InputError` if nothing can be read; else see `Loaded.failures`."""
    files = [file for file in discover(paths) if file in paths or not _is_earlier_report(file)]
    loaded = _profiles(
        [f for f in files if not is_workbook(f)], paths, options, selection, progress
    )
    loaded.extend(_workbooks([f for f in files if is_workbook(f)], paths, bool(loaded.pieces)))
    return _not_empty(loaded, ", ".join(map(str, paths)))


def _is_earlier_report(file: Path) -> bool:
    """A second run finds the first one's output in the folder, perhaps named like a trace."""
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            return bool(_OUR_JSON.match(stream.read(64)))
    except OSError:
        return False


def load_log(log: Log, options: Options, selection: Selection) -> Loaded:
    return _not_empty(_replayed(log, options, selection), log.name)


def _not_empty(loaded: Loaded, name: str) -> Loaded:
    if not loaded.pieces:
        cause = "no traces, recordings or TraceLens workbooks found"
        if any(found.code == "nothing_selected" for found in loaded.notices):
            cause = "no capture matches the time range and the workload"
        raise InputError("\n".join(loaded.failures) or f"{name}: {cause}")
    return loaded


def _profiles(
    files: list[Path],
    given: Sequence[Path],
    options: Options,
    selection: Selection,
    progress: Progress | None,
) -> Loaded:
    template, vendors = Analysis(options), VendorTable(options.linker.vendors)

    # Files are analysed apart: the same trace may rightly stand in two folders of a sweep.
    def load(file: Path) -> Loaded:
        try:
            if is_recording(file):
                return _replayed(file, options, selection)
            analysis, reading = template.fresh(), read_file(file, vendors=vendors)
            for capture in reading.captures:
                if selection.admits(capture.info):
                    analysis.add_capture(capture, str(file))
                else:
                    analysis.notices.append(notice(str(file), "nothing_selected"))
            return _reduced(analysis.finish(), reading.notices, [file])
        except InputError as error:
            return _unread(file, unread(file, error, given))

    loaded = Loaded()
    for part in Inputs(files, progress).map(load, options.processes):
        loaded.extend(part)
    return loaded


def _replayed(source: Path | Log, options: Options, selection: Selection) -> Loaded:
    from kerneltide.analysis.replay import name_of, replay_windows

    notices: list[Notice] = []
    windows = replay_windows(source, selection, options.linker, notices)
    result = analyze_windows(windows, options, name_of(source))
    return _reduced(result, notices, [source] if isinstance(source, Path) else [])


def _reduced(result: Result, notices: list[Notice], files: list[Path]) -> Loaded:
    pieces = [piece for capture in result.captures for piece in pieces_of(capture)]
    return Loaded(pieces, notices + result.notices, files)


def _workbooks(files: list[Path], given: Sequence[Path], have_traces: bool) -> Loaded:
    """A folder often holds traces, the reports on each, and summaries of those: take the first."""
    loaded, summaries = Loaded(), Loaded()
    for file in files:
        found_in_folder = file not in given
        if found_in_folder and file.name.startswith("~$"):
            continue
        if found_in_folder and have_traces:
            loaded.notices.append(_passed_over(file))
            continue
        try:
            pieces, is_summary = read_workbook(file)
        except InputError as error:
            unrelated = isinstance(error, OtherWorkbook) and rank_in(Path("/", file.name)) < 0
            skipped = notice(str(file), "skipped_file") if found_in_folder and unrelated else None
            loaded.extend(_unread(file, skipped or bad_file(file, error)))
        else:
            (summaries if is_summary and found_in_folder else loaded).extend(
                Loaded(pieces, [], [file])
            )
    if loaded.pieces:
        loaded.notices += map(_passed_over, summaries.files)
    else:
        loaded.extend(summaries)
    return loaded


def _passed_over(file: Path) -> Notice:
    return notice(str(file), "skipped_file", detail="To read this workbook, name it.")


def _unread(file: Path, why: Notice) -> Loaded:
    return Loaded(notices=[why], files=[file] if why.code == "bad_file" else [])
