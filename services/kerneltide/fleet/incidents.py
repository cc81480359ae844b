"""A workload's findings, and the incidents that they make up.

Detectors report each place (a GPU or a rank) that shows a problem, under a key. All reports with
one key are one finding. It resolves when its last place does.

- A kernel or an operator has one key, however many GPUs it is slow on.
- A slow GPU has its own key, unless many GPUs are slow (`gpu_key`).
- A late rank is no finding if its own slow GPU explains the delay (`explains_delay`).

After each message, `settle` puts every new finding in an incident. Slowdowns share one if they
began together, or if one explains the other. A hang, a crash or a leak has its own. An incident
is one alert, and of a critical one exactly one finding has the severity "page".
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from kerneltide.events.causes import Cause, StackChange
from kerneltide.fleet import grouping
from kerneltide.fleet.findings import FAILURES, SYMPTOMS, Finding, Place, Wait
from kerneltide.fleet.incident import Incident
from kerneltide.fleet.open_finding import Member, OpenFinding
from kerneltide.fleet.stored import Impact, Key

MANY_GPUS: Key = ("gpu", "")
#: More slow GPUs than one host has are taken to have one cause, such as a new driver.
MAX_SINGLE_GPUS = 8
#: Limits on a workload's state: open and resolved findings, and points in a finding's chart.
MAX_OPEN, MAX_RESOLVED, MAX_POINTS = 200, 50, 200
#: Further room for the kinds that matter most, so that slow kernels cannot crowd them out.
_RESERVED = 20
#: Places that a finding remembers after they have recovered. Its ranks are always complete.
MAX_RECOVERED = 4_096


class Alert(NamedTuple):
    """An incident as it stands."""

    labels: dict[str, str]
    #: False while it is held back.
    due: bool
    #: Its lead first, then the costliest.
    findings: list[Finding]


class Incidents(msgspec.Struct):
    open: dict[Key, OpenFinding] = {}
    #: Oldest first.
    resolved: list[Finding] = []
    #: Those that have an open finding, oldest first. The id is that of the first finding.
    by_id: dict[str, Incident] = {}

    def __post_init__(self) -> None:
        # In a snapshot from before there were incidents, each finding was an alert. It stays one.
        for held in self.open.values():
            if held.members and not held.finding.incident:
                incident = self._begin(held)
                incident.critical = held.sure = held.finding.severity == "page"
                incident.labels, incident.size = held.finding.labels(), 1
        for finding in self.resolved:
            finding.incident = finding.incident or finding.id

    def start(self, key: Key, finding: Finding) -> bool:
        """Open a finding unless it is open already. False if there is no room for it."""
        is_urgent = finding.kind in (*FAILURES, *SYMPTOMS)
        if key not in self.open and len(self.open) < MAX_OPEN + _RESERVED * is_urgent:
            self.open[key] = OpenFinding(finding)
        return key in self.open

    def report(self, key: Key, member: Member, impact: Impact, *, sure: bool = True) -> None:
        """Set a place's cost. A finding counts towards a critical alert once it has been `sure`."""
        held = self.open[key]
        held.members[member] = impact
        held.ranks[member[0].rank] = True
        held.sure |= sure

    def report_all(
        self, key: Key, places: Iterable[Place], impact: Impact, *, sure: bool = True
    ) -> None:
        """Say that these places show it and no others do. There must be at least one."""
        held = self.open[key]
        held.members, held.ranks = {}, {}
        for place in places:
            self.report(key, (place, key), impact, sure=sure)

    def describe(
        self,
        key: Key,
        *,
        text: str = "",
        causes: Sequence[Cause] = (),
        stacks: Sequence[StackChange] = (),
        waits: Sequence[Wait] = (),
    ) -> None:
        """Replace all that a finding says of itself."""
        finding = self.open[key].finding
        finding.text, finding.causes = text, tuple(causes)
        finding.stacks, finding.waits = tuple(stacks), tuple(waits)

    def plot(self, key: Key, member: Member, time_ns: int, ratio: float) -> None:
        """Add a point to the finding's chart, which follows the first place that still shows it."""
        held = self.open[key]
        history = held.finding.history
        if next(iter(held.members)) == member and (not history or history[-1][0] < time_ns):
            history.append((time_ns, ratio))
            if len(history) > MAX_POINTS:
                # Thin the middle, so that the onset stays in view.
                del history[MAX_POINTS // 4 : MAX_POINTS // 2 : 2]

    def withdraw(self, key: Key, member: Member, now_ms: int) -> None:
        """Note that a place has recovered or gone, if it showed the finding."""
        held = self.open.get(key)
        if held is None or member not in held.members:
            return
        if len(held.members) == 1:
            self.resolve(key, now_ms)
            return
        del held.members[member]
        if len(held.recovered) < MAX_RECOVERED:
            held.recovered[member[0]] = True

    def resolve(self, key: Key, now_ms: int) -> None:
        """End a finding everywhere, if it is open."""
        if (held := self.open.pop(key, None)) is None:
            return
        if held.finding.severity == "page":
            self.by_id[held.finding.incident].lead_resolved = True
        self.resolved = [*self.resolved[1 - MAX_RESOLVED :], held.ended(now_ms)]

    def discard(self, key: Key) -> None:
        """Take back a finding whose alert is still held, and leave no trace of it."""
        self.by_id.pop(self.open.pop(key).finding.incident, None)

    def settle(self, page_share: float, now_ms: int) -> None:
        """Bring the incidents up to date, once the detectors have had a message."""
        for held in self.open.values():
            finding = held.finding
            # Its causes come later, and may show that the incident it joined does not explain it.
            if finding.kind in SYMPTOMS and not held.placed and finding.incident != finding.id:
                finding.incident = ""
            held.placed = held.sure
        groups = _by_incident(held for held in self.open.values() if held.members)
        for held in groups.pop("", []):
            if joined := self._incident_for(held, groups):
                held.finding.incident = joined
            else:
                self._begin(held)
            groups.setdefault(held.finding.incident, []).append(held)
        self.by_id = {name: each for name, each in self.by_id.items() if name in groups}
        for name, findings in groups.items():
            self.by_id[name].settle(findings, page_share, now_ms)
            lost_share = grouping.lost_together(findings)
            for held in findings:
                held.finding.incident_share = lost_share

    def _begin(self, held: OpenFinding) -> Incident:
        finding = held.finding
        finding.incident = finding.id
        self.by_id[finding.id] = Incident(began_ns=grouping.beginning_ns(finding))
        return self.by_id[finding.id]

    def _incident_for(self, new: OpenFinding, groups: dict[str, list[OpenFinding]]) -> str:
        if new.finding.kind in FAILURES:
            return ""
        slow = [name for name, group in groups.items() if group[0].finding.kind not in FAILURES]
        for name in slow:
            # A reason that turns up later is news if the symptom had an explanation already.
            if grouping.explaining([*groups[name], new]) and not grouping.explaining(groups[name]):
                return name
        return next((name for name in slow if self.by_id[name].began_with(new.finding)), "")

    def alerts(self, now_ms: int) -> list[Alert]:
        """Critical ones first, then the costliest. Findings that have gone silent are left out."""
        alerts = []
        settled = (held for held in self.open.values() if held.finding.incident)
        heard = (held for held in settled if held.until_ms >= now_ms)
        for name, group in _by_incident(heard).items():
            incident, lost_share = self.by_id[name], grouping.lost_together(group, exact=True)
            lead = incident.lead(group)
            group.sort(key=lambda held: (held is not lead, -held.lost_share(), held.finding.name))
            findings = [held.current() for held in group]
            for finding in findings:
                finding.severity, finding.incident_share = "notice", lost_share
            findings[0].severity = "page" if incident.critical else "notice"
            due = now_ms >= max(incident.notify_ms, lead.hold_ms)
            alerts.append(Alert(incident.labels, due, findings))
        return sorted(alerts, key=lambda alert: alert.findings[0].urgency)

    def is_firing(self, key: Key, now_ms: int) -> bool:
        return key in self.open and self.open[key].until_ms >= now_ms

    def firing(self, now_ms: int) -> list[Finding]:
        """The findings of all alerts, the costliest first."""
        findings = [finding for alert in self.alerts(now_ms) for finding in alert.findings]
        return sorted(findings, key=lambda finding: (-finding.lost_share, finding.name))

    def earlier(self, now_ms: int) -> list[Finding]:
        """All that are not firing, the latest first.

        Silent ones resolve only when a message moves log time on, which may be never.
        """
        overdue = (held for held in self.open.values() if held.until_ms < now_ms)
        ended = [*(held.ended(held.until_ms + 1) for held in overdue), *self.resolved[::-1]]
        ended = beside(ended, self.firing(now_ms))
        return sorted(ended, key=lambda finding: -finding.resolved_ms)

    def gpu_key(self, place: Place) -> Key:
        """A slow GPU has a finding of its own, unless too many have one already."""
        key = ("gpu", f"{place.rank}/{place.host}/{place.device}/{place.uuid}")
        singles = sum(kind == "gpu" and name != "" for kind, name in self.open)
        return key if key in self.open or singles < MAX_SINGLE_GPUS else MANY_GPUS

    def local_share(self, key: Key, member: Member, gpus: int) -> float:
        """What a place loses to a finding; 0 if most GPUs have it, since that delays nobody."""
        members = self.open[key].members
        return members[member].lost_share * (len({place for place, _ in members}) <= gpus / 2)


def explains_delay(gpu_lost_share: float, rank_lost_share: float) -> bool:
    """Both figures are rough, so a rank may cost half as much again as its slow GPUs do."""
    return rank_lost_share <= 1.5 * gpu_lost_share


def beside(ended: Iterable[Finding], firing: Iterable[Finding]) -> list[Finding]:
    """Ended findings as they are listed beside firing ones: an incident still has one "page"."""
    paging = {finding.incident for finding in firing if finding.severity == "page"}
    return [
        msgspec.structs.replace(each, severity="notice") if each.incident in paging else each
        for each in ended
    ]


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings by incident, in the order given, except that each "page" comes first in its own."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.incident, []).append(finding)
    return [sorted(group, key=lambda each: each.severity != "page") for group in groups.values()]


def _by_incident(findings: Iterable[OpenFinding]) -> dict[str, list[OpenFinding]]:
    groups: dict[str, list[OpenFinding]] = {}
    for held in findings:
        groups.setdefault(held.finding.incident, []).append(held)
    return groups
