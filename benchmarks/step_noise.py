"""False alerts about steps in a simulated week, with the noise of real runs.

python -m benchmarks.step_noise               # The week, with the runs in step_noise.npz.
python -m benchmarks.step_noise --record 30   # Adds a run of so many minutes to that file.

Each workload's steps are blocks of a real run, 20 minutes on average, so they wander as it did.
Only the lead's steps are judged, so only its pulses are sent. No capture is, and so none can hold
a critical alert back.
"""

import argparse
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.drift import workload_sizes
from benchmarks.measuring import CACHE, Verdicts
from kerneltide.analysis.backtest import backtest
from kerneltide.columns.table import Array
from kerneltide.demo.pulses import PulseJob
from kerneltide.events.capture import StepTimes
from kerneltide.events.pulse import Pulse, StackTimes
from kerneltide.fleet.config import FleetConfig

RUNS = Path(__file__).with_suffix(".npz")
JOB = RUNS.with_name("step_noise_job.py")
#: The steps of the real runs take about 0.1 s. Longer ones have the same noise, step for step.
_STEP_S = (0.1, 0.3, 1.0)
_BLOCK_STEPS = 6_000, 18_000
_PULSE_NS = 5 * 10**9


def real_runs() -> list[Array]:
    """Each step's wall time over its run's median."""
    with np.load(RUNS) as runs:
        return [runs[name] / np.median(runs[name]) for name in runs.files]


def record(minutes: float) -> None:
    command = [CACHE.parent / "envs/torch/bin/python", JOB, str(minutes * 60)]
    walls_us = np.array(subprocess.check_output(command, text=True).split(), np.int32)
    earlier = list(np.load(RUNS).values()) if RUNS.exists() else []
    np.savez_compressed(RUNS, *earlier, walls_us)


def noisy_steps(run: Array, steps: int, random: np.random.Generator) -> Array:
    blocks, count = [], 0
    while count < steps:
        length = min(random.integers(*_BLOCK_STEPS), len(run))
        first = random.integers(len(run) - length + 1)
        blocks.append(run[first : first + length])
        count += length
    return np.concatenate(blocks)[:steps]


def pulses(name: str, ranks: int, walls_ns: Array) -> Iterator[Pulse]:
    (first,) = PulseJob(name, ranks=1).run(_PULSE_NS / 1e9)
    lead, ends_ns, nothing = first.ranks[0], walls_ns.cumsum(), StackTimes.of()
    done = ends_ns.searchsorted(np.arange(0, ends_ns[-1], _PULSE_NS), "right").tolist()
    for number, (before, after) in enumerate(pairwise(done)):
        end_ns = lead.began_ns + (number + 1) * _PULSE_NS
        own = replace(
            lead,
            number=number,
            world_size=ranks,
            start_ns=end_ns - _PULSE_NS,
            end_ns=end_ns,
            last_step_ns=lead.began_ns + int(ends_ns[max(after - 1, 0)]),
            steps=after,
            step_times=StepTimes(
                before, tuple(walls_ns[before:after].tolist()), (False,) * (after - before)
            ),
        )
        yield replace(first, time_ns=end_ns, ranks=(own,), stacks=nothing)


def false_alerts(runs: list[Array], gpus: int, days: float) -> list[Counter[str]]:
    """For each run, its workloads and their alerts by severity."""
    raised: list[Counter[str]] = [Counter() for _ in runs]
    for number, ranks in enumerate(workload_sizes(gpus)):
        step_s, run = _STEP_S[number // len(runs) % len(_STEP_S)], runs[number % len(runs)]
        noise = noisy_steps(run, round(days * 86_400 / step_s), np.random.default_rng(number))
        walls_ns = (noise * step_s * 1e9).astype(np.int64)
        found = backtest(pulses(f"job-{number}", ranks, walls_ns), FleetConfig()).alerts
        raised[number % len(runs)].update(["workloads", *(each.severity for each in found)])
    return raised


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--record", type=float, metavar="MINUTES")
    parser.add_argument("--gpus", type=int, default=2_000)
    parser.add_argument("--days", type=float, default=7)
    options, verdicts = parser.parse_args(), Verdicts()
    if options.record:
        record(options.record)
        return 0
    runs = real_runs()
    raised = false_alerts(runs, options.gpus, options.days)
    for run, own in zip(runs, raised, strict=True):
        minutes = run[: len(run) // 600 * 600].reshape(-1, 600).mean(axis=1)
        print(
            f"A run of {len(run):,} steps, which differ by {run.std():.1%}. "
            f"Means of 600 steps are {minutes.min():.2f} to {minutes.max():.2f} times its median."
            f"\n  {own['workloads']} workloads: {own['page']} critical, {own['notice']} notices"
        )
    verdicts.at_most("false critical alerts", [sum(own["page"] for own in raised)], 1, "")
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
