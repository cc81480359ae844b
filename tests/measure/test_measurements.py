"""Timeline, totals and steps against plain loops, and their independence of the window."""

from collections import Counter

import msgspec
import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import Work
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure import operators, steps
from kerneltide.measure.operators import HOST_TIMES, OPERATORS, subtree_sums
from kerneltide.measure.scope import Gpu, Scope
from kerneltide.measure.timeline import TIMELINE, link_counts
from tests.support.random_captures import capture_of, random_capture, rows_of


def covered(events, work):
    """The microseconds in which an event of this kind of work runs."""
    return {
        us
        for event in events
        if event["work"] == work
        for us in range(event["start_ns"] // 1000, (event["start_ns"] + event["dur_ns"]) // 1000)
    }


def plain_timeline(events):
    c, n, m = (covered(events, work) for work in Work)
    total = max(e["start_ns"] + e["dur_ns"] for e in events) - min(e["start_ns"] for e in events)
    sets = {"computation": c, "exposed_comm": n - c, "exposed_memcpy": m - c - n, "busy": c | n | m}
    times = {f"{k}_ns": 1000 * len(v) for k, v in dict(sets, total_comm=n, total_memcpy=m).items()}
    return {**times, "total_ns": total, "idle_ns": total - times["busy_ns"]}


def analysed(capture, window_us):
    options = Options(linker=LinkerConfig(window_ns=window_us * 1000))
    return analyze_captures([capture], options).captures[0]


@pytest.mark.parametrize("seed", range(30))
def test_totals_equal_plain_sums_at_any_window(seed):
    capture = random_capture(seed)
    (whole,) = link(capture)
    results = [analysed(capture, window_us) for window_us in (9, 130, 10**6)]
    small, medium, large = (Scope([result])[HOST_TIMES] for result in results)
    assert small == medium == large
    for result in results:
        assert result.devices == sorted(set(capture.gpu.device.tolist()))
        for device in result.devices:
            events = [row for row in rows_of(whole.gpu) if row["device"] == device]
            gpu = Gpu(result, device)
            assert msgspec.structs.asdict(gpu[TIMELINE]) == plain_timeline(events)
            linked, unlinked = link_counts(gpu)
            assert Counter(unlinked, linked=linked) == Counter(event["outcome"] for event in events)
            ops = Counter()
            for event in events:
                ops[event["op_name"]] += event["dur_ns"]
            del ops[""]
            assert {op.name: op.total_ns for op in gpu[OPERATORS]} == dict(ops)


@pytest.mark.parametrize("seed", range(20))
def test_a_step_is_measured_on_what_it_launched(seed):
    (window,) = link(random_capture(seed))
    host, gpu = rows_of(window.host), rows_of(window.gpu)
    launched = {}
    for event in gpu:
        if event["launch"] >= 0 and (step := host[event["launch"]]["step"]) >= 0:
            launched.setdefault((step, event["device"]), []).append(event)
    table, kernels = steps.compute(window)
    measured = [(at, row) for at, row in enumerate(rows_of(table)) if row["device"] >= 0]
    for (at, row), key in zip(measured, sorted(launched), strict=True):
        plain = plain_timeline(launched[key])
        assert (row["host_start_ns"], row["device"]) == (host[key[0]]["start_ns"], key[1])
        assert row["gpu_end_ns"] - row["gpu_start_ns"] == plain["total_ns"]
        for name in ("computation_ns", "exposed_comm_ns", "exposed_memcpy_ns"):
            assert row[name] == plain[name]
        assert kernels.total_ns[kernels.step == at].sum() == sum(e["dur_ns"] for e in launched[key])


def stepping(launches_per_step, kernels):
    cpu, gpu = [], []
    for step, launches in enumerate(launches_per_step):
        at = 1 + 1000 * step
        name = f"ProfilerStep#{step}"
        cpu.append({"kind": CpuKind.ANNOTATION, "name": name, "start_ns": at, "dur_ns": 900})
        for start in range(at + 1, at + 1 + launches):
            event = {"start_ns": start, "dur_ns": 1, "correlation": start}
            cpu.append({**event, "kind": CpuKind.API, "name": "cudaLaunchKernel"})
            gpu.append({**event, "name": "k"})
    (window,) = link(capture_of(cpu, gpu[:kernels]))
    return steps.compute(window)[0].partial.tolist()


def test_steps_that_the_capture_cut_are_partial():
    assert stepping([9, 9, 9], kernels=27) == [0, 0, 0]
    assert stepping([9, 9, 9], kernels=15) == [0, 1, 1]
    assert stepping([9, 9, 1], kernels=19) == [0, 0, 1]


def test_inclusive_and_exclusive_time():
    spans = [("linear", 0, 100), ("addmm", 10, 50), ("linear", 20, 10), ("relu", 200, 7)]
    cpu = [{"name": name, "start_ns": at + 1, "dur_ns": dur} for name, at, dur in spans]
    calls = [{"start_ns": at, "dur_ns": 1, "correlation": at} for at in (5, 15, 25)]
    gpu = [{**call, "dur_ns": 10**power} for power, call in enumerate(calls, 3)]
    (window,) = link(capture_of(cpu + [{**call, "kind": CpuKind.API} for call in calls], gpu))
    assert {row["name"]: list(row.values())[2:] for row in rows_of(operators.compute(window))} == {
        "linear": [2, 100, 60, 111_000, 101_000],
        "addmm": [1, 50, 40, 110_000, 10_000],
        "relu": [1, 7, 7, 0, 0],
    }


def test_a_host_row_of_an_unknown_kind_is_no_span():
    cpu = [{"name": "a", "start_ns": 1, "dur_ns": 9}, {"name": "z", "start_ns": 2, "kind": 26}]
    (window,) = link(capture_of(cpu))
    (row,) = rows_of(operators.compute(window))
    assert (row["name"], row["exclusive_ns"]) == ("a", 9)


def test_subtree_sums_equal_a_walk_up():
    rng = np.random.default_rng(0)
    parent = np.array([max(row - rng.integers(1, 4), -1) for row in range(400)])
    values = rng.integers(0, 100, 400)
    plain = values.tolist()
    for row in range(399, -1, -1):
        if parent[row] >= 0:
            plain[parent[row]] += plain[row]
    assert subtree_sums(parent, values).tolist() == plain
