"""The advice for real traces, and that every view gives the same."""

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.page.test_one_answer import live, records, view
from tests.support.pages import column, opened, settle


def advised(kt, path, *options):
    return kt("analyze", path, "--format", "json", *options).json["advice"]


def test_owlv2_waits_for_its_loader_and_needs_fused_attention(shared, kt):
    loader, attention, *_ = advised(kt, shared / "traces/kineto/h100-owlv2.json.gz")
    assert (loader["rule"], attention["rule"]) == ("input_pipeline", "unfused_attention")
    assert "DataLoader has no workers" in loader["evidence"] and "zoom (scipy" in loader["owner"]
    # The GPU is idle for 488 ms in the loader, and for 511 ms in all.
    assert 488_000 < loader["saved_us"] < 511_000
    assert attention["owner"].startswith("Owlv2Attention.forward (")
    # 120 calls with 16 heads of 5,185 tokens and 64 channels, at an H100's peak.
    assert attention["after_us"] > 120 * 4 * 16 * 5185**2 * 64 / 989e6
    assert 400_000 < attention["saved_us"] < attention["time_us"] - attention["after_us"] + 1000


@pytest.mark.parametrize("gpu", ["h100", "mi300"])
def test_bert_is_launch_bound(shared, kt, gpu):
    report = kt("analyze", shared / f"traces/kineto/{gpu}-bert.json.gz", "--format", "json").json
    first, time_us = report["advice"][0], report["gpus"][0]["timeline_us"]
    assert first["rule"] == "launch_bound"
    # With stacks, half of the host's time is taken as the profiler's.
    assert 0.3 * time_us["total"] < first["saved_us"] < time_us["idle"] / 2


@pytest.mark.parametrize("gpu", ["h100", "mi300"])
def test_qwen_needs_fusion_in_named_modules_and_not_a_faster_gemm(shared, kt, gpu):
    path = shared / f"traces/kineto/{gpu}-qwen.json.gz"
    report = kt("analyze", path, "--format", "json").json
    (item,) = report["advice"]
    assert item["rule"] == "fusion" and item["saved_share"] > 0.15
    assert "Qwen2RMSNorm" in item["owner"] and "in apply_rotary_pos_emb" in item["owner"]
    assert report["gpus"][0]["savings"] and "saving" not in {f["kind"] for f in report["findings"]}


@pytest.mark.parametrize(
    "name",
    [
        "traces/kineto/vllm-decode.json.gz",
        "traces/kineto/triton.json.gz",
        "traces/kineto/cpu-only.json.gz",
        "traces/kineto/alexnet.json.gz",
        "more-traces/llama-prefill.kernel_trace.csv.gz",
    ],
)
def test_graphs_warm_up_and_traces_that_show_little_get_no_advice(shared, kt, name):
    assert advised(kt, shared / name) == []


def test_the_text_begins_with_the_advice_and_says_a_finding_once(shared, kt):
    path = shared / "traces/kineto/h100-bert.json.gz"
    text = " ".join(kt("analyze", path).out.split())
    assert text.startswith("What to fix first (simulated gains) 1. Launch-bound: the fix saves 41.")
    assert text.count("GPU idle 92%") == 1 and text.index("GPU idle 92%") < text.index("Fix: ")
    assert "alving" not in text.partition("GPU timeline")[0]
    # The answer to a question comes first, and the question does not change the advice.
    assert kt("analyze", path, "--scale-host", "0.5").out.startswith("* Simulated with")
    assert advised(kt, path, "--scale-host", "0.5") == advised(kt, path)


def test_files_the_live_path_and_the_workbook_give_the_same_advice(shared, kt, tmp_path):
    path = shared / "traces/jobs/dlrm"
    items = advised(kt, path)
    assert {"launch_bound", "unfused_optimizer", "synchronization"} <= {i["rule"] for i in items}
    said = [(item["title"], item["evidence"], item["owner"], item["remedy"]) for item in items]
    shares = pytest.approx([item["saved_share"] for item in items])
    with live(tmp_path, path) as (port, _):
        page = view(port, "report")["advice"]
    assert [(i["title"], i["evidence"], i["owner"], i["remedy"]) for i in page["items"]] == said
    assert [item["share"] for item in page["items"]] == shares
    assert "do not add up" in page["notes"][0]
    kt("report", path, "-o", "report.xlsx")
    book = openpyxl.load_workbook(tmp_path / "report.xlsx")
    rows = records(book, "Advice")
    assert [(r["problem"], r["evidence"], r["code"] or "", r["remedy"]) for r in rows] == said
    assert [row["gain %"] / 100 for row in rows] == shares
    assert book["Overview"]["A2"].value.startswith("Problem 1. Launch-bound: the fix saves")


def test_the_page_begins_with_the_advice_and_draws_memory(shared, kt, tmp_path, browser):
    path = shared / "traces/kineto/h100-qwen.json.gz"
    report = kt("analyze", path, "--format", "json", "--html", "page.html").json
    (item,), (use,) = report["advice"], report["captures"][0]["memory"]
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        settle(page)
        first = page.locator(".findings li").first
        for text in (item["title"], f"{item['saved_share']:.1%}", item["owner"], item["remedy"]):
            expect(first).to_contain_text(text)
        assert first.bounding_box()["y"] < 400
        page.get_by_role("tab", name="Memory").click()
        settle(page)
        drawn = page.get_by_role("img", name="Memory on GPU 0").evaluate(
            "(chart) => chart.data.map(({ name, y }) => [name, Math.max(...y) * 2 ** 30])"
        )
        peak, reserved = use["peak_bytes"], use["peak_reserved_bytes"]
        assert drawn == [["Allocated", peak], ["Reserved", reserved], ["Peak", peak]]
        assert column(page, "Memory at its peak", "Module")[0] == "(allocated before the capture)"
        assert column(page, "Memory at its peak", "Held")[:2] == ["939 MiB", "419 MiB"]
