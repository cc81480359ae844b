"""Turns each round's culprit into a finding, once the same rank has been it for long enough."""

import math
from collections.abc import Callable
from statistics import median

import msgspec

from kerneltide.fleet.drift.evidence import MIN_RUN
from kerneltide.fleet.drift.ledger import Ledger, Reading
from kerneltide.fleet.drift.rounds import Attendee, OpenRound
from kerneltide.fleet.drift.unit import Key, Moment
from kerneltide.fleet.findings import Finding, Place
from kerneltide.simulator.stragglers import Round, compare_ranks

_MEMORY = 64
_MAX_RUN = 12
_TEST: Key = ("straggler", "")


class Verdict(msgspec.Struct, array_like=True, gc=False):
    """One round: who kept the others waiting, or -1, and for what share of it."""

    start_ns: int
    rank: int
    share: float


class Charge(msgspec.Struct):
    place: Place
    #: The newest first.
    shares: list[float]
    until_ms: int


class Stragglers(msgspec.Struct):
    #: The newest first.
    verdicts: list[Verdict] = []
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
        if rank >= 0 and rank not in self.charges:
            self._charge(held.attendees[rank], len(shares), ledger, moment, explain)
        for charged in [charged for charged in self.charges if charged in shares]:
            self._follow(held.attendees[charged], shares[charged], held.start_ns, ledger, moment)

    def _shares(self, found: Round) -> dict[int, float]:
        """How much longer the others wait for each rank than for a typical one."""
        delays = sorted(straggler.delay_ns for straggler in found.stragglers)
        usual_ns, elapsed_ns = delays[(len(delays) - 1) // 2], max(found.elapsed_ns, 1)
        return {
            s.rank: min((s.delay_ns - usual_ns) / elapsed_ns, 0.99) - self.accepted.get(s.rank, 0)
            for s in found.stragglers
        }

    def _charge(
        self,
        attendee: Attendee,
        ranks: int,
        ledger: Ledger,
        moment: Moment,
        explain: Callable[[Place], tuple[float, str]],
    ) -> None:
        info, verdicts = attendee.info, self.verdicts
        rank = info.source.rank
        run = next((i for i, verdict in enumerate(verdicts) if verdict.rank != rank), len(verdicts))
        key = ("straggler", str(rank))
        if run < self._run_needed(run, ranks, moment) or not ledger.has_room(key):
            return
        device = info.devices[0] if len(info.devices) == 1 else None
        place = Place(rank, info.source.host, *((device.index, device.uuid) if device else ()))
        shares = [verdict.share for verdict in verdicts[:run]]
        explained_share, changed = explain(place)
        if explained_share >= median(shares) / 3:
            return
        self.charges[rank] = Charge(place, shares[1:], attendee.until_ms)
        before = verdicts[: run + _MAX_RUN][::-1]
        finding = Finding(
            workload=info.source.workload,
            kind="straggler",
            name=f"rank {rank}",
            onset_ns=verdicts[run - 1].start_ns,
            fired_ns=info.end_ns,
            first_window=attendee.window,
            changed=changed,
            first_places=(place,),
            history=[(v.start_ns, _ratio(v.share * (v.rank == rank))) for v in before],
        )
        ledger.open(key, finding)

    def _run_needed(self, run: int, ranks: int, moment: Moment) -> int:
        """Where one rank or another is often last, a run of one rank must be longer."""
        rank = self.verdicts[0].rank
        earlier = self.verdicts[run:]
        blamed = [verdict.rank for verdict in earlier if verdict.rank >= 0]
        if set(blamed) <= {rank}:
            return MIN_RUN
        rate = min((len(blamed) + 1) / (len(earlier) * ranks), 0.5)
        chance = moment.chance(1.0, max(ranks, moment.fleet_sources))
        return min(max(math.ceil(math.log(chance) / math.log(rate)), MIN_RUN), _MAX_RUN)

    def _follow(
        self, attendee: Attendee, share: float, start_ns: int, ledger: Ledger, moment: Moment
    ) -> None:
        rank = attendee.info.source.rank
        charge, key = self.charges[rank], ("straggler", str(rank))
        charge.shares = [share, *charge.shares[: _MAX_RUN - 1]]
        charge.until_ms = attendee.until_ms
        named = [v.share for v in self.verdicts[:_MAX_RUN] if v.rank == rank]
        lost_share = median(named or charge.shares)
        # Some rank is always last by a little, so the measure is the wait that it used to cause.
        low = max(moment.config.straggler_share, median(named or [0.0])) / 2
        is_named = any(verdict.rank == rank for verdict in self.verdicts[:MIN_RUN])
        is_usual = not named and lost_share < 2 * moment.config.straggler_share
        if is_usual or (not is_named and median(charge.shares[:MIN_RUN]) < low):
            ledger.plot(key, (charge.place, _TEST), start_ns, _ratio(share))
            self.release(rank, ledger, moment.now_ms)
            return
        reading = Reading(_ratio(lost_share), lost_share, 0, attendee.until_ms)
        ledger.report(key, (charge.place, _TEST), reading, True, moment)
        ledger.plot(key, (charge.place, _TEST), start_ns, _ratio(share))

    def release(self, rank: int, ledger: Ledger, now_ms: int) -> None:
        charge = self.charges.pop(rank)
        ledger.withdraw(("straggler", str(rank)), (charge.place, _TEST), now_ms)

    def accept(self, rank: int, ledger: Ledger, now_ms: int) -> None:
        self.accepted[rank] = self.accepted.get(rank, 0) + max(self.charges[rank].shares)
        self.release(rank, ledger, now_ms)


def _ratio(share: float) -> float:
    """A step's time, over what it would be without the wait."""
    return 1 / (1 - max(share, 0))
