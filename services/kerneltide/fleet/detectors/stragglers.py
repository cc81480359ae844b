"""Turns each round's culprit into a finding, once the same rank has been it for long enough."""

import math
from collections.abc import Callable
from statistics import median

import msgspec

from kerneltide.fleet.detectors.evidence import MIN_RUN
from kerneltide.fleet.detectors.ledger import Ledger, Reading
from kerneltide.fleet.detectors.rounds import Attendee, OpenRound
from kerneltide.fleet.detectors.unit import Key, Moment
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.names import label, rank_ranges
from kerneltide.ranks.stragglers import Round, compare_ranks

_MEMORY = 64
_MAX_RUN = 12
_MAX_SHARE = 0.99
_TEST: Key = ("straggler", "")


class Verdict(msgspec.Struct, array_like=True, gc=False):
    """One round: who kept the others waiting, or -1, and for what share of it."""

    start_ns: int
    rank: int
    share: float
    #: Where several were late together: all of them, of which `rank` is the lowest.
    together: str = ""


class Charge(msgspec.Struct):
    place: Place
    #: The newest first.
    shares: list[float]
    until_ms: int
    #: The ranks that are late together, if it is not one alone.
    together: tuple[int, ...] = ()
    #: From a share, which is judged without a capture's first collective, to what it costs.
    scale: float = 1.0

    def cost(self, share: float) -> float:
        return min(share * self.scale, _MAX_SHARE)


