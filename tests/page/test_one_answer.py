"""Files, the live path, the page's API and the workbook give the same findings and figures."""

from collections import Counter
from contextlib import closing, contextmanager

import openpyxl
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.series import summary_of
from kerneltide.agent.files import publish_paths
from kerneltide.agent.naming import Identity
from kerneltide.base.durations import format_duration
from kerneltide.base.names import stem
from kerneltide.demo.faults import Straggler
from kerneltide.demo.kineto import write_kineto
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.metrics import exposition
from kerneltide.fleet.service import FleetStage
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import Loop
from kerneltide.serve import page_round
from kerneltide.simulator.service import SimulateStage
from kerneltide.wire.codec import encode
from tests.page.test_api import new_log, serving
from tests.support import pages, pipeline
from tests.support.pages import column, get, opened, settle

KINETO = """alexnet cpu-only event-sync-multi-stream event-sync h100-bert h100-owlv2 h100-qwen
mi210-gpu-only mi250-minitoy mi300-bert mi300-qwen mtia-inference nccl no-rank ns-resolution
simple-add-overlaid simple-add triton vllm-decode"""
REAL = [
    *(f"traces/kineto/{name}.json.gz" for name in KINETO.split()),
    "traces/graph-capture/vllm-decode-capture.json.gz",
    "traces/host/simple-add/kineto.json.gz",
    "traces/jobs/diff/control.json.gz",
    "traces/jobs/diff/test.json.gz",
    "traces/jobs/dlrm",
    "traces/jobs/two-rank",
    "traces/nsys/mfu-2gpu-after.sqlite.gz",
    "traces/nsys/mfu-2gpu-before.sqlite.gz",
    "traces/rocprof/908-results.json.gz",
    "more-traces/llama-prefill.kernel_trace.csv.gz",
    "more-traces/merged-4-ranks.json.gz",
    "more-traces/mi300-resnet-backward.json.gz",
    "more-traces/vllm-prefill-decode.json.gz",
]
WIDE = "64 simulated ranks"
KINDS = ("computation", "exposed_comm", "exposed_memcpy", "idle")


@pytest.fixture(scope="module")
def wide_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    for capture in pages.small_job(ranks=64, faults=(Straggler(ranks=(50,)),)).round(0):
        write_kineto(capture, folder / f"rank{capture.info.source.rank}.json")
    return folder


@contextmanager
def live(folder, *paths):
    """Publish as an agent does, run every stage, and give the page's port and the metrics."""
    for log in new_log(folder):
        assert publish_paths(log, paths, Identity(workload="job")).errors == []
        pipeline.drain(log, LinkerStage(log, LinkerConfig(), LinkerLimits()))
        pipeline.drain(log, SimulateStage())
        stage = FleetStage(FleetConfig())
        with closing(Loop(log, stage, pipeline.EAGER)) as loop:
            pipeline.catch_up(log, loop)
            metrics = exposition(list(stage.held().values())).decode()
            loop.finish()
        for port in serving(log):
            yield port, metrics


def view(port, route, **parameters):
    status, body = get(port, route, workload="job", **parameters)
    assert status == 200, body
    return body


def summed(pairs):
    totals = Counter()
    for key, value in pairs:
        totals[key] += value
    return {key: total for key, total in totals.items() if total}


def near(expected_us):
    return pytest.approx(expected_us, rel=1e-9, abs=1e-3)


def findings_of(report):
    return [(finding["kind"], finding["text"]) for finding in report["findings"]]


def records(book, name):
    head, *rows = book[name].values
    return [dict(zip(head, row, strict=True)) for row in rows]


