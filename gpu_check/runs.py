"""Starts the jobs, with and without the agent, and collects what a scenario has to say."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kerneltide.agent.doctor.trial import Trial, own_environment

KERNELTIDE = (sys.executable, "-m", "kerneltide")
_JOBS = Path(__file__).with_name("jobs.py")

#: What a job wrote to job.json; jobs.py has the keys.
Seen = dict[str, Any]


class Stopped(Exception):
    """A scenario cannot go on. The text says why."""


@dataclass
class Outcome:
    title: str
    figures: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def require(self, met: object, fault: str) -> None:
        if not met:
            self.faults.append(fault)


@dataclass(frozen=True)
class Site:
    """Where and how the scenarios run."""

    python: str
    device: str
    #: The short form, for CI.
    quick: bool
    scratch: Path
    output: Path
    #: By `time.monotonic`, when the scenarios that are running now must give up.
    deadline_s: float = 0.0

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def folder(self, name: str) -> Path:
        (self.scratch / name).mkdir(exist_ok=True)
        return self.scratch / name

    def command(self, job: str) -> list[str]:
        # Inductor takes half a minute to compile for a CPU.
        return [
            self.python,
            str(_JOBS),
            job,
            self.device,
            "aot_eager" if self.quick else "inductor",
        ]

    def watched(self, job: str, options: Sequence[str]) -> Trial:
        return Trial(self.command(job), self.folder(job), options)

    def wait(self, trial: Trial, condition: Callable[[], object], what: str) -> None:
        if not trial.wait_for(condition, self.deadline_s):
            cause = "Time ran out" if time.monotonic() > self.deadline_s else "The job ended"
            count = len(trial.captures)
            raise Stopped(f"{cause} before {what}, after {count} captures. {trial.trouble()}")

    def left_s(self) -> float:
        return max(self.deadline_s - time.monotonic(), 0.0)


def finished(trial: Trial) -> Seen:
    if status := trial.finish():
        raise Stopped(f"The job ended with status {status}. {trial.trouble()}")
    return json.loads((trial.folder / "job.json").read_text())


@contextmanager
def background(command: Sequence[str], output: Path) -> Iterator[subprocess.Popen[bytes]]:
    with output.open("wb") as file:
        process = subprocess.Popen(
            command, env=own_environment(), stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def run_reference(site: Site) -> Seen:
    folder = site.folder("reference")
    with background([*site.command("reference"), str(folder)], folder / "output") as job:
        if job.wait(site.left_s()):
            last = (folder / "output").read_text(errors="replace").strip()[-300:]
            raise Stopped(f"The jobs fail even without the agent: {last}")
    return json.loads((folder / "job.json").read_text())
