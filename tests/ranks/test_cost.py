"""A straggler's cost is checked against the same job run without the delay."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.demo.faults import SlowGpu, Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.events.simulation import Simulation
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.ranks.stragglers import find_stragglers
from kerneltide.simulator.summary import measure
from tests.support.late_jobs import SHAPES
from tests.support.machine import World
from tests.support.programs import layers, steps


def round_of(captures):
    windows = [window for capture in captures for window in link(capture, LinkerConfig())]
    return find_stragglers(measure(window, Simulation()) for window in windows)


def run(step, where="", delay_us=0, late_ranks=(1,), skew_us=0, count=5, **options):
    """Return the world, and the time of one of its later steps."""

    def program(t):
        def late():
            extra = delay_us * (t.rank in late_ranks)
            yield extra * (where == "host")
            yield from t.op("aten::embedding", "lookup", 10 + extra * (where == "gpu"))

        yield skew_us * (t.rank == 2)
        yield from steps(t, lambda: step(t, late), count)

    world = World(jitter=0.03, **options).run(program, 4)
    ends = [row["end"] for row in world.hosts[0].gpu if "collective" in row]
    each = len(ends) // count
    return world, (ends[-1] - ends[each - 1]) / (count - 1)


def found_in(world):
    return round_of([host.capture(clock_us=host.rank * 7e6) for host in world.hosts])


def check(step, *delay, **options):
    (_, usual_us), (world, slow_us) = run(step, **options), run(step, *delay, **options)
    truth, found = 1 - usual_us / slow_us, found_in(world)
    if truth < 0.02:
        assert found.culprit is None
    else:
        assert (found.culprit.rank, found.culprit.cost.share) == (1, pytest.approx(truth, rel=0.1))


@pytest.mark.parametrize("delay_us", [700, 3_000, 20_000])
@pytest.mark.parametrize("where", ["host", "gpu"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_cost_is_the_step_time_lost(shape, where, delay_us):
    check(SHAPES[shape], where, delay_us)


@pytest.mark.parametrize("shape", ["blocking", "buckets", "grid"])
@pytest.mark.parametrize("count", [2, 3])
def test_a_late_profiler_on_another_rank_changes_no_cost(shape, count):
    check(SHAPES[shape], "host", 2_000, skew_us=400_000, count=count)
    check(SHAPES[shape], "host", 0, skew_us=400_000, count=count)


def test_a_full_launch_queue_is_not_the_hosts_own_time():
    check(SHAPES["never synchronises"], "gpu", 3_000, queue_depth=16, count=8)


def test_ranks_that_are_late_together_have_one_cost():
    (_, usual_us), (world, slow_us) = (
        run(SHAPES["buckets"], "host", delay_us, late_ranks=(1, 3)) for delay_us in (0, 3_000)
    )
    found = found_in(world)
    assert (found.culprit, found.late_together) == (None, (1, 3))
    assert found.together_cost.share == pytest.approx(1 - usual_us / slow_us, rel=0.1)


@pytest.mark.parametrize("think", [10, 200])
def test_a_wait_that_computation_hides_costs_nothing(think):
    def step(t, _):
        before = 8 if t.rank == 1 else 1
        yield from layers(t, before, gemm=300, think=think)
        event = yield from t.all_reduce(300)
        yield from layers(t, 12 - before, gemm=300, think=think)
        yield from t.wait_event(event, 7)
        yield from t.sync_stream()

    found = found_in(run(step)[0])
    worst = found.stragglers[0]
    assert (worst.rank, worst.collectives_last, found.culprit) == (1, 5, None)
    assert worst.delay_ns > 8 * 10**6 and worst.cost.share < 0.002


@pytest.mark.parametrize(
    "faults",
    [
        (Straggler(),),
        (Straggler(delay_ns=2 * 10**6),),
        (SlowGpu(ratio=1.3),),
        (Straggler(), SlowGpu(ratio=1.1)),
    ],
)
def test_the_demos_cost(faults):
    healthy, late = (DemoJob(faults=each, capture_noise=0).round(0) for each in ((), faults))
    usual_ns, slow_ns = (
        np.median([c.info.end_ns - c.info.start_ns for c in job]) for job in (healthy, late)
    )
    assert round_of(late).culprit.cost.share == pytest.approx(1 - usual_ns / slow_ns, rel=0.1)


def test_a_real_jobs_cost(torch_python, free_port, tmp_path):
    for name in ("usual", "late"):
        (tmp_path / name).mkdir()
    job, port = Path(__file__).with_name("gloo_job.py"), free_port()
    on_loopback = {"GLOO_SOCKET_IFNAME": "lo"}

    def train(rank):
        return torch_python.run(job, tmp_path, rank, port, 0.1, env=on_loopback, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(train, range(2)))
    usual, late = (analyze_sources([tmp_path / name], Options()) for name in ("usual", "late"))
    usual_ns, slow_ns = (
        np.median(result.captures[0].summaries[0].steps.host_dur_ns) for result in (usual, late)
    )
    culprit = late.rounds[0].culprit
    assert (culprit.rank, culprit.steps) == (1, 4)
    assert culprit.cost.share == pytest.approx(1 - usual_ns / slow_ns, rel=0.1)


def test_a_broadcast_that_ends_before_an_earlier_all_reduce_adds_no_step():
    """That job on a busy machine, where 100 ms were added to steps of 111."""
    late = analyze_sources([Path(__file__).with_name("busy_gloo")], Options())
    cost = late.rounds[0].culprit.cost
    assert cost.lost_ns / cost.steps == pytest.approx(100e6, rel=0.03)
