"""What users install works outside the checkout, with only its declared dependencies."""

import json
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import Process, run
from tests.support.tools import ROOT, missing
from tests.support.waiting import free_port, http_get

NO_CHECKOUT = {"PYTHONPATH": ""}
KERNELS = 3
KERNEL_US = 20


def build_wheel(folder):
    # By way of the source archive, so that a file missing from either is noticed.
    run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, timeout=240)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(_folder):
    if not (ROOT / ".git").exists():
        missing("the git history", "run the tests in a clone")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module", params=[build_wheel, git_url], ids=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The `kerneltide` program of a new environment."""
    folder = tmp_path_factory.mktemp("installed")
    source = request.param(folder)
    venv = folder / "venv"
    run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run([*pip, "install", "--no-compile", source], env=NO_CHECKOUT, check=True, timeout=240)
    return venv / "bin" / "kerneltide"


def small_trace():
    def event(category, name, start_us, duration_us, pid, tid, **args):
        place = {"ts": start_us, "dur": duration_us, "pid": pid, "tid": tid}
        return {"ph": "X", "cat": category, "name": name, **place, "args": args}

    events = []
    for number in range(1, KERNELS + 1):
        at_us = 1000 * number
        on_gpu = {"correlation": number, "device": 0, "stream": 7}
        events += [
            event("cpu_op", "aten::mm", at_us, 10, 100, 100),
            event("cuda_runtime", "cudaLaunchKernel", at_us + 2, 5, 100, 100, correlation=number),
            event("kernel", "gemm", at_us + 15, KERNEL_US, 0, 7, **on_gpu),
        ]
    return {"schemaVersion": 1, "traceEvents": events}


def gpu_events_served(port):
    families = text_string_to_metric_families(http_get(f"http://127.0.0.1:{port}/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == "kerneltide_gpu_events_total")


def test_analyze(installed, tmp_path):
    (tmp_path / "trace.json").write_text(json.dumps(small_trace()))
    command = [installed, "analyze", "trace.json", "--format", "json"]
    (gpu,) = json.loads(run(command, env=NO_CHECKOUT, cwd=tmp_path, check=True).stdout)["gpus"]
    assert (gpu["gpu_events"], gpu["linked"]) == (KERNELS, KERNELS)
    assert gpu["timeline_us"]["computation"] == KERNELS * KERNEL_US


def test_the_demo_serves_metrics(installed, tmp_path):
    port = free_port()
    command = [installed, "run", "--demo", "--port", port]
    with Process(command, tmp_path / "run.log", env=NO_CHECKOUT, cwd=tmp_path) as demo:
        demo.wait_until(lambda: gpu_events_served(port) > 0, 120, "GPU events in /metrics")
        assert demo.running
