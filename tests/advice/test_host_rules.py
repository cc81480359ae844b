"""The rules on what the host does. Gains are checked by running the mended program in `machine`."""

from functools import partial

import pytest

from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.advice.items import ADVICE, remarks
from kerneltide.simulator.network import Network
from tests.support import programs
from tests.support.advised import advice, call, captures, gemm, scope_of, true_gain, upload
from tests.support.programs import steps

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def near(share):
    return pytest.approx(share, abs=0.015)


def model(t, count=20, **more):
    for _ in range(count):
        yield from gemm(t, **more)


def loading(t, load=3000, name=LOADER, sync=True, slow_ranks=(0,)):
    def step():
        with t.annotate(name):
            yield from t.think(load * (t.rank in slow_ranks))
        yield from model(t)
        if len(t.world.hosts) > 1:
            yield from t.wait_event((yield from t.all_reduce(30)), 7)
            yield from gemm(t)
        if sync:
            yield from t.sync_event((yield from t.record(7)))

    yield from steps(t, step)


def test_a_healthy_job_has_nothing_to_fix_and_no_fix_is_simulated(monkeypatch):
    solved, solve = [], Network.solve
    monkeypatch.setattr(Network, "solve", lambda *args: solved.append(1) or solve(*args))
    scope = scope_of(captures(lambda t: steps(t, lambda: model(t))))
    assert scope[ADVICE] == [] and len(solved) == 1
    assert remarks(scope) == ["Nothing is worth fixing: no rule has a fix that gains 1% or more."]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        (LOADER, "enough num_workers"),
        (LOADER.replace("SingleProcess", "MultiProcessing"), "prefetch_factor"),
        ("[pl][profile][_TrainingEpochLoop].train_dataloader_next", "other threads"),
    ],
)
def test_a_slow_loader(name, remedy):
    (item,) = advice(partial(loading, name=name)).values()
    assert (item.rule, item.count) == ("input_pipeline", 4) and remedy in item.remedy
    assert item.saved_share == near(true_gain(loading, partial(loading, load=0)))


def test_a_loader_that_the_gpu_hides_is_no_problem():
    assert advice(partial(loading, sync=False)) == {}


def test_a_loop_that_is_named_after_its_loader_is_not_one():
    def program(t):
        with t.annotate("for batch in dataloader"):
            yield from loading(t, name="logging")

    assert advice(program) == {}


def test_one_ranks_loader_costs_every_rank():
    def slow(t, load=3000):
        yield from gemm(t)
        yield from loading(t, load, slow_ranks=(2,))

    item = advice(slow, ranks=3)["input_pipeline"]
    assert item.saved_share == near(true_gain(slow, partial(slow, load=0), ranks=3))
    assert item.saved_share > 0.25


def test_windows_add_up():
    found = captures(partial(loading, load=6000))
    cut = scope_of(found, linker=LinkerConfig(window_ns=15_000_000))
    (whole,), (added,) = scope_of(found)[ADVICE], cut[ADVICE]
    assert len(cut.summaries) > 2
    assert (added.count, added.time_ns, added.evidence) == (4, whole.time_ns, whole.evidence)
    # The part of a call that lies in the window before is not simulated.
    assert 0.5 * whole.saved_ns < added.saved_ns <= whole.saved_ns


@pytest.mark.parametrize(("load", "expected"), [(5000, 0.5), (10, None)])
def test_a_job_without_a_gpu_gains_its_loaders_time(load, expected):
    def program(t):
        def prefetch(other):
            with other.annotate("load_batch"):
                yield 9000

        t.spawn("prefetch", prefetch)
        for number in range(3):
            with t.annotate(f"ProfilerStep#{number}"):
                with t.annotate(LOADER):
                    yield load
                with t.span("aten::mm"):
                    yield 5000

    scope = scope_of(captures(program))
    assert [item.saved_share for item in scope[ADVICE]] == [expected] * bool(expected)
    assert remarks(scope)[0].startswith("Without GPU events only the input pipeline is checked")


def short_kernels(t, graphs=False, pause=0):
    def step():
        yield from t.think(pause)
        if graphs:
            yield from t.graph([("kernel", 10)] * 50)
        for _ in range(12 if pause else 50 * (not graphs)):
            yield from t.op("aten::mm", "kernel", 10, think=40)

    yield from steps(t, step)


def test_launch_bound():
    (item,) = advice(short_kernels).values()
    assert (item.rule, item.count) == ("launch_bound", 200)
    assert item.saved_share == near(true_gain(short_kernels, partial(short_kernels, graphs=True)))


def test_what_the_profiler_adds_is_no_gain():
    gains = [
        advice(short_kernels, **info)["launch_bound"].saved_share
        for info in ({}, {"simulated": False}, {"simulated": False, "with_stacks": True})
    ]
    assert gains == [gains[0], near(gains[0] - 1 / 3), near(gains[0] - 1 / 2)]

    def barely(t):
        yield from steps(t, lambda: model(t, time=40, think=45))

    assert "launch_bound" in advice(barely) and advice(barely, simulated=False) == {}


