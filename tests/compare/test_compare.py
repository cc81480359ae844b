"""`compare`: its sides and its tables."""

from pathlib import Path

import openpyxl
import pytest

from kerneltide.base.wording import utc_text
from kerneltide.demo.faults import KernelDrift
from kerneltide.measure.registry import named_measures
from tests.support import recordings

FROZEN = Path(__file__).parents[1] / "frozen/report.v1.xlsx"


def sides(baseline, test):
    return "compare", "--baseline", baseline, "--test", test


def test_kernels_are_ranked_with_new_vanished_and_recompiled_ones(sheets, trace):
    def steps(kernels):
        return [{**kernels, "noisy": kernels["noisy"] + jitter} for jitter in (-100, 0, 100)]

    trace("a.json", steps({"triton_poi_fused_add_3": 500, "old": 300, "noisy": 1000}))
    trace("b.json", steps({"triton_poi_fused_add_17": 700, "fused": 400, "noisy": 1050}))
    found = sheets(*sides("a.json", "b.json"))
    assert [(k["kernel"], k["change ms"], k["status"]) for k in found["Kernel_Changes"]] == [
        ("fused", pytest.approx(0.4), "new"),
        ("old", pytest.approx(-0.3), "vanished"),
        ("triton_poi_fused_add", pytest.approx(0.2), "slower"),
        ("noisy", pytest.approx(0.05), "within noise"),
    ]
    # Student's t for 4 degrees of freedom, times 0.1 ms * sqrt(1/3 + 1/3).
    assert found["Kernel_Changes"][3]["noise ms"] == pytest.approx(0.22670, abs=1e-5)
    assert found["Operator_Changes"][0]["change ms"] == pytest.approx(0.35)


def test_a_step_that_the_capture_cut_short_is_left_out(sheets, trace):
    whole = dict.fromkeys("abcde", 100)
    trace("a.json", [whole] * 3)
    trace("b.json", [whole] * 3 + [{"a": 100}])
    changes = sheets(*sides("a.json", "b.json"))["Kernel_Changes"]
    assert [kernel["change ms"] for kernel in changes] == [pytest.approx(0)] * 5


def test_steps_are_compared_at_the_same_load(kt, trace):
    def serve(name, batches):
        steps = [{"decode": 100 * batch + at % 2} for at, batch in enumerate(batches)]
        trace(name, steps, step_name=lambda at: f"step[DECODE bs={batches[at]}]")

    serve("light.json", [1, 1, 1, 1, 8, 8])
    serve("heavy.json", [1, 1, 8, 8, 8, 8, 64])
    serve("other.json", [2, 2, 2])
    ran = kt(*sides("light.json", "heavy.json"), "--fail-above", "1%")
    assert "PASS" in ran.out
    assert "Steps whose load the other side lacks are left out: 1." in ran.said
    assert "INCONCLUSIVE" in kt(*sides("light.json", "other.json"), "--fail-above", "1%").out


def test_the_workbook_has_both_sides_and_the_differences(kt, tracelens, tmp_path):
    tracelens("a/perf_rank0.xlsx", computation=8)
    tracelens("b/perf_rank0.xlsx", computation=6)
    kt(*sides("a", "b"), "--baseline-label", "rocm6", "--test-label", "rocm7", "-o", "out.xlsx")
    book = {s.title: list(s.values) for s in openpyxl.load_workbook(tmp_path / "out.xlsx")}
    for name in ("Summary", "All_Ranks_Combined", "Per_Rank_Time_ms", "Per_Rank_Percent"):
        assert [row[-1] for row in book[name]] == ["source"] + ["rocm6"] * 8 + ["rocm7"] * 8
    head, _, computation = book["Comparison_By_Rank"][:3]
    assert list(zip(head, computation, strict=True))[:8] == [
        ("rank", 0),
        ("type", "computation_time"),
        ("rocm6_time_ms", 8),
        ("rocm7_time_ms", 6),
        ("diff_time_ms", -2),
        ("percent_change", 25),
        ("status", "Better"),
        ("ratio", 0.75),
    ]
    assert book["Summary_Comparison"][2][:6] == ("computation_time", 8, 6, -2, 25, 0.75)
    assert "is a comparison already" in kt(*sides("out.xlsx", "a"), status=2).err


