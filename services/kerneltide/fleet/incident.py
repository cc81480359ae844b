"""One incident: when it is critical, which finding leads it, and when people are told.

Alertmanager takes new labels for a new alert. So an incident's labels are those of its lead at
the moment that it becomes critical, and they stay when a more specific finding takes the lead.
"""

from collections.abc import Sequence

import msgspec

from kerneltide.fleet import grouping
from kerneltide.fleet.findings import FAILURES, SYMPTOMS, Finding
from kerneltide.fleet.names import short_kernel
from kerneltide.fleet.open_finding import OpenFinding

#: A notice that may soon be critical, or is left over from a critical incident, is held back for
#: this long. Small kernels are found five captures after large ones: 50 minutes by default.
_DOUBT_MS = 60 * 60_000
#: A notice that begins with so many findings probably has more to come.
_MANY = 3
#: Slower steps that are not the host's doing wait this long for the rest of the capture round,
#: which may show a slow GPU or a straggler. Their labels are fixed halfway, since the scrape goes
#: by the wall clock and messages are read a little later than they are logged.
_ROUND_MS = 30_000
_GPU_CAUSES = ("kernel", "communication", "copy")


class Incident(msgspec.Struct, kw_only=True):
    #: The stretch in which its first finding may have begun.
    began_ns: tuple[int, int]
    critical: bool = False
    #: What identifies its alert, and the log time after which that no longer follows its lead.
    labels: dict[str, str] = {}
    fixed_ms: int = 0
    #: The log time from which its alert fires.
    notify_ms: int = 0
    #: How many findings it had after the last message.
    size: int = 0
    #: The finding with the severity "page" has resolved. Another stands in for it.
    lead_resolved: bool = False

    def began_with(self, finding: Finding) -> bool:
        first_ns, last_ns = grouping.beginning_ns(finding)
        return first_ns <= self.began_ns[1] and self.began_ns[0] <= last_ns

    def settle(self, findings: Sequence[OpenFinding], page_share: float, now_ms: int) -> None:
        """Follow the evidence. Only a finding's end makes a critical incident a notice again."""
        shrunk, self.size = len(findings) < self.size, len(findings)
        sure = [each for each in findings if each.sure]
        is_failure = findings[0].finding.kind in FAILURES
        if not self.critical:
            if sure and (is_failure or grouping.lost_together(sure) >= page_share):
                self._become_critical(findings, now_ms)
            elif not self.labels:
                self.labels = self.lead(findings).finding.labels()
                is_large = len(findings) >= _MANY or grouping.lost_together(findings) >= page_share
                in_doubt = is_large and not is_failure
                self.notify_ms = now_ms + _DOUBT_MS * in_doubt
        elif shrunk and grouping.lost_together(sure) < page_share / 2:
            self.critical, self.notify_ms = False, now_ms + _DOUBT_MS
            self.labels = self.lead(findings).finding.labels()
        if self.critical:
            self._follow_lead(findings, now_ms)
        grouping.explain_stragglers(findings)

    def lead(self, findings: Sequence[OpenFinding]) -> OpenFinding:
        """A critical incident is not put down to slower steps that may only have more to do."""
        proven = [each for each in findings if each.sure or each.finding.kind not in SYMPTOMS]
        return grouping.lead_of(proven if self.critical and proven else findings)

    def _become_critical(self, findings: Sequence[OpenFinding], now_ms: int) -> None:
        self.critical = True
        lead = self.lead(findings).finding
        # Without stacks, the first rank's capture cannot tell who is late.
        is_unclear = lead.peer_count > 1 and not lead.stacks
        is_on_gpu = any(cause.kind in _GPU_CAUSES for cause in lead.causes[:1])
        waits = lead.kind == "step" and (is_on_gpu or is_unclear)
        self.notify_ms = now_ms + _ROUND_MS * waits
        self.fixed_ms = now_ms + _ROUND_MS // 2 * waits
        self.labels = _paging_labels(lead)

    def _follow_lead(self, findings: Sequence[OpenFinding], now_ms: int) -> None:
        lead = self.lead(findings)
        if now_ms < self.fixed_ms:
            self.labels = _paging_labels(lead.finding)
        if not self.lead_resolved and lead.finding.severity != "page":
            for each in findings:
                each.finding.severity = "page" if each is lead else "notice"
            lead.finding.paged_share = lead.lost_share()


def _paging_labels(lead: Finding) -> dict[str, str]:
    """One capture can show which kernel slows the steps, long before the drift test is sure."""
    kernel = grouping.blamed_kernel(lead) if lead.kind == "step" else ""
    return lead.labels() | ({"kind": "kernel", "name": short_kernel(kernel)} if kernel else {})