class Stragglers(msgspec.Struct):
    #: The newest first.
    verdicts: list[Verdict] = []
    #: The same for sets of ranks, apart so that neither kind breaks a run of the other.
    set_verdicts: list[Verdict] = []
    newest_start_ns: int = 0
    charges: dict[int, Charge] = {}
    #: By rank: the share of waiting that was accepted as normal.
    accepted: dict[int, float] = {}
    #: By host and rank: wait caused that the counters have not been told of.
    waits: list[tuple[tuple[str, int], int]] = []

    def judge(
        self,
        held: OpenRound,
        ledger: Ledger,
        moment: Moment,
        explain: Callable[[Place], tuple[float, str]],
    ) -> None:
        """`explain` gives the share that a rank's own slow GPUs lose, and what changed there."""
        attendees = [a for _, a in sorted(held.attendees.items()) if a.complete]
        if len(attendees) < 2:
            return
        found = compare_ranks([(attendee.info, attendee.collectives()) for attendee in attendees])
        self.waits += [
            ((s.host, s.rank), s.wait_caused_ns - s.first_wait_ns) for s in found.stragglers
        ]
        is_late = held.start_ns < self.newest_start_ns
        if len(found.stragglers) < 2 or is_late:
            return
        self.newest_start_ns = moment.credible_ns(held.start_ns)
        shares = self._shares(found)
        rank = found.culprit.rank if found.culprit else -1
        if shares.get(rank, 0) < moment.config.straggler_share:
            rank = -1
        verdict = Verdict(held.start_ns, rank, shares.get(rank, 0.0))
        self.verdicts = [verdict, *self.verdicts[: _MEMORY - 1]]
        late = self._judge_set(found, held.start_ns, moment)
        for accused in (late, [rank] * (rank >= 0)):
            taken = {r for first, c in self.charges.items() for r in c.together or (first,)}
            if accused and taken.isdisjoint(accused):
                attendees = [held.attendees[each] for each in accused]
                self._charge(attendees, found, ledger, moment, explain)
        for charged in [charged for charged in self.charges if charged in shares]:
            charge, share = self.charges[charged], shares[charged]
            if charge.together:
                share = self.set_verdicts[0].share * (self.set_verdicts[0].rank == charged)
            if charged in (rank, *late):
                charge.scale = found.cost_over_delay(charge.together or [charged])
            self._follow(held.attendees[charged], share, held.start_ns, ledger, moment)

    def _judge_set(self, found: Round, start_ns: int, moment: Moment) -> list[int]:
        late, wait_ns = found.late_together()
        share = self._share(late[0], wait_ns, found) if late else 0.0
        if not late or share < moment.config.straggler_share:
            late, verdict = [], Verdict(start_ns, -1, 0.0)
        else:
            verdict = Verdict(start_ns, late[0], share, label(rank_ranges(late)))
        self.set_verdicts = [verdict, *self.set_verdicts[: _MEMORY - 1]]
        return late

    def _shares(self, found: Round) -> dict[int, float]:
        """How much longer the others wait for each rank than for a typical one."""
        delays = sorted(straggler.delay_ns for straggler in found.stragglers)
        usual_ns = delays[(len(delays) - 1) // 2]
        return {s.rank: self._share(s.rank, s.delay_ns - usual_ns, found) for s in found.stragglers}

    def _share(self, rank: int, wait_ns: int, found: Round) -> float:
        return min(wait_ns / max(found.elapsed_ns, 1), _MAX_SHARE) - self.accepted.get(rank, 0)

    def _charge(
        self,
        accused: list[Attendee],
        found: Round,
        ledger: Ledger,
        moment: Moment,
        explain: Callable[[Place], tuple[float, str]],
    ) -> None:
        attendee = accused[0]
        verdicts = self.set_verdicts if len(accused) > 1 else self.verdicts
        info, rank, together = attendee.info, verdicts[0].rank, verdicts[0].together
        others = (i for i, v in enumerate(verdicts) if (v.rank, v.together) != (rank, together))
        run = next(others, len(verdicts))
        key = _key(rank)
        needed = _run_needed(verdicts, run, len(found.stragglers), moment)
        if run < needed or not ledger.has_room(key):
            return
        places = tuple(map(_place, accused))
        place = places[0]
        shares = [verdict.share for verdict in verdicts[:run]]
        explained_share, changed = explain(place)
        if explained_share >= median(shares) / 3:
            return
        members = tuple(each.rank for each in places) if together else ()
        scale = found.cost_over_delay(members or [rank])
        charge = self.charges[rank] = Charge(place, shares[1:], attendee.until_ms, members, scale)
        before = verdicts[: run + _MAX_RUN][::-1]
        finding = Finding(
            workload=info.source.workload,
            kind="straggler",
            name=f"ranks {together}" if together else f"rank {rank}",
            onset_ns=verdicts[run - 1].start_ns,
            fired_ns=info.end_ns,
            first_window=attendee.window,
            changed=changed,
            first_places=places,
            history=[(v.start_ns, _ratio(charge.cost(v.share * (v.rank == rank)))) for v in before],
        )
        ledger.open(key, finding)
        ledger.entries[key].ranks = {each.rank: True for each in places}

    def _follow(
        self, attendee: Attendee, share: float, start_ns: int, ledger: Ledger, moment: Moment
    ) -> None:
        rank = attendee.info.source.rank
        charge, key = self.charges[rank], _key(rank)
        charge.shares = [share, *charge.shares[: _MAX_RUN - 1]]
        charge.until_ms = attendee.until_ms
        verdicts = self.set_verdicts if charge.together else self.verdicts
        named = [v.share for v in verdicts[:_MAX_RUN] if v.rank == rank]
        lost_share = median(named or charge.shares)
        # Some rank is always last by a little, so the measure is the wait that it used to cause.
        low = max(moment.config.straggler_share, median(named or [0.0])) / 2
        is_named = any(verdict.rank == rank for verdict in verdicts[:MIN_RUN])
        is_usual = not named and lost_share < 2 * moment.config.straggler_share
        if is_usual or (not is_named and median(charge.shares[:MIN_RUN]) < low):
            ledger.plot(key, (charge.place, _TEST), start_ns, _ratio(charge.cost(share)))
            self.release(rank, ledger, moment.now_ms)
            return
        cost = charge.cost(lost_share)
        reading = Reading(_ratio(cost), cost, 0, attendee.until_ms)
        ledger.report(key, (charge.place, _TEST), reading, True, moment)
        ledger.plot(key, (charge.place, _TEST), start_ns, _ratio(charge.cost(share)))

    def release(self, rank: int, ledger: Ledger, now_ms: int) -> None:
        charge = self.charges.pop(rank)
        ledger.withdraw(_key(rank), (charge.place, _TEST), now_ms)

    def named(self, name: str, ledger: Ledger) -> list[int]:
        """The charges that have this name; all of them for ""."""
        return [
            rank
            for rank in self.charges
            if name in ("", f"rank {rank}", ledger.entries[_key(rank)].finding.name)
        ]

    def accept(self, rank: int, ledger: Ledger, now_ms: int) -> None:
        self.accepted[rank] = self.accepted.get(rank, 0) + max(self.charges[rank].shares)
        self.release(rank, ledger, now_ms)


def _run_needed(verdicts: list[Verdict], run: int, ranks: int, moment: Moment) -> int:
    """Where one rank or another is often last, a run of one rank must be longer."""
    rank = verdicts[0].rank
    earlier = verdicts[run:]
    blamed = [verdict.rank for verdict in earlier if verdict.rank >= 0]
    if set(blamed) <= {rank}:
        return MIN_RUN
    rate = min((len(blamed) + 1) / (len(earlier) * ranks), 0.5)
    chance = moment.chance(1.0, max(ranks, moment.fleet_sources))
    return min(max(math.ceil(math.log(chance) / math.log(rate)), MIN_RUN), _MAX_RUN)


def _key(rank: int) -> Key:
    return "straggler", str(rank)


def _place(attendee: Attendee) -> Place:
    source, devices = attendee.info.source, attendee.info.devices
    device = (devices[0].index, devices[0].uuid) if len(devices) == 1 else ()
    return Place(source.rank, source.host, *device)


def _ratio(share: float) -> float:
    """A step's time, over what it would be without the wait."""
    return 1 / (1 - max(share, 0))
