"""Which of a workload's sources are running without being captured, and why."""

from collections import defaultdict
from typing import NamedTuple

from kerneltide.events.status import NOT_CAPTURED
from kerneltide.fleet.names import rank_ranges
from kerneltide.fleet.state import WorkloadState

#: As many hosts as fit on a line of the page.
_HOSTS_SHOWN = 4


class NotCaptured(NamedTuple):
    """The sources that give one reason."""

    reason: str
    text: str
    sources: int
    ranks: str
    hosts: str


def not_captured(workload: WorkloadState, now_ms: int, linger_ms: int) -> list[NotCaptured]:
    """The most common reason first."""
    by_reason = defaultdict(list)
    for source, presence in workload.sources.items():
        if presence.not_captured and now_ms <= presence.until_ms(linger_ms):
            by_reason[presence.not_captured].append(source)
    rows = []
    for reason, sources in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        hosts = sorted({host for host, _ in sources})
        shown = ", ".join(hosts) if len(hosts) <= _HOSTS_SHOWN else f"{len(hosts):,} hosts"
        ranks = rank_ranges(rank for _, rank in sources)
        rows.append(NotCaptured(reason, NOT_CAPTURED[reason], len(sources), ranks, shown))
    return rows
