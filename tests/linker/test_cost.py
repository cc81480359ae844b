"""Captures whose cost grows faster than their events."""

import numpy as np
import pytest

from kerneltide.events.batch import batches_of
from kerneltide.linker.capture import CaptureLinker, link
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.cost import cost_of
from kerneltide.readers.files import read_file
from tests.support.costly import lasting, launches
from tests.support.pipeline import outcomes

COSTLY = {
    "many GPUs": lambda: launches(240_000, gpus=1_024),
    "a GPU for each event": lambda: launches(60_000, gpus=60_000),
    "day-long kernels": lambda: lasting(200_000, later=600),
    "a window for each event": lambda: lasting(0, later=5_000),
    "threads that wait for streams": lambda: launches(90_000, 8, streams=64, threads=64, waits=3),
}


@pytest.mark.parametrize("name", COSTLY)
def test_the_rest_is_set_aside_and_every_event_is_counted(name):
    capture = COSTLY[name]()
    *linked, last = windows = list(link(capture))
    assert last.last and set(last.lost_gpu) == {"too_costly"}
    assert sum(outcomes(windows).values()) == len(capture.gpu)
    host_events = sum(w.own_host_events for w in linked) + sum(last.lost_cpu.values())
    assert host_events == len(capture.cpu)
    assert sum(map(cost_of, linked)) <= 4_000_000 + 16 * capture.info.events


def test_batch_sizes_do_not_change_where():
    capture = lasting(200_000, later=600)
    linker = CaptureLinker(capture.info, LinkerConfig())
    in_batches = [w for batch in batches_of(capture, 200_010) for w in linker.add(batch)]
    assert len(in_batches) > 2 and in_batches == list(link(capture))


@pytest.mark.parametrize(
    ("capture", "config"),
    [
        (lambda: launches(240_000, gpus=16), {}),
        (lambda: launches(240_000, gpus=72), {"max_window_events": 50_000}),
        (lambda: launches(100_000, threads=200, waits=50), {}),
        (lambda: lasting(10, later=1_440), {}),
    ],
)
def test_large_but_likely_shapes_are_linked(capture, config):
    assert "too_costly" not in outcomes(link(capture(), LinkerConfig(**config)))


def test_real_traces_are_far_from_the_limit(shared):
    for name in ("h100-owlv2", "nccl", "vllm-decode"):
        (capture,) = read_file(shared / f"traces/kineto/{name}.json.gz").captures
        costs = np.array([cost_of(window) - 2_000 for window in link(capture)])
        assert 0 < costs.sum() < 2 * capture.info.events
