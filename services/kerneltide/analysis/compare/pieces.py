"""Reduces the sources of `report` and `compare` to pieces. Only these two also read workbooks."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from kerneltide.analysis.compare.model import Piece
from kerneltide.analysis.compare.traces import pieces_of
from kerneltide.analysis.compare.wall_times import WallTimes
from kerneltide.analysis.compare.workbooks import OtherWorkbook, read_workbook
from kerneltide.analysis.pipeline import Simulating, sorted_out
from kerneltide.analysis.result import CaptureResult, Options, by_capture
from kerneltide.analysis.sources import Loader
from kerneltide.base.errors import InputError
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.losses import Notice, notice
from kerneltide.events.window import Window
from kerneltide.readers.paths import rank_in
from kerneltide.readers.workbook import is_workbook


def load_pieces(loader: Loader, wall: WallTimes | None = None) -> list[Piece]:
    """Raise `InputError` if there is none; else see `Loader.failures`.

    `wall` is given the step times that agents reported, and then no piece is no error.
    """
    books = [file for file in loader.files if is_workbook(file)]
    pieces: list[Piece] = []
    # Files are analysed apart: the same trace may rightly stand in two folders of a sweep.
    reduced = partial(_reduced, Simulating(Options()))
    traces = [each for each in loader.inputs if each.where not in books]
    for own, notices, reports in loader.map(reduced, traces):
        pieces += own
        loader.notices += notices
        if wall:
            for info in reports:
                wall.add(info.source, info.step_times)
    pieces += _workbooks(books, loader, have_traces=bool(pieces))
    if not (pieces or wall):
        raise loader.nothing_found()
    return pieces


def _reduced(
    add: Callable[[CaptureResult, Window], None], windows: Iterable[Window], path: str
) -> tuple[list[Piece], list[Notice], list[CaptureInfo]]:
    found = by_capture(windows, path, add)
    captures, notices = sorted_out(found)
    reports = [result.info for result in found if result.info.step_times]
    return [piece for capture in captures for piece in pieces_of(capture)], notices, reports


def _workbooks(files: list[Path], loader: Loader, have_traces: bool) -> list[Piece]:
    """A folder often holds traces, the reports on each, and summaries of those: take the first."""
    pieces: list[Piece] = []
    summaries: dict[Path, list[Piece]] = {}
    for file in files:
        in_folder = file not in loader.paths
        if in_folder and file.name.startswith("~$"):
            continue
        if in_folder and have_traces:
            loader.notices.append(_passed_over(file))
            continue
        try:
            own, is_summary = read_workbook(file)
        except InputError as error:
            unrelated = isinstance(error, OtherWorkbook) and rank_in(Path("/", file.name)) < 0
            skipped = notice(str(file), "skipped_file") if in_folder and unrelated else None
            loader.notices.append(skipped or loader.unread(str(file), error))
        else:
            (summaries.setdefault(file, []) if is_summary and in_folder else pieces).extend(own)
    if pieces:
        loader.notices += map(_passed_over, summaries)
    return pieces or [piece for own in summaries.values() for piece in own]


def _passed_over(file: Path) -> Notice:
    return notice(str(file), "skipped_file", detail="To read this workbook, name it.")
