"""`compare --fail-above`, and the statistics under it."""

import gzip
import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from kerneltide.analysis.compare.comparison import compare, with_steps
from kerneltide.analysis.compare.configurations import Configuration
from kerneltide.analysis.compare.gate import judge
from kerneltide.analysis.compare.model import Key, Moment, Piece, Samples, Unit, by_kernel
from kerneltide.analysis.compare.noise import Pairing, student_quantile, weighted_medians
from kerneltide.analysis.compare.pieces import load_pieces
from kerneltide.analysis.compare.runs import merge, side_of
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Loader

GATE = "--fail-above", "3%"


def test_five_percent_injected_into_a_real_trace_fails(kt, shared, tmp_path):
    path = shared / "traces/kineto/nccl.json.gz"
    steps = "--baseline-steps", "4", "--test-steps", "5-6"
    assert "PASS" in kt("compare", "--baseline", path, "--test", path, *steps, *GATE).out
    whole = json.loads(gzip.decompress(path.read_bytes()))
    for event in whole["traceEvents"]:
        if event.get("cat") == "kernel":
            event["dur"] *= 1.05
    (tmp_path / "slow.json").write_text(json.dumps(whole))
    ran = kt("compare", "--baseline", path, "--test", "slow.json", *steps, *GATE, status=3)
    assert "FAIL (--fail-above 3%): the typical kernel +4.9%" in ran.out


@pytest.mark.parametrize(
    "name", ["kineto/ns-resolution.json.gz", "jobs/diff/control.json.gz", "jobs/diff/test.json.gz"]
)
def test_every_halving_of_a_real_run_passes_and_fails_with_five_percent(shared, name):
    paths = [shared / "traces" / name]
    run = side_of(load_pieces(Loader(paths, Options())), paths, "run")
    run.samples[Unit.STEP] = run.samples[Unit.STEP].by(lambda key: key._replace(shapes=""))
    numbers = {moment.number for moment in run.samples[Unit.STEP].moments}
    for half in map(set, combinations(numbers, 3)):
        baseline, test = (with_steps(run, s.__contains__, "") for s in (half, numbers - half))
        assert judge(compare(baseline, test), 0.03).outcome == "pass", half
        own = test.samples[Unit.STEP]
        slow = replace(own, computation_ms=own.computation_ms * 1.05, time_ms=own.time_ms * 1.05)
        slower = replace(test, samples={Unit.STEP: slow})
        assert judge(compare(baseline, slower), 0.03).outcome == "fail", half


def test_one_step_per_side_is_inconclusive_however_many_ranks_took_it(kt, trace):
    for rank in range(4):
        trace(f"a/rank{rank}.json", [{"gemm": 1000 + rank}], rank=rank)
        trace(f"b/rank{rank}.json", [{"gemm": 1500 + rank}], rank=rank)
    args = "compare", "--baseline", "a", "--test", "b", *GATE
    assert "INCONCLUSIVE (--fail-above 3%): a single step per side" in kt(*args).said
    kt(*args, "--fail-inconclusive", status=3)


@pytest.mark.parametrize(
    ("changed", "wait_us", "status", "said"),
    [
        ({"relu": 1500}, 0, 3, "computation +5.6%"),
        ({"ncclAllReduce": 2000}, 0, 3, "step time +10.0%"),
        ({}, 1000, 3, "step time +10.0%"),
        ({"gemm": 8160}, 0, 0, "PASS"),
        ({"gemm": 8400, "relu": 100}, 0, 0, "PASS"),
    ],
    ids=["one kernel", "communication", "host", "under the limit", "paid for by a gain"],
)
def test_what_fails(kt, trace, changed, wait_us, status, said):
    def steps(kernels):
        return [{**kernels, "gemm": kernels["gemm"] + jitter} for jitter in (-10, 0, 10)]

    kernels = {"gemm": 8000, "relu": 1000, "ncclAllReduce": 1000}
    trace("a.json", steps(kernels))
    trace("b.json", steps(kernels | changed), wait_us=wait_us)
    assert (
        said in kt("compare", "--baseline", "a.json", "--test", "b.json", *GATE, status=status).out
    )


def test_a_job_without_a_gpu_is_gated_on_its_steps(kt, trace):
    trace("a.json", [{}] * 3, wait_us=1000)
    trace("b.json", [{}] * 3, wait_us=1100)
    args = "compare", "--baseline", "a.json", "--test", "b.json", "-o", "o.xlsx", "-o", "o.html"
    assert "step time +10.0%" in kt(*args, *GATE, status=3).out


@pytest.mark.parametrize(
    ("probability", "degrees", "tabled"),
    [(0.975, 1, 12.706), (0.975, 2, 4.303), (0.95, 5, 2.015), (0.975, 30, 2.042)],
)
def test_students_quantiles(probability, degrees, tabled):
    assert student_quantile(probability, degrees) == pytest.approx(tabled, abs=1e-3)


def test_chance_exceeds_the_noise_one_time_in_twenty():
    draws = np.random.default_rng(0).normal(10, 1, (8, 20_000))
    moments = [Moment(bucket=bucket) for bucket in "aabb"]
    draws[[2, 3, 6, 7]] += 50
    changes = Pairing(moments, moments).changes(draws[:4], draws[4:])
    assert np.mean([abs(c.delta_ms) > c.noise_ms for c in changes]) == pytest.approx(0.05, abs=0.01)


def test_weighted_medians_against_the_plain_loop():
    random = np.random.default_rng(1)
    values, weights = random.random((20, 9)), random.integers(1, 9, 9)
    weights[0] += 1 - weights.sum() % 2
    plain = [np.median(np.repeat(row, weights)) for row in values]
    assert weighted_medians(values, weights).tolist() == plain


def test_adding_up_keys_against_the_plain_loop():
    keys = [Key(kernel, operator) for kernel in ("", "a", "b") for operator in "xy"]
    time_ms = np.random.default_rng(2).random((3, 6))
    added = Samples([Moment()] * 3, keys=keys, time_ms=time_ms, events=np.ones(6)).by(by_kernel)
    assert added.keys == [Key("a"), Key("b")]
    assert added.time_ms.tolist() == [[row[2] + row[3], row[4] + row[5]] for row in time_ms]


def test_a_step_that_one_rank_lacks_is_no_noise():
    def rank(number, steps, length_ms):
        lengths, nothing = np.full(len(steps), length_ms), np.zeros((len(steps), 0))
        samples = Samples([Moment(0, step) for step in steps], lengths, lengths, time_ms=nothing)
        return Piece(path="", rank=number, samples={Unit.STEP: samples})

    run = merge(Configuration("", {}, [rank(0, [1, 2, 3], 10.0), rank(1, [2, 3], 30.0)]))
    assert run.samples[Unit.STEP].length_ms.tolist() == [20, 20, 20]
