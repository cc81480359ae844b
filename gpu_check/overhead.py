"""What the agent costs, from two copies of a job that take turns, one of them under the agent.

At the default settings captures are a minute or more apart, which is too long to wait for here.
So this measures the two parts of the overhead, with captures closer together: what one capture
costs, and how much slower the steps between captures are. The total follows by arithmetic.
"""

import json
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from gpu_check.runs import Outcome, Site, Stopped, background, finished
from kerneltide.agent.job.budget import HEADROOM
from kerneltide.agent.job.settings import Settings

#: Short enough for a change in the machine's speed to fall on both jobs.
_TURN_STEPS = 10
_MEASURE_S = 60
#: The steps between captures are cut into this many stretches, whose spread gives the error.
_STRETCHES = 5


class Step(NamedTuple):
    wall_ns: int
    #: The host's time to launch the step. It shows a cost that a busy GPU would hide.
    launch_ns: int
    profiled: bool


class Player:
    def __init__(self, folder: Path, asked: int) -> None:
        self._folder, self._asked, self._read_bytes = folder, asked, 0
        self.steps: list[Step] = []

    def take_turn(self, steps: int, deadline_s: float) -> int:
        os.write(self._asked, b"%d\n" % steps)
        with (self._folder / "times").open("rb") as times:
            times.seek(self._read_bytes)
            line = b""
            while not (line := line + times.readline()).endswith(b"\n"):
                if time.monotonic() > deadline_s:
                    last = (self._folder / "output").read_text(errors="replace").strip()[-300:]
                    raise Stopped(f"Time ran out after {len(self.steps)} steps. {last}")
                time.sleep(0.005)
        self._read_bytes += len(line)
        taken = [Step(*step) for step in json.loads(line)]
        self.steps += taken
        return len(taken)


@contextmanager
def _player(folder: Path) -> Iterator[Player]:
    os.mkfifo(folder / "turns")
    (folder / "times").touch()
    # For reading too, so that this does not wait for the job to open its end.
    with (folder / "turns").open("r+b", buffering=0) as asked:
        yield Player(folder, asked.fileno())


def overhead(site: Site, out: Outcome) -> None:
    alone, options = site.folder("plain"), ["--min-interval", "0", "--budget"]
    with site.watched("turns", [*options, "100%" if site.quick else "15%"]) as trial:
        with (
            _player(trial.folder) as watched,
            _player(alone) as plain,
            background([*site.command("turns"), str(alone)], alone / "output"),
        ):
            end_s = time.monotonic() + (0 if site.quick else _MEASURE_S)
            while len(_captures(watched.steps)) < 2 or time.monotonic() < end_s:
                plain.take_turn(watched.take_turn(_TURN_STEPS, site.deadline_s), site.deadline_s)
        finished(trial)
    judge_overhead(watched.steps, plain.steps, site.on_gpu, out)


def _captures(steps: Sequence[Step]) -> list[list[int]]:
    runs = groupby(range(len(steps)), lambda number: steps[number].profiled)
    return [list(numbers) for profiled, numbers in runs if profiled]


def judge_overhead(
    watched: Sequence[Step], plain: Sequence[Step], on_gpu: bool, out: Outcome
) -> None:
    captures = _captures(watched)
    between = [n for n in range(captures[0][0], len(watched)) if not watched[n].profiled]

    def slowdown(field: str, numbers: Sequence[int] = between) -> float:
        # Sums, since a median would hide a stall that comes now and then.
        ours, usual = (sum(getattr(run[n], field) for n in numbers) for run in (watched, plain))
        return ours / usual - 1

    step_ns = statistics.median(step.wall_ns for step in plain)
    costs_s = [sum(watched[n].wall_ns - step_ns for n in own) / 1e9 for own in captures]
    cost_s, residual = statistics.mean(costs_s[1:]), slowdown("wall_ns")
    size = len(between) // _STRETCHES
    stretches = [slowdown("wall_ns", between[n * size : (n + 1) * size]) for n in range(_STRETCHES)]
    error = statistics.stdev(stretches) / _STRETCHES**0.5
    total = min(cost_s / Settings.min_interval_s, Settings.budget * HEADROOM) + residual
    out.figures += [
        f"A step takes {step_ns / 1e6:.1f} ms. The first capture cost {costs_s[0]:.2f} s, and the "
        f"next {len(costs_s) - 1} cost {cost_s:.2f} s each.",
        f"The {len(between):,} steps between captures took {residual:+.2%} (standard error "
        f"{error:.2%}), and the host's time to launch them {slowdown('launch_ns'):+.1%}.",
        f"By arithmetic that is {total:+.2%} at the default settings.",
    ]
    if on_gpu:
        out.require(total <= Settings.budget, f"That is over the budget of {Settings.budget:.0%}.")
    else:
        out.figures.append("It is not judged on a CPU; `make bench` measures it there.")
