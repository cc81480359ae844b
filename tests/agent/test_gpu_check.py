"""The GPU check: its scenarios on the CPU, and its judgements on traces from real GPUs."""

import gzip
import json
import sys

import pytest

from gpu_check.harmless import graph_kernels, judge_counts, work_in
from gpu_check.overhead import Step, judge_overhead
from gpu_check.runs import Outcome
from kerneltide.readers.files import read_file
from tests.support.processes import checkout_env, run
from tests.support.tools import ROOT


@pytest.mark.timeout(500)
def test_every_scenario_passes_on_the_cpu_and_says_so(torch_python, tmp_path):
    options = ["--python", torch_python, "--quick", "--device", "cpu", "--output", tmp_path]
    done = run([sys.executable, "-m", "gpu_check", *options], env=checkout_env(), timeout=480)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 of 6 scenarios passed on a CPU, not a GPU" in (tmp_path / "report.md").read_text()
    traces = list(tmp_path.glob("*.json.gz"))
    assert len(traces) == 4 and all(read_file(path).captures[0].info.events for path in traces)
    assert 0 < (tmp_path / "slow-kernel.avro").stat().st_size < 1 << 20


def test_a_python_without_pytorch_fails_the_check(tmp_path):
    command = [sys.executable, "-m", "gpu_check", "--output", tmp_path]
    assert run(command, env=checkout_env()).returncode == 1
    assert "No scenario could run" in (tmp_path / "report.md").read_text()
    done = run([ROOT / "scripts/gpu-check.sh"], env={"TORCH_PYTHON": sys.executable})
    assert done.returncode == 1 and "found no Python with PyTorch" in done.stderr


@pytest.mark.parametrize("trace", ["h100-bert", "vllm-decode"])
def test_kernels_are_counted_as_the_file_has_them(shared, trace):
    path = shared / f"traces/kineto/{trace}.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    calls = [e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")]
    names = {call["args"]["correlation"]: call["name"] for call in calls}
    launches = [names.get(e["args"]["correlation"]) for e in events if e.get("cat") == "kernel"]
    (capture,) = read_file(path).captures
    assert work_in(capture, on_gpu=True) == sum(map(bool, launches)) > 0
    in_graphs = sum("GraphLaunch" in (name or "") for name in launches)
    assert graph_kernels(capture) == in_graphs and bool(in_graphs) == (trace == "vllm-decode")


@pytest.mark.parametrize(
    ("counts", "expected", "sound"),
    [([90, 90], 90, True), ([90, 89], 90, False), ([89, 89], 90, False), ([0, 0], 0, False)],
)
def test_one_missing_kernel_is_a_fault(counts, expected, sound):
    judge_counts(counts, expected, "Kernels", "captures", out := Outcome(""))
    assert (not out.faults) == sound


@pytest.mark.parametrize(("between_us", "total"), [(10_010, "+0.60%"), (10_100, "+1.50%")])
def test_a_slowdown_that_outlasts_the_captures_breaks_the_budget(between_us, total):
    """A capture that costs 0.3 s comes once a minute, which is 0.5%."""
    round_ = [Step(110 * 10**6, 1, True)] * 3 + [Step(between_us * 1000, 1, False)] * 50
    judge_overhead(round_ * 3, [Step(10**7, 1, False)] * 159, True, out := Outcome(""))
    assert total in out.figures[-1] and bool(out.faults) == (total == "+1.50%")
