"""Series, scrape time and snapshot size of a simulated fleet, beside prometheus-client's writer.

python -m benchmarks.fleet_scale [--gpus 10000] [--job-gpus 64]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest

from benchmarks.series import Series
from kerneltide.demo.job import DemoJob
from kerneltide.fleet.catalog import METRICS
from kerneltide.fleet.config import FleetConfig, MetricsConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.metrics import exposition, scrape
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.simulator.summary import summarize


def simulated_fleet(gpus: int, job_gpus: int, rounds: int) -> Fleet:
    (window,) = link(DemoJob(ranks=2).round(0)[0], LinkerConfig())
    base, fleet = summarize(window), Fleet(FleetConfig(metrics=MetricsConfig(max_workloads=gpus)))
    jobs = [Series(base, at, workload=f"job-{at}") for at in range(0, gpus, job_gpus)]
    for index in range(rounds):
        for gpu in range(gpus):
            summary = jobs[gpu // job_gpus].capture(index, gpu % job_gpus, host=f"node-{gpu // 8}")
            fleet.add(summary, summary.capture.end_ns // 10**6)
    return fleet


@dataclass
class LibraryCollector:
    """The peer: the same samples, as prometheus-client takes them."""

    fleet: Fleet

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for key, rows in scrape([self.fleet], 0).items():
            name, kind, labels, text = METRICS[key]
            shared = METRICS[key].family.removesuffix("_total")
            family = families.setdefault(shared, Metric(shared, text, kind))
            for _, values, value in rows:
                family.add_sample(name, dict(zip(labels, values, strict=True)), value)
        yield from families.values()


def timed(work: Callable[[], bytes]) -> tuple[bytes, float]:
    started_s = time.process_time()
    return work(), time.process_time() - started_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--job-gpus", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3, help="3 gives a GPU all its series")
    options = parser.parse_args()
    fleet = simulated_fleet(options.gpus, options.job_gpus, options.rounds)
    text, ours_s = timed(lambda: exposition([fleet], 0))
    _, theirs_s = timed(lambda: generate_latest(LibraryCollector(fleet)))
    snapshot, snapshot_s = timed(fleet.snapshot)
    lines = [line for line in text.splitlines() if not line.startswith(b"#")]
    print(f"{options.gpus:,} GPUs in jobs of {options.job_gpus}: {len(lines):,} series")
    print(lines[-1].decode())
    print(f"scrape: {ours_s:.2f} s of CPU time; through prometheus-client {theirs_s:.2f} s")
    print(f"snapshot: {len(snapshot) / 1e6:.1f} MB in {snapshot_s:.2f} s")


if __name__ == "__main__":
    main()
