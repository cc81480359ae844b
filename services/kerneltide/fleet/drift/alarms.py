"""Starts, updates and clears the alarms of one GPU, and tells the incidents of each change."""

import math
from dataclasses import dataclass

from kerneltide.fleet.context import Context
from kerneltide.fleet.drift import shifts
from kerneltide.fleet.drift.baseline import Deviations
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.drift.shifts import MIN_RUN, Shift, Test
from kerneltide.fleet.drift.signatures import WHOLE
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.stored import Alarm, Impact, Key


@dataclass
class Alarms:
    context: Context
    group: PeerGroup
    gpu: Gpu

    def find_shift(self, test: Test, min_run: int = MIN_RUN) -> Shift | None:
        p_value = self.context.max_p_value(test.share, self.group.live)
        if test.key in self.context.incidents.open:
            # The kernel is known to be slow on another GPU, so less evidence will do on this one.
            p_value = min(p_value * 100, max(p_value, 1e-4))
        return shifts.find_shift(test, p_value, min_run)

    def update(self, test: Test) -> bool:
        """Follow an alarm through one more capture. False if that clears it."""
        alarm = self.gpu.alarms[test.key]
        alarm.captures, alarm.absent = alarm.captures + 1, 0
        self.context.incidents.plot(alarm.incident, (self.gpu.place, test.key), *test.points()[-1])
        if shifts.has_recovered(test, alarm.effect, alarm.captures):
            self.clear(test.key)
            return False
        # Captures that look like the start of a recovery leave the figures as they were.
        level = shifts.level(test.run, alarm.captures, test.noise.sigma)
        if min(test.run.values[:2]) >= level * 2 / 3 and level >= test.floor * 2 / 3:
            alarm.effect = level
        self._report(test, alarm)
        return True

    def clear(self, *keys: Key) -> None:
        for key in keys:
            incident = self.gpu.alarms.pop(key).incident
            self.context.incidents.withdraw(incident, (self.gpu.place, key), self.context.now_ms)

    def _report(self, test: Test, alarm: Alarm) -> None:
        context, gpu = self.context, self.gpu
        if not alarm.sure:
            # All workloads wake the same people, so the p-value allows for all the partition's
            # sources, and for ten times as many in other partitions.
            p_value = context.max_p_value(test.share, context.fleet_sources) / 10
            # Seeing no spike in a few captures proves little, so at first assume one in 50.
            spike_rate = max(test.noise.spike_rate, 1 / (self.group.captures + 50))
            cautious = test._replace(noise=test.noise._replace(spike_rate=spike_rate))
            alarm.sure = bool(shifts.find_shift(cautious, p_value))
        lost_share = gpu.lost_share(alarm.effect, test.share)
        impact = Impact(math.exp(alarm.effect), lost_share, gpu.step_ns, gpu.until_ms)
        context.incidents.report(alarm.incident, (gpu.place, test.key), impact, sure=alarm.sure)
        context.incidents.open[alarm.incident].finding.peer_count = self.group.live


@dataclass
class Slowdown(Alarms):
    """A test that has just failed. A detector decides whether it is a finding, and names it."""

    test: Test
    shift: Shift
    series: int = WHOLE
    #: The window against its baseline; None if the test was against peers.
    now: Deviations | None = None

    def start(
        self, key: Key, kind: str, name: str, places: list[Place], op: str = "", changed: str = ""
    ) -> None:
        """Open the finding `key`, unless it is open. `changed` is added to the changed labels."""
        gpu, times_ns, captures = self.gpu, self.test.times_ns, self.shift.captures
        finding = Finding(
            workload=self.context.workload,
            kind=kind,
            name=name,
            op=op,
            onset_ns=times_ns[min(captures, len(times_ns)) - 1],
            fired_ns=gpu.end_ns,
            first_window=gpu.windows - 1,
            changed="; ".join(filter(None, (gpu.changed_at(times_ns, captures), changed))),
            first_places=(gpu.place, *sorted(set(places) - {gpu.place})),
            history=self.test.points(),
        )
        self.context.incidents.start(key, finding)

    def report(self, key: Key) -> None:
        """Add this GPU to the finding `key`, and follow it from now on."""
        if key in self.context.incidents.open:
            sure = self.context.fleet_sources <= self.group.live
            alarm = Alarm(key, self.shift.effect, self.shift.captures, sure)
            self.gpu.alarms[self.test.key] = alarm
            self._report(self.test, alarm)

    def also_slow(self) -> list[Place]:
        """This GPU, and those that look the same but may be one capture behind."""
        series, effect = self.series, self.shift.effect
        return [
            gpu.place
            for gpu in self.group.gpus.values()
            if gpu is self.gpu
            or (gpu.until_ms >= self.context.now_ms and gpu.history.looks_shifted(series, effect))
        ]
