"""Record a program, change it and run it again: the first recording must predict the second."""

from functools import cache

import pytest

from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.simulator.job import run_job
from kerneltide.simulator.run import simulate_window
from kerneltide.simulator.what_if import WhatIf
from tests.support import programs
from tests.support.machine import Change, World

TOLERANCE = 0.02
PROGRAMS = [
    "host_bound",
    "gpu_bound",
    "data_loader",
    "synchronising",
    "overlapped_comm",
    "hidden_comm",
    "blocked_backward",
    "independent_threads",
    "full_queue",
    "graphs",
    "two_gpus",
    "side_streams",
    "polls_an_event",
    "polls_a_stream_and_sleeps",
    "reads_a_pinned_flag",
    "spins",
    "works_as_long_as_the_gpu",
    "checks_an_event_while_it_works",
]
CHANGES = {
    "nothing": Change(),
    "gemm halved": Change(kernels={"gemm": 0.5}),
    "gemm at a tenth": Change(kernels={"gemm": 0.1}),
    "gemm at five times": Change(kernels={"gemm": 5}),
    "operator halved": Change(ops={"aten::linear": 0.5}),
    "host at a quarter": Change(host=0.25),
    "host at five times": Change(host=5),
    "comm at a quarter": Change(comm=0.25),
    "comm at four times": Change(comm=4),
    "several": Change(kernels={"gemm": 0.6, "norm": 3}, host=1.5, comm=2),
}


def what_if(change):
    return WhatIf.parse(
        kernels=[f"^{name}$={factor}" for name, factor in change.kernels.items()],
        ops=[f"^{name}$={factor}" for name, factor in change.ops.items()],
        host=[str(change.host)],
        comm=[str(change.comm)],
    )


def run(program, change=None, ranks=1, **options):
    depth = 128 if program == "full_queue" else 1024
    return World(change, queue_depth=depth, **options).run(getattr(programs, program), ranks)


@cache
def truth(program, change, **options):
    return run(program, CHANGES[change], **options).hosts[0]


def errors(program, capture, **options):
    (window,) = link(capture)
    found = {}
    for name, change in CHANGES.items():
        for replay in simulate_window(window, what_if(change)).replays:
            true_ns = truth(program, name, **options).span_ns(replay.device)
            found[name, replay.device] = replay.simulated_ns / true_ns - 1
    return found


def too_large(found):
    assert found
    return {key: round(error, 3) for key, error in found.items() if abs(error) > TOLERANCE}


