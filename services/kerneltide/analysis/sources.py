"""The one loader: linked windows and pulses, from trace files, recordings and the log.

A path that does not exist is refused before anything is read. After that, a source that cannot be
read becomes a `bad_file` notice and hides no other, and a file that only happens to lie in a
folder of traces is skipped with a note.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from kerneltide.analysis.result import CaptureResult, Options, by_capture
from kerneltide.base.errors import InputError
from kerneltide.events.capture import Source
from kerneltide.events.losses import Notice, notice
from kerneltide.events.vendors import VendorTable
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.graphs.templates import Template, records_graph_capture, templates_of
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.selection import Selection
from kerneltide.log.recording.sniff import is_recording
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.files import discover, read_file

if TYPE_CHECKING:
    from kerneltide.events.pulse import Pulse
    from kerneltide.log.recording.entry import Entry

_Answer = TypeVar("_Answer")

#: Told how much has been read so far, and the total.
Progress = Callable[[float, float], None]
#: Given the windows of one source and its name. Windows of different captures may interleave.
Work = Callable[[Iterable[Window], str], _Answer]

# Less input than this is done before other processes would have paid for themselves.
_PARALLEL_BYTES = 1_000_000
_MAX_PROCESSES = 8
_OUR_JSON = re.compile(rb'\{\s*"kind": "(report|comparison)"')


class Input(NamedTuple):
    """A file, a folder or the log, and which of its captures are wanted."""

    where: Path | LogLocation
    selection: Selection = Selection()
    #: If set, the workload that the captures of a trace file are given.
    trace_workload: str | None = None


@dataclass
class _Reading:
    """What one source turned out to hold, besides its windows."""

    name: str
    notices: list[Notice] = field(default_factory=list)
    launches_graphs: bool = False
    #: Whether in some window none of those launches has an operator.
    lacks_operators: bool = False
    templates: list[Template] = field(default_factory=list)


class Loader:
    def __init__(
        self, given: Sequence[Input | Path], options: Options, progress: Progress | None = None
    ) -> None:
        self._given = [each if isinstance(each, Input) else Input(each) for each in given]
        self._options, self._progress = options, progress
        self._vendors = VendorTable(options.linker.vendors)
        #: The paths as they were given, folders included.
        self.paths = [each.where for each in self._given if isinstance(each.where, Path)]
        #: With each folder replaced by its files.
        self.inputs = _expanded(self._given)
        self.notices: list[Notice] = []
        self._jobs: dict[Path, str] = {}
        self._templates: list[Template] = []
        if options.graph_captures:
            from kerneltide.linker.graphs.operators import read_templates

            self._templates = read_templates(options.graph_captures, options.linker)

    @property
    def files(self) -> list[Path]:
        """The files that no output may replace: all but those that were skipped."""
        skipped = {found.path for found in self.notices if found.code == "skipped_file"}
        found = (each.where for each in self.inputs if isinstance(each.where, Path))
        return [file for file in found if str(file) not in skipped]

    @property
    def failures(self) -> list[str]:
        return [found.message for found in self.notices if found.code == "bad_file"]

    def captures(
        self, add: Callable[[CaptureResult, Window], None], *, or_pulses: bool = False
    ) -> list[CaptureResult]:
        """Have `add` put each window into its capture's result. A capture counts once.

        With `or_pulses`, sources that hold only pulses are no error.
        """
        kept: dict[str, CaptureResult] = {}
        for results in self.map(lambda windows, name: by_capture(windows, name, add)):
            for result in results:
                if (first := kept.setdefault(result.info.id, result)) is not result:
                    detail = f"It is {first.path}."
                    self.notices.append(notice(result.path, "duplicate_capture", detail=detail))
        if not kept and self._has_pulses():
            if or_pulses:
                return []
            if not (self.failures or self._selects):
                advice = "`kerneltide drift` reads those"
                raise InputError(f"{self._names}: no captures, only pulses; {advice}")
        if not kept and (self.failures or not self._selects):
            raise self.nothing_found()
        if not kept and all(found.code != "nothing_selected" for found in self.notices):
            self.notices.append(notice(self._names, "nothing_selected"))
        return list(kept.values())

    def pulses(self) -> Iterator["Pulse"]:
        """Yield the selected pulses in time order, each once. Trace files have none.

        This reads the sources again, and leaves it to `captures` to report their damage.
        """
        if self._logged:
            from kerneltide.analysis.pulses import in_time_order

            yield from in_time_order(self._entries())

    def map(self, work: Work[_Answer], only: Sequence[Input] | None = None) -> Iterator[_Answer]:
        """Yield `work`'s answer for each input, in order. It may run in another process."""
        inputs = self.inputs if only is None else only
        done = self._each(work, inputs)
        if found := [template for reading, _ in done for template in reading.templates]:
            # Only now is it known what the graphs hold. A pipe cannot be read a second time.
            self._templates = list(dict.fromkeys(found))
            launching = (at for at, (reading, _) in enumerate(done) if reading.launches_graphs)
            again = {at: inputs[at] for at in launching if not _is_pipe(inputs[at].where)}
            for at, redone in zip(again, self._each(work, list(again.values())), strict=True):
                done[at] = redone
        for reading, answer in done:
            self.notices += reading.notices
            yield answer
        lacking = [reading.name for reading, _ in done if reading.lacks_operators]
        if lacking and not self._templates:
            self.notices.append(notice(lacking[0], "graph_without_operators"))

    def tell_jobs_apart(self, *, as_history: bool = False) -> None:
        """Name each job after its folder. `as_history` joins folders that hold the same work."""
        unnamed = (each.where for each in self.inputs if not each.trace_workload)
        files = [where for where in unnamed if isinstance(where, Path)]
        if len({file.parent for file in files}) > 1:
            from kerneltide.agent.job_names import job_names

            self._jobs, notices = job_names(files, self._vendors, () if as_history else self.paths)
            self.notices += notices

    def unread(self, name: str, error: InputError) -> Notice:
        file = Path(name)
        if is_bystander(file, error, self.paths) or (file not in self.paths and _is_report(file)):
            return notice(name, "skipped_file")
        return Notice(name, "bad_file", 1, str(error))

    def nothing_found(self, unselected: str = "no capture matches the selection") -> InputError:
        cause = unselected if self._selects else "no traces found"
        if labels := [pair for each in self._given for pair in each.selection.labels]:
            cause += f" ({', '.join(map('='.join, labels))})"
        return InputError("\n".join(self.failures) or f"{self._names}: {cause}")

    @property
    def _logged(self) -> list[Input]:
        return [i for i in self.inputs if not isinstance(i.where, Path) or is_recording(i.where)]

    def _has_pulses(self) -> bool:
        return bool(self._logged) and any(entry.node for entry in self._entries())

    def _entries(self) -> Iterator["Entry"]:
        from kerneltide.analysis.replay import opened, read_entries

        for source in self._logged:
            with suppress(InputError), opened(source.where) as where:
                yield from read_entries(where, source.selection, [])

    @property
    def _selects(self) -> bool:
        empty = any(found.code == "nothing_selected" for found in self.notices)
        return empty or any(each.selection != Selection() for each in self._given)

    @property
    def _names(self) -> str:
        return ", ".join(dict.fromkeys(_name(each.where) for each in self._given))

    def _each(self, work: Work[_Answer], inputs: Sequence[Input]) -> list[tuple[_Reading, _Answer]]:
        sizes = [_size_bytes(each.where) for each in inputs]
        total_bytes, done_bytes = sum(sizes), 0
        processes = min(self._options.processes or _processes_for(total_bytes), len(inputs))

        def read(at: int) -> tuple[_Reading, _Answer]:
            def tell(part: float, whole: float) -> None:
                if self._progress and processes == 1:
                    self._progress(done_bytes + sizes[at] * part / max(whole, 1), total_bytes)

            reading = _Reading(_name(inputs[at].where))
            return reading, work(self._windows(inputs[at], reading, tell), reading.name)

        answers: Iterator[tuple[_Reading, _Answer]] = map(read, range(len(inputs)))
        if processes > 1:
            from kerneltide.analysis.workers import forked_map

            answers = forked_map(read, range(len(inputs)), processes)
        done = []
        for size_bytes, answer in zip(sizes, answers, strict=True):
            done.append(answer)
            done_bytes += size_bytes
            if self._progress:
                self._progress(done_bytes, total_bytes)
        return done

    def _windows(self, source: Input, reading: _Reading, tell: Progress) -> Iterator[Window]:
        if isinstance(source.where, Path) and not is_recording(source.where):
            windows = self._traced(source.where, source, reading, tell)
        else:
            windows = self._replayed(source, reading, tell)
        if self._templates:
            from kerneltide.linker.graphs.operators import with_operators

            windows = with_operators(windows, self._templates, reading.name, reading.notices)
        try:
            for window in windows:
                if (in_graph := window.gpu.graph_position >= 0).any():
                    reading.launches_graphs = True
                    reading.lacks_operators |= not window.gpu.op_name[in_graph].any()
                yield window
        except InputError as error:
            reading.notices.append(self.unread(reading.name, error))

    def _traced(
        self, file: Path, source: Input, reading: _Reading, tell: Progress
    ) -> Iterator[Window]:
        size_bytes, done_bytes = _size_bytes(file), 0

        def advance(count_bytes: int) -> None:
            nonlocal done_bytes
            tell(done_bytes := done_bytes + count_bytes, size_bytes)

        captures, notices = read_file(file, vendors=self._vendors, progress=advance)
        reading.notices += notices
        for capture in captures:
            if not self._templates and records_graph_capture(capture):
                reading.templates += templates_of(link(capture, self._options.linker))
            workload = capture.info.source.workload
            if workload == Source().workload:
                workload = self._jobs.get(file, workload)
            named = capture.with_source(workload=source.trace_workload or workload)
            if source.selection.admits(named.info):
                yield from link(named, self._options.linker)

    def _replayed(self, source: Input, reading: _Reading, tell: Progress) -> Iterator[Window]:
        from kerneltide.analysis.replay import opened, replay_windows

        with opened(source.where) as where:
            linker = self._options.linker
            yield from replay_windows(where, source.selection, linker, reading.notices, tell)


