"""Raises, updates and clears the flags of one GPU, and keeps the ledger in step with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from kerneltide.fleet.detectors import evidence
from kerneltide.fleet.detectors.evidence import Noise, Run, Shift
from kerneltide.fleet.detectors.ledger import Ledger, Reading
from kerneltide.fleet.detectors.unit import Flag, Group, Key, Moment, Unit
from kerneltide.fleet.findings import EVERY_OPERATOR, Finding, Kind, Place

ALL_GPUS: Key = ("gpu", "")
#: More slow GPUs than this have one cause, such as a driver that is being rolled out.
MAX_SINGLE_GPUS = 8
#: Once a kernel is known to be slow on one GPU, less evidence will do on the others.
_JOINING_CHANCE = 100
#: A partition holds only a part of the fleet, whose pages all go to the same people.
_PAGE_MARGIN = 10
_PRIOR_CAPTURES = 50


class Test(NamedTuple):
    """One series of one GPU, ready to be judged."""

    key: Key
    run: Run
    times_ns: list[int]
    noise: Noise
    floor: float
    #: Of the GPU's time.
    share: float


class Subject(NamedTuple):
    """What a new finding is about."""

    key: Key
    kind: Kind
    name: str
    op: str
    places: list[Place]
    #: What changed at the onset, besides labels.
    changed: str = ""


@dataclass
class Alarms:
    workload: str
    ledger: Ledger
    group: Group
    moment: Moment

    def shift(self, test: Test, min_run: int = evidence.MIN_RUN) -> Shift | None:
        chance = self.moment.chance(test.share, self.group.live)
        if test.key in self.ledger.entries:
            chance = min(chance * _JOINING_CHANCE, max(chance, 1e-4))
        return evidence.find_shift(test.run, test.noise, test.floor, chance, min_run)

    def raise_flag(
        self, unit: Unit, test: Test, shift: Shift, key: Key, subject: Callable[[], Subject]
    ) -> None:
        if not self.ledger.has_room(key):
            return
        if key not in self.ledger.entries:
            self.ledger.open(key, self._finding(unit, test, shift, subject()))
        unit.flags[test.key] = flag = Flag(key, shift.effect, shift.captures)
        flag.confirmed = self.moment.fleet_sources <= self.group.live
        self._report(unit, test, flag)

    def update_flag(self, unit: Unit, test: Test) -> None:
        flag, run = unit.flags[test.key], test.run
        flag.captures, flag.absent = flag.captures + 1, 0
        self.ledger.plot(flag.finding, (unit.place, test.key), *_points(test)[-1])
        if evidence.has_recovered(run, test.noise, test.floor, flag.effect, flag.captures):
            self.clear_flag(unit, test.key)
            return
        # Captures that look like the start of a recovery leave the figures as they were.
        level = evidence.level(run, flag.captures, test.noise.sigma)
        if min(run.values[:2]) >= level * 2 / 3 and level >= test.floor * 2 / 3:
            flag.effect = level
        self._report(unit, test, flag)

    def clear_flag(self, unit: Unit, test_key: Key) -> None:
        flag = unit.flags.pop(test_key)
        self.ledger.withdraw(flag.finding, (unit.place, test_key), self.moment.now_ms)

    def clear_all(self, unit: Unit) -> None:
        for test_key in list(unit.flags):
            self.clear_flag(unit, test_key)

    def gpu_key(self, place: Place) -> Key:
        """A GPU's own finding, unless too many have one already."""
        key = ("gpu", f"{place.rank}/{place.host}/{place.device}/{place.uuid}")
        singles = sum(kind == "gpu" and name != "" for kind, name in self.ledger.entries)
        return key if key in self.ledger.entries or singles < MAX_SINGLE_GPUS else ALL_GPUS

    def gpu_subject(self, key: Key, places: list[Place]) -> Subject:
        if self.group.catalog.on_host:
            return Subject(key, "op", EVERY_OPERATOR, "", places)
        if key == ALL_GPUS:
            return Subject(key, "gpu", "every kernel on many GPUs", "", places)
        return Subject(key, "gpu", places[0].title, "", places)

    def _report(self, unit: Unit, test: Test, flag: Flag) -> None:
        if not flag.confirmed:
            chance = self.moment.chance(test.share, self.moment.fleet_sources) / _PAGE_MARGIN
            # That no spike has been seen says little while few captures have.
            spike_rate = max(test.noise.spike_rate, 1 / (self.group.captures + _PRIOR_CAPTURES))
            noise = test.noise._replace(spike_rate=spike_rate)
            flag.confirmed = bool(evidence.find_shift(test.run, noise, test.floor, chance))
        lost_share = unit.lost_share(flag.effect, test.share)
        reading = Reading(math.exp(flag.effect), lost_share, unit.step_ns, unit.until_ms)
        member = (unit.place, test.key)
        self.ledger.report(flag.finding, member, reading, flag.confirmed, self.moment)

    def _finding(self, unit: Unit, test: Test, shift: Shift, subject: Subject) -> Finding:
        others = sorted(set(subject.places) - {unit.place})
        changes = (unit.changed_at(test.times_ns, shift.captures), subject.changed)
        return Finding(
            workload=self.workload,
            kind=subject.kind,
            name=subject.name,
            op=subject.op,
            onset_ns=test.times_ns[min(shift.captures, len(test.times_ns)) - 1],
            fired_ns=unit.end_ns,
            first_window=unit.windows - 1,
            changed="; ".join(filter(None, changes)),
            first_places=(unit.place, *others),
            history=_points(test),
        )


def _points(test: Test) -> list[tuple[int, float]]:
    pairs = zip(test.times_ns, test.run.values, strict=False)
    return [(time_ns, round(math.exp(value), 4)) for time_ns, value in pairs][::-1]
