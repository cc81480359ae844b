"""What the commands say of late ranks and late profilers."""

import json

import pytest

from kerneltide.demo.faults import Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto

SKEWED = "conclusions/start-skew-a.job"


def analyzed(cli, path):
    return json.loads(cli("analyze", path, "--format", "json", check=True).stdout)


@pytest.mark.parametrize(
    ("ranks", "late", "words"), [(4, (1,), "Rank 1 on"), (8, (2, 5), "Ranks 2, 5 on")]
)
def test_analyze_and_drift_give_one_cost(cli, tmp_path, ranks, late, words):
    job = DemoJob(ranks=ranks, faults=(Straggler(ranks=late),), capture_noise=0)
    for index in range(3):
        for rank, capture in enumerate(job.round(index)):
            write_kineto(capture, tmp_path / f"rank{rank}.{index}.json")
    report = analyzed(cli, tmp_path)
    shares = sorted(one["lost_share"] for one in report["rounds"])
    assert shares == pytest.approx([0.22] * 3, rel=0.1)
    text = report["findings"][0]["text"]
    assert text.startswith(words) and text.endswith(f"a step, {sum(shares) / 3:.0%} of the time.")
    (alert,) = json.loads(cli("drift", tmp_path, "--format", "json").stdout)["alerts"]
    assert (alert["kind"], alert["lost_share"]) == ("straggler", pytest.approx(shares[1], abs=1e-4))


@pytest.mark.parametrize("path", [SKEWED, f"{SKEWED}/rank0.json"])
def test_start_skew_is_named_last_and_is_no_communication_problem(cli, shared, path):
    found = analyzed(cli, shared / path)["findings"]
    assert [finding["kind"] for finding in found if finding["kind"] != "saving"] == ["busy", "skew"]
    assert "tile_gemm_bf16" in found[0]["text"] and "17.0 s" in found[-1]["text"]


def test_compare_leaves_out_the_step_that_waited_for_a_profiler(cli, shared):
    steady, skewed = (shared / SKEWED / f"rank{rank}.json" for rank in (3, 0))
    said = cli("compare", "--baseline", steady, "--test", skewed, "--fail-above", "5%").stdout
    assert "PASS" in said and "step time +0.0%" in said and "profilers to start" in said
