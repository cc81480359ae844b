"""Captures with Python stacks name a finding's module, and their host times count nowhere."""

import pytest
from msgspec.structs import replace

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.fleet import alert_text
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from tests.support.stack_traces import write_job
from tests.support.summaries import alerts, feed, firing, scrape


@pytest.fixture
def summary(tmp_path):
    def made(index, **options):
        path = write_job(tmp_path / "job.json", index=index, **options)
        (found,) = analyze_sources([path], Options()).captures[0].summaries
        return found

    return made


def series(summary, with_stacks, count=26):
    return [
        summary(index, stacks=index in with_stacks, mlp_us=300 if index >= 20 else 200)
        for index in range(count)
    ]


def kernels(findings):
    """The kernel also makes the steps slower, which is a finding beside it."""
    return [finding for finding in findings if finding.kind != "step"]


def as_agents(summary):
    return replace(summary, capture=replace(summary.capture, agent_stacks=True))


def test_an_alert_names_the_module_whose_calls_got_slower_even_after_a_restart(summary):
    summaries = series(summary, with_stacks={1})
    fleet = Fleet.restore(FleetConfig(), feed(Fleet(), summaries[:10]).snapshot())
    (found,) = kernels(firing(feed(fleet, summaries[10:])))
    assert (found.name, found.module) == ("gemm", "Mlp > Linear")
    assert found.headline(0).endswith("slower in Mlp > Linear")
    assert "slower in Mlp > Linear on " in alert_text.summary([found])
    assert "in Mlp > Linear" in alert_text.summary([found, replace(found, name="other")])
    assert "Module: Mlp > Linear." in alert_text.detail([found])


def test_the_module_comes_with_the_first_stacks_if_those_come_late(summary):
    summaries = series(summary, with_stacks={25})
    (before,), (after,) = kernels(alerts(summaries[:25])), kernels(alerts(summaries))
    assert (before.module, after.module, after.id) == ("", "Mlp > Linear", before.id)


def test_inflated_steps_change_neither_a_findings_cost_nor_the_metrics(summary):
    plain = series(summary, with_stacks=())
    slow_host = as_agents(summary(26, mlp_us=300, load_us=50_000))
    fleets = feed(Fleet(), plain), feed(Fleet(), [*plain, slow_host])
    (without,), (found,) = map(kernels, map(firing, fleets))
    assert found.lost_share == pytest.approx(without.lost_share)
    before, after = map(scrape, fleets)
    times = [name for name in before if name.endswith(("seconds_total", "steps_total"))]
    # Usage is of wall time, which passes whatever a capture shows.
    times = [name for name in times if name != "usage_gpu_seconds_total"]
    assert {"step_time_seconds_total", "gpu_time_seconds_total"} <= set(times)
    assert {name: after[name] for name in times} == {name: before[name] for name in times}
    assert after["captures_total"][0][1] == before["captures_total"][0][1] + 1


def test_host_operators_with_stacks_join_no_baseline_unless_all_have_them(summary):
    def on_host(index, stacks):
        whole = summary(index, stacks=stacks)
        ops = type(whole.host_ops).of(op=["aten::mm"], count=9, total_ns=9000, median_ns=1000)
        return replace(whole, capture=replace(whole.capture, gpu_events=0), gpus=(), host_ops=ops)

    def compared(*summaries):
        (workload,) = feed(Fleet(), summaries).state.workloads.values()
        return sum(gpu.windows for _, gpu in workload.detection.gpus())

    assert compared(on_host(0, False), on_host(1, True), on_host(2, False)) == 2
    assert compared(as_agents(on_host(0, True)), on_host(1, False)) == 1
    assert compared(on_host(0, True), on_host(1, True)) == 2
