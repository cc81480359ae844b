"""How simulated pulses and captures become GPU hours."""

import pytest
from msgspec.structs import replace

from kerneltide.analysis.backtest import end_ms
from kerneltide.base.errors import InputError
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from kerneltide.demo.pulses import PulseJob
from kerneltide.events.capture import Device
from kerneltide.fleet.config import FleetConfig, MetricsConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.metrics import exposition
from kerneltide.fleet.usage.hours import Range, fleet_usage
from kerneltide.fleet.usage.prices import price_of

HOUR_NS = 3_600 * 10**9


def job(**options):
    return PulseJob("w", **{"ranks": 2, "step_s": 30, "pulse_s": 600} | options)


def fed(pulses, fleet=None, **changed):
    fleet = fleet or Fleet()
    for pulse in pulses:
        ranks = tuple(replace(own, **changed) for own in pulse.ranks)
        fleet.handle(replace(pulse, ranks=ranks), end_ms(pulse))
    return fleet


def hours(fleet, by="workload", since_ns=None):
    groups = fleet_usage([fleet], Range.of(since_ns, None), by, {}).groups
    return {group.name: round(group.hours.gpu_hours, 6) for group in groups}


def test_repeated_and_lost_pulses_change_nothing():
    pulses = job().run(3_600)
    assert hours(fed([*pulses[:2], *pulses[:2], *pulses[4:]])) == {"w": 2}


def test_the_time_between_two_runs_is_not_counted():
    first = (one := job()).run(1_800)
    one.skip(1_800)
    one.restart()
    assert hours(fed(first + one.run(1_800))) == {"w": 2}


def test_hours_are_of_gpus_and_not_of_ranks():
    shared, two = (Device(0, "H100", "GPU-a"),), (Device(0, "H100"), Device(1, "L4"))
    assert hours(fed(job().run(3_600), devices=shared)) == {"w": 1}
    assert hours(fed(job().run(3_600), devices=two), "model") == {"H100": 2, "L4": 2}
    assert hours(fed(job().run(3_600), device_bytes=0)) == {}


def test_a_server_without_requests_is_not_hung():
    server = job(ranks=1, serving=True, pulse_s=20, step_s=1)
    fleet = fed(server.run(200) + server.hang(1_600, {0: ("serve (app.py:1)",)}))
    total = fleet_usage([fleet], Range(), "workload", {}).total.hours
    assert (total.gpu_hours, total.hung_hours) == (pytest.approx(0.5), 0)


def test_the_ledger_survives_a_restart_stays_small_and_expires():
    one, config = (
        job(ranks=1, pulse_s=3_600, step_s=900),
        FleetConfig(metrics=MetricsConfig(usage_days=5)),
    )
    fleet = fed(one.run(4 * 86_400), Fleet(config))
    fleet = fed(one.run(86_400), Fleet.restore(config, fleet.snapshot()))
    assert hours(fleet) == {"w": 120}
    assert hours(fleet, since_ns=one.now_ns - 100 * HOUR_NS) == {"w": 100}
    assert hours(fed(one.run(10 * 86_400), fleet))["w"] in range(120, 145)
    assert len(fleet.state.workloads["w"].usage.periods) <= 48 + 5


def test_a_workload_that_is_dropped_keeps_its_hours_under_its_team():
    first = job(labels={"team": "a"})
    fleet = fed(first.run(3_600), Fleet(FleetConfig(metrics=MetricsConfig(max_workloads=1))))
    fed(
        PulseJob("next", 1, step_s=30, pulse_s=600, now_ns=first.now_ns + HOUR_NS).run(3_600), fleet
    )
    assert hours(fleet) == {"(earlier workloads)": 2, "next": 1}
    assert hours(fleet, "team") == {"a": 2, "": 1}


def test_chosen_labels_reach_the_info_series_as_text_and_follow_the_job():
    config = FleetConfig(metrics=MetricsConfig(labels=("team", "app.io/tier", "job")))
    one = job(labels={"team": 'a "b"\\', "app.io/tier": "1", "job": "7", "secret": "x"})
    fleet = fed(one.run(1_800), Fleet(config))
    info = r'workload="w",simulated="true",team="a \"b\"\\",app_io_tier="1",label_job="7"}'
    assert f"kerneltide_workload_info{{{info} 1.0" in exposition([fleet], 0).decode()
    one.labels = {"team": "c"}
    assert 'simulated="true",team="c"} 1.0' in exposition([fed(one.run(600), fleet)], 0).decode()
    assert hours(fleet, "team") == {'a "b"\\': 1, "c": round(1 / 3, 6)}
    with pytest.raises(InputError, match="names that differ"):
        MetricsConfig(labels=("a.b", "a_b"))


def test_a_price_is_found_by_whole_words():
    prices = {"a10": 1, "A100": 2, "A100 80GB": 3}
    models = ("NVIDIA A10", "NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A10G", "")
    assert [price_of(model, prices) for model in models] == [1, 2, 3, None, None]


def test_trace_files_count_from_a_processs_first_capture_to_its_last(kt, tmp_path):
    traced = DemoJob(ranks=2, layers=1, steps=2, interval_ns=HOUR_NS // 2)
    for index in (0, 1, 2, 50):
        write_job(traced.round(index), tmp_path / f"t/{index}")
    found = kt("usage", "t", "--by", "release", "--price", "h100=$2.5", "--format", "json").json
    (group,) = found["groups"]
    assert (group["name"], round(group["gpu_hours"], 3), round(group["cost"], 3)) == ("v1", 2, 5)
    assert any(note.startswith("Without pulses") for note in found["notes"])
    assert "No GPU hours" in kt("usage", "t", "--since", "2030-01-01").out
    for price in ("H100", "H100=2,50", "H100=-1", "=2", "H100=nan"):
        assert "price" in kt("usage", "t", "--price", price, status=2).err