def test_graphs_long_kernels_and_long_pauses_are_not_launch_bound():
    assert advice(partial(short_kernels, graphs=True, pause=1000)) == {}
    assert advice(programs.gpu_bound) == {}
    assert advice(partial(short_kernels, pause=100_000)) == {}


def reading(t, wait=True, work=2000, graphs=False):
    def step():
        yield from t.graph([("kernel", 220)] * 20) if graphs else model(t)
        yield from gemm(t)
        with t.annotate("metrics"), t.span("aten::item"), t.span("aten::_local_scalar_dense"):
            yield from t.sync_stream() if wait else t.think(2)
        yield from t.think(work)

    yield from steps(t, step)


def test_a_synchronisation_that_leaves_the_gpu_idle():
    (item,) = advice(reading).values()
    assert (item.rule, item.count, item.owner) == ("synchronization", 3, "metrics")
    assert "aten::item" in item.evidence and "Keep the value on the GPU" in item.remedy
    assert item.saved_share == near(true_gain(reading, partial(reading, wait=False)))


def test_cheap_and_needed_synchronisations_are_left_alone():
    def across_streams(t):
        for _ in range(4):
            yield from t.op("aten::mm", "producer", 2000, stream=8)
            yield from t.sync_stream(8)
            yield from t.op("aten::mm", "consumer", 2000)
            yield from t.sync_stream()

    assert advice(partial(reading, work=0)) == {}
    assert advice(partial(reading, graphs=True)) == {}
    assert advice(across_streams) == {}


def uploading(t, time=4000, **copy):
    def step():
        yield from upload(t, time, 24_000_000, **copy)
        yield from model(t)
        yield from t.think(1000)

    yield from steps(t, step)


def test_pageable_copies():
    pinned = partial(uploading, time=2000, name="Memcpy HtoD (Pinned -> Device)", blocking=False)
    (item,) = advice(uploading).values()
    assert (item.rule, item.after_ns) == ("pageable_copies", 4 * 2_000_000)
    assert "4 copies to the GPU" in item.evidence and "at 6.0 GB/s" in item.evidence
    assert item.saved_share == near(true_gain(uploading, pinned))
    assert advice(pinned) == {}


def training(t, name="Adam", fused=False, closure=False, tensors=72):
    def passes():
        yield from call(t, "aten::mul", [[4096, 4096], []], 100)
        yield from model(t, 5)
        with t.span("autograd::engine::evaluate_function: MulBackward0"):
            yield from call(t, "aten::mul", [[4096, 4096], []], 100)

    def step():
        yield from () if closure else passes()
        with t.annotate(f"Optimizer.step#{name}.step"):
            yield from passes() if closure else ()
            if fused:
                yield from call(t, "aten::_fused_adam_", [[]], tensors * 4 * 5 * 7 / 19)
            for _ in range(tensors * (not fused)):
                for op in ("lerp_", "mul_", "sqrt", "addcdiv_"):
                    yield from call(t, f"aten::{op}", [[1024, 1024]], 5)

    yield from steps(t, step)


@pytest.mark.parametrize("closure", [False, True])
def test_an_unfused_optimizer(closure):
    found = advice(partial(training, closure=closure))
    item = found["unfused_optimizer"]
    assert item.count == 4 * 72 * 4 and "torch.optim.Adam(..., fused=True)" in item.remedy
    truth = true_gain(training, partial(training, fused=True))
    assert item.saved_share == pytest.approx(truth, abs=0.03) and "fusion" not in found


def test_other_optimizers_keep_their_traffic_and_fused_ones_are_left_alone():
    item = advice(partial(training, name="Lion"))["unfused_optimizer"]
    assert item.after_ns == item.time_ns and "foreach" in item.remedy
    assert advice(partial(training, fused=True)) == {}


def reducing(t, transfer=2000, overlap=False):
    def step():
        yield from gemm(t)
        with t.span("autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"):
            event = yield from t.all_reduce(transfer)
        yield from model(t) if overlap else ()
        yield from t.wait_event(event, 7)
        yield from () if overlap else model(t)
        yield from gemm(t)

    yield from steps(t, step)


@pytest.mark.parametrize("transfer", [2000, 20_000])
def test_exposed_communication_gains_only_what_computation_can_hide(transfer):
    exposed = partial(reducing, transfer=transfer)
    (item,) = advice(exposed, ranks=2).values()
    assert item.rule == "exposed_communication" and "bucket_cap_mb" in item.remedy
    assert item.owner == "DistributedDataParallel"
    truth = true_gain(exposed, partial(exposed, overlap=True), ranks=2)
    assert item.saved_share == pytest.approx(truth, abs=0.025)


def test_hidden_communication_and_a_late_start_are_no_problem():
    def late(t):
        yield from t.think(50_000 * t.rank)
        yield from reducing(t, overlap=True)

    assert advice(partial(reducing, overlap=True), ranks=2) == {}
    assert advice(late, ranks=2) == {}
    assert scope_of(captures(late, ranks=2)[:1])[ADVICE] == []