@pytest.mark.parametrize("records", [True, False], ids=["waits recorded", "waits inferred"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_prediction_matches_the_changed_run(program, records):
    assert not too_large(errors(program, run(program, records=records).hosts[0].capture()))


def test_a_recorded_wait_is_passed_on_by_a_stream_that_runs_nothing():
    assert not too_large(errors("relayed_wait", run("relayed_wait").hosts[0].capture()))


@pytest.mark.parametrize("skew_us", [-700, -15, 15, 700])
@pytest.mark.parametrize("program", ["host_bound", "synchronising", "overlapped_comm", "graphs"])
def test_prediction_survives_a_skewed_gpu_clock(program, skew_us):
    capture = run(program, records=False).hosts[0].capture(gpu_skew_us=skew_us)
    assert not too_large(errors(program, capture))


@pytest.mark.parametrize("latency_us", [30, 120])
@pytest.mark.parametrize("program", ["synchronising", "overlapped_comm", "graphs"])
def test_slow_launches_are_not_taken_for_skew(program, latency_us):
    capture = run(program, records=False, launch_latency=latency_us).hosts[0].capture()
    assert not too_large(errors(program, capture, launch_latency=latency_us))


@pytest.mark.parametrize(
    ("program", "change", "before", "after"),
    [
        ("host_bound", "gemm at five times", "host", "computation"),
        ("gpu_bound", "gemm at a tenth", "computation", "host"),
        ("hidden_comm", "comm at four times", "computation", "comm"),
    ],
)
def test_the_critical_path_follows_the_bottleneck(program, change, before, after):
    (window,) = link(run(program).hosts[0].capture())
    for question, expected in ((None, before), (what_if(CHANGES[change]), after)):
        path_ns = simulate_window(window, question).replays[0].critical_path_ns
        assert max(path_ns, key=path_ns.get) == expected


@pytest.mark.parametrize("program", PROGRAMS)
def test_ranked_savings_match_the_run_with_that_kernel_halved(program):
    host = run(program).hosts[0]
    (window,) = link(host.capture())
    savings = simulate_window(window).savings
    rows = list(zip(savings.text(savings.name), savings.device, savings.saved_ns, strict=True))
    assert {"gemm", "norm"} <= {name for name, *_ in rows}
    for name, device, saved_ns in rows:
        halved = run(program, Change(kernels={name: 0.5})).hosts[0]
        expected_ns = host.span_ns(device) - halved.span_ns(device)
        assert saved_ns == pytest.approx(expected_ns, abs=host.span_ns(device) * TOLERANCE / 2)


JOB_CHANGES = CHANGES | {
    "the slow rank's kernel at a tenth": Change(kernels={"lookup": 0.1}),
    "the slow rank's kernel doubled": Change(kernels={"lookup": 2}),
}


def job_errors(program, present, **options):
    hosts = run(program, ranks=4, **options).hosts
    # The hosts' clocks are minutes apart.
    ranks = [list(link(hosts[r].capture(clock_us=(-1) ** r * r * 9e7))) for r in present]
    found = {}
    for name, change in JOB_CHANGES.items():
        changed = run(program, change, ranks=4).hosts
        for rank, [(_, simulation)] in zip(present, run_job(ranks, what_if(change)), strict=True):
            found[name, rank] = simulation.replays[0].simulated_ns / changed[rank].span_ns() - 1
    return found


@pytest.mark.parametrize("records", [True, False], ids=["waits recorded", "waits inferred"])
@pytest.mark.parametrize("program", ["uneven_ranks", "overlapped_comm"])
def test_prediction_crosses_ranks(program, records):
    assert not too_large(job_errors(program, range(4), records=records))


def test_a_job_in_several_windows_keeps_its_length():
    hosts = run("uneven_ranks", ranks=4).hosts
    config = LinkerConfig(window_ns=7_000_000)
    ranks = [list(link(host.capture(clock_us=9e7 * host.rank), config)) for host in hosts]
    for host, results in zip(hosts, run_job(ranks), strict=True):
        simulated_ns = sum(replay.simulated_ns for _, s in results for replay in s.replays)
        assert len(results) > 3
        assert simulated_ns == pytest.approx(host.span_ns(), rel=0.002)


def test_ranks_may_be_missing():
    assert not too_large(job_errors("uneven_ranks", [0, 1, 2]))


def test_a_rank_alone_cannot_know_that_its_wait_would_shrink():
    hosts = run("uneven_ranks", ranks=4).hosts
    ranks = [list(link(host.capture())) for host in hosts]
    question = WhatIf.parse(["lookup=0.1"])
    alone = simulate_window(ranks[0][0], question).replays[0]
    together = run_job(ranks, question)[0][0][1].replays[0]
    assert alone.simulated_ns == alone.baseline_ns
    assert together.simulated_ns < 0.8 * together.baseline_ns


def test_savings_in_a_job_count_what_the_other_ranks_allow():
    hosts = run("uneven_ranks", ranks=4).hosts
    halved = run("uneven_ranks", Change(kernels={"lookup": 0.5}), ranks=4).hosts
    savings = run_job([list(link(host.capture())) for host in hosts])[2][0][1].savings
    saved_ns = dict(zip(savings.text(savings.name), savings.saved_ns, strict=True))
    assert saved_ns["lookup"] == pytest.approx(hosts[2].span_ns() - halved[2].span_ns(), rel=0.02)
    assert saved_ns["lookup"] < 0.9 * 5 * 1_750_000
