"""Runs jobs together under the agent, with default options, beside the services."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.incidents.cases import CASES, FAILING, FAILURES, JOBS

KERNELTIDE = [sys.executable, "-m", "kerneltide"]
#: PyTorch's import keeps a core busy for seconds, so jobs start one after another.
_STAGGER_S = 4
_QUIET = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def record(names: list[str], python: Path, folder: Path, healthy_s: float, faulty_s: float) -> None:
    """Write NAME.avro and NAME.log for each job."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        log = ["--data", f"{scratch}/log"]

        def start(name: str, *arguments: object) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                [*KERNELTIDE, *map(str, arguments)],
                stdout=stack.enter_context((folder / f"{name}.log").open("w")),
                stderr=subprocess.STDOUT,
                cwd=JOBS.parent,
                env=os.environ | _QUIET | {"TMPDIR": scratch},
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        start("services", "run", *log, "--port", 0)
        jobs = []
        for name in names:
            time.sleep(_STAGGER_S)
            job = [python, (FAILING if name in FAILURES else JOBS).name, name, healthy_s, faulty_s]
            options = ["--workload", name, "--host", "node", *(CASES | FAILURES)[name].options]
            jobs.append(start(name, "agent", *log, *options, "--", *job))
        if "paused" in names:
            time.sleep(healthy_s / 4)
            start("pausing", "capture", *log, "--workload", "paused", "--pause").wait()
        for job in jobs:
            job.wait()
        for name in names:
            output = ["--workload", name, "--output", folder / f"{name}.avro"]
            subprocess.run([*KERNELTIDE, "record", *log, *output], check=True)
