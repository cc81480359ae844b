"""How much drift the detector finds and how quiet it is, on simulated series of real captures.

python -m benchmarks.drift power --traces ../shared/traces
python -m benchmarks.drift quiet --traces ../shared/traces
python -m benchmarks.drift steps --traces ../shared/traces
python -m benchmarks.drift week --traces ../shared/traces
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.series import (
    Noise,
    Series,
    kernel_shares,
    resampled,
    respelled,
    rows_of,
    step_samples,
    trace_summary,
)
from kerneltide.analysis.backtest import backtest
from kerneltide.base.names import stem
from kerneltide.events.summary import Summary
from kerneltide.events.vendors import Work
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet

TRACES = ("h100-bert", "h100-qwen", "h100-owlv2", "mi300-bert", "mi300-qwen", "vllm-decode")
STEPPED_TRACES = ("jobs/diff/control", "jobs/diff/test", "kineto/ns-resolution", "kineto/nccl")
BASELINE = 20


class PlainThreshold:
    """The peer: alerts when a kernel's mean duration is 3% over that of the first captures."""

    def __init__(self) -> None:
        self._first: list[dict[str, float]] = []
        self._usual: dict[str, float] = {}
        self._over: set[str] = set()

    def add(self, summary: Summary) -> set[str]:
        """Return the kernels that have just gone over."""
        table = summary.kernels
        counts = np.bincount(table.name, table.count * (table.work == Work.COMPUTATION))
        totals = np.bincount(table.name, table.total_ns)
        means = {table.strings[i]: totals[i] / counts[i] for i in np.flatnonzero(counts)}
        if len(self._first) < BASELINE:
            self._first.append(means)
            if len(self._first) == BASELINE:
                self._usual = {
                    n: np.mean([m.get(n, v) for m in self._first]) for n, v in means.items()
                }
            return set()
        over = {name for name, mean in means.items() if mean > 1.03 * self._usual.get(name, mean)}
        new, self._over = over - self._over, over
        return new


@dataclass
class Fault:
    """`inject` makes the n-th faulty capture, from 1. An alert must come within `within`."""

    title: str
    noise: float
    within: int
    inject: Callable[[Series, str, int], Summary]
    by_operator: bool = False


def step(series: Series, kernel: str, nth: int) -> Summary:
    slowed = rows_of(series.base.kernels, kernel)
    return series.capture(BASELINE + nth - 1, factors=np.where(slowed, 1.05, 1))


def creep(series: Series, kernel: str, nth: int) -> Summary:
    slowed = rows_of(series.base.kernels, kernel)
    return series.capture(BASELINE + nth - 1, factors=np.where(slowed, 1 + nth / 1000, 1))


def replacement(series: Series, kernel: str, nth: int) -> Summary:
    """Another kernel takes its place, and makes its main operator 10% slower."""
    table = series.base.kernels
    slowed = rows_of(table, kernel)
    in_op = table.op == table.strings.index(main_operator(series.base, kernel))
    factor = 1 + 0.1 * table.total_ns[in_op].sum() / table.total_ns[in_op & slowed].sum()
    renamed = respelled(table, "name", slowed, "_v2")
    return series.capture(BASELINE + nth - 1, factors=np.where(slowed, factor, 1), table=renamed)


def main_operator(base: Summary, kernel: str) -> str:
    table = base.kernels
    time_ns = table.total_ns * (rows_of(table, kernel) & (table.op != 0))
    return table.strings[np.bincount(table.op, time_ns).argmax()]


FAULTS = (
    Fault("5% step, 1% noise, within 3", 0.01, 3, step),
    Fault("5% step, 2% noise, within 12", 0.02, 12, step),
    Fault("0.1% creep, 2% noise, before 10%", 0.02, 99, creep),
    Fault("replaced kernel, 2% noise, within 12", 0.02, 12, replacement, by_operator=True),
)


