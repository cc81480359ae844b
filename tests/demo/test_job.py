import numpy as np
import pytest

from kerneltide.demo.faults import KernelDrift, SlowGpu, Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.demo.program import COMM_STREAM, COMPUTE_STREAM
from kerneltide.demo.timing import QUEUE_GAP_NS, queue_ends
from kerneltide.events.raw import CpuKind


def time_in(capture, word):
    gpu = capture.gpu
    return gpu.dur_ns[[word in name for name in gpu.text(gpu.name)]].sum()


def test_queue_equals_the_plain_loop():
    random = np.random.default_rng(1)
    ready, dur = random.integers(0, 10**6, (2, 200))
    ready = np.sort(ready) * 100
    expected, free = [], 0
    for at, length in zip(ready, dur, strict=True):
        expected.append(max(at, free) + length)
        free = expected[-1] + QUEUE_GAP_NS
    assert queue_ends(ready, dur).tolist() == expected


def test_a_round_depends_only_on_seed_and_index():
    job = DemoJob(seed=3)
    later, first = job.round(1), job.round(0)
    assert first == DemoJob(seed=3).round(0)
    ids = {c.info.id for c in first + later + DemoJob(seed=4).round(0)}
    assert len(ids) == 12
    assert len({c.info.round_id for c in first}) == 1
    assert first[0].info.round_id != later[0].info.round_id
    assert all(c.info.simulated and "simulated" in c.info.source.workload for c in first)


@pytest.mark.parametrize("ranks", [1, 3])
def test_work_follows_its_launch_and_its_stream(ranks):
    for capture in DemoJob(ranks=ranks).round(2):
        calls = capture.cpu.take(capture.cpu.kind == CpuKind.API)
        assert (np.diff(calls.correlation) == 1).all()
        launch = np.searchsorted(calls.correlation, capture.gpu.correlation)
        assert (capture.gpu.start_ns > calls.end_ns[launch]).all()
        for stream in (COMPUTE_STREAM, COMM_STREAM):
            queue = capture.gpu.take(capture.gpu.stream == stream)
            assert (queue.start_ns[1:] > queue.end_ns[:-1]).all()


def test_ranks_wait_for_a_straggler():
    job = DemoJob(ranks=3, faults=(Straggler(ranks=(2,), delay_ns=9_000_000),))
    comm = [c.gpu.take(c.gpu.stream == COMM_STREAM) for c in job.round(0)]
    assert (comm[0].end_ns == comm[2].end_ns).all()
    assert (comm[0].sequence == comm[2].sequence).all()
    first_of_step = slice(None, None, job.layers)
    assert (comm[2].start_ns - comm[0].start_ns)[first_of_step].min() > 6_000_000


def test_faults_touch_only_their_kernels_ranks_and_rounds():
    faults = (KernelDrift(ranks=(0,), from_round=1, until_round=2, ratio=1.5), SlowGpu(ranks=(2,)))
    healthy, faulty = DemoJob(), DemoJob(faults=faults)

    def ratios(index, word):
        pairs = zip(faulty.round(index), healthy.round(index), strict=True)
        return [round(time_in(a, word) / time_in(b, word), 2) for a, b in pairs]

    assert ratios(0, "flash_bwd") == ratios(2, "flash_bwd") == [1, 1, 1.08, 1]
    assert ratios(1, "flash_bwd") == [1.5, 1, 1.08, 1]
    assert ratios(1, "gemm") == [1, 1, 1.08, 1]
    assert [faulty.round(i)[0].info.labels["release"] for i in range(3)] == ["v1", "v2", "v1"]
