"""The vectorised steps, against plain loops."""

import math
import statistics
from collections import defaultdict

import numpy as np
import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.fleet.drift.modes import run_needed
from kerneltide.fleet.drift.peers import peer_scores
from kerneltide.fleet.drift.statistics import QUANTUM, column_medians, robust_means, z_of_t
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.kernels import compute as kernel_totals


def test_column_medians_and_robust_means_pass_over_gaps_and_outliers():
    random = np.random.default_rng(0)
    values = random.normal(0, 0.01, (20, 50))
    values[random.random(values.shape) < 0.3] = np.nan
    clean = [[v for v in column if not math.isnan(v)] for column in values.T]
    assert column_medians(values) == pytest.approx([statistics.median(c) for c in clean])
    spoilt = np.vstack([values, np.full(50, 0.5)])
    assert robust_means(spoilt) == pytest.approx([statistics.fmean(c) for c in clean])


def test_peer_scores_equal_a_plain_loop():
    random = np.random.default_rng(1)
    latest = random.integers(9_000, 9_200, (7, 40)) * (random.random((7, 40)) < 0.5)
    series_of, usable = random.integers(0, 9, 40), random.random(40) < 0.9
    expected = []
    for row in latest:
        gaps = defaultdict(list)
        for signature in np.flatnonzero((row != 0) & usable):
            if len(peers := [t for t in latest[:, signature].tolist() if t]) > 1:
                gaps[series_of[signature]].append(row[signature] - statistics.median(peers))
        expected.append(statistics.median(map(statistics.fmean, gaps.values())) * QUANTUM)
    assert peer_scores(latest.astype(np.int16), series_of, usable) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(("t", "df"), [(5.893, 5), (4.144, 10), (3.552, 20), (3.160, 120)])
def test_students_t_matches_its_table_at_one_in_1000(t, df):
    assert z_of_t(t, df) == pytest.approx(3.090, abs=0.025)


def test_a_level_that_was_visited_before_must_be_held_for_longer():
    assert [run_needed(0, captures) for captures in (8, 12, 20)] == [5, 4, 3]
    assert run_needed(0, 20) < run_needed(1, 20) < run_needed(6, 20)


def test_operator_calls_equal_a_plain_count():
    (window,) = link(DemoJob(ranks=1).round(0)[0], LinkerConfig())
    gpu, calls = window.gpu, defaultdict(set)
    for op, shapes, launch in zip(
        gpu.text(gpu.op_name), gpu.text(gpu.op_shapes), gpu.launch, strict=True
    ):
        calls[op, shapes].add(window.host.op[launch])
    table = kernel_totals(window)
    keys = zip(table.text(table.op), table.text(table.shapes), strict=True)
    assert table.op_calls.tolist() == [len(calls[key]) * bool(key[0]) for key in keys]