def _expanded(given: Sequence[Input]) -> list[Input]:
    """List each file once for each selection of it, however its path was spelled."""
    found: dict[object, Input] = {}
    for each in given:
        if isinstance(each.where, Path):
            for file in discover([each.where]):
                found.setdefault(
                    (os.path.realpath(file), each.selection), each._replace(where=file)
                )
        else:
            found.setdefault(each.selection, each)
    return list(found.values())


def _is_report(file: Path) -> bool:
    """A second run finds the first one's output in the folder, perhaps named like a trace."""
    with suppress(OSError), file.open("rb") as stream:
        return bool(_OUR_JSON.match(stream.read(64)))
    return False


def _name(where: Path | LogLocation) -> str:
    if isinstance(where, Path):
        return str(where)
    with closing(where.open()) as log:
        return log.name


def _size_bytes(where: Path | LogLocation) -> int:
    """1 where it is not known, so that the source still has a share of the progress bar."""
    with suppress(OSError):
        if isinstance(where, Path):
            return max(where.stat().st_size, 1)
    return 1


def _processes_for(total_bytes: int) -> int:
    if total_bytes < _PARALLEL_BYTES or not hasattr(os, "sched_getaffinity"):
        return 1
    return min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)


def _is_pipe(where: Path | LogLocation) -> bool:
    return isinstance(where, Path) and not where.is_file()
