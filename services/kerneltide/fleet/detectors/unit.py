"""What is kept for each GPU, and for the GPUs of one workload that are of one model."""

import copy
import math
from typing import NamedTuple

import msgspec
import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.detectors.baseline import Baseline, widened, zeros
from kerneltide.fleet.detectors.signatures import WHOLE, Catalog, Observation
from kerneltide.fleet.detectors.statistics import SPIKE
from kerneltide.fleet.detectors.track import Track
from kerneltide.fleet.findings import Place
from kerneltide.fleet.names import label

#: A finding's kind, and what tells it from others of that kind.
Key = tuple[str, str]
#: The two tests of a GPU as a whole: against its own baseline, and against its peers.
OWN: Key = ("gpu", "")
PEER: Key = ("peer", "")

_MAX_LABELS = 32
_MAX_CHANGES = 8
#: A kernel's part of the allowance of false alerts follows its share of time, up to a limit.
#: Time lies mostly in large kernels, which are at the limit, so the parts add up to under 1.
_TEST_SHARE, _MAX_TEST_SHARE = 1.5, 0.015
_SPIKE_MEMORY = 5_000


class Moment(NamedTuple):
    config: DriftConfig
    now_ms: int
    #: All the sources of the partition, whatever their workload.
    fleet_sources: int

    def credible_ns(self, time_ns: int) -> int:
        """One capture from a clock that is far ahead must not make all later ones seem old."""
        return min(time_ns, self.now_ms * 10**6)

    def chance(self, share: float, among: int) -> float:
        """The chance of a false alert that one test, on one of so many GPUs, may take."""
        return (
            self.config.false_alert_rate * min(_TEST_SHARE * share, _MAX_TEST_SHARE) / max(among, 1)
        )


class Flag(msgspec.Struct, array_like=True, gc=False):
    """A test that is failing on one GPU."""

    finding: Key
    effect: float
    captures: int
    #: Sure enough to wake someone, allowing for all the GPUs that are being tested.
    confirmed: bool = False
    absent: int = 0


class Unit(msgspec.Struct):
    place: Place
    windows: int = 0
    newest_start_ns: int = 0
    end_ns: int = 0
    last_ms: int = 0
    until_ms: int = 0
    live: bool = False
    #: Its baseline was learnt on another GPU.
    inherited: bool = False
    labels: dict[str, str] = {}
    changes: list[tuple[int, str]] = []
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    track: Track = msgspec.field(default_factory=Track)
    flags: dict[Key, Flag] = {}
    #: Of the latest window: computation over step time, a step's time, and the watched share.
    busy_share: float = 0.0
    step_ns: int = 0
    watched: float = 0.0
    #: The latest window's times by signature, in quanta; 0 where a signature was absent.
    latest: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.int16))
    #: Against its peers, the newest first; and the part of that which was accepted.
    peer_scores: list[float] = []
    peer_offset: float = 0.0

    def successor(self, place: Place) -> "Unit":
        """Carry the baseline to the GPU on which a restarted job runs the same rank."""
        heir = Unit(place, self.windows, inherited=True, labels=self.labels)
        heir.changes = list(self.changes)
        heir.baseline, heir.track = copy.deepcopy((self.baseline, self.track))
        if OWN in self.flags:
            heir.track.weights[:, WHOLE] = 0
        return heir

    def note_labels(self, labels: dict[str, str], start_ns: int) -> None:
        if labels == self.labels:
            return
        new = {label(key): label(labels[key]) for key in sorted(labels)[:_MAX_LABELS]}
        for key in sorted(new.keys() | self.labels.keys()) if self.windows else ():
            before, after = self.labels.get(key, "none"), new.get(key, "none")
            if before != after:
                self.changes.append((start_ns, f"{key}: {before} -> {after}"))
        self.labels, self.changes = new, self.changes[-_MAX_CHANGES:]

    def changed_at(self, times_ns: list[int], captures: int) -> str:
        """The labels that changed at an onset so many captures ago, give or take two."""
        first_ns = times_ns[min(captures + 1, len(times_ns) - 1)]
        last_ns = times_ns[min(max(captures - 3, 0), len(times_ns) - 1)]
        return "; ".join(text for time_ns, text in self.changes if first_ns <= time_ns <= last_ns)

    def note_steps(self, summary: Summary, total_ns: float) -> None:
        """Work out the share of step time, or else of elapsed time, that `total_ns` stands for."""
        steps, device = summary.steps, self.place.device
        whole = np.flatnonzero((steps.device == device) & (steps.partial == 0))
        if device < 0:
            info = summary.capture
            elapsed_ns = min(summary.t1_ns, info.end_ns) - max(summary.t0_ns, info.start_ns)
            self.busy_share = min(total_ns / max(elapsed_ns, 1), 1.0)
            self.step_ns = int(steps.host_dur_ns[whole].sum()) // max(len(whole), 1)
            return
        timeline = next(gpu.timeline for gpu in summary.gpus if gpu.device == device)
        in_steps_ns = int((steps.gpu_end_ns - steps.gpu_start_ns)[whole].sum())
        self.step_ns = in_steps_ns // max(len(whole), 1)
        if not timeline.computation_ns:
            self.busy_share = 1.0
        elif in_steps_ns:
            overlap = total_ns / timeline.computation_ns
            self.busy_share = overlap * int(steps.computation_ns[whole].sum()) / in_steps_ns
        else:
            self.busy_share = total_ns / timeline.total_ns

    def note_watched(self, seen: Observation, min_captures: int) -> None:
        layout, total_ns = seen.layout, seen.table.total_ns
        known = (self.baseline.count[layout.signatures] >= min_captures) & (layout.op_row < 0)
        watched = np.zeros(len(total_ns), np.bool_)
        watched[layout.rows[known[layout.slots]]] = True
        total_ns = total_ns[layout.comparable]
        self.watched = int(total_ns @ watched[layout.comparable]) / max(int(total_ns.sum()), 1)

    def accept(self) -> None:
        if PEER in self.flags:
            self.peer_offset += self.flags[PEER].effect
        self.baseline, self.track, self.inherited, self.watched = Baseline(), Track(), False, 0.0

    def lost_share(self, effect: float, share: float = 1.0) -> float:
        """`share` is that of the slowed time in the GPU's."""
        return -math.expm1(-effect) * share * self.busy_share


