"""Gathers what fails on single GPUs into findings, one for each cause."""

from statistics import median

import msgspec

from kerneltide.fleet.detectors.unit import Key, Moment
from kerneltide.fleet.findings import Finding, Place

MAX_FIRING = 200
MAX_RESOLVED = 50
_MAX_HISTORY = 200
#: With more GPUs than this in a finding, severity is judged on a sample of them.
_SAMPLE = 16


class Reading(msgspec.Struct, array_like=True, gc=False):
    """What a finding costs on one GPU."""

    ratio: float
    lost_share: float
    step_ns: int
    until_ms: int


class Entry(msgspec.Struct):
    finding: Finding
    #: By place and by the test that failed there.
    members: dict[tuple[Place, Key], Reading] = {}
    ranks: dict[int, bool] = {}

    def current(self) -> Finding:
        """The finding with the figures of its typical GPU."""
        readings = self.members.values()
        lost_share = median(reading.lost_share for reading in readings)
        return msgspec.structs.replace(
            self.finding,
            places=tuple(sorted({place for place, _ in self.members})),
            ranks=tuple(sorted(rank for rank in self.ranks if rank >= 0)),
            ratio=median(reading.ratio for reading in readings),
            lost_share=lost_share,
            lost_per_step_ns=round(lost_share * median(r.step_ns for r in readings)),
        )


class Ledger(msgspec.Struct):
    entries: dict[Key, Entry] = {}
    #: Oldest first.
    resolved: list[Finding] = []

    def has_room(self, key: Key) -> bool:
        return key in self.entries or len(self.entries) < MAX_FIRING

    def open(self, key: Key, finding: Finding) -> None:
        self.entries[key] = Entry(finding)

    def report(
        self, key: Key, member: tuple[Place, Key], reading: Reading, confirmed: bool, moment: Moment
    ) -> None:
        """A page stays one until it resolves, so that a cost near the line does not flap."""
        entry = self.entries[key]
        entry.members[member] = reading
        entry.ranks[member[0].rank] = True
        finding = entry.finding
        if confirmed and finding.severity == "notice":
            sample = zip(range(_SAMPLE), entry.members.values(), strict=False)
            lost_share = median(held.lost_share for _, held in sample)
            if lost_share >= moment.config.page_share:
                finding.severity, finding.paged_share = "page", lost_share

    def plot(self, key: Key, member: tuple[Place, Key], time_ns: int, ratio: float) -> None:
        """The history is that of the first GPU that still shows the finding."""
        entry = self.entries[key]
        history = entry.finding.history
        if next(iter(entry.members)) == member and (not history or history[-1][0] < time_ns):
            history.append((time_ns, ratio))
            if len(history) > _MAX_HISTORY:
                # Thin the middle, so that the onset stays in view.
                del history[_MAX_HISTORY // 4 : _MAX_HISTORY // 2 : 2]

    def withdraw(self, key: Key, member: tuple[Place, Key], now_ms: int) -> None:
        entry = self.entries[key]
        if len(entry.members) > 1:
            del entry.members[member]
            return
        finding = entry.current()
        finding.resolved_ms = now_ms
        self.resolved = [*self.resolved[1 - MAX_RESOLVED :], finding]
        del self.entries[key]

    def firing(self, now_ms: int) -> list[Finding]:
        """The costliest first. A finding whose sources have all gone quiet is left out."""
        findings = [
            entry.current()
            for entry in self.entries.values()
            if any(reading.until_ms >= now_ms for reading in entry.members.values())
        ]
        return sorted(findings, key=lambda finding: (-finding.lost_share, finding.name))
