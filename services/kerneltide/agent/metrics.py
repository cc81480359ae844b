"""What `agent --watch` says about itself at /metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kerneltide.agent.watch import Watcher


class WatchCollector(Collector):
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def collect(self) -> Iterator[Metric]:
        watcher, spool = self._watcher, self._watcher.spool
        files = CounterMetricFamily("kerneltide_agent_files", "Files handled.", labels=["outcome"])
        for outcome in ("shipped", "skipped", "set_aside"):
            files.add_metric([outcome], watcher.outcomes[outcome])
        yield files
        drops = CounterMetricFamily("kerneltide_agent_drops", "Captures lost.", labels=["reason"])
        for reason in ("spool_full", "bad_file"):
            drops.add_metric([reason], spool.dropped[reason])
        yield drops
        for name, text, value in (
            ("waiting_files", "Files that are unfinished or must wait.", watcher.waiting),
            ("paused_files", "Those of them whose workload is paused.", len(watcher.paused)),
            ("spool_bytes", "What the spool holds.", spool.size_bytes),
            ("spool_limit_bytes", "What the spool may hold.", spool.limit_bytes),
            ("log_up", "1 if the log took the last write.", watcher.sender.ready),
        ):
            yield GaugeMetricFamily(f"kerneltide_agent_{name}", text, value=float(value))
