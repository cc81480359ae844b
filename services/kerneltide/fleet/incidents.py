"""Decides what is one incident, and which incidents are critical.

Detectors report each place (a GPU or a rank) that shows a problem, under a key. All reports with
one key are one incident, which users see as one finding. It resolves when its last place does.

- A kernel or an operator has one key, however many GPUs it is slow on.
- A slow GPU has its own key, unless many GPUs are slow (`gpu_key`).
- A late rank is no incident if its own slow GPU explains the delay (`explains_delay`).
- An incident is critical once a detector is sure of it and it costs `page_share` of a step.
"""

from itertools import islice
from statistics import median

import msgspec

from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.stored import Impact, Key

#: A place, and the test that is failing there.
Member = tuple[Place, Key]

MANY_GPUS: Key = ("gpu", "")
#: More slow GPUs than one host has are taken to have one cause, such as a new driver.
MAX_SINGLE_GPUS = 8
#: Limits on a workload's state: open and resolved incidents, and points in a finding's chart.
MAX_OPEN, MAX_RESOLVED, MAX_POINTS = 200, 50, 200
#: Places that an incident remembers after they have recovered. Its ranks are always complete.
MAX_RECOVERED = 4_096


class Incident(msgspec.Struct):
    finding: Finding
    members: dict[Member, Impact] = {}
    #: Every rank that has shown it, as an ordered set.
    ranks: dict[int, bool] = {}
    #: Places that showed it and no longer do, as an ordered set.
    recovered: dict[Place, bool] = {}

    @property
    def until_ms(self) -> int:
        """When it counts as silent, if nothing more is reported."""
        return max(impact.until_ms for impact in self.members.values())

    def current(self) -> Finding:
        """Return a copy of the finding, with the figures of its median place."""
        places = {place for place, _ in self.members}
        if self.finding.kind == "straggler":
            # Of ranks that are late together, only the first reports.
            places.update(self.finding.first_places)
        impacts = self.members.values()
        lost_share = median(impact.lost_share for impact in impacts)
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
        finding.resolved_ms, finding.silent = now_ms, self.until_ms < now_ms
        return finding


class Incidents(msgspec.Struct):
    """The incidents of one workload."""

    open: dict[Key, Incident] = {}
    #: Oldest first.
    resolved: list[Finding] = []

    def start(self, key: Key, finding: Finding) -> bool:
        """Open an incident unless it is open already. False if there is no room for it."""
        if key not in self.open and len(self.open) < MAX_OPEN:
            self.open[key] = Incident(finding)
        return key in self.open

    def report(
        self, key: Key, member: Member, impact: Impact, page_share: float, sure: bool = True
    ) -> None:
        """Set a place's cost. Critical stays critical, so a cost near the line does not flap."""
        incident = self.open[key]
        incident.members[member] = impact
        incident.ranks[member[0].rank] = True
        if sure and incident.finding.severity == "notice":
            # Every GPU of a large job reports, so the median is taken over the first few only.
            lost_share = median(each.lost_share for each in islice(incident.members.values(), 16))
            if lost_share >= page_share:
                incident.finding.severity, incident.finding.paged_share = "page", lost_share

    def plot(self, key: Key, member: Member, time_ns: int, ratio: float) -> None:
        """Add a point to the finding's chart, which follows the first place that still shows it."""
        incident = self.open[key]
        history = incident.finding.history
        if next(iter(incident.members)) == member and (not history or history[-1][0] < time_ns):
            history.append((time_ns, ratio))
            if len(history) > MAX_POINTS:
                # Thin the middle, so that the onset stays in view.
                del history[MAX_POINTS // 4 : MAX_POINTS // 2 : 2]

    def withdraw(self, key: Key, member: Member, now_ms: int) -> None:
        """Note that a place has recovered or gone, if it showed the incident."""
        incident = self.open.get(key)
        if incident is None or member not in incident.members:
            return
        if len(incident.members) == 1:
            self.resolved = [*self.resolved[1 - MAX_RESOLVED :], self.open.pop(key).ended(now_ms)]
            return
        del incident.members[member]
        if len(incident.recovered) < MAX_RECOVERED:
            incident.recovered[member[0]] = True

    def firing(self, now_ms: int) -> list[Finding]:
        """The costliest first. A finding whose sources have all gone silent is left out."""
        findings = [each.current() for each in self.open.values() if each.until_ms >= now_ms]
        return sorted(findings, key=lambda finding: (-finding.lost_share, finding.name))

    def earlier(self, now_ms: int) -> list[Finding]:
        """All that are not firing, the latest first.

        Silent ones resolve only when a message moves log time on, which may be never.
        """
        overdue = (incident for incident in self.open.values() if incident.until_ms < now_ms)
        silent = [incident.ended(incident.until_ms + 1) for incident in overdue]
        return sorted([*silent, *self.resolved[::-1]], key=lambda finding: -finding.resolved_ms)

    def gpu_key(self, place: Place) -> Key:
        """A slow GPU has an incident of its own, unless too many have one already."""
        key = ("gpu", f"{place.rank}/{place.host}/{place.device}/{place.uuid}")
        singles = sum(kind == "gpu" and name != "" for kind, name in self.open)
        return key if key in self.open or singles < MAX_SINGLE_GPUS else MANY_GPUS

    def local_share(self, key: Key, member: Member, gpus: int) -> float:
        """What a place loses to an incident; 0 if most GPUs have it, since that delays nobody."""
        members = self.open[key].members
        return members[member].lost_share * (len({place for place, _ in members}) <= gpus / 2)


def explains_delay(gpu_lost_share: float, rank_lost_share: float) -> bool:
    """Both figures are rough, so a rank may cost half as much again as its slow GPUs do."""
    return rank_lost_share <= 1.5 * gpu_lost_share
