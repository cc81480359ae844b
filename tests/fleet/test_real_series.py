"""Short, seeded forms of benchmarks/drift.py, on series made from real traces."""

from functools import cache

import numpy as np
import pytest

from benchmarks import drift
from benchmarks.series import (
    Noise,
    Series,
    kernel_shares,
    resampled,
    respelled,
    rows_of,
    step_samples,
    trace_summary,
)
from tests.support.summaries import alerts

TRACES = ("h100-bert", "mi300-qwen", "vllm-decode")


@cache
def base(shared, name):
    return trace_summary(shared / f"traces/kineto/{name}.json.gz")


@pytest.mark.parametrize(("fault", "trials"), [*zip(drift.FAULTS, (40, 40, 5, 5), strict=True)])
def test_faults_are_found_in_time(shared, fault, trials):
    found = [ours for name in TRACES for ours, _ in drift.trials(base(shared, name), fault, trials)]
    assert len(found) == len(TRACES) * trials
    assert np.mean(np.array(found) > 0) >= 0.95


def test_at_most_one_false_alert_in_1000_captures(shared):
    noises = (Noise(kernel=0.01), Noise(kernel=0.02), Noise(kernel=0.02, common=0.02))
    runs = [(name, noise) for name in TRACES for noise in noises]
    counts = [drift.false_alerts(base(shared, n), noise, 0, 470) for n, noise in runs]
    ours, plain = np.sum(counts, axis=0)
    assert ours <= 4
    assert plain > 1_000


def test_a_healthy_fleet_pages_nobody(shared):
    fleet = drift.healthy_fleet([base(shared, name) for name in TRACES], 120, 40, 1_800)
    assert not [found for found in alerts(fleet) if found.severity == "page"]


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("trace", drift.STEPPED_TRACES)
def test_real_steps_resampled_raise_nothing(shared, trace, steps):
    summary, tables = step_samples(shared / f"traces/{trace}.json.gz", steps)
    assert not [found for seed in (1, 2) for found in alerts(resampled(summary, tables, seed, 50))]


def test_a_longer_context_is_no_drift_and_other_kernels_stay_watched_as_it_grows(shared):
    summary = base(shared, "vllm-decode")
    table, shares = summary.kernels, kernel_shares(summary)
    assert any("kv=" in word for word in table.strings)
    attention = np.array(["attention" in name for name in table.text(table.name)])
    gemm = next(name for name in shares if "attention" not in name)
    series, summaries = Series(summary, noise=Noise(outliers=0)), []
    for index in range(34):
        longer = respelled(table, "bucket", np.ones(len(table), bool), str(index))
        factors = np.where(attention, 1 + max(index - 21, 0) / 5, 1)
        factors *= np.where(rows_of(table, gemm) & (index > 30), 1.1, 1)
        summaries.append(series.capture(index, table=longer, factors=factors))
    assert attention.any()
    assert [(found.name, found.first_window) for found in alerts(summaries)] == [(gemm, 33)]


def test_a_kernel_replaced_inside_a_graph_is_found_through_the_graphs_launch(shared):
    summary = base(shared, "vllm-decode")
    old = rows_of(summary.kernels, next(iter(kernel_shares(summary))))
    new = {"table": respelled(summary.kernels, "name", old, "_v2"), "factors": 1 + 0.5 * old}
    series = Series(summary, noise=Noise(outliers=0))
    (found,) = alerts([*series.captures(range(20)), *series.captures(range(20, 24), **new)])
    assert (found.kind, found.name, found.first_window) == ("op", "hipGraphLaunch", 22)


def diluted(summary, op_ratio):
    """A table with one kernel replaced that has under 30% of its operator, and its factors."""
    table = summary.kernels
    owner = table.op if not table.graph_launch.any() else table.graph_launch
    for name in kernel_shares(summary):
        old = rows_of(table, name) & (owner != 0)
        inside = owner == np.bincount(owner, table.total_ns * old).argmax()
        old &= inside
        share = table.total_ns[old].sum() / max(table.total_ns[inside].sum(), 1)
        if 0.02 < share < 0.3:
            factors = 1 + old * (op_ratio - 1) / share
            return {"table": respelled(table, "name", old, "_v2"), "factors": factors}
    raise AssertionError("no such kernel")


@pytest.mark.parametrize("trace", TRACES)
def test_a_replaced_kernel_that_is_a_small_part_of_its_operator_is_found_and_named(shared, trace):
    summary = base(shared, trace)
    series = Series(summary, noise=Noise(outliers=0))
    slow = [*series.captures(range(20)), *series.captures(range(20, 90), **diluted(summary, 1.02))]
    (found,) = alerts(slow)
    assert (found.kind, found.resolved_ms) == ("op", 0)
    assert found.first_window < 32
    assert found.ratio == pytest.approx(1.02, abs=0.007)
    assert found.changed.startswith("new kernel: ")
    (found,) = alerts([*slow, *series.captures(range(90, 104))])
    assert found.resolved_ms


@pytest.mark.parametrize("trace", TRACES)
def test_a_kernel_replaced_by_one_as_fast_raises_nothing(shared, trace):
    summary = base(shared, trace)
    new = diluted(summary, 1.0)
    for seed in range(4):
        series = Series(summary, seed, Noise(kernel=0.02))
        assert not alerts([*series.captures(range(20)), *series.captures(range(20, 70), **new)])
