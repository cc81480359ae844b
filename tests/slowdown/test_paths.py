"""The GPU's part of a slowdown and the host's, on real traces and on known programs."""

from functools import cache

import pytest

from benchmarks.retimed import retimed
from kerneltide.events.capture import Device
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import read_file
from kerneltide.simulator.summary import summarize
from kerneltide.slowdown.explanation import explain, profile_of
from tests.slowdown.test_lines import AUGMENT, FORWARD, TRAIN
from tests.slowdown.test_lines import profile as sampled
from tests.support import programs
from tests.support.machine import Change, World

ITEM = TRAIN.format(43)


def profile(*captures):
    return profile_of(summarize(w) for capture in captures for w in link(capture, LinkerConfig()))


def run(program, ranks=1, **change):
    return profile(*(host.capture() for host in World(Change(**change)).run(program, ranks).hosts))


def step_ms(own):
    return own.captured.step_ns / own.captured.steps / 10**6


def with_stacks(own, **host_ms):
    """The host works for so long, and waits for the rest of the step at a line without a mark."""
    stacks = {FORWARD: host_ms.get("forward", 0), AUGMENT: host_ms.get("augment", 0)}
    stacks[ITEM] = max(step_ms(own) - sum(stacks.values()), 0)
    own.sampled = sampled(stacks, devices=(Device(0),)).sampled
    return own


def shares(before, after):
    """By kind. The causes add up to the change."""
    found, change_ns = explain(before, after).causes, (step_ms(after) - step_ms(before)) * 10**6
    assert change_ns > 0.05 * step_ms(before) * 10**6
    assert sum(cause.added_ns for cause in found) == pytest.approx(change_ns, abs=10)
    kinds = {cause.kind for cause in found}
    return {k: sum(c.added_ns for c in found if c.kind == k) / change_ns for k in kinds}


@cache
def trace(path):
    return read_file(path).captures[0]


@pytest.mark.parametrize(
    "name, kernels, host",
    [
        ("h100-bert", 40, 1.3),
        ("mi300-bert", 40, 1.3),
        ("vllm-decode", 1.3, 8),
        ("mi300-qwen", 2.5, 1.5),
    ],
)
def test_real_traces_blame_the_side_that_slowed(shared, name, kernels, host):
    real = trace(shared / f"traces/kineto/{name}.json.gz")
    before = profile(retimed(real))
    slow_gpu, slow_host = profile(retimed(real, 1, lambda _: kernels)), profile(retimed(real, host))
    host_ms = min(before.captured.path["host"] / before.captured.steps / 10**6, step_ms(before))
    for _ in ("by operators", "by stacks"):
        assert shares(before, slow_gpu)["kernel"] > 0.9
        assert "host" not in shares(before, slow_gpu)
        assert shares(before, slow_host)["host"] > 0.9
        assert "kernel" not in shares(before, slow_host)
        with_stacks(before, forward=host_ms), with_stacks(slow_gpu, forward=host_ms)
        with_stacks(slow_host, forward=host_ms + step_ms(slow_host) - step_ms(before))


def test_only_the_slower_kernel_is_named_when_others_come_onto_the_path():
    before, after = run(programs.host_bound), run(programs.host_bound, kernels={"norm": 14})
    assert [(c.kind, c.name) for c in explain(before, after).causes if c.added_ns > 1000] == [
        ("kernel", "norm")
    ]


def test_slower_kernels_and_a_slower_host_each_get_their_part():
    before = with_stacks(run(programs.graphs), augment=0.4)
    after = with_stacks(run(programs.graphs, kernels={"gemm": 1.5}, host=2), augment=0.8)
    found = {cause.name: cause.added_ns for cause in explain(before, after).causes}
    assert found["gemm"] == pytest.approx(300_000, rel=0.1)
    assert found["augment (data/transforms.py:88)"] == pytest.approx(400_000, rel=0.1)
    assert "train (train.py:43)" not in found


def test_without_stacks_an_annotation_is_named():
    def program(loading):
        def step(t):
            with t.annotate("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
                yield from t.think(loading)
            yield from programs.layers(t, 20, gemm=200)
            yield from t.sync_stream()

        return lambda t: programs.steps(t, lambda: step(t), 2)

    first = explain(run(program(1000)), run(program(4000))).causes[0]
    assert first.name == "waiting for DataLoader workers"
    assert first.added_ns == pytest.approx(3 * 10**6, rel=0.2)


def test_a_new_synchronisation_is_named_as_such():
    def program(syncs):
        def step(t):
            yield from programs.layers(t, 10, gemm=300)
            with t.span("aten::item"):
                yield from t.copy_to_host(2) if syncs else t.think(1)
            yield from t.think(2500)
            yield from programs.layers(t, 10, gemm=100)
            yield from t.sync_stream()

        return lambda t: programs.steps(t, lambda: step(t))

    before, after = run(program(False)), run(program(True))
    first = explain(before, after).causes[0]
    assert (first.kind, first.name) == ("sync", "a new synchronisation in aten::item")
    assert shares(before, after)["sync"] > 0.9
    line = f"{TRAIN.format(44)};check (train.py:7);[item]"
    before.sampled = sampled({FORWARD: 3, ITEM: 1.5}, devices=(Device(0),)).sampled
    after.sampled = sampled({FORWARD: 3, line: 3, ITEM: 0.8}, devices=(Device(0),)).sampled
    assert explain(before, after).causes[0].name == "a new synchronisation in check (train.py:7)"


def test_a_slower_network_is_communication_and_a_late_rank_is_not():
    def program(late):
        def step(t):
            with t.annotate("load"):
                yield from t.think(500 + late * (t.host.rank == 2))
            yield from programs.layers(t, 10, gemm=200)
            yield from t.wait_event((yield from t.all_reduce(1000)), 7)
            yield from t.op("aten::add_", "adam", 100)
            yield from t.sync_stream()

        return lambda t: programs.steps(t, lambda: step(t))

    before = run(program(0), 4)
    assert shares(before, run(program(0), 4, comm=2))["communication"] > 0.9
    found = explain(before, run(program(1500), 4))
    assert (found.causes[0].name, found.late_ranks) == ("load", (2,))
