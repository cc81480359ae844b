"""What the agent costs a PyTorch job at the default budget, from paired runs.

The two runs of a pair, one under `kerneltide agent` and one not, take turns of a few steps on
one core, so that a change in the machine's speed falls on both. A pair ends when the eleventh
capture begins, so it holds ten captures and the waits that pay for them. The least interval is
set to 0, which leaves the budget alone to space the captures: the default can only cost less.

    python benchmarks/overhead.py --torch-python PATH
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.log.location import LogLocation
from kerneltide.log.scan import all_partitions, read_partition
from kerneltide.wire.codec import decode

JOB = Path(__file__).with_name("overhead_job.py")
TURN_STEPS = 10
#: Student's t at 97.5%, by degrees of freedom from 1.
T_975 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14)


@dataclass
class Run:
    process: subprocess.Popen
    wall_ns: list[int] = field(default_factory=list)
    profiled: list[bool] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    #: What its threads used during the other run's turns. It is charged in full.
    idle_cpu_ns: int = 0

    def take_turn(self, steps: int) -> int:
        print(steps, file=self.process.stdin, flush=True)
        turn = json.loads(self.process.stdout.readline())
        self.idle_cpu_ns += turn["idle_cpu_ns"]
        for wall_ns, profiled, loss in turn["steps"]:
            self.wall_ns.append(wall_ns)
            self.profiled.append(profiled)
            self.losses.append(loss)
        return len(turn["steps"])

    def capture_starts(self) -> list[int]:
        flags = self.profiled
        return [step for step in range(1, len(flags)) if flags[step] and not flags[step - 1]]


def start(command: list[str], log: Path) -> Run:
    with log.open("ab") as errors:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
        )
    return Run(process)


def run_pair(python: str, captures: int, folder: Path) -> dict[str, float]:
    job, log = [python, str(JOB)], folder / "stderr"
    options = ["--min-interval", "0", "--data", str(folder), "--spool", str(folder)]
    launcher = [sys.executable, "-m", "kerneltide", "agent", *options, "--"]
    runs = watched, plain = start([*launcher, *job], log), start(job, log)
    cores = sorted(os.sched_getaffinity(0))
    for run in runs:
        if run.process.stdout.readline() != "ready\n":
            sys.exit(f"the job did not start:\n{log.read_text()}")
    watched.take_turn(1)
    plain.take_turn(1)
    # Only the training threads, and only now: the shipper inherits from the agent's thread.
    for run in runs:
        os.sched_setaffinity(run.process.pid, cores[-1:])
    while len(watched.capture_starts()) <= captures:
        plain.take_turn(watched.take_turn(TURN_STEPS))
        if len(watched.wall_ns) > 1000 and not any(watched.profiled):
            sys.exit(f"the agent took no capture:\n{log.read_text()}")
    for run in runs:
        run.process.communicate()
    return measure(watched, plain, captures) | {"delivered": delivered(folder)}


def measure(watched: Run, plain: Run, captures: int) -> dict[str, float]:
    first, end = watched.capture_starts()[0], watched.capture_starts()[captures]
    with_ns, without_ns = (sum(run.wall_ns[:end]) + run.idle_cpu_ns for run in (watched, plain))
    step_ns = statistics.median(plain.wall_ns)
    between = [step for step in range(first, end) if not watched.profiled[step]]
    during = [step for step in range(end) if watched.profiled[step]]
    ratios = [watched.wall_ns[step] / plain.wall_ns[step] for step in between]
    return {
        "overhead": with_ns / without_ns - 1,
        "in_captures": sum(watched.wall_ns[step] - step_ns for step in during) / without_ns,
        "residual": statistics.median(ratios) - 1,
        "longest_pause_ms": (max(watched.wall_ns[step] for step in during) - step_ns) / 1e6,
        "step_ms": step_ns / 1e6,
        "run_s": with_ns / 1e9,
        "same_losses": watched.losses == plain.losses,
    }


def delivered(folder: Path) -> int:
    with closing(LogLocation(data=str(folder)).open()) as log:
        records = (r for p in all_partitions(log, "cpu") for r in read_partition(log, p))
        infos = [decode(record.value).capture for record in records]
    return len({info.id for info in infos if info.cpu_events})


def interval(values: list[float]) -> str:
    mean = statistics.mean(values)
    if len(values) < 2:
        return f"{mean:+.2%} (one pair: no interval)"
    t = T_975[min(len(values) - 1, len(T_975)) - 1]
    half = t * statistics.stdev(values) / len(values) ** 0.5
    return f"{mean:+.2%} (95% interval {mean - half:+.2%} to {mean + half:+.2%})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--captures", type=int, default=10)
    arguments = parser.parse_args()
    pairs = []
    for _ in range(arguments.pairs):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            pairs.append(run_pair(arguments.torch_python, arguments.captures, Path(folder)))
        print(json.dumps({k: round(v, 5) for k, v in pairs[-1].items()}), file=sys.stderr)
    column = {name: [pair[name] for pair in pairs] for name in pairs[0]}
    print(f"{len(pairs)} pairs of {arguments.captures} captures;", end=" ")
    print(f"runs of {statistics.mean(column['run_s']):.0f} s,", end=" ")
    print(f"steps of {statistics.mean(column['step_ms']):.1f} ms")
    print(f"overhead:                  {interval(column['overhead'])}")
    print(f"  of it in captures:       {interval(column['in_captures'])}")
    print(f"slowdown between captures: {interval(column['residual'])}")
    print(f"longest pause:             {max(column['longest_pause_ms']):.1f} ms")
    print(f"losses bit-identical:      {all(column['same_losses'])}")
    sound = all(column["same_losses"]) and min(column["delivered"]) >= arguments.captures
    print(f"captures delivered:        at least {min(column['delivered'])} in each run")
    return 0 if sound and statistics.mean(column["overhead"]) <= 0.01 else 1


if __name__ == "__main__":
    sys.exit(main())
