"""What the fleet stage counts and remembers from pulses."""

import pytest
from msgspec.structs import replace

from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import AUGMENT, PulseJob
from kerneltide.fleet.config import FleetConfig, MetricsConfig
from kerneltide.fleet.core import Fleet
from tests.support.pulses import Watch, edited
from tests.support.summaries import by_label, demo_base, scrape


def values(fleet):
    return {name: rows[0][1] for name, rows in scrape(fleet).items()}


def test_steps_count_once_whatever_is_repeated():
    job = PulseJob(ranks=4, ranks_per_host=2, noise=0, step_s=0.09)
    pulses = job.run(30, extra=lambda step: [(AUGMENT, 3)] * (step == 7))
    pulses = edited(pulses, cut_short={"fork": 1}, gc_ns=lambda own: (own.number + 1) * 10**8)
    # The shipper speaks for a silent process under the number of its last pulse.
    for_it = edited(pulses[-1:], silent="stopped", end_ns=job.now_ns + 1)
    fleet = Watch().feed([*pulses[:6], *pulses[2:], *for_it]).fleet
    found, steps = values(fleet), 4 * job.steps
    assert found["steps_total"] == found["step_wall_seconds_count"] == steps
    wall_s = pytest.approx(steps * 0.09 + 4 * 3)
    assert found["step_time_seconds_total"] == found["step_wall_seconds_sum"] == wall_s
    buckets = by_label(scrape(fleet)["step_wall_seconds_bucket"], "le")
    assert [buckets[le] for le in ("0.07", "0.1", "3.0", "5.0")] == [0, steps - 4, steps - 4, steps]
    assert (len(buckets), buckets["+Inf"]) == (30, steps)
    assert found["agent_captures_cut_short_total"] == 24
    assert found["gc_seconds_total"] / found["pulse_seconds_total"] == pytest.approx(0.02)
    assert found["collectives_completed_total"] == steps
    assert by_label(scrape(fleet)["fleet_pulses_total"], "outcome")["repeat"] == 4


def test_memory_is_that_of_the_rank_nearest_its_limit():
    pulses = edited(PulseJob().run(5), [5], host_bytes=3 << 30, host_limit_bytes=4 << 30)
    metrics = scrape(Watch().feed(pulses).fleet)
    assert by_label(metrics["memory_used_bytes"], "memory") == {"host": 3 << 30, "device": 50 << 30}
    assert by_label(metrics["memory_limit_bytes"], "memory")["host"] == 4 << 30


def test_a_capture_that_arrives_after_the_last_pulse_does_not_revive_the_job():
    job = PulseJob(DemoJob.workload, ranks=1)
    pulses = edited(job.run(10), not_captured="paused")
    fleet = Watch().feed(pulses).fleet
    assert (values(fleet)["workload_ongoing"], values(fleet)["source_not_captured"]) == (1, 1)
    Watch(fleet).feed(job.end())
    late = replace(demo_base().capture, source=pulses[0].ranks[0].source, ongoing=True)
    assert fleet.add(replace(demo_base(), capture=late), fleet.state.now_ms)
    assert values(fleet)["workload_ongoing"] == 0
    assert "source_not_captured" not in values(fleet)


def test_ranks_past_the_limit_on_sources_are_refused():
    fleet = Fleet(FleetConfig(metrics=MetricsConfig(max_sources=3)))
    Watch(fleet).feed(PulseJob(ranks=6, ranks_per_host=2).run(5))
    assert by_label(scrape(fleet)["fleet_held"], "what")["processes"] == 3
    assert by_label(scrape(fleet)["fleet_pulses_total"], "outcome")["over_limit"] == 1