def test_nvidia_and_amd_line_up_by_operator_and_shape(kt, shared):
    pair = [shared / f"traces/kineto/{gpu}-qwen.json.gz" for gpu in ("h100", "mi300")]
    report = kt(*sides(*pair), "--format", "json").json
    assert any("line up by operator and shape" in text for text in report["warnings"])
    assert report["inconclusive"]
    shapes, operators = report["sheets"]["Shape_Changes"], report["sheets"]["Operator_Changes"]
    assert (shapes[0]["operator"], shapes[0]["shapes"]) == ("aten::mm", "[[8944,1024],[1024,2816]]")
    unmatched_ms = sum(abs(r["change ms"]) for r in shapes if r["status"] in ("new", "vanished"))
    assert unmatched_ms < 0.01 * sum(row["test ms"] for row in shapes)
    assert [row["operator"] for row in operators[:2]] == ["aten::mul", "aten::mm"]


def test_different_gpus_are_pointed_out_and_our_workbook_stands_for_its_traces(kt, shared):
    control, test = (shared / f"traces/jobs/diff/{name}.json.gz" for name in ("control", "test"))
    direct = kt(*sides(control, test), "--format", "json").json
    assert direct["warnings"][0] == (
        "The sides ran on different GPU models: "
        "baseline on NVIDIA A100-PG509-200; test on Tesla V100-SXM2-16GB."
    )
    kt("report", control, "-o", "control.xlsx")
    stored = kt(*sides("control.xlsx", test), "--format", "json").json
    assert (stored["findings"], stored["warnings"]) == (direct["findings"], direct["warnings"])
    measures = {measure.name.title() for measure in named_measures()}
    for name, rows in direct["sheets"].items():
        # A workbook is read back without the sheets of measures, which leaves the test's rows.
        rows = [row for row in rows if name not in measures or row["source"] == "test"]
        assert stored["sheets"][name] == [pytest.approx(row, abs=1e-9) for row in rows], name


def test_a_tracelens_workbook_lines_up_with_its_own_trace(sheets, shared):
    pair = "tracelens/mi210-gpu-only.xlsx", "kineto/mi210-gpu-only.json.gz"
    changes = sheets(*sides(*(shared / "traces" / name for name in pair)))["Kernel_Changes"]
    assert len(changes) > 10
    assert [row["change ms"] for row in changes] == [pytest.approx(0, abs=1e-4)] * len(changes)


def test_a_workbook_of_format_1_still_opens(sheets, trace):
    trace("b.json", [{"gemm": 1200, "relu": 100}] * 3)
    gemm, relu = sheets(*sides(FROZEN, "b.json"))["Kernel_Changes"]
    assert (gemm["kernel"], gemm["baseline ms"], gemm["status"]) == (
        "gemm",
        pytest.approx(1),
        "slower",
    )
    assert (relu["baseline events"], relu["status"]) == (1, "within noise")


def test_time_ranges_of_the_log_and_of_a_recording(kt, sheets, tmp_path):
    job = recordings.job(faults=(KernelDrift(from_round=3),))
    log = recordings.new_log(tmp_path / "log")
    recordings.publish(log, *(c for at in range(6) for c in job.round(at)), rows=10_000)
    recordings.publish(log, *recordings.job("serve").round(0))
    recordings.record(log, tmp_path / "all.avro")
    log.close()
    middle = utc_text(recordings.START_NS + 5 * recordings.MINUTE_NS // 2)
    ranges = f"..{middle}", f"{middle}.."
    live = kt(*sides(*ranges), "--data", "log", "--workload", "train", "--format", "json").json
    top = live["sheets"]["Kernel_Changes"][0]
    assert ("flash_bwd" in top["kernel"], top["status"]) == (True, "slower")
    assert top["change %"] == pytest.approx(25, abs=5)
    assert "judged over captures" in live["notes"][1]
    recorded = sides(*(f"all.avro@{span}" for span in ranges))
    assert sheets(*recorded, "--workload", "train") == live["sheets"]
    assert "(serve, train); choose one with --workload" in kt(*recorded, status=2).err


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--fail-above", "0.03"], "a percentage such as 3%"),
        (["--test-label", "baseline"], "must differ"),
        (["--test-steps", "7-9"], "selects nothing, as test has steps 0 to 1"),
        (["--test-steps", "first"], "takes step numbers"),
        (["--test", "../gone.json"], "No such file"),
        (["--test", "1h..2h"], "does not start before it ends"),
    ],
)
def test_bad_usage_names_its_cause(kt, trace, args, cause):
    trace("a.json", [{"gemm": 100}] * 2)
    assert cause in kt(*sides("a.json", "a.json"), *args, status=2).err
