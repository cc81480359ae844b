"""What the agent costs a PyTorch job at the default budget, from paired runs.

The two runs of a pair, one under `kerneltide agent` and one not, take turns of a few steps on
one core, so that a change in the machine's speed falls on both. A pair ends when the eleventh
capture begins, so it holds ten captures and the waits that pay for them. The least interval is
set to 0, which leaves the budget alone to space the captures: the default can only cost less.

Overhead is the steps' wall time, the agent's start and its first capture included. It needs an
idle machine; the same figure in CPU time is steadier, but blind to waits. The shipper is another
process, whose CPU time is given apart: it costs a job nothing only where a core is to spare.

The job `cpu` computes on the CPU. The job `device` runs the same operators on tiny tensors and
then waits for a simulated device, so that, as with a GPU, its tensors are not on the host's heap.

    python -m benchmarks.overhead [--job device]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measuring import CACHE, KERNELTIDE, Verdicts, compile_sources, spread
from kerneltide.events.batch import Batch
from kerneltide.log.location import LogLocation
from kerneltide.log.scan import all_partitions
from kerneltide.wire.codec import decode
from tests.support.logs import read_partition

JOB = Path(__file__).with_name("overhead_job.py")
TURN_STEPS = 10
MAX_GAP_STEPS = 20_000
#: Both runs keep freed memory, as a GPU's allocator does. Otherwise the page faults of a step
#: depend on the heap's chance layout, and two runs differ by more than the whole budget.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
#: Student's t at 97.5%, by degrees of freedom from 1.
T_975 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14)
SHARES = {
    "overhead": "overhead",
    "cpu_overhead": "the same in CPU time",
    "in_captures": "of it in captures",
    "residual": "slowdown between captures",
}


@dataclass
class Run:
    process: subprocess.Popen
    wall_ns: list[int] = field(default_factory=list)
    cpu_ns: list[int] = field(default_factory=list)
    profiled: list[bool] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    capture_starts: list[int] = field(default_factory=list)
    #: What its threads used during the other run's turns. It is charged in full.
    idle_cpu_ns: int = 0

    def take_turn(self, steps: int) -> int:
        print(steps, file=self.process.stdin, flush=True)
        turn = json.loads(self.process.stdout.readline())
        self.idle_cpu_ns += turn["idle_cpu_ns"]
        for wall_ns, cpu_ns, profiled, loss in turn["steps"]:
            self.cpu_ns.append(cpu_ns)
            self.wall_ns.append(wall_ns)
            if profiled and not any(self.profiled[-1:]):
                self.capture_starts.append(len(self.profiled))
            self.profiled.append(profiled)
            self.losses.append(loss)
        return len(turn["steps"])


def start(command: list[str], log: Path) -> Run:
    env, pipe = os.environ | STEADY_HEAP, subprocess.PIPE
    with log.open("ab") as errors:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=errors, env=env, text=True
        )
    return Run(process)


def run_pair(job: list[str], captures: int, folder: Path) -> dict[str, float]:
    log = folder / "stderr"
    options = ["--min-interval", "0", "--data", str(folder), "--spool", str(folder)]
    launcher = [*KERNELTIDE, "agent", *options, "--"]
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
    while len(watched.capture_starts) <= captures:
        plain.take_turn(watched.take_turn(TURN_STEPS))
        if len(watched.wall_ns) > max(watched.capture_starts, default=0) + MAX_GAP_STEPS:
            sys.exit(f"the agent takes no more captures:\n{log.read_text()}")
    shipper_cpu_s = children_cpu_s(watched.process.pid)
    for run in runs:
        run.process.communicate()
    others = {"delivered": delivered(folder), "shipper_cpu_s": shipper_cpu_s}
    return measure(watched, plain, captures) | others


def children_cpu_s(pid: int) -> float:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    stats = [Path(f"/proc/{child}/stat") for path in lists for child in path.read_text().split()]
    ticks = (int(n) for stat in stats for n in stat.read_text().rpartition(")")[2].split()[11:13])
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def measure(watched: Run, plain: Run, captures: int) -> dict[str, float]:
    first, end = watched.capture_starts[0], watched.capture_starts[captures]
    with_ns, without_ns = (sum(run.wall_ns[:end]) + run.idle_cpu_ns for run in (watched, plain))
    cpu_with_ns, cpu_without_ns = (sum(r.cpu_ns[:end]) + r.idle_cpu_ns for r in (watched, plain))
    step_ns = statistics.median(plain.wall_ns)
    between = [step for step in range(first, end) if not watched.profiled[step]]
    during = [step for step in range(end) if watched.profiled[step]]
    pauses_ns = [watched.wall_ns[step] - step_ns for step in during]
    # Sums, since a median would hide a stall that comes now and then.
    slowed_ns, usual_ns = (sum(run.wall_ns[step] for step in between) for run in (watched, plain))
    return {
        "overhead": with_ns / without_ns - 1,
        "cpu_overhead": cpu_with_ns / cpu_without_ns - 1,
        "in_captures": sum(watched.wall_ns[step] - step_ns for step in during) / without_ns,
        "residual": slowed_ns / usual_ns - 1,
        "longest_pause_ms": max(*pauses_ns, watched.wall_ns[0] - plain.wall_ns[0]) / 1e6,
        "step_ms": step_ns / 1e6,
        "run_s": with_ns / 1e9,
        "same_losses": watched.losses == plain.losses,
    }


def delivered(folder: Path) -> int:
    with closing(LogLocation(data=str(folder)).open()) as log:
        records = (r for p in all_partitions(log, "cpu") for r in read_partition(log, p))
        messages = [decode(record.value) for record in records]
        infos = [message.capture for message in messages if isinstance(message, Batch)]
    return len({info.id for info in infos if info.cpu_events})


def interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and the ends of its 95% confidence interval."""
    mean, t = statistics.mean(values), T_975[min(len(values) - 1, len(T_975)) - 1]
    half = t * statistics.stdev(values) / len(values) ** 0.5
    return mean, mean - half, mean + half


