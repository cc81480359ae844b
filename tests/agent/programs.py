"""Runs the programs of jobs/programs.py with and without the agent, and compares the two runs."""

import json
import os
import shutil
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from kerneltide.log.location import LogLocation
from kerneltide.log.topics import TopicsConfig
from tests.agent.helpers import JOBS, reports, traces
from tests.support import tools
from tests.support.processes import KERNELTIDE, Process, checkout_env, run
from tests.support.waiting import wait_until

SCRIPT = JOBS / "programs.py"
#: Names the environment for the full forms: frameworks, frameworks_oldest or frameworks_newest.
FULL = os.environ.get("KT_FULL_FRAMEWORKS", "")
STEPPED = (
    *("trainer", "lightning", "accelerate", "fsdp", "fully_shard", "deepspeed"),
    *("train_compiled", "train_compiled_in_place", "train_compiled_optimizer"),
    *("train_compiled_step", "optimizer_in_backward"),
)
TIMED = (
    *("generate", "serve_compiled", "serve_compiled_in_place", "serve_compiled_function"),
    *("checkpointing", "stops_calling_modules"),
)
#: What PyTorch 2.0 cannot run, with or without the agent.
NOT_IN_OLDEST = {
    "fsdp": "its FSDP needs a GPU",
    "fully_shard": "it has no fully_shard",
    "train_compiled_in_place": "it has no Module.compile",
    "serve_compiled_in_place": "it has no Module.compile",
}
ENV = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    # The frameworks are installed without bytecode, and compiling it takes longer than a test.
    "PYTHONDONTWRITEBYTECODE": "",
    # Inductor calls a C++ compiler, which takes half a minute for each program.
    "JOB_COMPILER": "inductor" if FULL else "aot_eager",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


def frameworks_python():
    return tools.cached(f"envs/{FULL or 'frameworks'}/bin/python", "A Python with the frameworks")


class Watched(NamedTuple):
    job: Process
    folder: Path
    location: LogLocation


@contextmanager
def watched(name, folder, *options, location=None):
    """Runs a program under the agent until the block ends, and waits for what it published."""
    where = ["--data", folder / "log"] if location is None else []
    if location is None:
        location = LogLocation(data=str(folder / "log"), topics=TopicsConfig(partitions=2))
        with closing(location.open()) as log:
            log.ensure_topics()
    if FULL and "compiled" in name:
        # Inductor looks at other frames when its cache is cold, so both runs get a warm one.
        run_alone(name, folder / "warm-up", 2)
    spool = folder / "spool"
    agent = [*KERNELTIDE, "agent", "--workload", name, "--spool", spool, *where, *options, "--"]
    command = [*agent, frameworks_python(), SCRIPT, name]
    try:
        with Process(command, folder / "output", env=ENV | checkout_env(), cwd=folder) as job:
            try:
                yield Watched(job, folder, location)
            finally:
                (folder / "stop").touch()
            assert job.wait(120) == 0, job.output
        wait_until(lambda: not [*spool.glob("*/inbox/*.entry"), *spool.glob("*/queue/*.spool")])
    finally:
        shutil.rmtree(spool, ignore_errors=True)


def results(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("result-*.json"))]


def run_alone(name, folder, steps):
    folder.mkdir()
    run([frameworks_python(), SCRIPT, name, steps], env=ENV, cwd=folder, check=True, timeout=600)
    return results(folder)


def check_unharmed(name, ran):
    """The same program without the agent must give the same bits and compile the same."""
    assert "could not" not in ran.job.output and "Traceback" not in ran.job.output, ran.job.output
    steps = len(results(ran.folder)[0]["step_ends_s"]) - 1
    alone = run_alone(name, ran.folder / "alone", steps)
    for ours, theirs in zip(results(ran.folder), alone, strict=True):
        assert theirs["profiler_switches_s"] == []
        for key in ("steps", "digest", "graphs", "graph_breaks"):
            assert ours[key] == theirs[key], key
        # These include each frame that the compiler looks at and leaves alone.
        assert ours["frames"] <= theirs["frames"]


def check_published(name, ran):
    """Each rank has the framework's count of steps, and a forward pass in each of its captures."""
    infos, captured = reports(ran.location), traces(ran.location)
    for rank, result in enumerate(results(ran.folder)):
        times = [i.step_times for i in infos if i.step_times and max(i.source.rank, 0) == rank]
        assert sum(len(own.wall_ns) for own in times) == (name in STEPPED) * result["steps"]
        assert any(max(info.source.rank, 0) == rank for info, _ in captured)
    for _, cpu in captured:
        # A backward pass multiplies with aten::mm alone.
        assert {"aten::linear", "aten::addmm"} & set(cpu.text(cpu.name))
