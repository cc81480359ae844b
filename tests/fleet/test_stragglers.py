"""Ranks are joined into rounds as their summaries come, and a lasting straggler is reported."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.series import Series, summary_of, trace_summary
from kerneltide.demo.faults import KernelDrift, SlowGpu, Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.events.simulation import Simulation
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.ranks.stragglers import find_stragglers
from kerneltide.simulator.summary import measure
from tests.support.summaries import alerts, by_label, demo_rounds, feed, firing, flat, scrape

LATE = Straggler(ranks=(2,), from_round=1, until_round=6)


def with_info(summaries, **changed):
    return [replace(s, capture=replace(s.capture, **changed)) for s in summaries]


@pytest.mark.parametrize("round_ids", [True, False])
def test_the_live_path_names_the_straggler_that_analyze_does_in_any_order(round_ids):
    rounds = demo_rounds(10, LATE)[:4]
    summaries = flat(rounds) if round_ids else with_info(flat(rounds), round_id="")
    # Each rank's summaries stay in order, and the ranks drift apart.
    lag = random.Random(0).sample(range(4), 4)
    summaries.sort(key=lambda s: s.capture.start_ns + lag[s.capture.source.rank] * 25 * 10**9)
    fleet = feed(Fleet(), summaries)
    (found,) = firing(fleet)
    assert found.kind == "straggler"
    assert found.ranks == (find_stragglers(rounds[-1]).culprit.rank,) == (2,)
    assert found.labels()["uuid"] == rounds[0][2].capture.devices[0].uuid
    caused_ns = sum(
        s.wait_caused_ns - s.first_wait_ns
        for summaries in rounds
        for s in find_stragglers(summaries).stragglers
        if s.rank == 2
    )
    waits = by_label(scrape(fleet)["collective_wait_caused_seconds_total"], "rank")
    assert waits["2"] == caused_ns / 1e9


@pytest.mark.parametrize("delay_ms", [8, 80])
@pytest.mark.parametrize("steps", [2, 3, 6])
def test_the_cost_is_what_the_job_loses_however_few_the_steps(steps, delay_ms):
    healthy, *late = demo_rounds(4, Straggler(from_round=1, delay_ns=delay_ms * 10**6), steps=steps)
    usual_ns, slow_ns = (
        np.median([s.capture.end_ns - s.capture.start_ns for s in summaries])
        for summaries in (healthy, flat(late))
    )
    (found,) = firing(feed(Fleet(), flat([healthy, *late])))
    assert found.lost_share == pytest.approx(1 - usual_ns / slow_ns, rel=0.1)
    assert found.lost_share == np.median([find_stragglers(r).culprit.cost.share for r in late])


@pytest.mark.parametrize("ratio", [1.1, 1.3])
def test_a_slow_gpu_does_not_hide_a_straggler_on_its_rank_or_keep_it_firing(ratio):
    faults = SlowGpu(ranks=(1,), ratio=ratio), Straggler(ranks=(1,), until_round=8)
    job, fleet = DemoJob(faults=faults), Fleet()
    for indices, kinds in ((range(8), ["gpu", "straggler"]), (range(8, 12), ["gpu"])):
        feed(fleet, [summary_of(capture) for index in indices for capture in job.round(index)])
        assert sorted((found.kind, found.ranks) for found in firing(fleet)) == [
            (kind, (1,)) for kind in kinds
        ]


def test_it_fires_in_the_third_round_and_resolves():
    (found,) = alerts(flat(demo_rounds(10, LATE)))
    assert (found.first_window, found.severity, found.resolved_ms > 0) == (3, "page", True)
    assert "--rank" not in found.replay_command()


@pytest.mark.parametrize(("late", "name"), [((2, 5), "ranks 2,5"), ((4, 5, 6, 7), "ranks 4-7")])
def test_ranks_that_are_late_together_are_one_finding_that_resolves_or_is_accepted(late, name):
    rounds = demo_rounds(12, Straggler(ranks=late, from_round=1, until_round=8), ranks=8)
    (found,) = alerts(flat(rounds))
    assert (found.kind, found.name, found.ranks) == ("straggler", name, late)
    assert (found.first_window, found.severity, found.resolved_ms > 0) == (3, "page", True)
    fleet = Fleet.restore(FleetConfig(), feed(Fleet(), flat(rounds[:4])).snapshot())
    assert firing(fleet)
    event = AcceptBaseline(workload=found.workload, name=name, id="1", reason="")
    fleet.accept(event, rounds[3][0].capture.end_ns // 10**6)
    assert not firing(feed(fleet, flat(rounds[4:8])))


def test_ordinary_jitter_does_not_keep_a_straggler_firing():
    job = DemoJob(layers=1, faults=(Straggler(ranks=(2,), from_round=12, until_round=17),))
    fleet = feed(Fleet(), [summary_of(c) for index in range(12, 19) for c in job.round(index)])
    assert firing(fleet)
    assert not firing(feed(fleet, map(summary_of, job.round(19))))


def test_a_capture_of_many_windows_is_joined_whole():
    job, config = DemoJob(layers=2, faults=(LATE,)), LinkerConfig(window_ns=20 * 10**6)
    captures = flat(job.round(index) for index in (1, 2, 3))
    summaries = [measure(w, Simulation()) for capture in captures for w in link(capture, config)]
    assert len(summaries) > 3 * len(captures)
    (found,) = [finding for finding in alerts(summaries) if finding.kind == "straggler"]
    rounds = [
        [s for s in summaries if s.capture.round_id == c.info.round_id] for c in captures[::4]
    ]
    assert found.lost_share == np.median([find_stragglers(r).culprit.cost.share for r in rounds])
    # Stalls are measured within a window, so windows shorter than a step blur them a little.
    whole = alerts(flat(demo_rounds(10, LATE)[1:4]))[0]
    assert found.lost_share == pytest.approx(whole.lost_share, rel=0.1)


def test_a_round_with_a_missing_rank_is_judged_after_the_grace():
    rounds = [summaries[1:] for summaries in demo_rounds(10, LATE)]
    fleet = feed(Fleet(), flat(rounds[:5]))
    assert not firing(fleet)
    assert [found.ranks for found in firing(feed(fleet, flat(rounds[5:7])))] == [(2,)]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(SlowGpu(ranks=(1,)), "gpu"), (KernelDrift(ranks=(1,), from_round=17, ratio=1.5), "kernel")],
)
def test_a_rank_that_is_late_because_its_gpu_is_slow_gives_one_alert(fault, kind):
    rounds = demo_rounds(23, fault)
    assert find_stragglers(rounds[-1]).culprit.rank == 1
    assert [(found.kind, found.ranks) for found in alerts(flat(rounds))] == [(kind, (1,))]


@pytest.mark.parametrize(
    "fault", [SlowGpu(ranks=(1, 2)), KernelDrift(ranks=(1, 2), from_round=17, ratio=1.5)]
)
def test_ranks_that_are_late_because_their_gpus_are_slow_are_no_stragglers(fault):
    kinds = {found.kind for found in alerts(flat(demo_rounds(23, fault, ranks=6)))}
    assert kinds and "straggler" not in kinds


@pytest.mark.parametrize("ranks", [2, 4, 6])
def test_waits_that_move_from_rank_to_rank_raise_nothing(ranks):
    generator, summaries = np.random.default_rng(ranks), []
    bases = demo_rounds(1, ranks=ranks)[0]
    for index in range(150):
        for rank, base in enumerate(bases):
            summary = Series(base, index * ranks + rank).capture(index, rank, round_id=str(index))
            dur_ns = bases[0].collectives.dur_ns * generator.uniform(1, 4, len(base.collectives))
            collectives = base.collectives.replace(dur_ns=dur_ns.astype(np.int64))
            summaries.append(replace(summary, collectives=collectives))
    assert not alerts(summaries)


def test_the_first_collective_of_a_real_job_never_counts(shared):
    bases = [trace_summary(shared / f"traces/jobs/dlrm/rank{rank}.json.gz") for rank in range(8)]
    assert find_stragglers(bases).stragglers[0].rank == 7
    assert not alerts(
        replace(Series(base, index).capture(index, rank), collectives=base.collectives)
        for index in range(6)
        for rank, base in enumerate(bases)
    )


@pytest.mark.parametrize(("late", "wait_us"), [((7,), 200), ((2,), 500), ((2, 3), 3_000)])
def test_late_ranks_are_named_among_the_uneven_waits_of_a_real_job(shared, late, wait_us):
    bases = [trace_summary(shared / f"traces/jobs/dlrm/rank{rank}.json.gz") for rank in range(8)]
    tables = []
    for rank, base in enumerate(bases):
        table, wait_ns = base.collectives, wait_us * 1_000 * (rank not in late)
        tables.append(table.replace(dur_ns=table.dur_ns + wait_ns))
    found = alerts(
        replace(Series(base, index).capture(index, rank), collectives=tables[rank])
        for index in range(6)
        for rank, base in enumerate(bases)
    )
    assert [(finding.kind, finding.ranks) for finding in found] == [("straggler", late)]
