"""The fleet stage's series."""

import subprocess
import threading
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet_scale import LibraryCollector
from benchmarks.series import Series, summary_of
from kerneltide.demo.faults import KernelDrift
from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import PulseJob
from kerneltide.events.capture import seal
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.events.summary import KernelTotals
from kerneltide.fleet import view
from kerneltide.fleet.catalog import METRICS
from kerneltide.fleet.config import FleetConfig, MetricsConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.metrics import exposition as exposition_of
from kerneltide.fleet.names import label, rank_ranges, short_kernel
from kerneltide.fleet.top import TopCounters
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.inference import INFERENCE, PhaseTotals
from kerneltide.simulator.summary import summarize
from tests.support.pulses import edited
from tests.support.summaries import (
    by_label,
    demo_base,
    demo_rounds,
    exposition,
    feed,
    flat,
    scrape,
)


def simulated(captures, config=None):
    return [summarize(w) for capture in captures for w in link(capture, config or LinkerConfig())]


def limited(**limits):
    return Fleet(FleetConfig(metrics=MetricsConfig(**limits)))


@pytest.fixture(scope="module")
def busy_fleet():
    """It has something to say in every metric."""
    fault = KernelDrift(from_round=17)
    job = DemoJob(layers=2, faults=(fault,))
    lossy = [
        capture.with_info(
            dropped={"zero_timestamp": 2}, dropped_captures={"spool_full": 1}
        ).with_info(not_captured="cut_short", cut_short={"fork": 3})
        for capture in job.step_times(21)
    ]
    *before, last = [*flat(demo_rounds(21, fault)), *simulated(job.round(21))]
    decoding = PhaseTotals.of(phase=["decode"], time_ns=9, steps=1, tokens=8, counted_ns=9)
    last = replace(last, measures=last.measures | {INFERENCE.name: decoding})
    fleet = feed(Fleet(FleetConfig(prices={"H100": 2.0})), [*before, last, *simulated(lossy)])
    fleet.state.workloads[job.workload].unjudged = "old", 1
    # These add no source and no step to those that the tests below count.
    pulses = PulseJob(job.workload, ranks=1, now_ns=fleet.state.now_ms * 10**6).run(5)
    (pulse,) = edited(pulses, step_times=None, not_captured="cut_short")
    fleet.add_pulse(replace(pulse, host="simulated-00"), fleet.state.now_ms)
    return fleet


