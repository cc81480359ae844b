"""One workload's detector."""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np

from kerneltide.events.summary import KernelTotals, Summary
from kerneltide.fleet.detectors import peers
from kerneltide.fleet.detectors.alarms import Alarms
from kerneltide.fleet.detectors.host import host_table
from kerneltide.fleet.detectors.judge import Judge
from kerneltide.fleet.detectors.ledger import Ledger
from kerneltide.fleet.detectors.rounds import OpenRound, Rounds
from kerneltide.fleet.detectors.signatures import HOST_MODEL, WHOLE, Catalog
from kerneltide.fleet.detectors.statistics import QUANTUM, quantised
from kerneltide.fleet.detectors.stragglers import Stragglers
from kerneltide.fleet.detectors.track import MIN_BASELINE
from kerneltide.fleet.detectors.unit import Group, Moment, Unit
from kerneltide.fleet.findings import Place
from kerneltide.fleet.names import stem

MAX_MODELS = 16
MAX_DEVICES = 64
_PRUNE_EVERY = 8
#: A signature with less of its GPU's time is left out of the comparison with peers.
_PEER_SHARE = 1e-5


class Detector(msgspec.Struct, dict=True):
    workload: str
    #: By GPU model.
    groups: dict[str, Group] = {}
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    rounds: Rounds = msgspec.field(default_factory=Rounds)
    stragglers: Stragglers = msgspec.field(default_factory=Stragglers)

    @cached_property
    def _by_source(self) -> dict[tuple[str, int], list[tuple[Group, Unit]]]:
        index: dict[tuple[str, int], list[tuple[Group, Unit]]] = {}
        for group, unit in self.units():
            index.setdefault((unit.place.host, unit.place.rank), []).append((group, unit))
        return index

    def units(self) -> Iterator[tuple[Group, Unit]]:
        return ((group, unit) for group in self.groups.values() for unit in group.units.values())

    def last_seen_ms(self, host: str, rank: int) -> int:
        return max((unit.last_ms for _, unit in self._by_source.get((host, rank), ())), default=0)

    def observe(self, summary: Summary, until_ms: int, moment: Moment) -> bool:
        """False if the window is older than its GPU's newest, and so was not judged."""
        info, fresh, window = summary.capture, True, 0
        for model, place, table in _parts(summary):
            if model not in self.groups and len(self.groups) >= MAX_MODELS:
                continue
            group, unit = self._unit(model, place)
            if info.start_ns < unit.newest_start_ns:
                fresh = False
                continue
            self._observe(self._alarms(group, moment), unit, summary, table, until_ms)
            window = unit.windows - 1
        if info.source.rank >= 0 and info.world_size != 1 and info.timed:
            is_longer = summary.index > 0 or not summary.last
            if len(summary.collectives) or (is_longer and info.events):
                self._close(self.rounds.add(summary, window, until_ms, moment.now_ms), moment)
        return fresh

    def _unit(self, model: str, place: Place) -> tuple[Group, Unit]:
        if model not in self.groups:
            self.groups[model] = Group(Catalog(on_host=model == HOST_MODEL))
        group, index = self.groups[model], self._by_source
        is_new = place not in group.units
        unit = group.unit(place)
        if is_new:
            index.setdefault((place.host, place.rank), []).append((group, unit))
        return group, unit

    def _alarms(self, group: Group, moment: Moment) -> Alarms:
        return Alarms(self.workload, self.ledger, group, moment)

    def _observe(
        self, alarms: Alarms, unit: Unit, summary: Summary, table: KernelTotals, until_ms: int
    ) -> None:
        group, config, info = alarms.group, alarms.moment.config, summary.capture
        catalog = group.catalog
        group.live += not unit.live
        group.most_live = max(group.most_live, group.live)
        unit.live, unit.last_ms, unit.until_ms = True, alarms.moment.now_ms, until_ms
        if unit.place in group.unscored and peers.is_due(group):
            peers.compare_peers(alarms)
        if catalog.is_full(config) and catalog.age >= group.pruned_age + _PRUNE_EVERY:
            group.prune()
        start_ns = max(summary.t0_ns, info.start_ns)
        unit.note_labels(info.labels, start_ns)
        unit.windows += 1
        unit.newest_start_ns = alarms.moment.credible_ns(info.start_ns)
        unit.end_ns = min(summary.t1_ns, info.end_ns)
        _measure(alarms, unit, summary, table, start_ns)
        catalog.age = max(catalog.age, unit.windows)
        if not catalog.on_host:
            group.unscored[unit.place] = True
            if len(group.unscored) == group.compared:
                peers.compare_peers(alarms)

    def _close(self, rounds: list[OpenRound], moment: Moment) -> None:
        for held in rounds:
            self.stragglers.judge(held, self.ledger, moment, self._explain)

    def _explain(self, place: Place) -> tuple[float, str]:
        """A rank whose own GPU is slow keeps others waiting, and that is not a second cause."""
        lost_share, changed = 0.0, ""
        for group, unit in self._by_source.get((place.host, place.rank), ()):
            if not (unit.live and unit.track.start_ns):
                continue
            changed = changed or unit.changed_at(unit.track.start_ns, 3)
            lost_share += unit.lost_share(max(min(unit.peer_scores[:2], default=0), 0))
            for key, flag in unit.flags.items():
                members = self.ledger.entries[flag.finding].members
                if len({member for member, _ in members}) <= group.live / 2:
                    lost_share += members[unit.place, key].lost_share
        return lost_share, changed

    def take_waits(self) -> list[tuple[tuple[str, int], int]]:
        waits, self.stragglers.waits = self.stragglers.waits, []
        return waits

    def leave(self, host: str, rank: int, moment: Moment) -> None:
        """Resolve the findings of a source that has ended. Its baseline stays."""
        for group, unit in self._by_source.get((host, rank), ()):
            self._retire(group, unit, moment)
        if (charge := self.stragglers.charges.get(rank)) and charge.place.host == host:
            self.stragglers.release(rank, self.ledger, moment.now_ms)

    def _retire(self, group: Group, unit: Unit, moment: Moment) -> None:
        self._alarms(group, moment).clear_all(unit)
        group.live -= unit.live
        group.unscored.pop(unit.place, None)
        unit.live, unit.until_ms = False, min(unit.until_ms, moment.now_ms - 1)

    def sweep(self, moment: Moment, max_units: int) -> None:
        """Do what the passing of log time calls for."""
        now_ms, config = moment.now_ms, moment.config
        self._close(self.rounds.overdue(now_ms - config.grace_ms), moment)
        for rank, charge in list(self.stragglers.charges.items()):
            if charge.until_ms < now_ms:
                self.stragglers.release(rank, self.ledger, now_ms)
        for model, group in list(self.groups.items()):
            if group.unscored:
                self._compare_overdue(group, moment)
            for unit in group.units.values():
                if unit.live and unit.until_ms < now_ms:
                    self._retire(group, unit, moment)
            self._forget_unused(group, now_ms - config.baseline_ms, max_units)
            if not group.units:
                del self.groups[model]

    def _compare_overdue(self, group: Group, moment: Moment) -> None:
        oldest = group.units[next(iter(group.unscored))]
        waited_ms = moment.now_ms - oldest.last_ms
        if waited_ms > moment.config.grace_ms and peers.is_due(group):
            peers.compare_peers(self._alarms(group, moment))

    def _forget_unused(self, group: Group, before_ms: int, max_units: int) -> None:
        if len(group.units) == group.live:
            return
        resting = sorted((u for u in group.units.values() if not u.live), key=lambda u: u.last_ms)
        # Hosts that come and go leave baselines behind, of which only the newest are of use.
        spare = min(max_units - group.live, 2 * group.most_live)
        excess = len(resting) - spare
        for at, unit in enumerate(resting):
            if at < excess or unit.last_ms < before_ms:
                del group.units[unit.place]
                self.__dict__.clear()
        if len(group.roles) > 2 * len(group.units):
            group.roles = {role: p for role, p in group.roles.items() if p in group.units}

    def finish(self, moment: Moment) -> None:
        for group in self.groups.values():
            peers.compare_peers(self._alarms(group, moment), final=True)
        self._close(self.rounds.overdue(moment.now_ms + 1), moment)

    def accept(self, name: str, moment: Moment) -> None:
        """Learn afresh the baseline of everything, or of what has this name."""
        for group in self.groups.values():
            named = named_series(group.catalog, name)
            for unit in group.units.values():
                if not name or name in unit.place.names:
                    self._accept_unit(group, unit, moment)
                elif named:
                    self._accept_series(group, unit, named, moment)
        for rank in self.stragglers.named(name, self.ledger):
            self.stragglers.accept(rank, self.ledger, moment.now_ms)

    def _accept_unit(self, group: Group, unit: Unit, moment: Moment) -> None:
        unit.accept()
        self._alarms(group, moment).clear_all(unit)

    def _accept_series(self, group: Group, unit: Unit, named: list[int], moment: Moment) -> None:
        catalog = group.catalog
        keys = [(series.kind, series.key) for series in catalog.series]
        for series in named:
            if keys[series] in unit.flags:
                self._alarms(group, moment).clear_flag(unit, keys[series])
        unit.track.widen(len(keys))
        unit.baseline.widen(len(catalog.numbers))
        # Operators that are slow through these kernels would raise the same alert again.
        slower = unit.track.latest() > 0.01
        ops = [i for i, key in enumerate(keys) if key[0] == "op" and key not in unit.flags]
        renewed = np.array([*named, *(i for i in ops if slower[i] and not catalog.on_host)])
        unit.track.forget(renewed)
        unit.baseline.count[np.isin(catalog.series_of, renewed)] = 0

    def held(self) -> dict[str, int]:
        return {
            "baselines": sum(len(group.units) for group in self.groups.values()),
            "signatures": sum(len(group.catalog.numbers) for group in self.groups.values()),
            "rounds": len(self.rounds.open),
            "findings": len(self.ledger.entries),
        }


