"""What is kept for each GPU, and for the GPUs of one workload that are of one model."""

import copy
import math

import msgspec
import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.summary import Summary
from kerneltide.fleet.drift.baseline import Baseline, Deviations, widened, zeros
from kerneltide.fleet.drift.history import MIN_BASELINE, History
from kerneltide.fleet.drift.signatures import MAX_SERIES, WHOLE, Signatures
from kerneltide.fleet.drift.statistics import SPIKE, quantised
from kerneltide.fleet.findings import Place
from kerneltide.fleet.names import label
from kerneltide.fleet.stored import Alarm, Key
from kerneltide.measure.steps import is_whole, monitored_ns

#: The two tests of a GPU as a whole: against its own baseline, and against its peers.
OWN: Key = ("gpu", "")
PEER: Key = ("peer", "")
#: Limits on a GPU's state: the capture labels that are followed, and the changes remembered.
_MAX_LABELS, _MAX_CHANGES = 32, 8


class Gpu(msgspec.Struct):
    """One GPU of one rank, or a process that has none."""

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
    history: History = msgspec.field(default_factory=History)
    alarms: dict[Key, Alarm] = {}
    #: Of the latest window: computation over step time, a step's time, and the watched share.
    busy_share: float = 0.0
    step_ns: int = 0
    watched: float = 0.0
    #: The latest window's times by signature, in quanta; 0 where a signature was absent.
    latest: np.ndarray = msgspec.field(default_factory=lambda: zeros(np.int16))
    #: Against its peers, the newest first; and the part of that which a user accepted.
    peer_scores: list[float] = []
    peer_offset: float = 0.0
    #: The alarms with which the job last stopped, until its first window after that.
    last_run_alarms: dict[Key, Alarm] = {}

    def successor(self, place: Place) -> "Gpu":
        """Carry the baseline to the GPU on which a restarted job runs the same rank."""
        heir = Gpu(place, self.windows, inherited=True, labels=self.labels)
        heir.changes = list(self.changes)
        heir.baseline, heir.history = copy.deepcopy((self.baseline, self.history))
        heir.last_run_alarms = copy.deepcopy(self.last_run_alarms | self.alarms)
        if OWN in self.alarms:
            heir.history.weights[:, WHOLE] = 0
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

    def note_window(self, summary: Summary, now: Deviations, *, inflated: bool) -> None:
        seen, layout, baseline = now.seen, now.seen.layout, self.baseline
        total_ns = seen.table.total_ns - seen.table.waited_ns
        if not (inflated and self.busy_share):
            self._note_steps(summary, int(total_ns[layout.computing].sum()))
        if self.watched < 1 or not now.samples[layout.series].all() or baseline.samples.size:
            known = (baseline.count[layout.signatures] >= MIN_BASELINE) & (layout.op_row < 0)
            watched = np.zeros(len(total_ns), np.bool_)
            watched[layout.rows[known[layout.slots]]] = True
            total_ns = total_ns[layout.comparable]
            self.watched = int(total_ns @ watched[layout.comparable]) / max(int(total_ns.sum()), 1)
        # The tiniest signatures are mostly timer noise, so peers are not compared on them.
        is_large = seen.time_ns > 1e-5 * now.time_ns[WHOLE]
        self.latest = np.zeros(len(baseline.count), np.int16)
        self.latest[layout.signatures] = quantised(seen.log_ns) * is_large

    def _note_steps(self, summary: Summary, total_ns: float) -> None:
        """Work out the share of step time, or else of elapsed time, that `total_ns` stands for."""
        device = self.place.device
        steps_ns = monitored_ns(summary, device)
        in_steps_ns = int(steps_ns.sum())
        self.step_ns = in_steps_ns // max(len(steps_ns), 1)
        if device < 0:
            elapsed_ns = self.end_ns - max(summary.t0_ns, summary.capture.start_ns)
            self.busy_share = min(total_ns / max(elapsed_ns, 1), 1.0)
            return
        timeline = next(gpu.timeline for gpu in summary.gpus if gpu.device == device)
        if not timeline.computation_ns:
            self.busy_share = 1.0
        elif in_steps_ns:
            computation_ns = int(summary.steps.computation_ns[is_whole(summary, device)].sum())
            self.busy_share = total_ns / timeline.computation_ns * computation_ns / in_steps_ns
        else:
            self.busy_share = total_ns / timeline.total_ns

    def lost_share(self, effect: float, share: float = 1.0) -> float:
        """The share of a step that is lost if `share` of the GPU's time has slowed by `effect`."""
        return -math.expm1(-effect) * share * self.busy_share

    def relearn(self) -> None:
        if PEER in self.alarms:
            self.peer_offset += self.alarms[PEER].effect
        self.baseline, self.history, self.inherited, self.watched = (
            Baseline(),
            History(),
            False,
            0.0,
        )

    def relearn_series(self, named: list[int], signatures: Signatures) -> None:
        self.history.widen(len(signatures.series))
        self.baseline.widen(len(signatures.numbers))
        # Operators that are over 1% slower through these kernels would raise the alert again.
        slower = np.flatnonzero(self.history.latest() > 0.01).tolist() * (not signatures.on_host)
        keys = {number: signatures.series[number].id for number in slower}
        operators = [n for n, key in keys.items() if key[0] == "op" and key not in self.alarms]
        self.history.forget([*named, *operators])
        self.baseline.count[np.isin(signatures.series_of, [*named, *operators])] = 0


