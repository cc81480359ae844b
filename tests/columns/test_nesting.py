import numpy as np
import pytest

from kerneltide.columns import nesting
from kerneltide.columns.nesting import innermost


def plain(is_span, end, until):
    return [
        next((j for j in range(i - 1, -1, -1) if is_span[j] and end[j] >= until[i]), -1)
        for i in range(len(end))
    ]


@pytest.mark.parametrize("seed", range(30))
def test_equals_a_backward_scan_on_deep_and_ragged_nests(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(nesting, "_LEAST_PART_ROWS", 1)
    rng = np.random.default_rng(seed)
    falling = [np.sort(rng.integers(0, 1000, rng.integers(1, 200)))[::-1] for _ in range(4)]
    end = np.concatenate([*falling, rng.integers(0, 1000, 50)])
    is_span = rng.random(len(end)) < rng.choice([0, 0.01, 0.3, 1])
    until = end - rng.integers(0, 50, len(end))
    assert innermost(is_span, end).tolist() == plain(is_span, end, end)
    assert innermost(is_span, end, until).tolist() == plain(is_span, end, until)


def test_a_million_levels():
    depth = 1_000_000
    end = np.concatenate([np.arange(depth, 0, -1), np.arange(2, depth + 2)])
    is_span = np.arange(2 * depth) < depth
    found = innermost(is_span, end)
    assert (found[:depth] == np.arange(-1, depth - 1)).all()
    assert (found[depth:] == np.arange(depth - 2, -2, -1)).all()