def named_series(catalog: Catalog, name: str) -> list[int]:
    """Find kernels and operators by their full or short name."""
    return [
        number
        for number, series in enumerate(catalog.series)
        if number != WHOLE and (stem(name) == series.key or name == series.short_name)
    ]


def _parts(summary: Summary) -> Iterator[tuple[str, Place, KernelTotals]]:
    info, source = summary.capture, summary.capture.source
    for gpu in summary.gpus[:MAX_DEVICES] if len(summary.kernels) else ():
        device = info.device(gpu.device)
        yield (
            device.model,
            Place(source.rank, source.host, gpu.device, device.uuid),
            summary.kernels,
        )
    if not info.gpu_events and len(summary.host_ops):
        yield HOST_MODEL, Place(source.rank, source.host), host_table(summary)


def _measure(
    alarms: Alarms, unit: Unit, summary: Summary, table: KernelTotals, start_ns: int
) -> None:
    """Compare a window with the baseline, judge it, and only then learn from it."""
    group, config = alarms.group, alarms.moment.config
    catalog, baseline, track = group.catalog, unit.baseline, unit.track
    seen = catalog.observe(table, unit.place.device, config)
    primary, layout = catalog.primary(), seen.layout
    baseline.widen(len(catalog.numbers))
    track.widen(len(primary))
    now = baseline.compare(seen, primary)
    track.push(now, start_ns, primary, config.baseline_captures, _flagged(unit, catalog))
    total_ns = float(now.time_ns[WHOLE])
    unit.note_steps(summary, int(table.total_ns[layout.computing].sum()))
    if unit.watched < 1 or not now.samples[layout.series].all() or baseline.samples.size:
        unit.note_watched(seen, MIN_BASELINE)
    unit.latest = np.zeros(len(catalog.numbers), np.int16)
    unit.latest[layout.signatures] = quantised(seen.log_ns) * (
        seen.time_ns > _PEER_SHARE * total_ns
    )
    if group.compared < 2 and track.weights[:2, WHOLE].all():
        group.count_spike((track.values[:2, WHOLE] * QUANTUM).tolist())
    if total_ns:
        Judge(alarms, unit, seen, now).run()
    baseline.learn(seen, now.common, _flagged(unit, catalog), config.baseline_captures)


def _flagged(unit: Unit, catalog: Catalog) -> list[int]:
    """Series that are known to be slow, and must not be learnt from."""
    numbers = catalog.series_numbers
    return [numbers[key] for key in unit.flags if key in numbers]