def report(pairs: list[dict[str, float]], captures: int) -> int:
    column = {name: [pair[name] for pair in pairs] for name in pairs[0]}
    print(f"{len(pairs)} pairs of runs, each with {captures} captures")
    print(f"  run: {spread(column['run_s'], ' s')}; step: {spread(column['step_ms'], ' ms')}")
    for name, title in SHARES.items():
        print(
            "  {}: {:+.2%} (95% interval {:+.2%} to {:+.2%})".format(title, *interval(column[name]))
        )
    print(f"  longest pause: {max(column['longest_pause_ms']):.1f} ms")
    print(
        f"  the shipper, beside the job: {spread(column['shipper_cpu_s'], ' s')} of CPU in a pair"
    )
    mean, _, upper = interval(column["overhead"])
    verdicts = Verdicts()
    verdicts.at_most("overhead", [100 * mean], 1, "%")
    verdicts.at_most("upper end of its interval", [100 * upper], 1, "%")
    verdicts.at_most("pairs whose losses differ in a bit", [column["same_losses"].count(0)], 0, "")
    verdicts.at_least("fewest captures delivered", [min(column["delivered"])], captures, "")
    return verdicts.status


def torch_python() -> str:
    """Where the tests find PyTorch."""
    cached = CACHE.parent / "envs/torch/bin/python"
    if found := os.environ.get("KT_TEST_TORCH_PYTHON") or (cached.exists() and str(cached)):
        return found
    sys.exit("PyTorch is missing: run scripts/install-tools.sh, or give --torch-python")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch-python", help="a Python with PyTorch; by default the tests' own")
    parser.add_argument("--job", choices=("cpu", "device"), default="cpu")
    parser.add_argument("--minutes", type=float, default=6, help="run the pairs that fit, or two")
    parser.add_argument("--captures", type=int, default=10)
    arguments = parser.parse_args()
    job = [arguments.torch_python or torch_python(), str(JOB), arguments.job]
    compile_sources()
    pairs: list[dict[str, float]] = []
    began_s = time.monotonic()
    limit_s = 60 * arguments.minutes
    while len(pairs) < 2 or (time.monotonic() - began_s) * (1 + 1 / len(pairs)) < limit_s:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            pairs.append(run_pair(job, arguments.captures, Path(folder)))
        print(json.dumps({k: round(v, 5) for k, v in pairs[-1].items()}), file=sys.stderr)
    if arguments.job == "device":
        print("The device is simulated.")
    return report(pairs, arguments.captures)


if __name__ == "__main__":
    sys.exit(main())
