"""Tests one GPU's newest window against its baseline.

Assumptions: nearly all series are normal, and one cause can slow several series. A slow GPU
slows every kernel, and a slow kernel slows its operator.

Method: follow the alarms that are already raised. Screen all other series at once, and run the
careful test only on the suspects. Take the GPU as a whole first, then kernels, then operators,
since each can explain the next. What remains goes to the detector of its kind. Only then learn
from the window, so that nothing slow enters the baseline.
"""

import math
from collections.abc import Callable

from kerneltide.events.summary import KernelTotals, Summary
from kerneltide.fleet.drift import replacements, shifts
from kerneltide.fleet.drift.alarms import Alarms, Slowdown
from kerneltide.fleet.drift.gpus import OWN, PEER
from kerneltide.fleet.drift.history import MIN_BASELINE
from kerneltide.fleet.drift.modes import outlasts_chance
from kerneltide.fleet.drift.shifts import MIN_RUN, Shift, Test
from kerneltide.fleet.drift.signatures import WHOLE
from kerneltide.fleet.drift.statistics import QUANTUM, z_for
from kerneltide.fleet.stored import Key

#: An alarm clears when its kernel has not run for this many captures, twice the shortest test.
_MAX_ABSENT = 2 * MIN_RUN
#: Kernels with less of the GPU's time than this are many, erratic and cheap. They must slow by
#: three times the usual minimum, for this many captures.
_SMALL_SHARE, _SMALL_RUN = 0.005, 8


class Comparison:
    def __init__(self, alarms: Alarms, table: KernelTotals) -> None:
        self.alarms, self.gpu, self.config = alarms, alarms.gpu, alarms.context.config
        self.signatures = signatures = alarms.group.signatures
        seen = signatures.observe(table, self.gpu.place.device, self.config)
        self.gpu.baseline.widen(len(signatures.numbers))
        self.gpu.history.widen(len(signatures.series))
        self.now = self.gpu.baseline.compare(seen, signatures.primary)
        least_ratio = self.config.host_ratio if signatures.on_host else self.config.min_ratio
        self.floor = math.log(least_ratio)
        self.floor_parts = replacements.floor_parts(signatures, seen, self._alarmed())

    def run(
        self, summary: Summary, start_ns: int, report: Callable[[Slowdown], None], *, inflated: bool
    ) -> None:
        """`inflated` says that recording stacks made the window's steps longer than they are."""
        gpu, group, now = self.gpu, self.alarms.group, self.now
        history, captures = gpu.history, self.config.baseline_captures
        self._forget_what_a_restart_fixed()
        history.push(now, start_ns, self.signatures.primary, captures, self._alarmed())
        gpu.note_window(summary, now, inflated=inflated)
        if group.compared < 2 and history.weights[:2, WHOLE].all():
            group.count_spike((history.values[:2, WHOLE] * QUANTUM).tolist())
        if now.time_ns[WHOLE]:
            for key in [key for key in gpu.alarms if key != PEER]:
                self._follow(key)
            for series in self._suspects():
                if slowdown := self._slowdown(series):
                    report(slowdown)
        gpu.baseline.learn(now, self._alarmed(), captures)

    def _forget_what_a_restart_fixed(self) -> None:
        """Nobody saw such an alarm recover, so its captures would pass for part of the next run."""
        for key, alarm in self.gpu.last_run_alarms.items():
            series = self.signatures.series_numbers.get(key)
            if series is not None and self.now.value[series] < alarm.effect / 2:
                self.gpu.history.erase(series, slice(alarm.captures))
        self.gpu.last_run_alarms.clear()

    def _alarmed(self) -> list[int]:
        numbers = self.signatures.series_numbers
        return [numbers[key] for key in self.gpu.alarms if key in numbers]

    def _follow(self, key: Key) -> None:
        alarm, series = self.gpu.alarms[key], self.signatures.series_numbers.get(key)
        if series is None or not self.now.samples[series]:
            alarm.absent += 1
            if alarm.absent >= _MAX_ABSENT:
                self.alarms.clear(key)
        elif not self.alarms.update(self._test(series)):
            self.gpu.history.erase(series, slice(MIN_RUN, MIN_RUN + alarm.captures - 1))

    def _suspects(self) -> list[int]:
        now, known = self.now, self.signatures.series
        # The screen is rough, so it asks for less than the most lenient test does.
        z = 0.85 * z_for(self.config.false_alert_rate / 10)
        suspects = {*self.gpu.history.suspects(now, self.floor, z)}
        suspects |= {series for series in self.floor_parts if now.samples[series] >= MIN_BASELINE}
        least_ns = self.config.min_share * now.time_ns[WHOLE]
        new = [
            s for s in suspects if known[s].id not in self.gpu.alarms and now.time_ns[s] >= least_ns
        ]
        # The kinds' names happen to sort in the order wanted: gpu, kernel, op.
        return sorted(new, key=lambda s: (known[s].kind, s))

    def _test(self, series: int) -> Test:
        history, now = self.gpu.history, self.now
        run, sigma = history.corrected_run(series, self.signatures.primary & (now.samples > 0))
        # A baseline from another GPU is less exact: healthy GPUs differ by about this much.
        spread = self.gpu.inherited * (0.01 if series == WHOLE else 0.005)
        noise = history.noise_of(series, sigma, float(now.samples[series]), spread)
        if series == WHOLE:
            noise = noise._replace(spike_rate=self.alarms.group.spike_rate)
        share = float(now.time_ns[series] / now.time_ns[WHOLE])
        floor = self.floor * self.floor_parts.get(series, 1.0)
        key = self.signatures.series[series].id
        return Test(key, run, history.times_ns(series), noise, floor, share)

    def _slowdown(self, series: int) -> Slowdown | None:
        alarms, test = self.alarms, self._test(series)
        if test.share < _SMALL_SHARE and not _slow_for_long(test):
            return None
        if (shift := alarms.find_shift(test)) is None:
            return None
        # Operators can be a tiny part of the step of a job without GPUs, and they vary a lot.
        lost_share = self.gpu.lost_share(shift.effect, test.share)
        if self.signatures.on_host and lost_share < self.config.min_share:
            return None
        past = self.gpu.history.past(series, self.signatures.primary & (self.now.samples > 0))
        if not outlasts_chance(past, shift.effect):
            return None
        if series != WHOLE and self._explained_by_gpu(test, shift):
            return None
        return Slowdown(alarms.context, alarms.group, self.gpu, test, shift, series, self.now)

    def _explained_by_gpu(self, test: Test, shift: Shift) -> bool:
        """A kernel is measured against the other kernels, which misleads when most have moved."""
        whole, sigma = self.gpu.history.run(WHOLE), self.gpu.history.sigma(WHOLE)
        if len(whole.values) < MIN_RUN:
            return False
        together = shifts.level(whole, shift.captures, sigma)
        if together < 0:
            # The others have become faster, so this one may only have stayed as it was.
            doubt = 2 * sigma * math.sqrt(1 / shift.captures + 1 / MIN_BASELINE)
            return shift.effect + min(together + doubt, 0) < test.floor * 2 / 3
        slow = OWN in self.gpu.alarms or min(whole.values[:MIN_RUN]) >= test.floor
        return slow and shift.effect <= 2 * together


def _slow_for_long(test: Test) -> bool:
    latest = test.run.values[:_SMALL_RUN]
    return len(latest) == _SMALL_RUN and min(latest) >= max(3 * test.floor, max(latest) / 3)