def test_promtool_accepts_every_metric_and_the_manual_lists_it(busy_fleet, tool, pytestconfig):
    assert set(scrape(busy_fleet)) == set(METRICS)
    check = [tool("promtool"), "check", "metrics"]
    done = subprocess.run(check, input=exposition(busy_fleet), capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    manual = (pytestconfig.rootpath / "docs/metrics.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in manual] == []


def test_the_quick_exposition_equals_the_client_librarys(busy_fleet):
    texts = generate_latest(LibraryCollector(busy_fleet)).decode(), exposition(busy_fleet)
    theirs, ours = (list(text_string_to_metric_families(text)) for text in texts)
    assert ours == theirs


@pytest.mark.parametrize("window_ns", [60 * 10**9, 7 * 10**6])
def test_totals_equal_the_captures_whatever_the_window(window_ns):
    captures = DemoJob(ranks=2, layers=2).round(0)
    metrics = scrape(feed(Fleet(), simulated(captures, LinkerConfig(window_ns=window_ns))))
    assert by_label(metrics["gpu_events_total"], "outcome") == {
        "linked": sum(len(capture.gpu) for capture in captures)
    }
    assert metrics["captures_total"][0][1] == 2
    gpu_s = sum(int(capture.gpu.dur_ns.sum()) for capture in captures) / 1e9
    for name in ("kernel_time_seconds_total", "op_time_seconds_total"):
        assert sum(value for _, value in metrics[name]) == pytest.approx(gpu_s, abs=1e-9)
    gpu, info = captures[1].gpu, captures[1].info
    own = [row for row in metrics["gpu_time_seconds_total"] if row[0]["rank"] == "1"]
    assert own[0][0].keys() == {"workload", "host", "rank", "gpu", "kind"}
    assert by_label(own, "kind").keys() == {"computation", "exposed_comm", "exposed_memcpy", "idle"}
    span_s = (gpu.end_ns.max() - gpu.start_ns[0]) / 1e9
    assert sum(value for _, value in own) == pytest.approx(span_s, abs=1e-9)
    captured_s = by_label(metrics["captured_seconds_total"], "rank")["1"]
    assert captured_s == pytest.approx((info.end_ns - info.start_ns) / 1e9, abs=1e-9)


def test_step_times_losses_and_the_simulated_marker(busy_fleet):
    metrics = scrape(busy_fleet)
    assert by_label(metrics["steps_total"], "timing") == {
        "gpu": 22 * 4 * 3,
        "profiled": 4 * 3,
        "unprofiled": 4 * 10,
    }
    seconds = by_label(metrics["step_time_seconds_total"], "timing")
    assert seconds["unprofiled"] / 40 == pytest.approx(seconds["gpu"] / 264, rel=0.1)
    assert metrics["captures_total"][0][1] == 22 * 4
    assert by_label(metrics["lost_events_total"], "reason") == {"zero_timestamp": 8}
    assert by_label(metrics["gpu_events_total"], "outcome")["zero_timestamp"] == 8
    assert by_label(metrics["agent_dropped_captures_total"], "reason") == {"spool_full": 4}
    assert metrics["workload_info"][0][0]["simulated"] == "true"


def test_the_graph_is_bounded_and_its_edges_join_its_nodes():
    metrics = scrape(feed(limited(graph_nodes=5, graph_edges=6), simulated(DemoJob().round(0))))
    nodes, edges = by_label(metrics["graph_node_seconds"], "id"), metrics["graph_edge_seconds"]
    assert (len(nodes), len(edges), len(by_label(edges, "id"))) == (5, 6, 6)
    assert {labels[end] for labels, _ in edges for end in ("source", "target")} <= nodes.keys()


def test_top_counters_never_go_down_and_follow_what_is_large_now():
    random, top, last, added = np.random.default_rng(0), TopCounters(5), {}, 0
    names = [f"k{n}" for n in range(30)]
    for turn in range(600):
        large = np.arange(30) // 5 == turn // 100 % 3
        table = KernelTotals.of(name=names, total_ns=random.integers(1, 100, 30) * (1 + large * 20))
        top.add(table, table.name, table.total_ns)
        added += int(table.total_ns.sum())
        shown = dict(top.items())
        assert len(shown) == 6
        assert all(value >= last.get(name, 0) for name, value in shown.items())
        last |= shown
    assert sum(last.values()) == added
    assert shown.keys() == {*names[10:15], "other"}


def test_short_names_are_short_distinct_and_say_what_the_kernel_does():
    generic = "void at::native::vectorized_elementwise_kernel<4, at::native::{}>(int, char*)"
    names = [short_kernel(generic.format(f"MulFunctor<{t}>")) for t in ("float", "c10::Half")]
    assert names[0] != names[1]
    assert all(name.startswith("elementwise:MulFunctor#") for name in names)
    assert short_kernel("triton_poi_fused_add_3_0d1d2c3") == "triton_poi_fused_add"
    assert short_kernel("triton_a_1_" + "1" * 60 + "x").startswith("triton_a_1_1")
    wrapped = "void cutlass::Kernel2<cutlass_75_gemm_256x128>(cutlass_75_gemm_256x128::Params)"
    assert short_kernel(wrapped).startswith("cutlass_75_gemm_256x128#")
    assert short_kernel("ampere_sgemm_32x128_tn") == "ampere_sgemm_32x128_tn"
    assert short_kernel("triton_poi_fused_add_12") == short_kernel("triton_poi_fused_add_3")
    assert short_kernel("other") != "other"
    assert len(short_kernel("x" * 2000)) <= 64
    assert len({label("y" * 500 + end) for end in "ab"}) == 2
    assert rank_ranges([7, 0, 2, 1, -1, 9, 10]) == "0-2,7,9-10"


def test_users_text_stays_text_in_labels():
    name = 'a "b" \\ %s {c}\n' + "d" * 300
    metrics = scrape(feed(Fleet(), [Series(demo_base(), workload=name).capture(0, host='h"\\')]))
    labels = metrics["gpu_info"][0][0]
    assert labels["workload"].startswith('a "b" \\ %s {c}?ddd')
    assert (len(labels["workload"]), labels["host"]) == (128, 'h"\\')


def test_series_stay_15_minutes_or_three_intervals():
    series = Series(demo_base(), interval_ns=3_600 * 10**9)
    fleet = feed(Fleet(), [series.capture(0)])
    assert "gpu_info" in scrape(fleet, after_s=890)
    assert not any("workload" in rows[0][0] for rows in scrape(fleet, after_s=910).values())
    feed(fleet, [series.capture(1)])
    assert "gpu_info" in scrape(fleet, after_s=10_000)
    assert "gpu_info" not in scrape(fleet, after_s=11_000)
    assert exposition_of([]) == b""


def test_a_silent_workload_shows_for_a_day_across_restarts_and_one_that_ended_does_not():
    series = Series(demo_base())
    fleet = feed(Fleet(), series.captures(range(3), ongoing=True))
    restarted = Fleet.restore(fleet.config, fleet.snapshot())
    metrics = scrape(restarted, after_s=20 * 3_600)
    assert metrics["workload_ongoing"][0][1] == 1
    assert metrics["workload_capture_interval_seconds"][0][1] == 600
    assert "workload_ongoing" not in scrape(restarted, after_s=25 * 3_600)
    info = replace(series.capture(3).capture, ongoing=False)
    feed(restarted, [summary_of(seal(info, CpuEvents.of(), GpuEvents.of()))])
    assert scrape(restarted)["workload_ongoing"][0][1] == 0
    assert "workload_ongoing" not in scrape(restarted, after_s=1_000)


def test_limits_refuse_and_count_and_free_up_again():
    fleet = limited(max_workloads=2, max_sources=5)
    jobs = [Series(demo_base(), workload=name) for name in "abc"]
    feed(fleet, [job.capture(0, rank) for job in jobs for rank in range(3)])
    assert (fleet.outcomes["counted"], fleet.outcomes["over_limit"]) == (5, 4)
    feed(fleet, [jobs[2].capture(9, rank) for rank in range(3)])
    assert [labels["workload"] for labels, _ in scrape(fleet)["gpu_info"]] == ["c"] * 3


def test_ten_series_a_gpu_and_details_give_way_first_under_the_limit():
    summaries = [Series(demo_base(), rank).capture(i, rank) for i in range(4) for rank in range(40)]
    metrics = scrape(feed(Fleet(), summaries))
    ranks = Counter(labels.get("rank") for rows in metrics.values() for labels, _ in rows)
    assert {ranks[str(rank)] for rank in range(40)} == {10}
    tight = scrape(feed(limited(max_series=450), summaries))
    assert len(tight["gpu_info"]) == 40
    assert "kernel_time_seconds_total" not in tight
    assert sum(map(len, tight.values())) + tight["fleet_omitted_series"][0][1] == ranks.total()


def test_a_workload_held_by_two_partitions_is_exported_once():
    series = Series(demo_base())
    old, new = feed(Fleet(), [series.capture(0)]), feed(Fleet(), series.captures(range(1, 3)))
    assert [value for _, value in scrape(new, old, after_s=-1_200)["captures_total"]] == [2]


def test_scrapes_and_pages_can_run_beside_the_stage():
    fleet, series = Fleet(), Series(demo_base())
    summaries = [series.capture(index, rank) for index in range(4) for rank in range(100)]
    stage = threading.Thread(target=feed, args=(fleet, summaries))
    stage.start()
    counts = []
    while stage.is_alive():
        counts += [value for _, value in scrape(fleet).get("captures_total", [])]
        view.workload([fleet], series.workload, 0)
    assert counts == sorted(counts)
    assert scrape(fleet)["captures_total"][0][1] == 400


def test_the_view_has_gpus_and_a_findings_history(busy_fleet):
    now_ms = busy_fleet.state.now_ms
    (overview,) = view.workloads([busy_fleet], now_ms)
    detail = view.workload([busy_fleet], overview.name, now_ms)
    assert (overview.source_count, [key[1] for key in detail.gpu_ratios]) == (4, [0, 1, 2, 3])
    assert overview.time_ns["computation"] > 0
    finding = overview.firing[0]
    assert all((ratio > 1.1) == (at >= finding.onset_ns) for at, ratio in finding.history)
    assert len(finding.history) == 20
    assert detail.drift.kernels[finding.short_name] > 1.1
    assert view.workload([busy_fleet], "unknown", now_ms) is None
