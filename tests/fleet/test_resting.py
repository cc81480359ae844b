"""Thousands of short workloads."""

import tracemalloc

from kerneltide.fleet import view
from kerneltide.fleet.baselines import describe
from kerneltide.fleet.config import FleetConfig, MetricsConfig
from kerneltide.fleet.core import Fleet
from tests.fleet.test_clocks import capture, firing, logged_ms


def with_baseline(config):
    fleet = Fleet(config)
    for index in range(20):
        fleet.add(capture(index), logged_ms(index))
    return fleet


def test_a_packed_baseline_is_shown_and_finds_a_slower_kernel():
    fleet = with_baseline(FleetConfig())
    before = describe(fleet, 0)[0].models[0].series
    fleet.add(capture(30, workload="other"), logged_ms(30))
    fleet = Fleet.restore(FleetConfig(), fleet.snapshot())
    assert not fleet.state.workloads["llm"].detection.groups
    assert repr(describe(fleet, 0)[0].models[0].series) == repr(before)
    assert len(view.workload([fleet], "llm", 0).indexed) == 20
    for index in range(31, 34):
        fleet.add(capture(index, slow=1.5), logged_ms(index))
    assert [finding.kind for finding in firing(fleet)] == ["kernel"]


def test_few_stay_unpacked_and_short_ones_give_way_to_an_older_baseline():
    fleet = with_baseline(FleetConfig(metrics=MetricsConfig(resting_mib=0.25)))
    workloads = fleet.state.workloads
    for number in range(200):
        fleet.add(capture(30, workload=f"short-{number}"), logged_ms(30) + number)
    assert sum(bool(workload.detection.groups) for workload in workloads.values()) <= 33
    fleet.add(capture(40, workload="other"), logged_ms(40))
    assert 2**17 < sum(workload.resting_bytes for workload in workloads.values()) <= 2**18
    assert {"llm", "short-199"} <= workloads.keys() and "short-0" not in workloads


def test_a_packed_baseline_holds_no_more_than_it_is_counted_for():
    workload = with_baseline(FleetConfig()).state.workloads["llm"]
    tracemalloc.start()
    workload.pack()
    size_bytes, with_it = len(workload.packed), tracemalloc.get_traced_memory()[0]
    workload.packed = b""
    freed_bytes = with_it - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size_bytes / 2 < freed_bytes < size_bytes + 200
