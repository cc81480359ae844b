"""Folded stacks, and pprof as `go tool pprof` reads it."""

import json
import os
import re
import subprocess

import pytest

from tests.support import tools
from tests.support.stack_traces import write_job

QWEN = "traces/kineto/h100-qwen.json.gz"


def pprof(*arguments):
    """With the settings of scripts/install-tools.sh: no telemetry and no network."""
    folder = tools.cached("go", "Go's pprof")
    env = {"XDG_CONFIG_HOME": str(folder / "config"), "GOCACHE": str(folder / "build")}
    env |= {"GOTOOLCHAIN": "local", "GOPROXY": "off", "CGO_ENABLED": "0"}
    command = [tools.tool("go"), "tool", "pprof", "-symbolize=none", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def folded(path):
    pairs = (line.rpartition(" ") for line in path.read_text().splitlines())
    return {tuple(stack.split(";")): int(ns) for stack, _, ns in pairs}


def kernels_of(kt, path):
    gpus = json.loads(kt("analyze", path, "--format", "json").out)["gpus"]
    kernels = [kernel for gpu in gpus for kernel in gpu["kernels"]]
    return sum(round(k["gpu_us"] * 1000) for k in kernels), sum(k["gpu_events"] for k in kernels)


def test_pprof_gives_the_same_total(kt, shared, tmp_path):
    total_ns, events = kernels_of(kt, shared / QWEN)
    kt("export", shared / QWEN, "--output", "qwen.pb.gz")
    top = pprof("-top", "-cum", "-unit=ns", "-nodefraction=0", tmp_path / "qwen.pb.gz")
    assert f"of {total_ns}ns total" in top and "Type: gpu" in top
    cumulative = re.findall(r"(\d+)ns +[\d.]+% +nn\.Module: Qwen2MLP_\d+$", top, re.MULTILINE)
    assert sum(map(int, cumulative)) == 8_042_784
    assert f"of {events} total" in pprof("-top", "-sample_index=events", tmp_path / "qwen.pb.gz")


@pytest.mark.parametrize(
    "name", [QWEN, "more-traces/llama-prefill.kernel_trace.csv.gz", "traces/nsys"]
)
def test_every_gpu_event_is_in_the_folded_stacks_once(kt, shared, tmp_path, name):
    kt("export", shared / name, "--output", "all.folded")
    assert sum(folded(tmp_path / "all.folded").values()) == kernels_of(kt, shared / name)[0]


def test_stacks_keep_their_frames_and_no_name_breaks_a_line(kt, tmp_path):
    path = write_job(tmp_path / "job.json", block="A;b\nc")
    ran = kt("export", path, write_job(tmp_path / "copy.json", block="A;b\nc"), "-o", "job.folded")
    assert "2.22 ms of GPU time in 1 capture; 1 with Python stacks" in ran.err
    stacks = folded(tmp_path / "job.folded")
    optimizer = ("train.py(1): main", "Optimizer.step#SGD.step", "aten::add_", "update")
    assert stacks[optimizer] == 120_000 and len(stacks) == 7
    assert sum(ns for stack, ns in stacks.items() if "nn.Module: A,b\\nc_0" in stack) == 600_000


def test_the_log_gives_what_the_file_does(kt, tmp_path):
    path = write_job(tmp_path / "job.json")
    kt("agent", path, "--workload", "w", "--data", "log")
    kt("export", "--data", "log", "--workload", "w", "-o", "log.folded")
    kt("export", path, "-o", "file.txt", "--format", "folded")
    assert folded(tmp_path / "log.folded") == folded(tmp_path / "file.txt")


def test_a_what_if_is_refused(kt, tmp_path):
    path = write_job(tmp_path / "job.json")
    assert "measured times" in kt("export", path, "-o", "x.pb.gz", "--scale", "g=2", status=2).err
