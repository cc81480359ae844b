"""What `agent --watch` and `agent --serve` say about themselves at /metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kerneltide.agent.node import NodeAgent
from kerneltide.agent.watch import Watcher


class AgentCollector(Collector):
    def __init__(self, watcher: Watcher | None, node: NodeAgent | None) -> None:
        self._watcher, self._node = watcher, node

    def collect(self) -> Iterator[Metric]:
        parts = [part for part in (self._watcher, self._node) if part]
        spools = [part.spool for part in parts]
        drops = CounterMetricFamily("kerneltide_agent_drops", "Captures lost.", labels=["reason"])
        for reason in ("spool_full", "bad_file"):
            drops.add_metric([reason], sum(spool.dropped[reason] for spool in spools))
        yield drops
        yield _gauge("spool_bytes", "What the spool holds.", sum(s.size_bytes for s in spools))
        limit_bytes = sum(spool.limit_bytes for spool in spools)
        yield _gauge("spool_limit_bytes", "What the spool may hold.", limit_bytes)
        is_up = all(part.sender.ready for part in parts)
        yield _gauge("log_up", "1 if the log took the last write.", is_up)
        if self._watcher:
            yield from _of_watcher(self._watcher)
        if self._node:
            yield _gauge("job_processes", "Processes of jobs served.", self._node.pulses.processes)


def _of_watcher(watcher: Watcher) -> Iterator[Metric]:
    files = CounterMetricFamily("kerneltide_agent_files", "Files handled.", labels=["outcome"])
    for outcome in ("shipped", "skipped", "set_aside"):
        files.add_metric([outcome], watcher.outcomes[outcome])
    yield files
    yield _gauge("waiting_files", "Files that are unfinished or must wait.", watcher.waiting)
    yield _gauge("paused_files", "Those of them whose workload is paused.", len(watcher.paused))


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"kerneltide_agent_{name}", text, value=float(value))
