"""A finding that has not resolved, and the places that show it."""

from itertools import islice
from statistics import median

import msgspec

from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.stored import Impact, Key

#: A place, and the test that is failing there.
Member = tuple[Place, Key]

#: Every GPU of a large job reports, so after each message only so many are looked at.
_SAMPLED_PLACES = 16


class OpenFinding(msgspec.Struct):
    finding: Finding
    members: dict[Member, Impact] = {}
    #: Every rank that has shown it, as an ordered set.
    ranks: dict[int, bool] = {}
    #: Places that showed it and no longer do, as an ordered set.
    recovered: dict[Place, bool] = {}
    #: Its detector has had enough evidence to wake someone.
    sure: bool = False
    #: It has been put in its incident for good.
    placed: bool = False
    #: Its alert waits until this log time, for evidence that may still change it.
    hold_ms: int = 0

    @property
    def until_ms(self) -> int:
        """When it counts as silent, if nothing more is reported."""
        return max(impact.until_ms for impact in self.members.values())

    @property
    def first_place(self) -> Place:
        """Of those that still show it."""
        return next(iter(self.members))[0]

    def shows_at(self, place: Place) -> bool:
        _, test = next(iter(self.members))
        return (place, test) in self.members

    def lost_share(self, exact: bool = False) -> float:
        """That of its median place."""
        impacts = islice(self.members.values(), None if exact else _SAMPLED_PLACES)
        return median(impact.lost_share for impact in impacts)

    def current(self) -> Finding:
        """Return a copy of the finding, with the figures of its median place."""
        places = {place for place, _ in self.members}
        if self.finding.kind == "straggler":
            # Of ranks that are late together, only the first reports.
            places.update(self.finding.first_places)
        impacts, lost_share = self.members.values(), self.lost_share(exact=True)
        return msgspec.structs.replace(
            self.finding,
            places=tuple(sorted(places)),
            ranks=tuple(sorted(rank for rank in self.ranks if rank >= 0)),
            ratio=median(impact.ratio for impact in impacts),
            lost_share=lost_share,
            lost_per_step_ns=round(lost_share * median(impact.step_ns for impact in impacts)),
            history=list(self.finding.history),
        )

    def ended(self, now_ms: int) -> Finding:
        finding = self.current()
        finding.places = tuple(sorted({*finding.places, *self.recovered}))
        # A job that has crashed is expected to be silent.
        finding.resolved_ms = now_ms
        finding.silent = self.until_ms < now_ms and finding.kind != "crash"
        finding.incident = finding.incident or finding.id
        return finding
