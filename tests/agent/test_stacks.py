"""Captures with Python stacks, in a real PyTorch program."""

from itertools import pairwise

import pytest

from kerneltide.agent.job.budget import HEADROOM, Budget
from tests.agent.helpers import traces
from tests.agent.test_in_job import cut_short, ended_well, run_job

S = 10**9


@pytest.fixture(scope="module")
def location(torch_python, tmp_path_factory):
    return ended_well(run_job(torch_python, tmp_path_factory.mktemp("job"), "stacks.all"))[1]


def test_the_python_tracer_is_harmless(location):
    flags = [(info.agent_stacks, info.with_stacks) for info, _ in traces(location)]
    assert flags == [(True, True), (False, False), (True, True)]
    assert cut_short(location) == {"time_limit": 1, "other_profiler": 2}


def test_stacks_have_modules_and_backward_work_but_no_absolute_path(location, kt, tmp_path):
    kt("export", "--data", location.data, "--workload", "w", "--output", "job.folded")
    lines = (tmp_path / "job.folded").read_text().splitlines()
    frames = {frame for line in lines for frame in line.split(";")}
    assert any(frame.startswith("data.py(1): load") for frame in frames)
    assert [f for f in frames if f.startswith("/") or " /" in f or "ada/" in f] == []
    assert any("nn.Module: Linear_0" in line and "AddmmBackward0" in line for line in lines)
    report = kt("replay", "--data", location.data, "--workload", "w", "--format", "json").json
    modules = {row["name"]: row for row in report["captures"][0]["modules"]}
    assert modules["Block"]["host_us"] > modules["Linear"]["host_us"] > 0


def test_a_capture_with_stacks_is_paid_for_in_full_by_gaps_that_grow_slowly():
    budget, gaps_ns, costs_ns = Budget(0.01, 0), [], [S, 5 * S, S, S, S, S, S]
    budget.saw_plain_step(100 * S)
    for cost_ns in costs_ns:
        budget.spreading |= cost_ns > S
        budget.charge(cost_ns)
        gaps_ns.append(budget.take_gap_ns())
    assert all(after <= 1.501 * before for before, after in pairwise(gaps_ns))
    assert sum(costs_ns) / sum(gaps_ns) == pytest.approx(0.01 * HEADROOM, rel=0.001)
    assert gaps_ns[-1] == gaps_ns[0]
