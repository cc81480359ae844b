"""What a workload has done since its partition was assigned. None of it is stored."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array, Table
from kerneltide.events.capture import Device, StepTimes
from kerneltide.events.losses import LINKED, REASONS
from kerneltide.events.pulse import Pulse
from kerneltide.events.simulation import IDLE_CAUSES, PATH_KINDS, Simulation
from kerneltide.events.status import CUT_SHORT, known
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import MetricsConfig
from kerneltide.fleet.efficiency import EfficiencyCounters
from kerneltide.fleet.names import OTHER, short_kernel, short_operator
from kerneltide.fleet.processes import Totals
from kerneltide.fleet.top import TopCounters
from kerneltide.fleet.usage.counters import UsageCounters
from kerneltide.measure.operators import own_ns
from kerneltide.measure.simulation import error_ns
from kerneltide.measure.steps import monitored_ns
from kerneltide.measure.timeline import split_ns
from kerneltide.measure.totals import added

MAX_GPUS_PER_SOURCE = 64
#: Upper bounds of the histogram of step times: six to a decade where steps usually lie.
STEP_BUCKETS_NS = (
    *(ms * 10**6 for ms in (1, 3)),
    *(tenths * 10**power for power in range(6, 10) for tenths in (10, 15, 20, 30, 50, 70)),
    *(seconds * 10**9 for seconds in (100, 300, 1_000)),
)
_TOP_MINOR = 8
#: The weight of one window in the replay error, so that it follows the last few dozen.
_REPLAY_WEIGHT = 0.05


class GpuCounters(NamedTuple):
    device: Device
    #: By `TIME_KINDS`.
    time_ns: dict[str, int]


@dataclass(slots=True)
class SourceCounters:
    """All processes of one host and rank, so that a restarted job keeps its series."""

    captured_ns: int = 0
    wait_caused_ns: int = 0
    gpus: dict[int, GpuCounters] = field(default_factory=dict)

    def add(self, summary: Summary) -> None:
        info = summary.capture
        end_ns = info.end_ns if summary.last else min(summary.t1_ns, info.end_ns)
        self.captured_ns += max(end_ns - max(summary.t0_ns, info.start_ns), 0)
        for gpu in summary.gpus:
            before = self.gpus.get(gpu.device)
            if before or len(self.gpus) < MAX_GPUS_PER_SOURCE:
                time_ns = added(split_ns(gpu.timeline), before.time_ns if before else {})
                self.gpus[gpu.device] = GpuCounters(info.device(gpu.device), time_ns)


class WorkloadCounters:
    def __init__(self, config: MetricsConfig) -> None:
        self.sources: dict[tuple[str, int], SourceCounters] = {}
        self.captures = 0
        self.dropped_captures: Counter[str] = Counter()
        self.cut_short: Counter[str] = Counter()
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
        #: Wall times by `STEP_BUCKETS_NS`, and last those that are longer.
        self.step_buckets = [0] * (len(STEP_BUCKETS_NS) + 1)
        #: Summed over ranks. None until a pulse comes.
        self.pulsed: Totals | None = None
        self.efficiency = EfficiencyCounters()
        self.usage = UsageCounters(config.top_kernels)
        self.replay_nodes = 0
        self.replay_anchored = 0
        self.replay_error_ns = 0.0
        self.replay_measured_ns = 0.0
        #: The newest summary that has operators; the graph's series are read from it.
        self.latest: Summary | None = None

    def source(self, host: str, rank: int) -> SourceCounters:
        return self.sources.setdefault((host, rank), SourceCounters())

    def add(self, summary: Summary) -> None:
        info = summary.capture
        source = self.source(info.source.host, info.source.rank)
        self._add_outcomes(summary)
        if summary.index == 0:
            self.captures += bool(info.events)
            self._add_report(info.step_times, info.cut_short)
            for reason, count in info.dropped_captures.items():
                self.dropped_captures[_known_reason(reason)] += count
        # Its host was slowed, and its other times would not fit the totals without the host's.
        if info.agent_stacks:
            return
        self.gpu_captured_ns += sum(gpu.timeline.total_ns for gpu in summary.gpus)
        if info.events:
            self.latest = summary
            source.add(summary)
            self._add_names(summary)
            self.efficiency.add(summary)
        self._add_steps(summary)
        self._add_simulation(summary.simulation)

    def add_pulse(self, pulse: Pulse, added: list[Totals]) -> None:
        self.pulsed = Totals(*map(sum, zip(self.pulsed or Totals(), *added, strict=True)))
        for own in pulse.ranks:
            self.source(pulse.host, own.source.rank)
            self._add_report(own.step_times, own.cut_short)

    def _add_outcomes(self, summary: Summary) -> None:
        for gpu in summary.gpus:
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
            self.host_operators.add(host, host.name, own_ns(host))
        if len(collectives):
            self.collectives.add(collectives, collectives.name, collectives.dur_ns)
            self.collective_bytes.add(collectives, collectives.name, collectives.size_bytes)

    def _add_report(self, times: StepTimes | None, cut_short: dict[str, int]) -> None:
        """Count what a pulse says, or a released agent's report."""
        for reason, count in cut_short.items():
            self.cut_short[known(reason, CUT_SHORT)] += max(count, 0)
        if times:
            for wall_ns, profiled in zip(times.wall_ns, times.profiled, strict=False):
                timing = "profiled" if profiled else "unprofiled"
                self.steps[timing] += 1
                self.step_ns[timing] += max(wall_ns, 0)
                self.step_buckets[bisect_left(STEP_BUCKETS_NS, wall_ns)] += 1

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
            self.replay_error_ns += _REPLAY_WEIGHT * (error_ns(replay) - self.replay_error_ns)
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


def sum_by_name(table: Table, names: Array, amounts: Array) -> Iterator[tuple[str, int]]:
    """Yield the sums that are positive."""
    sums = np.zeros(len(table.strings), np.int64)
    np.add.at(sums, names, amounts)
    used = np.flatnonzero(sums > 0)
    return zip(map(short_operator, table.text(used)), sums[used].tolist(), strict=True)


def _known_reason(reason: str) -> str:
    return reason if reason == LINKED or reason in REASONS else OTHER
