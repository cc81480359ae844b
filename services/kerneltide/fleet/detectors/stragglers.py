"""Reports a rank, or a set of ranks, that keeps the others waiting round after round.

Assumptions: some rank is last in every round, and in a healthy job which one is down to chance.

Method: each round is compared as `analyze` compares it, which names one late rank or none, and
one late set or none. A finding starts when the same rank or set is named in so many rounds in a
row that chance is unlikely. It resolves when its cost has fallen to half of what it was.
"""

from statistics import median

import msgspec

from kerneltide.events.summary import Summary
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.detectors.rounds import OpenRound, RankCapture
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.drift.shifts import LONG_RUN, MIN_RUN, unlikely_run
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.incidents import explains_delay
from kerneltide.fleet.names import label, rank_ranges
from kerneltide.fleet.open_finding import Member
from kerneltide.fleet.stored import Impact, Key, RoundResult
from kerneltide.ranks.cost import Cost
from kerneltide.ranks.stragglers import Round, compare_ranks

#: Rounds that are remembered, to tell how often other ranks are named.
_MEMORY = 64
#: A share of 1 would make the ratio infinite.
_MAX_SHARE = 0.99


class LateRank(msgspec.Struct):
    """A straggler that is being reported."""

    place: Place
    #: The share of each round that the job lost to it, the newest first.
    shares: list[float]
    until_ms: int
    #: The ranks that are late together, if it is not one alone.
    together: tuple[int, ...] = ()

    @property
    def key(self) -> Key:
        return "straggler", str(self.place.rank)

    @property
    def member(self) -> Member:
        return self.place, ("straggler", "")


class Stragglers(msgspec.Struct):
    #: The newest first. Sets of ranks are kept apart, so that neither breaks a run of the other.
    results: list[RoundResult] = []
    set_results: list[RoundResult] = []
    newest_start_ns: int = 0
    #: By rank; a set goes by its lowest.
    late: dict[int, LateRank] = {}
    #: By rank: the share of waiting that a user accepted as normal.
    accepted: dict[int, float] = {}
    #: By host and rank: waits that it caused, which the counters have not been told of yet.
    waits: list[tuple[tuple[str, int], int]] = []


