"""Adds a workload's pulses and summaries to its ledger.

Hours come from wall time: each pulse adds its stretch for every GPU that the process holds. A
workload without pulses is taken to hold its GPUs from each capture or report to its next.

Shares come from captures. Each stands for the time since its process's capture before, so that a
workload, a rank or an hour that is captured more often weighs no more than another.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from kerneltide.columns.scans import sum_by
from kerneltide.columns.table import Array, Table
from kerneltide.events.capture import Device, Source
from kerneltide.events.pulse import Pulse, RankPulse
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.detectors.hangs import should_step
from kerneltide.fleet.names import label, short_kernel
from kerneltide.fleet.state import Detection
from kerneltide.fleet.usage.stored import Amounts, Day, Holder, Labels, Ledger
from kerneltide.fleet.usage.upkeep import (
    DAY_NS,
    HOUR_NS,
    MAX_GAP_NS,
    OPEN_KERNELS,
    period_for,
    trim,
)
from kerneltide.measure import timeline
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.advice.registry import RULES
from kerneltide.measure.efficiency.gpus import NAMELESS
from kerneltide.measure.efficiency.operators import EFFICIENCY
from kerneltide.measure.efficiency.settings import gpu_model
from kerneltide.measure.efficiency.utilization import usage_in

#: One message adds no more than this, so that a clock which jumps adds no years.
_MAX_STRETCH_NS = 3 * MAX_GAP_NS
#: Captures add no hours within this time of a pulse.
_PULSED_NS = 600 * 10**9
#: Processes may disagree. Labels change once none has had the old ones for this long.
_RELABEL_MS = 60_000
#: Limits on a workload's processes, and on the GPUs of one.
_MAX_HOLDERS, _MAX_GPUS = 32_768, 64
_UNKNOWN_GPU = (("", ""),)
_RULES = frozenset(rule.name for rule in RULES)
_NS = 1e9


class Meter:
    """Made for one message. `by_model`, `saved_s` and `scale` then say what it added."""

    def __init__(
        self, ledger: Ledger, config: FleetConfig, chosen: Sequence[str], now_ms: int
    ) -> None:
        """`chosen` names the labels by which usage is kept."""
        self._ledger, self._config, self._chosen, self._now_ms = ledger, config, chosen, now_ms
        self.by_model: dict[str, Amounts] = {}
        self.saved_s: dict[str, float] = {}
        #: The seconds that each nanosecond of a summary stands for.
        self.scale = 0.0

    def add_pulse(self, pulse: Pulse, detection: Detection) -> None:
        ledger = self._ledger
        for own in pulse.ranks:
            ledger.pulse_ns = max(ledger.pulse_ns, own.end_ns)
            labels = self._labels(own.labels)
            if not (holder := self._holder(own.source, own.start_ns)):
                continue
            if own.devices:
                holder.gpus = _gpus_of(own.devices)
            elif own.device_bytes and holder.gpus in ((), _UNKNOWN_GPU):
                holder.gpus = ((ledger.model, ""),)
            # A pulse that was lost leaves a gap in a process that is still the same.
            lived_on = holder.until_ns >= own.began_ns
            self._count_wall(holder, own.start_ns, own.end_ns, labels, lived_on)
            if detection.hangs.open:
                self._count_hung(holder, own, labels, detection)

    def add_summary(self, summary: Summary) -> None:
        info, ledger = summary.capture, self._ledger
        labels = self._labels(info.labels) if info.events or info.labels else ledger.labels
        if not (info.timed and (holder := self._holder(info.source, info.start_ns))):
            return
        if info.devices:
            holder.gpus = _gpus_of(info.devices)
            ledger.model = holder.gpus[0][0]
        from_ns = max(summary.t0_ns, info.start_ns)
        to_ns = info.end_ns if summary.last else min(summary.t1_ns, info.end_ns)
        if not ledger.pulse_ns or to_ns > ledger.pulse_ns + _PULSED_NS:
            self._count_wall(holder, from_ns, to_ns, labels, not holder.ended)
            holder.ended, holder.ongoing = holder.ongoing and not info.ongoing, info.ongoing
        # The agent's stacks slow the host, so such a capture would overstate idle time.
        if info.gpu_events and not info.agent_stacks:
            length_ns = max(info.end_ns - info.start_ns, 1)
            if summary.index == 0:
                holder.weight_ns = max(min(info.end_ns - holder.sampled_ns, MAX_GAP_NS), length_ns)
                holder.sampled_ns = max(holder.sampled_ns, info.end_ns)
            weight_s = holder.weight_ns / _NS * max(to_ns - from_ns, 0) / length_ns
            self._sample(summary, from_ns, to_ns, labels, weight_s * len(summary.gpus))

    def _labels(self, given: dict[str, str]) -> Labels:
        ledger, chosen = self._ledger, self._chosen
        own = tuple((name, label(given[name])) for name in chosen if given.get(name))
        if (
            own == ledger.labels
            or not ledger.labels
            or self._now_ms > ledger.labels_ms + _RELABEL_MS
        ):
            ledger.labels, ledger.labels_ms = own, self._now_ms
        return own

    def _holder(self, source: Source, start_ns: int) -> Holder | None:
        holders, key = self._ledger.holders, (source.host, source.rank, source.pid)
        if (holder := holders.get(key)) is None:
            if len(holders) >= _MAX_HOLDERS:
                return None
            holder = holders[key] = Holder(start_ns, start_ns, start_ns)
        holder.heard_ms = self._now_ms
        return holder

    def _count_hung(
        self, holder: Holder, own: RankPulse, labels: Labels, detection: Detection
    ) -> None:
        """A hang is known only after a time-out, and then counts from the last progress."""
        process = detection.processes.by_run.get(own.run)
        if not process or max(own.world_size, 1) not in detection.hangs.open:
            return
        is_still = process.quiet_ns >= self._config.drift.hang_seconds * _NS
        if is_still and (own.world_size > 1 or should_step(process)):
            from_ns = max(holder.hung_ns, own.end_ns - process.quiet_ns)
            holder.hung_ns = max(holder.hung_ns, own.end_ns)
            for amounts, seconds in self._new(
                holder, from_ns, own.end_ns, labels, self._ledger.gpu_hung_ns
            ):
                amounts.hung_s += seconds

    def _count_wall(
        self, holder: Holder, from_ns: int, to_ns: int, labels: Labels, lived_on: bool
    ) -> None:
        if from_ns <= holder.until_ns or (lived_on and from_ns - holder.until_ns <= MAX_GAP_NS):
            from_ns = holder.until_ns
        else:
            holder.sampled_ns = from_ns
        holder.until_ns = max(holder.until_ns, to_ns)
        for amounts, seconds in self._new(
            holder, from_ns, to_ns, labels, self._ledger.gpu_until_ns
        ):
            amounts.wall_s += seconds

    def _new(
        self, holder: Holder, from_ns: int, to_ns: int, labels: Labels, counted_ns: dict[str, int]
    ) -> Iterator[tuple[Amounts, float]]:
        """Cut a stretch into hours for each GPU, less what another rank has counted of that GPU."""
        for model, uuid in holder.gpus:
            at_ns = max(from_ns, counted_ns.get(uuid, from_ns), to_ns - _MAX_STRETCH_NS)
            if uuid:
                counted_ns[uuid] = max(at_ns, to_ns)
            while at_ns < to_ns:
                next_ns = min(at_ns - at_ns % HOUR_NS + HOUR_NS, to_ns)
                for amounts in self._accounts(model, labels, at_ns, next_ns):
                    yield amounts, (next_ns - at_ns) / _NS
                at_ns = next_ns

    def _sample(
        self, summary: Summary, from_ns: int, to_ns: int, labels: Labels, weight_s: float
    ) -> None:
        times = timeline.merge([summary.gpus])
        if not (times.total_ns > 0 and weight_s):
            return
        self.scale = scale = weight_s / times.total_ns
        used = usage_in(summary, EFFICIENCY.part(summary))
        work_ns = (
            *timeline.split_ns(times).values(),
            used.at_peak_ns,
            used.computation_ns,
            used.covered_ns,
        )
        sample = Amounts(0, 0, times.total_ns / _NS, *(time_ns * scale for time_ns in work_ns))
        for amounts in self._accounts(self._ledger.model, labels, from_ns, to_ns):
            amounts.add(sample)
        day = self._ledger.days.setdefault(to_ns // DAY_NS, Day())
        day.heard_ms, day.sampled_s = self._now_ms, day.sampled_s + weight_s
        kernels = summary.kernels
        for name, time_ns in _sums(kernels, kernels.name, kernels.total_ns):
            short = short_kernel(name)
            day.kernels_s[short] = day.kernels_s.get(short, 0) + time_ns * scale
        trim(day)
        advice = ADVICE.part(summary)
        if span_ns := int(advice.span_ns.sum()):
            for rule, saved_ns in _sums(advice, advice.rule, advice.saved_ns):
                if rule in _RULES:
                    self.saved_s[rule] = saved_s = saved_ns / span_ns * weight_s
                    day.saved_s[rule] = day.saved_s.get(rule, 0) + saved_s

    def _accounts(
        self, model: str, labels: Labels, from_ns: int, to_ns: int
    ) -> tuple[Amounts, Amounts]:
        """What a stretch is added to: its period, and this message's own total."""
        period = period_for(
            self._ledger, ((to_ns - 1) // HOUR_NS, model, labels), from_ns, to_ns, self._now_ms
        )
        return period.amounts, self.by_model.get(model) or self.by_model.setdefault(
            model, Amounts()
        )


def _gpus_of(devices: tuple[Device, ...]) -> tuple[tuple[str, str], ...]:
    return tuple((_model_of(device), label(device.uuid)) for device in devices[:_MAX_GPUS])


def _model_of(device: Device) -> str:
    if device.model in NAMELESS:
        known = gpu_model(
            device.model, device.capability, device.multiprocessors, device.memory_bytes
        )
        return known.name if known else device.model
    return label(device.model)


def _sums(table: Table, names: Array, amounts: Array) -> Iterable[tuple[str, int]]:
    """The largest positive sums by name."""
    sums = sum_by(names, amounts, len(table.strings))
    largest = (-sums).argsort(kind="stable")[: min(np.count_nonzero(sums > 0), OPEN_KERNELS)]
    return zip(table.text(largest), sums[largest].tolist(), strict=True)
