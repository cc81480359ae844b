"""The file that `--html` writes, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from kerneltide.analysis.pipeline import analyze_captures, analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.base.errors import InputError
from kerneltide.demo.kineto import write_kineto
from kerneltide.events.capture import Capture
from kerneltide.reports.page import standalone
from kerneltide.reports.page.standalone import write_html
from tests.support import pages
from tests.support.pages import column, opened, settle, shown_range_ns

WITH_GRAPHS = Options(keep_graphs=True, processes=1)
MARKUP = '</script><script>alert(1)</script><img src=x><a href="/x">%{y}</a><b>&amp;'
COUNT_RECTANGLES = """() => {
    const fill = CanvasRenderingContext2D.prototype.fillRect;
    window.rectangles = 0;
    CanvasRenderingContext2D.prototype.fillRect = function (...box) {
        window.rectangles++;
        fill.apply(this, box);
    };
}"""


def written(result, folder):
    write_html(result, folder / "page.html")
    return (folder / "page.html").as_uri()


def visit_tabs(page):
    for tab in page.get_by_role("tab").all():
        tab.click()
        settle(page)
        yield tab.text_content()


@pytest.fixture(scope="module")
def owlv2(shared, tmp_path_factory):
    result = analyze_sources([shared / "traces/kineto/h100-owlv2.json.gz"], WITH_GRAPHS)
    return written(result, tmp_path_factory.mktemp("owlv2"))


def test_the_file_leads_with_findings_and_asks_for_nothing(browser, owlv2):
    with opened(browser, owlv2) as page:
        expect(page.locator(".card").first).to_contain_text(
            "GPU idle 47%, mostly waiting for the host"
        )
        settle(page)
        assert {"Kernels", "Execution graph", "Steps"} <= set(visit_tabs(page))
        with page.expect_download() as download:
            page.get_by_role("button", name="Download for Perfetto").click()
        assert len(json.loads(download.value.path().read_bytes())["traceEvents"]) > 38_000
        assert page.requested == [owlv2]
        expect(page.locator(".badge.simulated")).to_have_count(0)


def test_tables_sort_and_search_and_the_timeline_zooms(browser, owlv2):
    with opened(browser, owlv2) as page:
        settle(page)
        page.get_by_role("button", name="Calls").press("Enter")
        calls = [int(text.replace(",", "")) for text in column(page, "Kernels", "Calls")]
        assert calls == sorted(calls, reverse=True) and calls[0] > calls[-1]
        page.get_by_label("Search kernels").fill("SOFTMAX cunn")
        assert column(page, "Kernels", "Operator") == ["aten::_softmax"]

        canvas, (_, span_ns) = page.locator("canvas"), shown_range_ns(page)
        page.evaluate(COUNT_RECTANGLES)
        canvas.press("w")
        from_ns, to_ns = shown_range_ns(page)
        assert to_ns - from_ns == pytest.approx(0.6 * span_ns)
        # About 23,000 events are in view: a frame's work follows the pixels instead.
        assert 100 < page.evaluate("rectangles") < 4_000
        canvas.hover(position={"x": 600, "y": 60})
        page.mouse.down()
        canvas.hover(position={"x": 500, "y": 60})
        page.mouse.up()
        assert shown_range_ns(page)[0] > from_ns

        page.get_by_role("button", name="cunn_SoftMaxForward").first.click()
        expect(page.locator(".event")).to_contain_text(re.compile("SoftMax.*On the critical path"))
        from_ns, to_ns = shown_range_ns(page)
        assert to_ns - from_ns < span_ns / 20
        page.locator(".event .node", has_text="cudaLaunchKernel").last.press("Enter")
        expect(page.locator(".event .title")).to_contain_text("cudaLaunchKernel")


def with_markup(capture):
    def marked(table):
        names = (pages.GUILTY_KERNEL, pages.GUILTY_OPERATOR)
        strings = (MARKUP + s if any(n in s for n in names) else s for s in table.strings)
        return table.replace(strings=tuple(strings))

    # Without a rank, a source goes by its host's name, in charts too.
    host = f"{MARKUP}{capture.info.source.rank}"
    info = capture.with_source(host=host, rank=-1).with_info(labels={MARKUP: MARKUP}).info
    return Capture(info, marked(capture.cpu), marked(capture.gpu))


def test_markup_in_names_stays_text(browser, tmp_path):
    job = pages.drifting_job(MARKUP)
    captures = [with_markup(capture) for capture in pages.rounds(job, 16)]
    url = written(analyze_captures(captures, WITH_GRAPHS, MARKUP + "\udcff"), tmp_path)
    injected = "main :is(script, img, [href='/x'], [*|href='/x'])"
    with opened(browser, url) as page:
        settle(page)
        expect(page.locator("h1")).to_have_text(MARKUP)
        alert = page.get_by_role("region", name="Alert", exact=True)
        expect(alert).to_contain_text(MARKUP + pages.GUILTY_OPERATOR)
        expect(alert).to_contain_text("Simulated data")
        trend = page.get_by_role("img", name="GPU span of a step in each capture")
        expect(trend.locator(".legend").first).to_contain_text(MARKUP)
        trend.hover()
        expect(trend.locator(".hoverlayer")).to_contain_text(MARKUP[:30])
        for _ in visit_tabs(page):
            assert page.evaluate("(s) => document.querySelectorAll(s).length", injected) == 0

        alert.locator("a.chip", has_text="script").first.click()
        expect(page.locator(".event .title")).to_contain_text(MARKUP)
        page.get_by_label("Find an event").press("Enter")
        shown_range_ns(page)
        canvas = page.locator("canvas")
        canvas.hover(position={"x": canvas.bounding_box()["width"] / 2 + 64, "y": 58})
        expect(page.locator(".tip")).to_contain_text(MARKUP)
        for _ in visit_tabs(page):
            assert page.evaluate("(s) => document.querySelectorAll(s).length", injected) == 0
        assert [request for request in page.requested if not request.startswith(url)] == []


@pytest.mark.parametrize(
    "trace",
    ["kineto/cpu-only.json.gz", "kineto/mi210-gpu-only.json.gz", "jobs/two-rank"],
)
def test_other_traces_fit_a_narrow_dark_screen(browser, shared, tmp_path, trace):
    url = written(analyze_sources([shared / "traces" / trace], WITH_GRAPHS), tmp_path)
    with opened(browser, url, color_scheme="dark", viewport={"width": 390, "height": 800}) as page:
        settle(page)
        expect(page.locator(".findings li").first).to_be_visible()
        for _ in visit_tabs(page):
            assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_page_says_what_a_trace_lacks(browser, shared, tmp_path):
    def view(trace):
        result = analyze_sources([shared / "traces" / trace], WITH_GRAPHS)
        return opened(browser, written(result, tmp_path))

    with view("kineto/vllm-decode.json.gz") as page:
        expect(page.get_by_label("Critical path only")).to_be_visible()
        for tab in ("Operators", "Critical path", "Execution graph"):
            page.get_by_role("tab", name=tab).click()
            expect(page.get_by_role("note")).to_contain_text("97% of the GPU time comes from graph")
    with view("jobs/two-rank") as page:
        expect(page.get_by_role("region", name="Findings")).to_contain_text("missing: ranks 2-127")
        page.get_by_role("tab", name="Operators").click()
        expect(page.get_by_role("note")).to_have_count(0)
    with view("kineto/cpu-only.json.gz") as page:
        timeline = page.get_by_role("region", name="Timeline")
        expect(timeline.locator(".legend li")).to_have_text(["Operator", "Annotation"])
        expect(page.get_by_label("Critical path only")).to_have_count(0)


def test_each_gpu_without_a_rank_leads_to_its_own_capture(browser, shared, tmp_path):
    result = analyze_sources([shared / "traces/nsys/mfu-2gpu-before.sqlite.gz"], WITH_GRAPHS)
    with opened(browser, written(result, tmp_path)) as page:
        for device in (0, 1):
            expect(page.locator("h1")).to_have_text("mfu-2gpu-before.sqlite.gz")
            expect(page.locator(".heading")).to_contain_text("2 GPUs")
            page.get_by_role("row", name=f"GPU {device}").get_by_role("link").click()
            expect(page.locator(".heading")).to_contain_text(f"· GPU {device} ·")
            expect(page.get_by_role("link", name=re.compile("Earlier|Later"))).to_have_count(0)
            page.go_back()


def test_a_capture_past_the_files_limit_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(standalone, "MAX_CAPTURES", 2)
    monkeypatch.setattr(standalone, "MAX_FILE_EVENTS", 400)
    url = written(analyze_captures(pages.rounds(pages.small_job(), 2), WITH_GRAPHS), tmp_path)
    with opened(browser, f"{url}#/workload/train/rank/1") as page:
        expect(page.locator(".toolbar")).to_contain_text("merged into thin blocks")
        page.get_by_role("link", name="Earlier").click()
        expect(page.get_by_role("alert")).to_contain_text("This is not in the file.")


def test_analyze_writes_the_file_but_never_over_its_input(cli, tmp_path):
    trace = tmp_path / "trace.json"
    write_kineto(pages.small_job().round(0)[0], trace)
    cli("analyze", "trace.json", "--html", "page.html", check=True)
    assert (tmp_path / "page.html").read_bytes().startswith(b"<!doctype html>")
    with pytest.raises(InputError, match="is also an input"):
        write_html(analyze_sources([trace], WITH_GRAPHS), trace)