def trials(base: Summary, fault: Fault, count: int) -> Iterator[tuple[int, int]]:
    """Yield the captures that the detector and the plain threshold each took; 0 for a miss."""
    kernels = [name for name, share in kernel_shares(base).items() if share >= 0.01]
    if fault.by_operator:
        kernels = [name for name in kernels if main_operator(base, name)]
    for trial in range(count if kernels else 0):
        kernel, seed = kernels[trial % len(kernels)], trial + base.capture.gpu_events * 1_000
        wanted = stem(main_operator(base, kernel) if fault.by_operator else kernel)
        series = Series(base, seed, Noise(kernel=fault.noise))
        fleet, plain = Fleet(counting=False), PlainThreshold()
        for summary in series.captures(range(BASELINE)):
            fleet.add(summary, summary.capture.end_ns // 10**6)
            plain.add(summary)
        incidents = fleet.state.workloads[series.workload].detection.incidents
        ours = theirs = 0
        for nth in range(1, fault.within + 1):
            summary = fault.inject(series, kernel, nth)
            theirs = theirs or nth * any(stem(name) == wanted for name in plain.add(summary))
            if not ours:
                fleet.add(summary, summary.capture.end_ns // 10**6)
                ours = nth * any(stem(found.name) == wanted for found in incidents.firing(0))
            if ours and theirs:
                break
        yield ours, theirs


def power(bases: dict[str, Summary], count: int) -> None:
    """The faults that are always found get a fifth of the trials."""
    print("| Fault | Trace | Found | Median captures | Plain threshold |\n|---|---|--:|--:|--:|")
    for fault in FAULTS:
        for name, base in bases.items():
            if results := list(trials(base, fault, count if fault.inject is step else count // 5)):
                ours, theirs = np.array(results).T
                delay = np.median(ours[ours > 0]) if ours.any() else np.nan
                found = f"{np.mean(ours > 0):.1%} | {delay:.0f} | {np.mean(theirs > 0):.1%}"
                print(f"| {fault.title} | {name} | {found} |", flush=True)


def false_alerts(base: Summary, noise: Noise, seed: int, captures: int) -> tuple[int, int]:
    summaries = list(Series(base, seed, noise).captures(range(captures)))
    plain = PlainThreshold()
    theirs = sum(len(plain.add(summary)) for summary in summaries)
    return len(backtest(summaries, FleetConfig()).alerts), theirs


def quiet(bases: dict[str, Summary], count: int) -> None:
    """Short series, since false alerts are likeliest while the noise is least well known."""
    print("| Noise | Captures | False alerts per 1,000 | Plain threshold |\n|---|--:|--:|--:|")
    length = 120
    for noise in (Noise(kernel=0.01), Noise(kernel=0.02), Noise(kernel=0.02, common=0.02)):
        runs = [(base, seed) for base in bases.values() for seed in range(count)]
        counts = [false_alerts(base, noise, at, length) for at, (base, _) in enumerate(runs)]
        tested = len(runs) * (length - BASELINE)
        ours, theirs = np.sum(counts, axis=0) * 1000 / tested
        title = f"{noise.kernel:.0%}" + f" and {noise.common:.0%} in common" * bool(noise.common)
        print(f"| {title} | {tested:,} | {ours:.2f} | {theirs:,.0f} |", flush=True)


def real_steps(traces: Path, count: int) -> None:
    print("| Steps in a capture | Series of 60 | With an alert | Pages |\n|--:|--:|--:|--:|")
    for steps in (1, 2):
        samples = [step_samples(traces / f"{name}.json.gz", steps) for name in STEPPED_TRACES]
        series = (resampled(*sample, seed, 60) for sample in samples for seed in range(count))
        found = [backtest(summaries, FleetConfig()).alerts for summaries in series]
        pages = sum(alert.severity == "page" for alerts in found for alert in alerts)
        print(f"| {steps} | {len(found)} | {sum(map(bool, found))} | {pages} |", flush=True)


def workload_sizes(gpus: int) -> list[int]:
    sizes: list[int] = []
    while sum(sizes) < gpus:
        sizes.append(min((1, 8, 64, 8, 512, 8, 128, 1)[len(sizes) % 8], gpus - sum(sizes)))
    return sizes


def healthy_fleet(
    bases: list[Summary], gpus: int, rounds: int, interval_s: int
) -> Iterator[Summary]:
    """Workloads of 1 to 512 GPUs, with 1% or 2% noise; healthy GPUs differ by 0.5%."""
    jobs, random = [], np.random.default_rng(0)
    for number, size in enumerate(workload_sizes(gpus)):
        noise = Noise(kernel=(0.01, 0.02, 0.02)[number % 3], common=0.005)
        base = bases[number % len(bases)]
        series = Series(base, number, noise, f"job-{number}", interval_s * 10**9)
        jobs.append((series, random.lognormal(0, 0.005, size)))
    for index in range(rounds):
        for series, speeds in jobs:
            yield from (series.capture(index, rank, speed) for rank, speed in enumerate(speeds))


def week(bases: dict[str, Summary], gpus: int, interval_s: int, days: int) -> None:
    print("| Day | Summaries | False pages | False notices | CPU ms each |\n|--:|--:|--:|--:|--:|")
    started_s, daily = time.process_time(), 86_400 // interval_s
    fleet = Fleet(counting=False)
    summaries = healthy_fleet(list(bases.values()), gpus, daily * days, interval_s)
    for count, summary in enumerate(summaries, 1):
        fleet.add(summary, summary.capture.end_ns // 10**6)
        if count % (daily * gpus) == 0:
            incidents = [
                workload.detection.incidents for workload in fleet.state.workloads.values()
            ]
            raised = Counter(
                f.severity for held in incidents for f in held.resolved + held.firing(0)
            )
            each_ms = (time.process_time() - started_s) / count * 1000
            counts = f"{count:,} | {raised['page']} | {raised['notice']}"
            print(f"| {count // (daily * gpus)} | {counts} | {each_ms:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("power", "quiet", "steps", "week"))
    parser.add_argument("--traces", type=Path, default=Path("../shared/traces"))
    parser.add_argument("--trials", type=int, default=200, help="for each trace and line")
    parser.add_argument("--gpus", type=int, default=2_000)
    parser.add_argument("--interval", type=int, default=3_600, help="seconds between captures")
    parser.add_argument("--days", type=int, default=7)
    options = parser.parse_args()
    if options.what == "steps":
        real_steps(options.traces, options.trials)
        return
    bases = {name: trace_summary(options.traces / f"kineto/{name}.json.gz") for name in TRACES}
    if options.what == "week":
        week(bases, options.gpus, options.interval, options.days)
    else:
        (power if options.what == "power" else quiet)(bases, options.trials)


if __name__ == "__main__":
    main()