class StragglerDetector(Detector):
    kind = "straggler"

    def on_summary(self, summary: Summary, position: int, until_ms: int) -> None:
        info = summary.capture
        in_job = info.source.rank >= 0 and info.world_size != 1 and info.timed
        one_of_several = summary.index > 0 or not summary.last
        if in_job and (len(summary.collectives) or (one_of_several and info.events)):
            for held in self.state.rounds.add(summary, position, until_ms, self.context.now_ms):
                self._compare(held)

    def on_time(self, final: bool) -> None:
        now_ms = self.context.now_ms
        before_ms = now_ms + 1 if final else now_ms - self.context.config.grace_ms
        for held in self.state.rounds.overdue(before_ms):
            self._compare(held)
        for late in list(self.state.stragglers.late.values()):
            if late.until_ms < now_ms and not final:
                self._resolve(late)

    def on_source_end(self, host: str, rank: int) -> None:
        if (late := self.state.stragglers.late.get(rank)) and late.place.host == host:
            self._resolve(late)

    def knows(self, name: str) -> bool:
        return bool(self._named(name))

    def accept(self, name: str) -> None:
        accepted = self.state.stragglers.accepted
        for late in self._named(name):
            accepted[late.place.rank] = accepted.get(late.place.rank, 0) + max(late.shares)
            self._resolve(late)

    def _named(self, name: str) -> list[LateRank]:
        return [
            late
            for rank, late in self.state.stragglers.late.items()
            if name in ("", f"rank {rank}", self.context.incidents.open[late.key].finding.name)
        ]

    def _compare(self, held: OpenRound) -> None:
        state = self.state.stragglers
        captures = [capture for _, capture in sorted(held.ranks.items()) if capture.complete]
        if len(captures) < 2:
            return
        found = compare_ranks([(c.info, c.collectives()) for c in captures], for_report=False)
        state.waits += [
            ((s.host, s.rank), s.wait_caused_ns - s.first_wait_ns) for s in found.stragglers
        ]
        if len(found.stragglers) < 2 or held.start_ns < state.newest_start_ns:
            return
        state.newest_start_ns = self.context.credible_ns(held.start_ns)
        shares = {s.rank: self._share(held.ranks[s.rank], s.cost) for s in found.stragglers}
        alone = [found.culprit.rank] if found.culprit else []
        alone = self._note(state.results, held, alone, shares[alone[0]] if alone else 0.0)
        together = list(found.late_together)
        share = self._share(held.ranks[together[0]], found.together_cost) if together else 0.0
        together = self._note(state.set_results, held, together, share)
        for ranks in (together, alone):
            taken = {
                rank for first, late in state.late.items() for rank in late.together or [first]
            }
            if ranks and taken.isdisjoint(ranks):
                self._consider([held.ranks[rank] for rank in ranks], found)
        for rank, late in [(rank, late) for rank, late in state.late.items() if rank in shares]:
            share = shares[rank]
            if late.together:
                share = state.set_results[0].share * (state.set_results[0].rank == rank)
            late.until_ms = held.ranks[rank].until_ms
            self._follow(late, share, held.start_ns)

    def _share(self, capture: RankCapture, cost: Cost) -> float:
        """What a rank costs beyond what was accepted; 0 if its slow GPUs are the reason."""
        place = _place(capture)
        if not cost.lost_ns or explains_delay(self._gpu_lost_share(place), cost.share):
            return 0.0
        return min(cost.share, _MAX_SHARE) - self.state.stragglers.accepted.get(place.rank, 0)

    def _note(
        self, results: list[RoundResult], held: OpenRound, ranks: list[int], share: float
    ) -> list[int]:
        """Remember who was late in this round, and return them; nobody if the wait is small."""
        if not ranks or share < self.context.config.straggler_share:
            # Where ranks take turns, a round without the last suspect says nothing of it.
            last = results[0].rank if results and self.state.turn_ms else -1
            if last >= 0 and last not in held.ranks:
                return []
            ranks, result = [], RoundResult(held.start_ns, -1, 0.0)
        else:
            together = label(rank_ranges(ranks)) if len(ranks) > 1 else ""
            result = RoundResult(held.start_ns, ranks[0], share, together)
        results[:] = [result, *results[: _MEMORY - 1]]
        return ranks

    def _consider(self, captures: list[RankCapture], found: Round) -> None:
        """Start a finding for these ranks, if they have been late for long enough."""
        state, first, places = self.state.stragglers, captures[0], tuple(map(_place, captures))
        results = state.set_results if len(captures) > 1 else state.results
        rank, together = results[0].rank, results[0].together
        others = (i for i, r in enumerate(results) if (r.rank, r.together) != (rank, together))
        run = next(others, len(results))
        if run < self._run_needed(results, run, len(found.stragglers)):
            return
        shares = [result.share for result in results[:run]]
        ranks = tuple(place.rank for place in places)
        late = LateRank(places[0], shares[1:], first.until_ms, ranks if together else ())
        changes = (
            gpu.changed_at(gpu.history.start_ns, MIN_RUN) for _, gpu in self._gpus(places[0])
        )
        finding = Finding(
            workload=self.context.workload,
            kind=self.kind,
            name=f"ranks {together}" if together else f"rank {rank}",
            onset_ns=results[run - 1].start_ns,
            fired_ns=first.info.end_ns,
            first_window=first.position,
            changed=next(filter(None, changes), ""),
            first_places=places,
            history=[
                (result.start_ns, _ratio(result.share * (result.rank == rank)))
                for result in reversed(results[: run + LONG_RUN])
            ],
        )
        if self.context.incidents.start(late.key, finding):
            self.context.incidents.open[late.key].ranks = dict.fromkeys(ranks, True)
            state.late[rank] = late

    def _run_needed(self, results: list[RoundResult], run: int, ranks: int) -> int:
        """Where one rank or another is often named, a run of one rank must be longer."""
        named = [result.rank for result in results[run:] if result.rank >= 0]
        if set(named) <= {results[0].rank}:
            return MIN_RUN
        rate = (len(named) + 1) / ((len(results) - run) * ranks)
        p_value = self.context.max_p_value(1.0, max(ranks, self.context.fleet_sources))
        return max(unlikely_run(rate, p_value), MIN_RUN)

    def _gpus(self, place: Place) -> list[tuple[PeerGroup, Gpu]]:
        held = self.state.by_source.get((place.host, place.rank), ())
        return [(group, gpu) for group, gpu in held if gpu.live and gpu.history.start_ns]

    def _gpu_lost_share(self, place: Place) -> float:
        """The share of a step that a rank loses, beside its peers, to its own slow GPUs."""
        lost_share, incidents = 0.0, self.context.incidents
        for group, gpu in self._gpus(place):
            # The two are measures of one loss. A GPU's score shows it first.
            scored = gpu.lost_share(max(min(gpu.peer_scores[:2], default=0), 0))
            alarmed = sum(
                incidents.local_share(alarm.incident, (gpu.place, key), group.live)
                for key, alarm in gpu.alarms.items()
            )
            lost_share += max(scored, alarmed)
        return lost_share

    def _follow(self, late: LateRank, share: float, start_ns: int) -> None:
        state, incidents, config = (
            self.state.stragglers,
            self.context.incidents,
            self.context.config,
        )
        late.shares = [share, *late.shares[: LONG_RUN - 1]]
        results = state.set_results if late.together else state.results
        named = [result.share for result in results[:LONG_RUN] if result.rank == late.place.rank]
        lost_share = median(named or late.shares)
        # Some rank is always last by a little, so the measure is the wait that it used to cause.
        low = max(config.straggler_share, median(named or [0.0])) / 2
        named_lately = any(result.rank == late.place.rank for result in results[:MIN_RUN])
        is_usual = not named and lost_share < 2 * config.straggler_share
        is_over = is_usual or (not named_lately and median(late.shares[:MIN_RUN]) < low)
        if not is_over:
            impact = Impact(_ratio(lost_share), lost_share, 0, late.until_ms)
            incidents.report(late.key, late.member, impact)
        incidents.plot(late.key, late.member, start_ns, _ratio(share))
        if is_over:
            self._resolve(late)

    def _resolve(self, late: LateRank) -> None:
        del self.state.stragglers.late[late.place.rank]
        self.context.incidents.withdraw(late.key, late.member, self.context.now_ms)


def _ratio(share: float) -> float:
    """A step's time, over what it would be without the wait."""
    return 1 / (1 - max(share, 0))


def _place(capture: RankCapture) -> Place:
    source, devices = capture.info.source, capture.info.devices
    device = (devices[0].index, devices[0].uuid) if len(devices) == 1 else ()
    return Place(source.rank, source.host, *device)
