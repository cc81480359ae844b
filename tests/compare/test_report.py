"""`report` on one run."""

import json
import shutil
from statistics import fmean, geometric_mean

import openpyxl
import pytest

from kerneltide.demo.kineto import write_job
from tests.support import recordings


def times(rows, column="time ms"):
    return {row["type"]: row[column] for row in rows}


def expected_ms(shared, prefix):
    expected = json.loads((shared / "traces/expected.json").read_text())
    gpus = [gpu for path, e in expected.items() if path.startswith(prefix) for gpu in e["gpus"]]
    return [{f"{k}_time": us / 1000 for k, us in gpu["timeline_us"].items()} for gpu in gpus]


@pytest.mark.parametrize(
    ("job", "mean", "missing"),
    [("dlrm", fmean, ""), ("two-rank", fmean, "2-127"), ("dlrm", geometric_mean, "")],
)
def test_a_real_job_equals_the_means_of_the_reference(cli, shared, tmp_path, job, mean, missing):
    flags = ["--geo-mean"] * (mean is geometric_mean)
    done = cli("report", str(shared / "traces/jobs" / job), *flags, "--output", "out.xlsx")
    assert done.returncode == 0, done.stderr
    assert (f"Missing ranks: {missing}" in done.stdout) == bool(missing)
    ranks = expected_ms(shared, f"jobs/{job}/")
    book = {
        sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(tmp_path / "out.xlsx")
    }
    names = sorted(ranks[0])
    assert next(iter(book)) == "Summary"
    assert book["Summary"] == [("type", "time ms", "percent", "num_ranks")] + [
        (
            name,
            pytest.approx(mean([rank[name] for rank in ranks])),
            pytest.approx(mean([100 * rank[name] / rank["total_time"] for rank in ranks])),
            len(ranks),
        )
        for name in names
    ]
    assert book["All_Ranks_Combined"] == [("type", "time ms", "percent", "rank")] + [
        (name, pytest.approx(own[name]), pytest.approx(100 * own[name] / own["total_time"]), rank)
        for rank, own in enumerate(ranks)
        for name in names
    ]
    assert book["Per_Rank_Time_ms"] == [("type", *range(len(ranks)))] + [
        (name, *(pytest.approx(rank[name]) for rank in ranks)) for name in names
    ]
    assert book["Per_Rank_Percent"][-1] == ("total_time", *[pytest.approx(100)] * len(ranks))


@pytest.mark.parametrize(
    ("name", "sheet", "top_ms"),
    [("mi210-gpu-only", "Kernels", 0.844938), ("vllm-decode", "Operators", 0.276678)],
)
def test_a_real_tracelens_workbook_agrees_with_its_trace(sheets, shared, name, sheet, top_ms):
    found = sheets("report", shared / f"traces/tracelens/{name}.xlsx")
    assert times(found["Summary"]) == pytest.approx(
        expected_ms(shared, f"kineto/{name}")[0], abs=1e-3
    )
    assert found[sheet][0]["time ms"] == pytest.approx(top_ms, abs=1e-5)


def test_the_geometric_mean_leaves_zeros_out_and_says_so(kt, tracelens):
    for rank, comm in enumerate([2, 8, 0]):
        tracelens(f"job/perf_rank{rank}.xlsx", comm=comm)
    report = kt("report", "job", "--geo-mean", "--format", "json").json
    summary = times(report["sheets"]["Summary"])
    assert (summary["exposed_comm_time"], summary["exposed_memcpy_time"]) == (pytest.approx(4), 0)
    assert "leaves out the ranks where a time is zero" in report["notes"][0]


def test_a_broken_rank_is_named_and_the_rest_reported(kt, tracelens, tmp_path):
    for rank in (0, 1, 2, 5):
        path = tracelens(f"job/perf_rank{rank}.xlsx")
        if rank == 1:
            path.write_bytes(path.read_bytes()[:900])
    ran = kt("report", "job", "-o", "out.md", status=2)
    assert "perf_rank1.xlsx: the workbook is damaged" in ran.err
    assert "Missing ranks: 1, 3-4 (of 6)" in (tmp_path / "out.md").read_text()


def test_a_recording_gives_what_its_traces_give_and_is_labelled(kt, sheets, tmp_path):
    captures = recordings.job().round(0)
    write_job(captures, tmp_path / "job")
    log = recordings.new_log(tmp_path / "log")
    recordings.publish(log, *captures)
    recordings.record(log, tmp_path / "job.avro")
    log.close()
    assert sheets("report", "job.avro") == sheets("report", "job")
    formats = [f"--output=out.{kind}" for kind in ("xlsx", "csv", "md", "html", "json")]
    assert "simulated" in kt("report", "job.avro", *formats).out
    for kind in ("csv", "md", "html", "json"):
        assert "This is simulated data" in (tmp_path / f"out.{kind}").read_text()
    assert "(simulated)" in kt("compare", "--baseline", "out.xlsx", "--test", "out.xlsx").out


def test_step_times_in_a_recording_are_not_taken_for_captures(kt, tmp_path):
    job, log = recordings.job(), recordings.new_log(tmp_path / "log")
    recordings.publish(log, *job.round(0), *job.step_times(0))
    recordings.record(log, tmp_path / "job.avro")
    log.close()
    warnings = kt("report", "job.avro", "--format", "json").json["warnings"]
    assert warnings == ["This is simulated data, not a measurement."]


def test_copies_and_earlier_reports_in_the_folder_change_nothing(kt, sheets, trace, tmp_path):
    path = trace("job/rank0.json", [{"gemm": 100}] * 2)
    before = sheets("report", "job")
    kt(
        "report",
        "job",
        *(f"--output=job/trace-report.{k}" for k in ("xlsx", "json", "csv", "html")),
    )
    shutil.copy(path, tmp_path / "job/rank0 (1).json")
    assert sheets("report", "job") == before


def test_summaries_and_other_workbooks_beside_the_ranks_are_passed_over(kt, sheets, tracelens):
    tracelens("job/reports/perf_rank0.xlsx")
    before = sheets("report", "job")
    tracelens("job/collectives.xlsx", sheet="nccl_summary")
    kt("report", "job", "-o", "job/summary.xlsx")
    kt("report", "job", "-o", "job/summary.xlsx")
    assert sheets("report", "job") == before


def test_kernels_are_per_step_and_gpu(sheets, trace):
    trace("job/rank0.json", [{"gemm": 100, "relu": 30}, {"gemm": 300, "relu": 30}])
    trace("job/rank1.json", [{"gemm": 400}] * 2, rank=1)
    found = sheets("report", "job")
    assert [(k["kernel"], k["time ms"], k["events"]) for k in found["Kernels"]] == [
        ("gemm", pytest.approx(0.3), 1),
        ("relu", pytest.approx(0.015), 0.5),
    ]
    assert found["Operators"][0]["percent"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["a.json", "-o", "out.txt"], "the extension sets the format"),
        (["a.json", "-o", "nowhere/out.csv"], "there is no folder nowhere"),
        (["a.json", "-o", "a.json"], "is also an input"),
        (["gone.json"], "gone.json: No such file"),
        (["idle.json"], "has no GPU events"),
        (["a.json", "--workload", "other"], "no capture matches"),
    ],
)
def test_bad_usage_names_its_cause(kt, trace, args, cause):
    trace("a.json", [{"gemm": 100}])
    trace("idle.json", [{}])
    assert cause in kt("report", *args, status=2).err
