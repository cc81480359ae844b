"""The gate on runs that look slower and are not, and on the reverse."""

import gzip
import json

import pytest

from tests.support.dependent_launch import start_early

KERNELS = {"gemv": 400, "quant": 200, "silu": 200}


@pytest.fixture
def gate(kt):
    def run(baseline="a", test="b", status=0):
        sides = "--baseline", baseline, "--test", test
        return kt("compare", *sides, "--fail-above", "3%", "--format", "json", status=status).json

    return run


def steps(kernels, count, seed=0, slower=1.0):
    return [{k: us * slower + (at + seed) % 3 for k, us in kernels.items()} for at in range(count)]


def edit(path, change):
    whole = json.loads(path.read_text())
    change(whole["traceEvents"])
    path.write_text(json.dumps(whole))


def unmarked(at):
    return "iteration"


@pytest.mark.parametrize(
    ("pair", "status", "outcome"),
    [
        ("dependent-launch", 0, "pass"),
        ("step-as-operator", 3, "fail"),
        ("unequal-capture-lengths", 0, "pass"),
    ],
)
def test_the_reported_cases(gate, shared, pair, status, outcome):
    folder = shared / f"conclusions/{pair}-a.pair"
    assert gate(folder / "baseline", folder / "test", status)["gate"]["outcome"] == outcome


@pytest.mark.parametrize("category", ["Operator", "cpu_op"])
def test_steps_filed_as_operators_are_steps(gate, trace, category):
    def refile(events):
        for event in events:
            if event["cat"] == "user_annotation":
                event["cat"] = category

    edit(trace("a/t.json", steps(KERNELS, 4)), refile)
    edit(trace("b/t.json", steps(KERNELS, 7, slower=1.1)), refile)
    found = gate(status=3)
    assert found["unit"] == "step" and "computation +10.0%" in found["gate"]["reason"]


@pytest.mark.parametrize("step_name", [None, unmarked])
@pytest.mark.parametrize(("slower", "status"), [(1.0, 0), (1.1, 3)])
def test_dependent_launch_neither_fails_nor_hides_a_slowdown(
    gate, trace, step_name, slower, status
):
    for run in range(3):
        trace(f"a/{run}.json", steps(KERNELS, 4, run), step_name=step_name)
        path = trace(f"b/{run}.json", steps(KERNELS, 4, run, slower), step_name=step_name)
        edit(path, lambda events: start_early(events, 150))
    found = gate(status=status)
    assert found["gate"]["outcome"] == ("fail" if status else "pass")
    for row in found["sheets"]["Kernel_Changes"]:
        assert row["change %"] == pytest.approx(100 * (slower - 1), abs=3)


@pytest.mark.parametrize(
    ("iterations", "slower", "outcome"),
    [(15, 1.0, "pass"), (6, 1.0, "pass"), (15, 1.1, "fail"), (9, 1.1, "fail")],
)
def test_captures_of_unequal_length_are_compared_by_iteration(
    gate, trace, iterations, slower, outcome
):
    for run in range(3):
        trace(f"a/{run}.json", steps(KERNELS, 10, run), step_name=unmarked)
        trace(f"b/{run}.json", steps(KERNELS, iterations, run, slower), step_name=unmarked)
    found = gate(status=3 * (outcome == "fail"))
    assert (found["gate"]["outcome"], found["length_ratio"]) == (outcome, iterations / 10)
    computation = found["sheets"]["Overall_Changes"][1]
    assert computation["change %"] == pytest.approx(100 * (slower - 1), abs=0.2)


@pytest.mark.parametrize(
    ("more", "status", "outcome"),
    [
        ([{"gemv": 400, "quant": 200}] * 10, 0, "inconclusive"),
        ([*[KERNELS] * 4, {"gemv": 400}], 0, "inconclusive"),
        ([{"silu": 200}] * 10, 3, "fail"),
    ],
    ids=["more layers", "cut in an iteration", "one kernel launched more often"],
)
def test_launches_that_differ_by_no_one_factor(gate, trace, more, status, outcome):
    for run in range(3):
        trace(f"a/{run}.json", steps(KERNELS, 10, run), step_name=unmarked)
        trace(f"b/{run}.json", steps(KERNELS, 10, run) + more, step_name=unmarked)
    assert gate(status=status)["gate"]["outcome"] == outcome


def test_a_real_trace_without_steps_against_itself_twice_over(gate, shared, tmp_path):
    whole = json.loads(
        gzip.decompress((shared / "traces/kineto/mi210-gpu-only.json.gz").read_bytes())
    )
    events = [event for event in whole["traceEvents"] if event.get("cat") == "kernel"]
    span_us = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events)
    for side, copies in (("a", 1), ("b", 2)):
        (tmp_path / side).mkdir()
        for run in range(3):
            shifts_us = [(run * 10 + copy) * span_us for copy in range(copies)]
            own = [event | {"ts": event["ts"] + us} for us in shifts_us for event in events]
            (tmp_path / side / f"{run}.json").write_text(json.dumps({"traceEvents": own}))
    found = gate()
    assert (found["gate"]["outcome"], found["length_ratio"]) == ("pass", 2)


@pytest.mark.parametrize(
    ("kernels_us", "waits_us"),
    [
        ([1000] * 3, [0, 0, 2100]),
        ([1000] * 3, [0, 0, 600]),
        ([700, 1000, 1300], [0] * 3),
        ([0] * 3, [1000, 1000, 1300]),
    ],
    ids=["step time +70%", "step time +20%", "computation +0%", "no GPU"],
)
def test_a_change_lost_in_large_noise_is_inconclusive(gate, trace, kernels_us, waits_us):
    """The waits are the host's, after the step's kernel."""
    has_gpu = kernels_us[0] > 0

    def write(name, kernels_us, waits_us):
        def lengthen(events):
            marks = [event for event in events if event["cat"] == "user_annotation"]
            for mark, wait_us in zip(marks, waits_us, strict=True):
                end_us = mark["ts"] + mark["dur"]
                for event in events:
                    event["ts"] += wait_us * (event["ts"] >= end_us)
                mark["dur"] += wait_us

        edit(trace(name, [{"gemm": us} if us else {} for us in kernels_us]), lengthen)

    write("a/t.json", [1000 * has_gpu] * 3, [1000 * (not has_gpu)] * 3)
    write("b/t.json", kernels_us, waits_us)
    assert gate()["gate"]["outcome"] == "inconclusive"
