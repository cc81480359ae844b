"""Runs the live detector over past captures, with their own times for the log's."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from kerneltide.analysis.pipeline import measuring
from kerneltide.analysis.sources import Loader
from kerneltide.events.losses import Notice
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.findings import Finding
from kerneltide.fleet.incidents import beside
from kerneltide.fleet.state import Detection


@dataclass
class Backtest:
    windows: int = 0
    #: The most windows that any one GPU had, and the share of computation that has a baseline.
    longest_series: int = 0
    watched_share: float = 0.0
    #: Windows that a limit of the fleet stage kept out.
    over_limit: int = 0
    simulated: bool = False
    #: The costliest first, resolved ones included.
    alerts: list[Finding] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def backtest_sources(loader: Loader, config: FleetConfig) -> Backtest:
    loader.tell_jobs_apart(as_history=True)
    summaries = [s for capture in loader.captures(measuring) for s in capture.summaries]
    if not summaries:
        raise loader.nothing_found()
    result = backtest(in_time_order(summaries), config)
    result.notices = loader.notices
    return result


def backtest(summaries: Iterable[Summary], config: FleetConfig) -> Backtest:
    """Feed summaries in the order given."""
    fleet, result = Fleet(config, counting=False), Backtest()
    detections: dict[int, Detection] = {}
    for summary in summaries:
        info = summary.capture
        counted = fleet.add(summary, end_ms(summary))
        result.windows += counted and bool(info.events)
        result.simulated |= info.simulated
        if state := fleet.state.workloads.get(info.source.workload):
            detections[id(state.detection)] = state.detection
            # It remembers only the latest few.
            result.alerts += state.detection.incidents.resolved
            state.detection.incidents.resolved = []
    fleet.finish()
    for detection in detections.values():
        firing = detection.incidents.firing(0)
        result.alerts = [*beside([*result.alerts, *detection.incidents.resolved], firing), *firing]
    for alert in result.alerts:
        # An alert that paged is listed with a cost at which it did.
        if alert.severity == "page" and alert.lost_share < config.drift.page_share:
            alert.lost_share = alert.paged_share
    result.alerts.sort(key=lambda found: (-found.lost_share, found.onset_ns, found.name))
    gpus = [gpu for detection in detections.values() for _, gpu in detection.gpus()]
    result.longest_series = max((gpu.windows for gpu in gpus), default=0)
    result.watched_share = sum(gpu.watched for gpu in gpus) / max(len(gpus), 1)
    result.over_limit = fleet.outcomes["over_limit"]
    return result


def end_ms(summary: Summary) -> int:
    """When a window ended, which stands for the time at which the log would have taken it."""
    return min(summary.t1_ns, summary.capture.end_ns) // 10**6


def in_time_order(summaries: list[Summary]) -> list[Summary]:
    """Order by capture start, source and window. Captures that start together stay as given."""
    seen: Counter[object] = Counter()
    turn: dict[str, int] = {}
    for summary in summaries:
        info = summary.capture
        if info.id not in turn:
            moment = (_identity(summary), info.start_ns)
            turn[info.id] = seen[moment]
            seen[moment] += 1
    # Where every run starts its clock afresh, the order of the files is all there is to go by.
    clockless = len(seen) == len({_identity(summary) for summary in summaries})

    def key(summary: Summary) -> tuple[object, ...]:
        info, nth = summary.capture, turn[summary.capture.id]
        return nth * clockless, info.start_ns, nth, info.source, summary.index

    return sorted(summaries, key=key)


def _identity(summary: Summary) -> object:
    """A source, whatever its pid."""
    source = summary.capture.source
    return source.workload, source.host, source.rank, summary.capture.devices
