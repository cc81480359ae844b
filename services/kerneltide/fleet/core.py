"""The fleet stage for one partition of `summaries`."""

import threading
from collections import Counter
from typing import Self

from kerneltide.base.steady_time import LEAP_MS, SteadyTime
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.fleet import resting
from kerneltide.fleet.clocks import DAY_MS, set_back
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.context import Context
from kerneltide.fleet.counters import WorkloadCounters
from kerneltide.fleet.monitor import Monitor
from kerneltide.fleet.presence import Presence
from kerneltide.fleet.state import Detection, FleetState, WorkloadState, decode_state, encode_state
from kerneltide.fleet.usage import upkeep
from kerneltide.fleet.usage.meter import Meter
from kerneltide.measure.timeline import split_ns
from kerneltide.measure.totals import added

OUTCOMES = ("counted", "old", "repeat", "over_limit")
#: How often, in log time, all sources are checked for expiry. A quarter of the default grace.
_SWEEP_MS = 30_000
#: Going through more sources than this is left to the sweep.
_FEW_SOURCES = 256


class Fleet:
    """Its state is a function of the messages given to it, their order and their log times.

    Methods may be called from any thread. Hold `lock` to read `state` or `counters`.
    """

    def __init__(
        self,
        config: FleetConfig | None = None,
        state: FleetState | None = None,
        *,
        counting: bool = True,
    ) -> None:
        """Without `counting` it only detects, which is all that a backtest needs."""
        self.counting = counting
        self.config = config or FleetConfig()
        self.chosen_labels = self.config.metrics.labels
        self.lock = threading.RLock()
        self.state = state or FleetState()
        self.counters: dict[str, WorkloadCounters] = {}
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.pulse_outcomes: Counter[str] = Counter()
        self.linger_ms = int(self.config.metrics.linger_minutes * 60_000)
        self.sources = sum(len(workload.sources) for workload in self.state.workloads.values())

    @classmethod
    def restore(cls, config: FleetConfig, data: bytes | None) -> Self:
        """Raises `SnapshotError`. Counters start from zero, and without data so does the rest."""
        return cls(config, None if data is None else decode_state(data))

    @property
    def repeats(self) -> int:
        return self.outcomes["repeat"] + self.pulse_outcomes["repeat"]

    def snapshot(self) -> bytes:
        with self.lock:
            return encode_state(self.state)

    def add(self, summary: Summary, log_time_ms: int) -> bool:
        """Count a summary and check it. False if it is a repeat, or past a limit."""
        with self.lock:
            self._move_to(log_time_ms)
            outcome = self._add(summary)
            self.outcomes[outcome] += 1
            self._sweep_if_due()
            return outcome in ("counted", "old")

    def add_pulse(self, pulse: Pulse, log_time_ms: int) -> bool:
        """Count a pulse and check it. False if all of it is a repeat, or past a limit."""
        with self.lock:
            self._move_to(log_time_ms)
            outcome = self._add_pulse(pulse)
            self.pulse_outcomes[outcome] += 1
            self._sweep_if_due()
            return outcome == "counted"

    def accept(self, event: AcceptBaseline, log_time_ms: int) -> None:
        with self.lock:
            state = self.state
            self._move_to(log_time_ms)
            limit = self.config.metrics.max_captures
            is_new = state.repeats.admit(f"accept:{event.id}", 0, state.now_ms, limit)
            if is_new and (workload := state.workloads.get(event.workload)):
                self.monitor(workload).accept(event.name)

    def handle(self, message: object, log_time_ms: int) -> None:
        """Take any message of `summaries`; those that are not for this stage change nothing."""
        if isinstance(message, Summary):
            self.add(message, log_time_ms)
        elif isinstance(message, Pulse):
            self.add_pulse(message, log_time_ms)
        elif isinstance(message, AcceptBaseline):
            self.accept(message, log_time_ms)

    def finish(self) -> None:
        """Check what is still waiting for more, at the end of a backtest."""
        with self.lock:
            for workload in self.state.workloads.values():
                self.monitor(workload).finish()

    def monitor(self, workload: WorkloadState) -> Monitor:
        was_packed, config, state = bool(workload.packed), self.config.drift, self.state
        held = workload.detection = workload.unpacked()
        workload.packed = b""
        context = Context(
            held.workload, held.incidents, config, state.now_ms, self.sources, self._expiry_ms
        )
        monitor = Monitor(context, held)
        if was_packed:
            monitor.sweep(self.config.metrics.max_sources)
        return monitor

    def reading_ms(self, clock_ms: int) -> int:
        """The time at which to show the state: the log's if that is later, and credible."""
        steady = self.state.steady
        is_ahead = steady.time_ms <= clock_ms < steady.leap_ms - LEAP_MS
        return clock_ms if is_ahead else max(clock_ms, self.state.now_ms)

    @property
    def _expiry_ms(self) -> int:
        return self.state.steady.time_ms - self.config.drift.baseline_ms

    def _move_to(self, log_time_ms: int) -> None:
        state, back_ms = self.state, self.state.now_ms - log_time_ms
        has_returned = state.steady.leap_ms and log_time_ms >= state.steady.time_ms - LEAP_MS
        # In a backtest, times are the messages' own, and need not be in order.
        if back_ms > (LEAP_MS if has_returned else DAY_MS) and self.counting:
            set_back(state, state.now_ms, log_time_ms)
            state.now_ms = state.swept_ms = log_time_ms
        steady = state.steady if state.steady.time_ms else SteadyTime(state.now_ms or log_time_ms)
        state.now_ms = max(state.now_ms, log_time_ms)
        state.steady = steady.after(state.now_ms)

    def _add(self, summary: Summary) -> str:
        state, limits, source = self.state, self.config.metrics, summary.capture.source
        capture_id = summary.capture.id
        if not state.repeats.admit(capture_id, summary.index, state.now_ms, limits.max_captures):
            return "repeat"
        workload = self._workload(source.workload)
        presence = self._presence(workload, source.host, source.rank) if workload else None
        if workload is None or presence is None:
            return "over_limit"
        judged = workload.detection.by_source.get((source.host, source.rank), ())
        newest_ns = max((gpu.newest_start_ns for _, gpu in judged), default=0)
        summary = workload.clocks.corrected(summary, newest_ns, state.now_ms)
        self._note(workload, presence, summary)
        (meter := self._meter(workload)).add_summary(summary)
        if self.counting:
            self._counters(source.workload).add(summary)
            self._counters(source.workload).usage.add_summary(summary, meter)
        monitor = self.monitor(workload)
        # A rank that is captured in rotation counts until it has missed a turn.
        turns_ms = state.now_ms + 2 * workload.detection.turn_ms
        unjudged = monitor.observe(summary, max(presence.until_ms(self.linger_ms), turns_ms))
        if summary.capture.events and summary.last:
            is_lost = {"too_costly", "set_aside"} & {*summary.lost_cpu, *summary.lost_gpu}
            unjudged = "set_aside" if is_lost else unjudged
            workload.unjudged = unjudged, (workload.unjudged[1] + 1) * bool(unjudged)
        if presence.ended:
            monitor.end_source(source.host, source.rank)
        self._count_waits(source.workload, workload)
        return "old" if unjudged == "old" else "counted"

    def _add_pulse(self, pulse: Pulse) -> str:
        now_ms = self.state.now_ms
        pulse = self.state.repeats.unseen(pulse, now_ms, self.config.metrics.max_captures)
        if not pulse.ranks:
            return "repeat"
        if (workload := self._workload(pulse.workload)) is None:
            return "over_limit"
        present: dict[int, Presence] = {}
        for at, own in enumerate(pulse.ranks):
            if presence := self._presence(workload, pulse.host, own.source.rank):
                presence.note_pulse(own, now_ms)
                present[at] = presence
        if not present:
            return "over_limit"
        pulse = pulse.only(list(present))
        workload.ongoing = any(own.ending is None for own in pulse.ranks)
        for presence in present.values():
            self._note_report(workload, presence, pulse.simulated)
        totals = workload.detection.processes.note(pulse, now_ms)
        if self.counting:
            self._counters(pulse.workload).add_pulse(pulse, totals)
        monitor = self.monitor(workload)
        monitor.observe_pulse(pulse, max(p.until_ms(self.linger_ms) for p in present.values()))
        (meter := self._meter(workload)).add_pulse(pulse, workload.detection)
        if self.counting:
            self._counters(pulse.workload).usage.add(meter)
        for own in pulse.ranks:
            if own.ending:
                monitor.end_source(pulse.host, own.source.rank)
        self._count_waits(pulse.workload, workload)
        return "counted"

    def _meter(self, workload: WorkloadState) -> Meter:
        return Meter(workload.usage, self.config, self.chosen_labels, self.state.now_ms)

    def _counters(self, name: str) -> WorkloadCounters:
        if name not in self.counters:
            self.counters[name] = WorkloadCounters(self.config.metrics)
        return self.counters[name]

    def _workload(self, name: str) -> WorkloadState | None:
        workloads = self.state.workloads
        if name not in workloads:
            if len(workloads) >= self.config.metrics.max_workloads:
                # A baseline at rest gives way to a workload that is running.
                oldest = min(workloads, key=lambda held: workloads[held].until_ms)
                if workloads[oldest].until_ms >= self.state.now_ms:
                    return None
                self._drop(oldest)
            self._rest()
            workloads[name] = WorkloadState(Detection(name))
        elif workloads[name].packed:
            self.monitor(workloads[name])
        return workloads[name]

    def _presence(self, workload: WorkloadState, host: str, rank: int) -> Presence | None:
        key = (host, rank)
        if key not in workload.sources:
            if self.sources >= self.config.metrics.max_sources:
                return None
            self.sources += 1
            # A source that reports less often than its series stay has been here before.
            times_ms = [gpu.last_ms for _, gpu in workload.detection.by_source.get(key, ())]
            workload.sources[key] = Presence(capture_ms=max(times_ms, default=0))
        return workload.sources[key]

    def _note(self, workload: WorkloadState, presence: Presence, summary: Summary) -> None:
        if summary.gpus and not summary.capture.agent_stacks:
            before = workload.time_ns if self.state.now_ms <= workload.until_ms else {}
            workload.time_ns = added(before, *(split_ns(gpu.timeline) for gpu in summary.gpus))
        was_ongoing = presence.ongoing
        presence.note(summary, self.state.now_ms)
        if has_events := summary.capture.events:
            workload.detection.turn_ms = summary.capture.turn_ms
            if self.counting:
                workload.index.add(summary, self.state.now_ms)
        # A file published beside a running job says nothing of whether the job has ended.
        if was_ongoing or presence.ongoing or not has_events:
            workload.ongoing = presence.ongoing
        self._note_report(workload, presence, summary.capture.simulated)

    def _note_report(self, workload: WorkloadState, presence: Presence, simulated: bool) -> None:
        workload.last_ms = self.state.now_ms
        workload.until_ms = max(workload.until_ms, presence.until_ms(self.linger_ms))
        if presence.ended and len(workload.sources) <= _FEW_SOURCES:
            workload.until_ms = self._until_ms(workload)
        workload.interval_ms = presence.interval_ms or workload.interval_ms
        workload.simulated = workload.simulated or simulated

    def _until_ms(self, workload: WorkloadState) -> int:
        times_ms = (presence.until_ms(self.linger_ms) for presence in workload.sources.values())
        return max(times_ms, default=workload.until_ms)

    def _count_waits(self, name: str, workload: WorkloadState) -> None:
        waits, workload.detection.stragglers.waits = workload.detection.stragglers.waits, []
        for key, wait_ns in waits:
            if name in self.counters and key in workload.sources:
                self.counters[name].source(*key).wait_caused_ns += wait_ns

    def _sweep_if_due(self) -> None:
        state = self.state
        if state.now_ms < state.swept_ms + _SWEEP_MS:
            return
        state.swept_ms, usage_days = state.now_ms, self.config.metrics.usage_days
        state.repeats.expire(state.steady.time_ms)
        for name, workload in list(state.workloads.items()):
            if workload.sources or not workload.packed:
                self._sweep(name, workload)
            upkeep.sweep(workload.usage, usage_days, state.steady.time_ms)
            if not workload.sources and workload.last_ms < self._expiry_ms:
                self._drop(name)
        self._rest()
        for name in resting.to_drop(state.workloads, self.config.metrics):
            self._drop(name)
        upkeep.sweep(state.forgotten_usage, usage_days, state.steady.time_ms)

    def _drop(self, name: str) -> None:
        workload = self.state.workloads.pop(name)
        self.sources -= len(workload.sources)
        self.counters.pop(name, None)
        upkeep.absorb(self.state.forgotten_usage, workload.usage, workload.simulated)

    def _sweep(self, name: str, workload: WorkloadState) -> None:
        counters, now_ms = self.counters.get(name), self.state.now_ms
        for key, presence in list(workload.sources.items()):
            if presence.until_ms(self.linger_ms) < now_ms:
                del workload.sources[key]
                self.sources -= 1
                if counters:
                    counters.sources.pop(key, None)
                if workload.detection.turn_ms and not workload.packed:
                    self.monitor(workload).end_source(*key)
        workload.until_ms = self._until_ms(workload)
        if not workload.packed:
            self.monitor(workload).sweep(self.config.metrics.max_sources)
        self._count_waits(name, workload)
        processes, is_hung = workload.detection.processes, bool(workload.detection.hangs.open)
        processes.forget(now_ms - self.linger_ms, keep_peers=is_hung)
        if not workload.sources:
            self.counters.pop(name, None)

    def _rest(self) -> None:
        # A backtest reads every workload's baselines at its end.
        for name in resting.to_pack(self.state.workloads) if self.counting else ():
            self.state.workloads[name].pack()
            if name in self.counters:
                self.counters[name].latest = None
