"""Runs the live detector over past captures, with their own times for the log's."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.analysis.inputs import Progress, unread
from kerneltide.base.errors import InputError
from kerneltide.events.losses import Notice, notice
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import Summary
from kerneltide.events.vendors import VendorTable
from kerneltide.events.window import Window
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.findings import Finding
from kerneltide.fleet.state import Detection
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.log.recording.sniff import is_recording
from kerneltide.readers.files import discover, read_file
from kerneltide.simulator.summary import measure


@dataclass
class Backtest:
    windows: int = 0
    #: The most windows that any one GPU had, and the share of computation that has a baseline.
    longest_series: int = 0
    watched_share: float = 0.0
    #: Windows that a limit of the fleet stage kept out.
    over_limit: int = 0
    simulated: bool = False
    #: The costliest first, resolved ones included.
    alerts: list[Finding] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def backtest_paths(
    paths: Sequence[Path | str],
    config: FleetConfig,
    linker: LinkerConfig,
    workload: str | None = None,
    progress: Progress | None = None,
) -> Backtest:
    """Traces are taken as one workload's. A recording keeps its own, or only `workload`."""
    notices: list[Notice] = []
    summaries: list[Summary] = []
    reading = _Reading(paths, linker, workload, notices)
    files = discover(paths)
    for done, file in enumerate(files, 1):
        # The detector reads nothing from the replay, so that is not run.
        summaries += (measure(window, Simulation()) for window in reading.windows(file))
        if progress:
            progress(done, len(files))
    if not summaries:
        causes = [found.message for found in notices if found.code == "bad_file"]
        raise InputError("\n".join(causes) or f"{', '.join(map(str, paths))}: no captures found")
    result = backtest(in_time_order(summaries), config)
    result.notices = notices
    return result


def backtest(summaries: Iterable[Summary], config: FleetConfig) -> Backtest:
    """Feed summaries in the order given."""
    fleet, result = Fleet(config, counting=False), Backtest()
    detections: dict[int, Detection] = {}
    for summary in summaries:
        info = summary.capture
        counted = fleet.add(summary, end_ms(summary))
        result.windows += counted and bool(info.events)
        result.simulated |= info.simulated
        if state := fleet.state.workloads.get(info.source.workload):
            detections[id(state.detection)] = state.detection
            # It remembers only the latest few.
            result.alerts += state.detection.incidents.resolved
            state.detection.incidents.resolved = []
    fleet.finish()
    for detection in detections.values():
        result.alerts += [*detection.incidents.resolved, *detection.incidents.firing(0)]
    for alert in result.alerts:
        # An alert that paged is listed with a cost at which it did.
        if alert.severity == "page" and alert.lost_share < config.drift.page_share:
            alert.lost_share = alert.paged_share
    result.alerts.sort(key=lambda found: (-found.lost_share, found.onset_ns, found.name))
    gpus = [gpu for detection in detections.values() for _, gpu in detection.gpus()]
    result.longest_series = max((gpu.windows for gpu in gpus), default=0)
    result.watched_share = sum(gpu.watched for gpu in gpus) / max(len(gpus), 1)
    result.over_limit = fleet.outcomes["over_limit"]
    return result


def end_ms(summary: Summary) -> int:
    """When a window ended, which stands for the time at which the log would have taken it."""
    return min(summary.t1_ns, summary.capture.end_ns) // 10**6


def in_time_order(summaries: list[Summary]) -> list[Summary]:
    """Order by capture start, source and window. Captures that start together stay as given."""
    seen: Counter[object] = Counter()
    turn: dict[str, int] = {}
    for summary in summaries:
        info = summary.capture
        if info.id not in turn:
            moment = (_identity(summary), info.start_ns)
            turn[info.id] = seen[moment]
            seen[moment] += 1
    # Where every run starts its clock afresh, the order of the files is all there is to go by.
    clockless = len(seen) == len({_identity(summary) for summary in summaries})

    def key(summary: Summary) -> tuple[object, ...]:
        info, nth = summary.capture, turn[summary.capture.id]
        return nth * clockless, info.start_ns, nth, info.source, summary.index

    return sorted(summaries, key=key)


def _identity(summary: Summary) -> object:
    """A source, whatever its pid."""
    source = summary.capture.source
    return source.workload, source.host, source.rank, summary.capture.devices


@dataclass
class _Reading:
    given: Sequence[Path | str]
    linker: LinkerConfig
    workload: str | None
    notices: list[Notice]
    traces_workload: str | None = None
    first_paths: dict[str, Path] = field(default_factory=dict)

    def windows(self, file: Path) -> Iterator[Window]:
        try:
            yield from self._recorded(file) if is_recording(file) else self._traced(file)
        except InputError as error:
            self.notices.append(unread(file, error, self.given))

    def _recorded(self, file: Path) -> Iterator[Window]:
        from kerneltide.analysis.replay import replay_windows
        from kerneltide.log.recording.selection import Selection

        return replay_windows(file, Selection(workload=self.workload), self.linker, self.notices)

    def _traced(self, file: Path) -> Iterator[Window]:
        reading = read_file(file, vendors=VendorTable(self.linker.vendors))
        self.notices += reading.notices
        for read in reading.captures:
            name = self.workload or self.traces_workload or read.info.source.workload
            self.traces_workload = name
            capture = read.with_source(workload=name)
            if first := self.first_paths.get(capture.info.id):
                self.notices.append(
                    notice(str(file), "duplicate_capture", detail=f"It is {first}.")
                )
            else:
                self.first_paths[capture.info.id] = file
                yield from link(capture, self.linker)
