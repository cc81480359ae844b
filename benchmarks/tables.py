"""The memory of a Parquet export, and the time of a query over a large one.

python -m benchmarks.tables [--events N]

The captures for the export are simulated. Those for the query are one real trace's rows, repeated
under other ids, times and durations by the export's own writer.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.measuring import KERNELTIDE, Verdicts, compile_sources, run, spread
from kerneltide.analysis.result import CaptureResult, Options
from kerneltide.analysis.sources import Loader
from kerneltide.demo.job import DemoJob
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.tables import dataset, parquet
from kerneltide.tables.arrays import Arrow, numbers, words
from kerneltide.tables.staging import Staging
from tests.support.recordings import new_log, publish
from tests.support.tools import ROOT

TRACE = ROOT.parent / "shared/traces/kineto/h100-owlv2.json.gz"
TOP_KERNELS = """
SELECT name, count(*) AS calls, sum(dur_ns) AS ns, sum(count(*)) OVER () AS events
FROM gpu_events GROUP BY name ORDER BY ns DESC LIMIT 10"""
_HOUR_NS = 3_600 * 10**9


def export_peak_mb(folder: Path, rounds: int) -> float:
    job = DemoJob(ranks=2, layers=8, steps=6, interval_ns=_HOUR_NS // 10)
    with closing(new_log(folder / "log")) as log:
        for index in range(rounds):
            publish(log, *job.round(index), rows=65_536)
    where = ["--data", folder / "log", "--output", folder / "out"]
    done = run([*KERNELTIDE, "export", *where, "--format", "parquet"])
    events = rounds * sum(capture.info.events for capture in job.round(0))
    print(f"  {2 * rounds} captures, {events:,} events: {done.peak_mb:.0f} MB, {done.cpu_s:.1f} s")
    return done.peak_mb


class Repeated:
    """Stands in for the staging, with the same GPU events for every capture."""

    def __init__(self, events: Arrow) -> None:
        self._events, self._random = events, np.random.default_rng(0)

    def rows(self, capture: CaptureResult) -> Iterator[tuple[str, Arrow]]:
        table, size = self._events, len(self._events)
        noisy_ns = table["dur_ns"].to_numpy() * self._random.lognormal(0, 0.02, size)
        changed = {
            "capture_id": words([capture.info.id], np.zeros(size, np.int64)),
            "start_ns": numbers(table["start_ns"].to_numpy() + capture.info.start_ns),
            "dur_ns": numbers(noisy_ns.astype(np.int64)),
        }
        for name, column in changed.items():
            table = table.set_column(table.schema.get_field_index(name), name, column)
        yield "gpu_events", table


def write_large(folder: Path, events: int) -> None:
    """Ten workloads, each with a capture every 20 minutes."""
    (work := folder / "work").mkdir()
    staging = Staging(work)
    (capture,) = staging.read(Loader([TRACE], Options()))
    (table,) = (rows for name, rows in staging.rows(capture) if name == "gpu_events")
    partitions: dict[Path, list[CaptureResult]] = {}
    for number in range(-(-events // len(table))):
        source, start_ns = Source(f"job-{number % 10}"), number // 10 * _HOUR_NS // 3
        info = CaptureInfo(source=source, content_hash=str(number), start_ns=start_ns)
        partitions.setdefault(dataset.partition_of(info), []).append(CaptureResult(info, ""))
    dataset.mark(folder)
    repeated = Repeated(table)
    for partition, captures in partitions.items():
        parquet.write_part(repeated.rows, captures, folder, partition, work)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--events", type=int, default=50_000_000)
    wanted, verdicts = parser.parse_args().events, Verdicts()
    compile_sources()
    with tempfile.TemporaryDirectory() as name:
        few, many = (export_peak_mb(Path(name, str(rounds)), rounds) for rounds in (25, 250))
        verdicts.at_most("peak memory for ten times the captures", [many / few], 1.1)
        (large := Path(name, "large")).mkdir()
        write_large(large, wanted)
        runs = [run([*KERNELTIDE, "sql", TOP_KERNELS, large, "--format", "json"]) for _ in range(3)]
        events, files = json.loads(runs[0].output)[0]["events"], dataset.parts(large, "gpu_events")
        size_mb = sum(path.stat().st_size for path in files) / 1e6
        print(f"  {events:,} events in {len(files)} files of {size_mb:,.0f} MB in all")
        print(f"  CPU time of the query: {spread([each.cpu_s for each in runs], ' s')}")
        verdicts.at_most("the whole top-kernels command", [each.wall_s for each in runs], 5, " s")
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