@pytest.mark.parametrize("source", [*REAL, WIDE])
def test_every_view_gives_the_same_answer(source, request, tmp_path, kt):
    fixture = request.getfixturevalue
    path = fixture("wide_job") if source == WIDE else fixture("shared") / source
    files = kt("analyze", path, "--format", "json").json
    gpus, found = files["gpus"], findings_of(files)
    time_us = summed((kind, gpu["timeline_us"][kind]) for gpu in gpus for kind in KINDS)
    path_us = summed(pair for gpu in gpus for pair in gpu["critical_path_us"].items())
    events = sum(gpu["gpu_events"] for gpu in gpus)
    assert found and (source != WIDE or found[0][1].startswith("Rank 50 "))

    def of_files(table, key, figure):
        return summed((row[key], row[figure]) for gpu in gpus for row in gpu[table])

    with live(tmp_path, path) as (port, exposed):
        page = view(port, "report")

    def of_page(table, key, figure):
        return summed((row[key], (row[figure] or 0) / 1e3) for row in page[table])

    assert findings_of(page) == found
    assert page["gpu_events"] == events
    assert summed((kind, ns / 1e3) for kind, ns in page["time_ns"].items()) == near(time_us)
    assert summed((k, ns / 1e3) for k, ns in page["critical_path_ns"].items()) == near(path_us)
    assert of_page("kernels", "name", "total_ns") == near(of_files("kernels", "name", "gpu_us"))
    assert of_page("kernels", "name", "saved_ns") == near(of_files("savings", "name", "saved_us"))
    assert of_page("operators", "name", "gpu_ns") == near(of_files("ops", "name", "gpu_us"))
    assert of_page("idle", "op", "total_ns") == near(of_files("idle_causes", "op", "total_us"))
    waits_us = summed((row["rank"], row["wait_caused_us"]) for row in files["stragglers"])
    assert of_page("stragglers", "rank", "wait_caused_ns") == near(waits_us)

    samples = [s for family in text_string_to_metric_families(exposed) for s in family.samples]

    def of_metric(name, label):
        own = (sample for sample in samples if sample.name == f"kerneltide_{name}_seconds_total")
        return summed((sample.labels[label], sample.value * 1e6) for sample in own)

    assert of_metric("gpu_time", "kind") == near(time_us)
    assert of_metric("critical_path", "kind") == near(path_us)
    assert of_metric("gpu_idle", "cause") == near(of_files("idle_causes", "cause", "total_us"))

    rated = [row for gpu in gpus for row in gpu["efficiency"] if row["bound"]]
    for metric, key in (("family_time", "gpu_us"), ("family_roofline", "roofline_us")):
        assert of_metric(metric, "family") == near(summed((r["family"], r[key]) for r in rated))
    flops = of_files("efficiency", "op", "flops")
    sections = {section["name"]: section for section in page.get("sections", [])}
    if flops:
        heads = [head["head"] for head in sections["efficiency"]["columns"]]
        shown = [dict(zip(heads, row, strict=True)) for row in sections["efficiency"]["rows"]]
        assert summed((row["operator"], row["GFLOP"] * 1e9) for row in shown) == near(flops)
    if rated:
        (used,) = files["utilization"]
        total = summed((s.name.removeprefix("kerneltide_"), s.value) for s in samples)
        shares = [
            total.get("flops_at_peak_seconds_total", 0) / total["gpu_captured_seconds_total"],
            total["computation_covered_seconds_total"] / total["computation_seconds_total"],
        ]
        wanted = pytest.approx([used["utilization"], used["covered"]])
        assert shares == wanted and sections["step_flops"]["rows"][0][:2] == wanted

    if not gpus:
        assert "has no GPU events" in kt("report", path, status=2).err
        return
    kt("report", path, "-o", "report.xlsx")
    book = openpyxl.load_workbook(tmp_path / "report.xlsx")
    assert [(row["finding_kind"], row["finding"]) for row in records(book, "Findings")] == found
    assert {text for _, text in found} <= {row[0] for row in book["Overview"].values}
    if flops:
        in_book = ((r["operator"], r["GFLOP"] * 1e9) for r in records(book, "Efficiency"))
        assert summed(in_book) == near(flops)
    # A rank's row is the mean of its GPUs.
    each = len(gpus) / len(records(book, "Ranks"))
    times = (
        (r["type"][:-5], r["time ms"] * 1e3 * each) for r in records(book, "All_Ranks_Combined")
    )
    assert summed(pair for pair in times if pair[0] in KINDS) == near(time_us)
    if not records(book, "Runs")[0]["steps"]:
        # With whole steps, the sheet is per step. It takes a Triton kernel's numbers as one.
        kernels = ((r["kernel"], r["time ms"] * 1e3 * len(gpus)) for r in records(book, "Kernels"))
        whole = of_files("kernels", "name", "gpu_us").items()
        own, recorded = summed(kernels), summed((stem(name).strip(), us) for name, us in whole)
        # The sheet leaves out waits inside dependent launches, and must say how much that is.
        waits_us = {name: us - own.get(name, 0) for name, us in recorded.items()}
        assert own.keys() <= recorded.keys() and min(waits_us.values()) > -1e-3
        if (waited_us := sum(waits_us.values())) > 1e-3:
            said = f"stream, {format_duration(waited_us * 1e3)} over all captures"
            assert any(said in (row[0] or "") for row in book["Overview"].values)


