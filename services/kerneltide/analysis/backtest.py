"""Runs the live detector over past captures and pulses, with their own times for the log's."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from kerneltide.analysis.pipeline import simulating_alone
from kerneltide.analysis.sources import Loader
from kerneltide.events.losses import Notice
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.findings import Finding
from kerneltide.fleet.incidents import beside
from kerneltide.fleet.state import Detection


@dataclass
class Backtest:
    windows: int = 0
    pulses: int = 0
    #: The most windows that any one GPU had, and the share of computation that has a baseline.
    longest_series: int = 0
    watched_share: float = 0.0
    #: Windows that a limit of the fleet stage kept out.
    over_limit: int = 0
    simulated: bool = False
    #: The costliest first, resolved ones included.
    alerts: list[Finding] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def messages_of(loader: Loader) -> Iterable[Summary | Pulse]:
    """What the fleet stage would have been given. A slower step is explained by its simulation."""
    loader.tell_jobs_apart(as_history=True)
    captures = loader.captures(simulating_alone, or_pulses=True)
    summaries = in_time_order([s for capture in captures for s in capture.summaries])
    return interleaved(summaries, loader.pulses())


def backtest_sources(loader: Loader, config: FleetConfig) -> Backtest:
    messages = iter(messages_of(loader))
    if (first := next(messages, None)) is None:
        raise loader.nothing_found()
    result = backtest(chain([first], messages), config)
    result.notices = loader.notices
    return result


def interleaved(summaries: Iterable[Summary], pulses: Iterable[Pulse]) -> Iterable[Summary | Pulse]:
    """Merge by time. Each kind keeps its order."""
    kinds: list[Iterable[Summary | Pulse]] = [pulses, summaries]
    return heapq.merge(*kinds, key=end_ms)


def backtest(messages: Iterable[Summary | Pulse], config: FleetConfig) -> Backtest:
    """Feed summaries and pulses in the order given."""
    fleet, result = Fleet(config, counting=False), Backtest()
    detections: dict[int, Detection] = {}
    for message in messages:
        if isinstance(message, Pulse):
            workload = message.workload
            result.pulses += fleet.add_pulse(message, end_ms(message))
            result.simulated |= message.simulated
        else:
            info, workload = message.capture, message.capture.source.workload
            result.windows += fleet.add(message, end_ms(message)) and bool(info.events)
            result.simulated |= info.simulated
        if state := fleet.state.workloads.get(workload):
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


def end_ms(message: Summary | Pulse) -> int:
    """When it ended, which stands for the time at which the log would have taken it."""
    if isinstance(message, Pulse):
        return message.time_ns // 10**6
    return min(message.t1_ns, message.capture.end_ns) // 10**6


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
