"""What a workload has done since its partition was assigned. None of it is stored."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from kerneltide.columns.table import Array, Table
from kerneltide.events.capture import CaptureInfo, Device
from kerneltide.events.losses import LINKED, REASONS
from kerneltide.events.raw import CpuKind
from kerneltide.events.simulation import IDLE_CAUSES, PATH_KINDS, Simulation
from kerneltide.events.summary import Summary, Timeline
from kerneltide.fleet.config import MetricsConfig
from kerneltide.fleet.names import OTHER, short_kernel, short_operator
from kerneltide.fleet.top import TopCounters
from kerneltide.measure.steps import monitored_ns

TIME_KINDS = ("computation", "exposed_comm", "exposed_memcpy", "idle")
MAX_GPUS_PER_SOURCE = 64
RECENT_WINDOWS = 12
_TOP_MINOR = 8
#: The weight of one window in the replay error, so that it follows the last few dozen.
_REPLAY_WEIGHT = 0.05


class RecentWindow(msgspec.Struct, frozen=True, gc=False):
    capture_id: str
    index: int
    pid: int
    start_ns: int
    end_ns: int
    cpu_events: int
    gpu_events: int
    timelines: dict[int, Timeline]


@dataclass(slots=True)
class GpuCounters:
    device: Device
    #: In the order of `TIME_KINDS`.
    time_ns: tuple[int, ...] = (0, 0, 0, 0)


@dataclass(slots=True)
class SourceCounters:
    """All processes of one host and rank, so that a restarted job keeps its series."""

    captured_ns: int = 0
    wait_caused_ns: int = 0
    gpus: dict[int, GpuCounters] = field(default_factory=dict)
    recent: deque[RecentWindow] = field(default_factory=lambda: deque(maxlen=RECENT_WINDOWS))

    def add(self, summary: Summary, capture_id: str) -> None:
        info = summary.capture
        if not info.events:
            return
        start_ns, end_ns = captured_span(summary)
        self.captured_ns += end_ns - start_ns
        timelines = {gpu.device: gpu.timeline for gpu in summary.gpus}
        for index, t in timelines.items():
            if index not in self.gpus and len(self.gpus) >= MAX_GPUS_PER_SOURCE:
                continue
            before = self.gpus[index].time_ns if index in self.gpus else (0, 0, 0, 0)
            added = (t.computation_ns, t.exposed_comm_ns, t.exposed_memcpy_ns, t.idle_ns)
            time_ns = tuple([a + b for a, b in zip(before, added, strict=True)])
            self.gpus[index] = GpuCounters(info.device(index), time_ns)
        where = (capture_id, summary.index, info.source.pid, start_ns, end_ns)
        self.recent.append(RecentWindow(*where, info.cpu_events, info.gpu_events, timelines))


class WorkloadCounters:
    def __init__(self, config: MetricsConfig) -> None:
        self.sources: dict[tuple[str, int], SourceCounters] = {}
        self.captures = 0
        self.dropped_captures: Counter[str] = Counter()
        self.gpu_captured_ns = 0
        self.gpu_events: Counter[str] = Counter()
        self.lost_events: Counter[tuple[str, str]] = Counter()
        self.kernels = TopCounters(config.top_kernels, short_kernel)
        self.operators = TopCounters(config.top_operators)
        self.host_operators = TopCounters(config.top_operators)
        self.collectives = TopCounters(_TOP_MINOR)
        self.collective_bytes = TopCounters(_TOP_MINOR)
        self.idle_places = TopCounters(_TOP_MINOR)
        self.idle_ns: Counter[str] = Counter()
        self.critical_path_ns: Counter[str] = Counter()
        self.steps: Counter[str] = Counter()
        self.step_ns: Counter[str] = Counter()
        self.replay_nodes = 0
        self.replay_anchored = 0
        self.replay_error_ns = 0.0
        self.replay_measured_ns = 0.0
        #: The newest summary that has operators; the graph's series are read from it.
        self.latest: Summary | None = None

    def source(self, host: str, rank: int) -> SourceCounters:
        if (host, rank) not in self.sources:
            self.sources[host, rank] = SourceCounters()
        return self.sources[host, rank]

    def add(self, summary: Summary, capture_id: str) -> None:
        info = summary.capture
        self.source(info.source.host, info.source.rank).add(summary, capture_id)
        self._add_outcomes(summary)
        if summary.index == 0:
            self.captures += bool(info.events)
            self._add_wall_times(info)
            for reason, count in info.dropped_captures.items():
                self.dropped_captures[_known_reason(reason)] += count
        if info.events:
            self.latest = summary
            self._add_names(summary)
        self._add_steps(summary)
        self._add_simulation(summary.simulation)

    def _add_outcomes(self, summary: Summary) -> None:
        for gpu in summary.gpus:
            self.gpu_captured_ns += gpu.timeline.total_ns
            for outcome, count in gpu.outcomes.items():
                self.gpu_events[_known_reason(outcome)] += count
        for side, lost in (("cpu", summary.lost_cpu), ("gpu", summary.lost_gpu)):
            for reason, count in lost.items():
                self.lost_events[side, _known_reason(reason)] += count
                if side == "gpu":
                    self.gpu_events[_known_reason(reason)] += count

    def _add_names(self, summary: Summary) -> None:
        kernels, host, collectives = summary.kernels, summary.host, summary.collectives
        if summary.gpus:
            self.kernels.add(kernels, kernels.name, kernels.total_ns)
            self.operators.add(kernels, kernels.op, kernels.total_ns)
        if summary.capture.cpu_events:
            exclusive_ns = host.exclusive_ns * (host.kind == CpuKind.OP)
            self.host_operators.add(host, host.name, exclusive_ns)
        if len(collectives):
            self.collectives.add(collectives, collectives.name, collectives.dur_ns)
            self.collective_bytes.add(collectives, collectives.name, collectives.size_bytes)

    def _add_wall_times(self, info: CaptureInfo) -> None:
        if times := info.step_times:
            for wall_ns, profiled in zip(times.wall_ns, times.profiled, strict=False):
                timing = "profiled" if profiled else "unprofiled"
                self.steps[timing] += 1
                self.step_ns[timing] += max(wall_ns, 0)

    def _add_steps(self, summary: Summary) -> None:
        if len(summary.steps):
            timing = "gpu" if summary.capture.gpu_events else "host"
            lengths_ns = monitored_ns(summary)
            self.steps[timing] += len(lengths_ns)
            self.step_ns[timing] += int(lengths_ns.sum())

    def _add_simulation(self, simulation: Simulation) -> None:
        for replay in simulation.replays:
            self.replay_nodes += replay.nodes
            self.replay_anchored += replay.anchored
            error_ns = abs(replay.baseline_ns - replay.measured_ns)
            self.replay_error_ns += _REPLAY_WEIGHT * (error_ns - self.replay_error_ns)
            self.replay_measured_ns += _REPLAY_WEIGHT * (
                replay.measured_ns - self.replay_measured_ns
            )
            for kind in PATH_KINDS:
                self.critical_path_ns[kind] += replay.critical_path_ns.get(kind, 0)
        if len(idle := simulation.idle):
            for cause, total_ns in sum_by_name(idle, idle.cause, idle.total_ns):
                self.idle_ns[cause if cause in IDLE_CAUSES else OTHER] += total_ns
            place = np.where(idle.annotation != 0, idle.annotation, idle.op)
            self.idle_places.add(idle, place, idle.total_ns)


def captured_span(summary: Summary) -> tuple[int, int]:
    """The part of its capture that a window covers."""
    info = summary.capture
    start_ns = max(summary.t0_ns, info.start_ns)
    end_ns = info.end_ns if summary.last else min(summary.t1_ns, info.end_ns)
    return start_ns, max(start_ns, end_ns)


def sum_by_name(table: Table, names: Array, amounts: Array) -> Iterator[tuple[str, int]]:
    """Yield the sums that are positive."""
    sums = np.zeros(len(table.strings), np.int64)
    np.add.at(sums, names, amounts)
    used = np.flatnonzero(sums > 0)
    return zip(map(short_operator, table.text(used)), sums[used].tolist(), strict=True)


def _known_reason(reason: str) -> str:
    return reason if reason == LINKED or reason in REASONS else OTHER