def test_a_round_too_large_to_keep_still_names_its_straggler(wide_job, tmp_path, kt, monkeypatch):
    monkeypatch.setattr(page_round, "_WHOLE_BYTES", 0)
    with live(tmp_path, wide_job) as (port, _):
        page = view(port, "report")
    assert findings_of(page)[0] == findings_of(kt("analyze", wide_job, "--format", "json").json)[0]
    assert (len(page["captures"]), page["compared_ranks"]) == (32, 64)


def test_collectives_past_their_limit_are_left_out_and_said_to_be(wide_job, tmp_path, monkeypatch):
    monkeypatch.setattr(page_round, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(page_round, "_COLLECTIVES_BYTES", 0)
    with live(tmp_path, wide_job) as (port, _):
        page = view(port, "report")
    assert (page["compared_ranks"], page["missing_ranks"]) == (32, "32-63")


def test_the_page_names_rank_50_and_simulates_all_64(wide_job, tmp_path, browser):
    with (
        live(tmp_path, wide_job) as (port, _),
        opened(browser, f"http://127.0.0.1:{port}/#/workload/job") as page,
    ):
        settle(page)
        assert page.locator(".finding-straggler").inner_text().startswith("Rank 50 ")
        page.get_by_role("tab", name="Waiting").click()
        assert column(page, "Waiting in collectives", "Rank")[0] == "Rank 50"
        page.get_by_role("button", name="Simulate").click()
        assert "64 captures" in page.locator(".outcome").inner_text()


def test_each_trace_shows_its_own_steps_where_neither_has_a_rank(tmp_path, kt, browser):
    paths = []
    for device, layers in enumerate((1, 3)):
        capture = pages.small_job(layers=layers).round(0)[device].with_source(rank=-1)
        paths.append(write_kineto(capture.with_info(world_size=0), tmp_path / f"t{layers}.json"))
    gpus = kt("analyze", *paths, "--format", "json", "--html", "page.html").json["gpus"]
    spans_us = {g["device"]: [s["total_us"] for s in g["steps"] if not s["partial"]] for g in gpus}
    with live(tmp_path, *paths) as (port, _):
        rows = view(port, "workload")["gpus"]
    assert {row["device"]: row["step_ns"] / 1e3 for row in rows} == near(
        {device: sum(own) / len(own) for device, own in spans_us.items()}
    )
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        settle(page)
        assert len(set(column(page, "Ranks", "GPU span"))) == 2


def test_a_large_round_in_rotation_is_reported_from_a_sample(tmp_path):
    summary, job = summary_of(pages.small_job().round(0)[0]), []
    for rank in range(200):
        source = replace(summary.capture.source, workload="job", rank=rank)
        info = replace(summary.capture, source=source, world_size=1_200, turn_ms=2_400_000)
        job.append(("summaries", encode(replace(summary, capture=info)), b"job"))
    for log in new_log(tmp_path):
        pipeline.send(log, job[::-1])
        with closing(Loop(log, FleetStage(FleetConfig()), pipeline.EAGER)) as loop:
            pipeline.catch_up(log, loop)
            loop.finish()
        for port in serving(log):
            shown = [capture["rank"] for capture in view(port, "report")["captures"]]
            assert len(view(port, "workload")["gpus"]) == 200
    assert len(shown) == 32 and shown == sorted(shown)
