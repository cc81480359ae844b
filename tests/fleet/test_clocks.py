"""Clocks that count from a boot, are set back, or leap ahead."""

from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.series import START_NS, Noise, Series, kernel_shares, rows_of, summary_of
from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import SAVE_SHARD, PulseJob
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.index import captures_of
from kerneltide.fleet.metrics import scrape
from kerneltide.serve.page_index import in_order

DAY_MS, GAP_MS, START_MS = 86_400_000, 600_000, START_NS // 10**6


@cache
def base():
    return summary_of(DemoJob(ranks=1, layers=1).round(0)[0])


def capture(index, at_ms=None, slow=1.0, workload="llm", **changed):
    """The n-th of a series, as its own clock has it."""
    factors = np.where(rows_of(base().kernels, next(iter(kernel_shares(base())))), slow, 1)
    series = Series(base(), index, Noise(outliers=0), workload)
    summary = series.capture(index, factors=factors, **changed)
    shift_ns = 0 if at_ms is None else at_ms * 10**6 - summary.capture.start_ns
    info = summary.capture
    info = replace(info, start_ns=info.start_ns + shift_ns, end_ns=info.end_ns + shift_ns)
    times = {"t0_ns": summary.t0_ns + shift_ns, "t1_ns": summary.t1_ns + shift_ns}
    return replace(summary, capture=info, **times)


def logged_ms(index):
    return START_MS + index * GAP_MS + 1_000


def firing(fleet, workload="llm"):
    return fleet.state.workloads[workload].detection.incidents.firing(fleet.state.now_ms)


def values(fleet, metric, now_ms):
    return {labels: value for _, labels, value in scrape([fleet], now_ms).get(metric, [])}


@pytest.mark.parametrize("gap_ms", [GAP_MS, 1], ids=["live", "all at once"])
def test_a_kernel_that_doubles_after_a_reboot_is_found(gap_ms):
    fleet = Fleet()
    for index in range(23):
        uptime_ms = 5 * DAY_MS + index * GAP_MS if index < 20 else (index - 19) * GAP_MS
        fleet.add(capture(index, uptime_ms, 1 + (index >= 20)), START_MS + index * gap_ms)
        fleet = Fleet.restore(FleetConfig(), fleet.snapshot())
    (finding,) = firing(fleet)
    assert finding.kind == "kernel" and finding.ratio == pytest.approx(2, rel=0.05)
    assert finding.onset_ns // 10**6 == pytest.approx(START_MS + 20 * gap_ms, abs=1_000)


def test_a_clock_that_is_set_back_a_year_costs_two_captures():
    fleet = Fleet()
    for index in range(25):
        at_ms = START_MS + index * GAP_MS - 365 * DAY_MS * (index >= 20)
        fleet.add(capture(index, at_ms, 1 + (index >= 20)), logged_ms(index))
    assert fleet.outcomes["old"] == 2 and [finding.kind for finding in firing(fleet)] == ["kernel"]


def test_a_history_that_is_published_again_is_not_judged_and_says_so():
    fleet = Fleet()
    for index in range(100, 120):
        fleet.add(capture(index), logged_ms(index))
    for index in range(10):
        fleet.add(capture(index, slow=2), logged_ms(120) + index * 20_000)
    assert not firing(fleet)
    assert values(fleet, "workload_unjudged_captures", logged_ms(121)) == {("llm", "old"): 10}
    fleet.add(capture(121), logged_ms(121))
    assert not values(fleet, "workload_unjudged_captures", logged_ms(121))
    fleet.add(capture(122, dropped={"zero_timestamp": 10_000}), logged_ms(122))
    assert values(fleet, "workload_unjudged_captures", 0) == {("llm", "bad_records"): 1}


def test_a_capture_stamped_2099_does_not_stay_the_latest():
    fleet, stamps_ms = Fleet(), [None, 4_070_908_800_000, None]
    for index, at_ms in enumerate(stamps_ms):
        fleet.add(capture(index, at_ms), logged_ms(index))
    listed = in_order(captures_of(fleet.state.workloads["llm"].index.rows()))
    assert [c.id for c in listed] == [capture(index).capture.id for index in range(3)]
    assert not fleet.outcomes["old"]


@pytest.mark.parametrize("jump_ms", [60 * DAY_MS, DAY_MS // 2])
@pytest.mark.parametrize("node_too", [False, True], ids=["the log's", "and the node's"])
def test_one_leap_of_the_logs_clock_leaves_no_damage(jump_ms, node_too):
    fleet = Fleet()
    for index in range(20):
        for name in ("llm", "silent", "leaping"):
            fleet.add(capture(index, workload=name, ongoing=True), logged_ms(index))
    leapt_ms = logged_ms(20) + jump_ms
    fleet.add(capture(20, leapt_ms if node_too else None, 1, "leaping", ongoing=True), leapt_ms)
    assert values(fleet, "workload_ongoing", logged_ms(23))["silent",] == 1

    fleet = Fleet.restore(FleetConfig(), fleet.snapshot())
    for index in range(21, 25):
        for name in ("llm", "leaping"):
            fleet.add(capture(index, None, 2, name, ongoing=True), logged_ms(index))
    assert [len(firing(fleet, name)) for name in ("llm", "leaping")] == [1, 1]
    last_s = values(fleet, "workload_last_report_timestamp_seconds", logged_ms(25))
    assert last_s == {
        (name,): logged_ms(24 if name != "silent" else 19) / 1000 for name in fleet.state.workloads
    }
    intervals_s = values(fleet, "workload_capture_interval_seconds", logged_ms(25)).values()
    assert len(intervals_s) == 3 and max(intervals_s) <= 2 * GAP_MS / 1000


def test_a_hang_is_found_after_the_logs_clock_has_come_back():
    fleet, job = Fleet(), PulseJob("llm", ranks=2)
    *pulses, leapt = job.run(120)
    for pulse in (*pulses, leapt, *job.run(30), *job.hang(100, late={1: SAVE_SHARD})):
        fleet.add_pulse(pulse, pulse.time_ns // 10**6 + 60 * DAY_MS * (pulse is leapt))
    assert [(finding.kind, finding.severity) for finding in firing(fleet)] == [("hang", "page")]


def test_baselines_do_expire_once_the_new_time_has_held():
    fleet = Fleet()
    fleet.add(capture(0), logged_ms(0))
    for index in (1, 2, 3):
        assert "llm" in fleet.state.workloads
        fleet.add(capture(index, workload="other"), START_MS + 40 * DAY_MS + index * 2_700_000)
    assert "llm" not in fleet.state.workloads