class Group(msgspec.Struct):
    catalog: Catalog
    units: dict[Place, Unit] = {}
    #: Who last ran each (rank, device), and each rank as (rank, None).
    roles: dict[tuple[int, int | None], Place] = {}
    #: How many of its GPUs are live, and the most that have been.
    live: int = 0
    most_live: int = 0
    #: GPUs that have reported since peers were last compared, and how many there were then.
    unscored: dict[Place, bool] = {}
    compared: int = 0
    #: Captures, and those in which a whole GPU was much slower and then was not.
    captures: float = 0.0
    spikes: float = 0.0
    pruned_age: int = 0

    def unit(self, place: Place) -> Unit:
        roles = [(place.rank, place.device), *[(place.rank, None)] * (place.rank >= 0)]
        if place not in self.units:
            held = (self.roles[role] for role in roles if role in self.roles)
            others = (p for p in held if p.device == place.device or p.host != place.host)
            donor = next((self.units[p] for p in others if p in self.units), None)
            self.units[place] = donor.successor(place) if donor else Unit(place)
        for role in roles:
            self.roles[role] = place
        return self.units[place]

    def count_spike(self, newest_first: list[float]) -> None:
        if len(newest_first) >= 2:
            now, before = newest_first[:2]
            fading = 1 - 1 / _SPIKE_MEMORY
            self.captures = self.captures * fading + 1
            self.spikes = self.spikes * fading + (before >= SPIKE / 2 and now < before / 3)

    @property
    def spike_rate(self) -> float:
        """On the high side, since a whole GPU that seems slow is nearly always a page."""
        return (self.spikes + 2 * math.sqrt(self.spikes)) / self.captures if self.spikes else 0.0

    def prune(self) -> None:
        """Make room in a full catalog, by dropping the signatures that are least used."""
        catalog = self.catalog
        size, series_size = len(catalog.numbers), len(catalog.series)
        present, learnt = np.zeros(size, np.bool_), np.zeros(size, np.uint8)
        for unit in self.units.values():
            present |= widened(unit.latest, size) != 0
            learnt = np.maximum(learnt, widened(unit.baseline.count, size))
        present[WHOLE] = True
        kept = _most_used(present, learnt, np.array(catalog.series_of))
        series = catalog.keep(kept)
        for unit in self.units.values():
            unit.baseline.keep(kept, size)
            unit.track.keep(series, series_size)
            unit.latest = widened(unit.latest, size)[kept]
        self.pruned_age = catalog.age


def _most_used(present: Array, learnt: Array, series_of: Array) -> Array:
    """Those in use now, then those seen most, up to three quarters of signatures and series."""
    order = np.lexsort((-np.arange(len(present)), -learnt.astype(np.int64), ~present))
    order = order[(present | (learnt > 1))[order]]
    _, firsts = np.unique(series_of[order], return_index=True)
    series = series_of[order[np.sort(firsts)]][: max(3 * (int(series_of.max()) + 1) // 4, 1)]
    spare = order[~present[order] & np.isin(series_of[order], series)]
    room = max(3 * len(present) // 4 - int(present.sum()), 0)
    return np.sort(np.concatenate([np.flatnonzero(present), spare[:room]]))
