"""What the detector must find, and what it must not, on simulated series."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.series import Noise, Series, kernel_shares, respelled, rows_of, summary_of
from kerneltide.demo.job import DemoJob
from kerneltide.events.capture import CaptureInfo, Source, seal
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.events.summary import KernelTotals
from kerneltide.fleet.config import DriftConfig, FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.names import short_kernel
from tests.support.summaries import alerts, demo_base, feed, firing, scrape


@pytest.fixture
def series():
    return Series(demo_base(), noise=Noise(outliers=0))


def kernel(word):
    return next(name for name in kernel_shares(demo_base()) if word in name)


def slower(word, ratio):
    return np.where(rows_of(demo_base().kernels, kernel(word)), ratio, 1.0)


def rounds(series, indices, ranks, factors=lambda index, rank: 1.0, **arguments):
    return [
        series.capture(index, rank, factors(index, rank), **arguments)
        for index in indices
        for rank in range(ranks)
    ]


def test_a_slow_kernel_says_what_where_since_when_and_at_what_cost(series):
    before = rounds(series, range(20), 8, labels={"release": "v1", "team": "a"})
    slow = slower("flash_bwd", 1.25)
    after = rounds(series, range(20, 26), 8, lambda *_: slow, labels={"release": "v2", "team": "a"})
    (found,) = alerts(before + after)
    assert (found.kind, found.name) == ("kernel", kernel("flash_bwd"))
    assert found.op == "aten::_flash_attention_backward"
    assert found.ratio == pytest.approx(1.25, abs=0.01)
    assert (found.ranks, found.first_window, found.severity) == (tuple(range(8)), 22, "page")
    assert found.labels()["ranks"] == "0-7"
    assert found.onset_ns == after[0].capture.start_ns
    assert found.changed == "release: v1 -> v2"
    base = demo_base()
    added_ns = base.kernels.total_ns @ (slow - 1)
    assert found.lost_share == pytest.approx(added_ns / base.gpus[0].timeline.total_ns, rel=0.1)


def test_findings_are_ranked_by_cost_and_small_ones_are_notices(series):
    shares = kernel_shares(demo_base())
    small = next(name for name, share in shares.items() if share < 0.02)
    slow = slower("flash_bwd", 1.2) * slower(small, 1.3)
    found = alerts([*series.captures(range(20)), *series.captures(range(20, 24), factors=slow)])
    assert [(f.name, f.severity) for f in found] == [
        (kernel("flash_bwd"), "page"),
        (small, "notice"),
    ]


def test_a_tiny_kernel_must_be_much_slower_for_longer(series):
    table, tiny = demo_base().kernels, slower("flash_bwd", 0.015)
    assert 0.001 < table.total_ns @ (tiny * (tiny < 1)) / (table.total_ns @ tiny) < 0.003
    before = [*series.captures(range(20), factors=tiny)]
    for ratio, windows in ((1.06, []), (1.3, [27])):
        after = series.captures(range(20, 32), factors=tiny * slower("flash_bwd", ratio))
        assert [found.first_window for found in alerts([*before, *after])] == windows


def test_an_alert_stays_while_it_is_slow_and_resolves_once_it_is_not():
    series = Series(demo_base(), noise=Noise(kernel=0.02, outliers=0.05))
    fleet = feed(Fleet(), series.captures(range(20)))
    feed(fleet, series.captures(range(20, 32), factors=slower("flash_bwd", 1.08)))
    (first,) = firing(fleet)
    for summary in series.captures(range(32, 150), factors=slower("flash_bwd", 1.08)):
        assert [f.labels() for f in firing(feed(fleet, [summary]))] == [first.labels()]
    feed(fleet, series.captures(range(150, 158)))
    for summary in series.captures(range(158, 180)):
        assert not firing(feed(fleet, [summary]))
    assert firing(feed(fleet, series.captures(range(180, 183), factors=slower("flash_bwd", 1.12))))


def test_a_large_step_is_found_while_the_baseline_is_still_being_learnt(series):
    slow = series.captures(range(9, 40), factors=slower("flash_bwd", 1.25))
    (found,) = alerts([*series.captures(range(9)), *slow])
    assert (found.first_window, found.resolved_ms) == (12, 0)


@pytest.mark.parametrize("ranks", [1, 8])
def test_everything_slowing_together_is_one_alert(series, ranks):
    uneven = np.random.default_rng(0).uniform(1.05, 1.2, len(demo_base().kernels.strings))
    factors = uneven[demo_base().kernels.name]
    (found,) = alerts(rounds(series, range(30), ranks, lambda i, _: factors if i >= 20 else 1))
    assert (found.kind, found.ranks, found.first_window) == ("gpu", tuple(range(ranks)), 22)
    assert found.headline(0).endswith("on 8 of 8 GPUs") == (ranks == 8)


@pytest.mark.parametrize("from_round", [0, 21])
def test_one_slow_gpu_among_64_is_one_alert_with_its_host_and_uuid(from_round):
    series = Series(demo_base(), noise=Noise(common=0.01))
    slow = lambda index, rank: 1.08 if rank == 37 and index >= from_round else 1  # noqa: E731
    (found,) = alerts(rounds(series, range(from_round + 8), 64, slow))
    assert (found.kind, found.ranks, found.severity) == ("gpu", (37,), "page")
    assert (found.labels()["host"], found.labels()["uuid"]) == ("node-4", "GPU-node-4-37")
    assert found.ratio == pytest.approx(1.08, abs=0.02)


@pytest.mark.parametrize(("ranks", "captures"), [(2, 4), (8, 1)])
def test_a_slow_gpu_is_found_among_few_peers_or_in_a_backtest_of_one_round(series, ranks, captures):
    (found,) = alerts(rounds(series, range(captures), ranks, lambda _, r: 1.08 if r == 0 else 1))
    assert (found.kind, found.ranks) == ("gpu", (0,))


def test_gpus_of_another_model_are_no_peers(series):
    other = summary_of(DemoJob(ranks=1, gpu_model="Simulated A100").round(0)[0])
    older = Series(other, noise=Noise(outliers=0))
    assert not alerts(
        (older.capture(index, rank, 1.6) if rank == 7 else series.capture(index, rank))
        for index in range(6)
        for rank in range(8)
    )


def test_pipeline_stages_with_unequal_work_give_no_alert(series):
    table = demo_base().kernels
    gemms = np.array(["gemm" in name for name in table.text(table.name)])
    more_layers = table.replace(
        count=table.count * 3, total_ns=table.total_ns * 3, op_calls=table.op_calls * 3
    )
    wider = respelled(table, "shapes", np.ones(len(table), bool), "x2")
    stages = [(table, 1), (more_layers, 1), (wider, 1.9), (table.take(gemms), 1), (table, 1)]
    assert not alerts(
        series.capture(index, rank, *stages[rank // 2][::-1])
        for index in range(26)
        for rank in range(10)
    )


def test_a_change_in_the_mix_of_shapes_is_no_drift(series):
    table = demo_base().kernels
    large = respelled(table, "shapes", np.ones(len(table), bool), "x2")

    def mixed(times):
        counted = {name: getattr(large, name) * times for name in ("count", "op_calls")}
        times_ns = {"median_ns": large.median_ns * 2, "total_ns": large.total_ns * 2 * times}
        return KernelTotals.concat([table, large.replace(**counted, **times_ns)])

    tables = [mixed(1)] * 22 + [mixed(9)] * 15 + [table] * 15
    assert not alerts(series.capture(index, table=t) for index, t in enumerate(tables))


@pytest.mark.parametrize("recorded", ["shapes", "grid"])
def test_a_larger_batch_is_no_drift_even_where_it_picks_other_kernels(series, recorded):
    table = demo_base().kernels
    table = table if recorded == "shapes" else table.replace(shapes=table.shapes * 0)
    larger = respelled(table, recorded, np.ones(len(table), bool), "x2")
    larger = respelled(larger, "name", rows_of(larger, kernel("gemm")), "_256x128")
    before = series.captures(range(22), table=table)
    assert not alerts([*before, *series.captures(range(22, 60), table=larger, factors=1.7)])


@pytest.mark.parametrize("with_shapes", [True, False])
def test_an_operator_whose_kernel_was_replaced_by_two_that_take_longer(series, with_shapes):
    table = demo_base().kernels
    table = table if with_shapes else table.replace(shapes=table.shapes * 0)
    old = rows_of(table, kernel("flash_bwd"))
    halves = [respelled(table, "name", old, part).take(old) for part in ("_dq", "_dkv")]
    new = KernelTotals.concat([table.take(~old), *halves])
    factors = np.where(np.arange(len(new)) >= np.count_nonzero(~old), 0.6, 1)
    after = series.captures(range(22, 60), table=new, factors=factors)
    (found,) = alerts([*series.captures(range(22), table=table), *after])
    assert (found.kind, found.name) == ("op", "aten::_flash_attention_backward")
    assert (found.first_window, found.resolved_ms) == (24, 0)
    assert found.ratio == pytest.approx(1.2, abs=0.03)


def test_triton_kernels_keep_their_baseline_when_their_counter_changes(series):
    table = demo_base().kernels

    def named(counter):
        names = [
            f"triton_poi_fused_gelu_{counter}" if name == kernel("flash_bwd") else name
            for name in table.strings
        ]
        return KernelTotals.of(names, **table.arrays())

    after = series.captures(range(20, 23), table=named(17), factors=slower("flash_bwd", 1.1))
    (found,) = alerts([*series.captures(range(20), table=named(4)), *after])
    assert (found.kind, found.name) == ("kernel", "triton_poi_fused_gelu_17")


def test_shapes_that_never_repeat_fall_back_to_the_grid_within_a_bounded_catalog(series):
    table = demo_base().kernels
    fleet = Fleet(FleetConfig(drift=DriftConfig(max_signatures=600)))
    for index in range(64):
        fresh = respelled(table, "shapes", np.ones(len(table), bool), str(index))
        feed(
            fleet, [series.capture(index, 0, slower("flash_bwd", 1.2 if index > 60 else 1), fresh)]
        )
    assert [found.name for found in firing(fleet)] == [kernel("flash_bwd")]
    metrics = scrape(fleet)
    assert metrics["drift_watched_ratio"][0][1] > 0.9
    assert {labels["what"]: n for labels, n in metrics["fleet_held"]}["signatures"] <= 600


def test_kernels_that_stay_as_they_were_while_the_rest_speed_up_are_not_slow(series):
    faster = slower("flash_bwd", 1 / 0.85) * 0.85
    assert not alerts(
        [*series.captures(range(20)), *series.captures(range(20, 40), factors=faster)]
    )


def test_a_kernel_is_found_under_noise_that_all_kernels_share():
    names = []
    for seed in range(10):
        series = Series(demo_base(), seed, Noise(common=0.05, outliers=0))
        slow = series.captures(range(20, 23), factors=slower("flash_bwd", 1.05))
        names += [found.name for found in alerts([*series.captures(range(20)), *slow])]
    assert len(names) >= 9 and set(names) == {kernel("flash_bwd")}


@pytest.mark.parametrize("factors", [1.5, "one kernel"])
def test_two_outlier_captures_in_a_row_raise_nothing(series, factors):
    factors = slower("flash_bwd", 2) if factors == "one kernel" else factors
    assert not alerts(series.capture(i, factors=factors if i % 25 > 22 else 1) for i in range(110))


def test_communication_time_is_no_drift(series):
    base = summary_of(DemoJob(ranks=2).round(0)[0])
    waiting = np.where(base.kernels.work == 1, 5.0, 1.0)
    assert waiting.max() == 5
    series = Series(base, noise=Noise(outliers=0))
    assert not alerts(series.capture(i, factors=waiting if i > 20 else 1) for i in range(30))


def test_a_job_that_restarts_on_another_host_keeps_its_baseline(series):
    before = series.captures(range(20), labels={"driver": "550"})
    moved = {"host": "elsewhere", "labels": {"driver": "570"}}
    after = series.captures(range(500, 503), factors=slower("flash_bwd", 1.08), **moved)
    (found,) = alerts([*before, *after])
    assert (found.labels()["host"], found.changed) == ("elsewhere", "driver: 550 -> 570")


def test_an_older_capture_is_counted_but_not_judged(series):
    fleet = feed(Fleet(), series.captures(range(100, 120)))
    feed(fleet, series.captures(range(10), factors=slower("flash_bwd", 2)))
    assert not firing(fleet)
    assert fleet.outcomes["old"] == 10
    assert scrape(fleet)["captures_total"][0][1] == 30


def test_one_capture_from_the_future_does_not_stop_the_detector(series):
    fleet = feed(Fleet(), series.captures(range(20)))
    fleet.add(series.capture(100_000), fleet.state.now_ms)
    assert firing(feed(fleet, series.captures(range(20, 23), factors=slower("flash_bwd", 1.2))))


@pytest.mark.parametrize("named", [False, True])
def test_accepting_resolves_an_alert_and_watches_the_new_level(series, named):
    slow = slower("flash_bwd", 1.2)
    fleet = feed(
        Fleet(), [*series.captures(range(20)), *series.captures(range(20, 24), factors=slow)]
    )
    assert firing(fleet)
    name = short_kernel(kernel("flash_bwd")) if named else ""
    event = AcceptBaseline(workload=series.workload, name=name, id="1")
    fleet.accept(event, fleet.state.now_ms)
    for summary in series.captures(range(24, 50), factors=slow):
        assert not firing(feed(fleet, [summary]))
    feed(fleet, series.captures(range(50, 53), factors=slow * slow))
    fleet.accept(event, fleet.state.now_ms)
    assert [round(found.ratio, 1) for found in firing(fleet)] == [1.2]


def test_an_accepted_slow_gpu_is_not_reported_again(series):
    slow = lambda _, rank: 1.1 if rank == 2 else 1  # noqa: E731
    fleet = feed(Fleet(), rounds(series, range(5), 8, slow))
    (found,) = firing(fleet)
    event = AcceptBaseline(workload=series.workload, name=found.labels()["uuid"], id="1")
    fleet.accept(event, fleet.state.now_ms)
    assert not firing(feed(fleet, rounds(series, range(5, 15), 8, slow)))


def cpu_summary(index, batch, mm_ratio, wait_us, random):
    """A process without a GPU: eight operators and a gloo collective, ten times over."""
    names = [f"aten::op{n}" for n in range(7)] + ["aten::mm", "c10d::allreduce_"]
    means_us = np.array([50 * batch] * 7 + [400 * batch * mm_ratio, wait_us])
    dur_ns = np.tile(means_us * random.lognormal(0, 0.03, len(names)) * 1000, 10).astype(np.int64)
    cpu = CpuEvents.of(
        start_ns=10**18 + index * 60 * 10**9 + np.cumsum(dur_ns) - dur_ns,
        dur_ns=dur_ns,
        name=names * 10,
        shapes=f"[[{batch}, 64]]",
    )
    return summary_of(seal(CaptureInfo(source=Source("cpu-job")), cpu, GpuEvents.of()))


def test_operators_of_a_job_without_gpus_are_watched_by_shape_and_waits_are_not():
    random = np.random.default_rng(0)
    phases = [(1, 1, 100)] * 20 + [(2, 1, 100)] * 10 + [(1, 1, 900)] * 10 + [(1, 1.4, 100)] * 3
    (found,) = alerts(cpu_summary(index, *phase, random) for index, phase in enumerate(phases))
    assert (found.kind, found.name, found.first_window) == ("op", "aten::mm", 42)


def test_unused_baselines_expire(series):
    fleet = feed(Fleet(), series.captures(range(20)))
    other = Series(demo_base(), workload="other")
    feed(fleet, [other.capture(20 + 29 * 144)])
    assert series.workload in fleet.state.workloads
    feed(fleet, [other.capture(20 + 30 * 144), other.capture(20 + 31 * 144)])
    assert list(fleet.state.workloads) == ["other"]


def test_a_job_that_ends_cleanly_resolves_its_alerts_at_once(series):
    slow = series.captures(range(20, 24), factors=slower("flash_bwd", 1.2), ongoing=True)
    fleet = feed(Fleet(), [*series.captures(range(20), ongoing=True), *slow])
    assert firing(fleet)
    info = replace(series.capture(24).capture, ongoing=False)
    assert not firing(feed(fleet, [summary_of(seal(info, CpuEvents.of(), GpuEvents.of()))]))


@pytest.mark.parametrize("host", ["", "elsewhere"])
@pytest.mark.parametrize("healthy", [0, 2, 20])
def test_a_restart_keeps_the_onset_of_a_slowdown_only_if_it_did_not_fix_it(series, host, healthy):
    slow = slower("flash_bwd", 1.25)
    first = list(series.captures(range(20, 34), factors=slow, ongoing=True))
    info = replace(series.capture(34).capture, ongoing=False)
    end = summary_of(seal(info, CpuEvents.of(), GpuEvents.of()))
    fleet = feed(Fleet(), [*series.captures(range(20), ongoing=True), *first, end])
    assert not firing(feed(fleet, series.captures(range(60 - healthy, 60), host=host)))
    again = list(series.captures(range(60, 63), factors=slow, host=host))
    (found,) = firing(feed(fleet, again))
    assert found.onset_ns == (again if healthy else first)[0].capture.start_ns