class PeerGroup(msgspec.Struct):
    """The GPUs of one workload that are of one model."""

    signatures: Signatures
    gpus: dict[Place, Gpu] = {}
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

    def gpu(self, place: Place) -> Gpu:
        """Find a GPU, or add it with the baseline of the one that last ran its rank."""
        roles = [(place.rank, place.device), *[(place.rank, None)] * (place.rank >= 0)]
        if place not in self.gpus:
            held = (self.roles[role] for role in roles if role in self.roles)
            others = (p for p in held if p.device == place.device or p.host != place.host)
            donor = next((self.gpus[p] for p in others if p in self.gpus), None)
            self.gpus[place] = donor.successor(place) if donor else Gpu(place)
        self.roles.update(dict.fromkeys(roles, place))
        return self.gpus[place]

    def forget_unused(self, before_ms: int, max_gpus: int) -> bool:
        """Hosts that come and go leave baselines behind. Drop the oldest; True if there are any."""
        if len(self.gpus) == self.live:
            return False
        resting = sorted((g for g in self.gpus.values() if not g.live), key=lambda g: g.last_ms)
        excess = len(resting) - min(max_gpus - self.live, 2 * self.most_live)
        unused = [gpu for at, gpu in enumerate(resting) if at < excess or gpu.last_ms < before_ms]
        for gpu in unused:
            del self.gpus[gpu.place]
        if len(self.roles) > 2 * len(self.gpus):
            self.roles = {role: place for role, place in self.roles.items() if place in self.gpus}
        return bool(unused)

    def count_spike(self, newest_first: list[float]) -> None:
        if len(newest_first) >= 2:
            now, before = newest_first[:2]
            # Spikes are rare, so their rate is taken over thousands of captures.
            fading = 1 - 1 / 5_000
            self.captures = self.captures * fading + 1
            self.spikes = self.spikes * fading + (before >= SPIKE / 2 and now < before / 3)

    @property
    def spike_rate(self) -> float:
        """An estimate on the high side, since a slow GPU is nearly always a critical alert."""
        return (self.spikes + 2 * math.sqrt(self.spikes)) / self.captures if self.spikes else 0.0

    def make_room(self, max_signatures: int) -> None:
        """At a limit, drop the least used signatures. That is slow, so only every 8 windows."""
        signatures = self.signatures
        size, series_size = len(signatures.numbers), len(signatures.series)
        is_full = size >= max_signatures or series_size >= MAX_SERIES
        if not is_full or signatures.age < self.pruned_age + 8:
            return
        present, learnt = np.zeros(size, np.bool_), np.zeros(size, np.uint8)
        for gpu in self.gpus.values():
            present |= widened(gpu.latest, size) != 0
            learnt = np.maximum(learnt, widened(gpu.baseline.count, size))
        present[WHOLE] = True
        kept = _most_used(present, learnt, np.array(signatures.series_of))
        series = signatures.keep(kept)
        for gpu in self.gpus.values():
            gpu.baseline.keep(kept, size)
            gpu.history.keep(series, series_size)
            gpu.latest = widened(gpu.latest, size)[kept]
        self.pruned_age = signatures.age


def _most_used(present: Array, learnt: Array, series_of: Array) -> Array:
    """Those in use now, then those seen most, up to three quarters of signatures and series."""
    order = np.lexsort((-np.arange(len(present)), -learnt.astype(np.int64), ~present))
    order = order[(present | (learnt > 1))[order]]
    _, firsts = np.unique(series_of[order], return_index=True)
    series = series_of[order[np.sort(firsts)]][: max(3 * (int(series_of.max()) + 1) // 4, 1)]
    spare = order[~present[order] & np.isin(series_of[order], series)]
    room = max(3 * len(present) // 4 - int(present.sum()), 0)
    return np.sort(np.concatenate([np.flatnonzero(present), spare[:room]]))
