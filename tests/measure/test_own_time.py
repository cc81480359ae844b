"""A kernel's wait inside for its predecessor is no slowdown, and stays in the totals."""

import gzip
import json
import random

import pytest

from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.own_time import own_ns
from tests.support.dependent_launch import start_early
from tests.support.random_captures import capture_of

T0_NS = 10**18


def own(spans, graph=False, **config):
    """Spans are (start, duration, stream)."""
    launch = {"kind": 2, "name": "cudaGraphLaunch" if graph else "cudaLaunchKernel"}
    cpu = [{**launch, "start_ns": T0_NS, "dur_ns": 1, "correlation": 1}]
    gpu = [
        {"start_ns": T0_NS + at, "dur_ns": ns, "stream": stream, "name": "k", "correlation": 1}
        for at, ns, stream in spans
    ]
    windows = link(capture_of(cpu=cpu, gpu=gpu), LinkerConfig(**config))
    return [ns for window in windows for ns in own_ns(window).tolist()]


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("window_ns", [1000, 10**9])
def test_only_the_wait_for_the_same_stream_is_taken_off(graph, window_ns):
    spans = [(0, 4000, 7), (1000, 4000, 8), (3000, 3000, 7), (5500, 1500, 7), (8000, 500, 7)]
    assert own(spans, graph, window_ns=window_ns) == [4000, 4000, 2000, 1000, 500]


def test_the_branches_of_a_graph_keep_their_durations():
    spans = [(0, 4000, 7), (100, 3000, 7), (5000, 3000, 7), (5100, 3100, 7)]
    assert own(spans, graph=True) == [4000, 3000, 3000, 3100]
    assert own(spans[2:], graph=True) == [3000, 200]


@pytest.mark.parametrize(("slower", "alerts"), [(1.0, False), (1.2, True)])
def test_turning_it_on_in_a_real_job_alerts_only_if_it_is_slower(
    kt, shared, tmp_path, slower, alerts
):
    """The captures go through the log, and so through the live stages' own linker and detector."""
    trace = json.loads(gzip.decompress((shared / "traces/kineto/h100-bert.json.gz").read_bytes()))
    kept = ("kernel", "cpu_op", "cuda_runtime", "cuda_driver", "user_annotation")
    noise = random.Random(0)
    (tmp_path / "job").mkdir()
    for index in range(25):
        events = [dict(event) for event in trace["traceEvents"] if event.get("cat") in kept]
        kernels = sorted((e for e in events if e["cat"] == "kernel"), key=lambda e: e["ts"])
        now_us = kernels[-1]["ts"]
        for kernel in kernels:
            factor = noise.gauss(1, 0.005) * (slower if index >= 20 else 1)
            kernel.update(ts=now_us, dur=kernel["dur"] * factor)
            now_us += kernel["dur"] + 0.001
        if index >= 20:
            start_early(events, 8)
        for event in events:
            event["ts"] += index * 60e6
        (tmp_path / f"job/{index}.json").write_text(json.dumps(trace | {"traceEvents": events}))
    kt("agent", "job", "--data", "log")
    for source in (["job"], ["--data", "log"]):
        assert bool(kt("drift", *source, "--format", "json").json["alerts"]) == alerts
    (gpu,) = kt("analyze", "job/24.json", "--format", "json").json["gpus"]
    recorded_us = sum(kernel["dur"] for kernel in kernels)
    assert sum(k["gpu_us"] for k in gpu["kernels"]) == pytest.approx(recorded_us, abs=0.1)
