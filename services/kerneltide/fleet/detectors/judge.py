"""Tests one GPU's newest window against its baseline, and names each slowdown once."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.fleet.detectors import evidence, replacements
from kerneltide.fleet.detectors.alarms import ALL_GPUS, Alarms, Subject, Test
from kerneltide.fleet.detectors.baseline import Deviations
from kerneltide.fleet.detectors.evidence import MIN_RUN, Shift
from kerneltide.fleet.detectors.modes import outlasts_chance
from kerneltide.fleet.detectors.signatures import WHOLE, Observation
from kerneltide.fleet.detectors.statistics import z_for
from kerneltide.fleet.detectors.track import MIN_BASELINE
from kerneltide.fleet.detectors.unit import OWN, PEER, Key, Unit
from kerneltide.fleet.findings import Place

#: How much two healthy GPUs may differ, in a kernel and as a whole, after a job has moved.
_KERNEL_SPREAD, _WHOLE_SPREAD = 0.005, 0.01
#: A finding resolves when its kernel has not run for so many captures.
_MAX_ABSENT = 6
#: With this share of the other kernels' signatures new, it is the load that has changed.
_CHANGED_LOAD = 0.3
#: Small kernels are many, erratic and cheap, so they must slow by more and for longer.
_SMALL_SHARE, _SMALL_FLOORS, _SMALL_RUN = 0.005, 3, 8


@dataclass
class Judge:
    alarms: Alarms
    unit: Unit
    seen: Observation
    now: Deviations
    floor_parts: dict[int, float] = field(default_factory=dict)

    def run(self) -> None:
        unit, catalog, config = self.unit, self.alarms.group.catalog, self.alarms.moment.config
        flagged = [catalog.series_numbers.get(key, WHOLE) for key in unit.flags if key[0] == "op"]
        self.floor_parts = replacements.floor_parts(catalog, self.seen, flagged)
        for key in [key for key in unit.flags if key != PEER]:
            self._follow(key)
        suspects = unit.track.suspects(self.now, self._floor(), self._screening_z())
        suspects += [
            series
            for series in self.floor_parts
            if series not in suspects and self.now.samples[series] >= MIN_BASELINE
        ]
        least_ns = config.min_share * self.now.time_ns[WHOLE]
        # Wholes before kernels before operators, since each can explain the next.
        for series in sorted(suspects, key=lambda s: (catalog.series[s].kind, s)):
            if self._key(series) not in unit.flags and self.now.time_ns[series] >= least_ns:
                self._consider(series)

    def _screening_z(self) -> float:
        """Below what any test can ask for, since the screen's estimate is a rough one."""
        return 0.85 * z_for(self.alarms.moment.config.false_alert_rate / 10)

    def _floor(self) -> float:
        config, on_host = self.alarms.moment.config, self.alarms.group.catalog.on_host
        return math.log(config.host_ratio if on_host else config.min_ratio)

    def _key(self, series: int) -> Key:
        held = self.alarms.group.catalog.series[series]
        return held.kind, held.key

    def _voters(self) -> Array:
        voters: Array = self.alarms.group.catalog.primary() & (self.now.samples > 0)
        return voters

    def _test(self, series: int) -> Test:
        track, now = self.unit.track, self.now
        spread = self.unit.inherited * (_WHOLE_SPREAD if series == WHOLE else _KERNEL_SPREAD)
        run, sigma = track.sharpened(series, self._voters())
        noise = track.noise_of(series, sigma, float(now.samples[series]), spread)
        if series == WHOLE:
            noise = noise._replace(spike_rate=self.alarms.group.spike_rate)
        share = float(now.time_ns[series] / now.time_ns[WHOLE])
        floor = self._floor() * self.floor_parts.get(series, 1.0)
        return Test(self._key(series), run, track.times_ns(series), noise, floor, share)

    def _follow(self, key: Key) -> None:
        series = self.alarms.group.catalog.series_numbers.get(key)
        if series is not None and self.now.samples[series]:
            captures = self.unit.flags[key].captures
            self.alarms.update_flag(self.unit, self._test(series))
            if key not in self.unit.flags:
                self.unit.track.erase(series, captures)
            return
        self.unit.flags[key].absent += 1
        if self.unit.flags[key].absent >= _MAX_ABSENT:
            self.alarms.clear_flag(self.unit, key)

    def _consider(self, series: int) -> None:
        test = self._test(series)
        if test.share < _SMALL_SHARE and not _slow_for_long(test):
            return
        if (shift := self.alarms.shift(test)) is None:
            return
        if not outlasts_chance(self.unit.track.past(series, self._voters()), shift.effect):
            return
        if series == WHOLE:
            self._raise_whole(test, shift)
        elif not self._explained_by_whole(test, shift):
            if test.key[0] == "kernel" or self.alarms.group.catalog.on_host:
                self._raise(series, test, shift)
            else:
                self._consider_operator(series, test, shift)

    def _explained_by_whole(self, test: Test, shift: Shift) -> bool:
        """Kernels are measured against each other, which misleads when most of them move."""
        track = self.unit.track
        whole = track.run(WHOLE)
        if len(whole.values) < MIN_RUN:
            return False
        together = evidence.level(whole, shift.captures, track.sigma(WHOLE))
        if together < 0:
            doubt = 2 * track.sigma(WHOLE) * math.sqrt(1 / shift.captures + 1 / MIN_BASELINE)
            return shift.effect + min(together + doubt, 0) < test.floor * 2 / 3
        slow = OWN in self.unit.flags or min(whole.values[:MIN_RUN]) >= test.floor
        return slow and shift.effect <= 2 * together

    def _raise(self, series: int, test: Test, shift: Shift) -> None:
        self.alarms.raise_flag(
            self.unit, test, shift, test.key, partial(self._subject, series, shift)
        )

    def _subject(self, series: int, shift: Shift) -> Subject:
        table = self.seen.table
        kind = self.alarms.group.catalog.series[series].kind
        rows = self._rows_of(series)
        op = table.strings[int(np.bincount(table.op[rows], table.total_ns[rows]).argmax())]
        name = table.strings[table.name[rows[table.total_ns[rows].argmax()]]]
        changed = ""
        if kind == "op":
            name = op = op or table.strings[table.graph_launch[rows[0]]]
            changed = replacements.newcomer(self.alarms.group.catalog, self.seen, series)
        places = self._also_showing(series, shift)
        return Subject(self._key(series), kind, name, op, places, changed)

    def _rows_of(self, series: int) -> Array:
        layout = self.seen.layout
        return np.unique(layout.rows[layout.series[layout.slots] == series])

    def _also_showing(self, series: int, shift: Shift) -> list[Place]:
        now_ms = self.alarms.moment.now_ms
        others = [
            unit.place
            for unit in self.alarms.group.units.values()
            if unit is not self.unit
            and unit.until_ms >= now_ms
            and series < unit.track.values.shape[1]
            and evidence.looks_shifted(
                unit.track.run(series), unit.track.sigma(series), shift.effect
            )
        ]
        return [self.unit.place, *others]

    def _raise_whole(self, test: Test, shift: Shift) -> None:
        alarms, unit = self.alarms, self.unit
        places = [unit.place]
        if PEER in unit.flags:
            key = unit.flags[PEER].finding
        elif ALL_GPUS in alarms.ledger.entries:
            key = ALL_GPUS
        else:
            showing = self._also_showing(WHOLE, shift)
            shared = len(showing) >= max(2, alarms.group.live / 2)
            key = ALL_GPUS if shared else alarms.gpu_key(unit.place)
            places = showing if key == ALL_GPUS else places
        alarms.raise_flag(unit, test, shift, key, partial(alarms.gpu_subject, key, places))

    def _consider_operator(self, series: int, test: Test, shift: Shift) -> None:
        """Report an operator only for what its kernels' own series cannot show."""
        catalog, layout, table = self.alarms.group.catalog, self.seen.layout, self.seen.table
        rows = self._rows_of(series)
        inside = np.zeros(len(layout.signatures), np.bool_)
        inside[layout.slots[np.isin(layout.rows, rows)]] = True
        kernels = np.flatnonzero(inside & layout.own_time)
        added_ns = -math.expm1(-shift.effect) * float(self.now.time_ns[series])
        if self._blame_kernels(kernels, added_ns, shift):
            return
        born = np.array(catalog.born)[layout.signatures]
        settled = int(born[layout.series == series].min()) + MIN_RUN
        replaced = any(catalog.series[s].born > settled for s in layout.series[kernels].tolist())
        outside = born[~inside & layout.own_time] > settled
        same_load = not len(outside) or outside.mean() < _CHANGED_LOAD
        has_shapes = bool((table.shapes[rows] != 0).all())
        # Without shapes, time per call also changes with the size of the work.
        if (replaced or same_load) if has_shapes else (replaced and same_load):
            self._raise(series, test, shift)

    def _blame_kernels(self, slots: Array, added_ns: float, shift: Shift) -> bool:
        """If kernels that are slower everywhere explain an operator, the alert is theirs."""
        layout, track = self.seen.layout, self.unit.track
        time_ns = np.bincount(layout.series[slots], self.seen.time_ns[slots])
        explained_ns = 0.0
        for series in np.flatnonzero(time_ns).tolist():
            if self.now.samples[series] >= MIN_BASELINE:
                effect = evidence.level(track.run(series), shift.captures, track.sigma(series))
                if effect >= self._floor() * 2 / 3:
                    explained_ns += -math.expm1(-effect) * time_ns[series]
        return bool(explained_ns >= added_ns / 2)


def _slow_for_long(test: Test) -> bool:
    latest = test.run.values[:_SMALL_RUN]
    least = max(_SMALL_FLOORS * test.floor, max(latest) / 3)
    return len(latest) == _SMALL_RUN and min(latest) >= least
