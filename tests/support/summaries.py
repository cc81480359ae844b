"""Summaries of the simulated job, and ways to feed them to the fleet stage."""

from functools import cache

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.series import summary_of
from kerneltide.analysis.backtest import backtest
from kerneltide.demo.job import DemoJob
from kerneltide.fleet import metrics
from kerneltide.fleet.config import DriftConfig, FleetConfig


@cache
def demo_base():
    return summary_of(DemoJob(ranks=1, capture_noise=0).round(0)[0])


@cache
def demo_rounds(count, *faults, ranks=4, **options):
    job = DemoJob(ranks=ranks, layers=2, faults=faults, **options)
    return [[summary_of(capture) for capture in job.round(index)] for index in range(count)]


def flat(rounds):
    return [summary for summaries in rounds for summary in summaries]


def time_ms(summary):
    return summary.capture.end_ns // 10**6


def feed(fleet, summaries):
    for summary in summaries:
        fleet.add(summary, time_ms(summary))
    return fleet


def alerts(summaries, **thresholds):
    return backtest(summaries, FleetConfig(drift=DriftConfig(**thresholds))).alerts


def firing(fleet):
    incidents = [workload.detection.incidents for workload in fleet.state.workloads.values()]
    return [finding for held in incidents for finding in held.firing(fleet.state.now_ms)]


def exposition(*fleets, after_s=0):
    now_ms = max(fleet.state.now_ms for fleet in fleets) + after_s * 1000
    return metrics.exposition(fleets, now_ms).decode()


def scrape(*fleets, after_s=0):
    """Return {name without its prefix: [(labels, value)]}."""
    found = {}
    for family in text_string_to_metric_families(exposition(*fleets, after_s=after_s)):
        for sample in family.samples:
            name = sample.name.removeprefix("kerneltide_")
            found.setdefault(name, []).append((sample.labels, sample.value))
    return found


def by_label(samples, label):
    return {labels[label]: value for labels, value in samples}
