"""The timeline, the what-if control and the offline file's paths, in Chromium."""

import base64
import gzip
import re
import shutil
from collections import Counter
from contextlib import closing

import pytest
from playwright.sync_api import expect

from kerneltide.analysis.pipeline import analyze_captures, analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.reports.page import standalone
from kerneltide.reports.page.timeline_view import MAX_EVENTS, lay_out, timeline_view
from tests.support import pages, pipeline
from tests.support.machine import World
from tests.support.pages import opened, settle, shown_range_ns

WITH_GRAPHS = Options(keep_graphs=True, processes=1)
#: For each pixel of the critical path's strip, the legend's name for its colour.
STRIP = """(canvas) => {
    const scratch = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const names = {};
    for (const name of ["host", "unexplained", "computation", "launch"]) {
        scratch.fillStyle = getComputedStyle(document.body).getPropertyValue(`--${name}`);
        scratch.fillRect(0, 0, 1, 1);
        names[scratch.getImageData(0, 0, 1, 1).data.join()] = name;
    }
    const { data } = canvas.getContext("2d").getImageData(128, 29, canvas.width - 128, 1);
    const name = (_, i) => names[data.slice(4 * i, 4 * i + 4).join()] || "";
    return Array.from({ length: data.length / 4 }, name);
}"""


@pytest.fixture
def offline(browser, tmp_path):
    def open_result(result):
        standalone.write_html(result, tmp_path / "page.html")
        return opened(browser, (tmp_path / "page.html").as_uri())

    return open_result


def go_to(page, name):
    page.get_by_label("Find an event").fill(name)
    page.get_by_label("Find an event").press("Enter")


def strip_shares(page):
    settle(page)
    shown_range_ns(page)
    pixels = page.locator("canvas").evaluate(STRIP)
    return Counter({name: count / len(pixels) for name, count in Counter(pixels).items()})


def test_every_kernel_of_a_graph_shows_its_launch(offline, shared):
    result = analyze_sources([shared / "traces/kineto/vllm-decode.json.gz"], WITH_GRAPHS)
    view = timeline_view(lay_out(result.captures[0].graphs))
    edges = zip(view["edges"]["target"], view["edges"]["kind"], strict=True)
    launched = Counter(event for event, kind in edges if "launch" in view["edge_kinds"][kind])
    on_gpu = [i for i, lane in enumerate(view["events"]["lane"]) if view["lanes"][lane]["gpu"]]
    assert [launched[event] for event in on_gpu] == [1] * 434
    with offline(result) as page:
        go_to(page, view["strings"][view["events"]["name"][on_gpu[200]]])
        page.get_by_label("Find an event").press("Enter")
        expect(page.locator(".event .node", has_text="GraphLaunch")).to_have_count(1)
        expect(page.locator(".event .on-edge", has_text="graph launch").first).to_be_visible()


def test_kernels_launched_before_the_capture_are_explained(offline, shared):
    result = analyze_sources([shared / "traces/kineto/h100-qwen.json.gz"], WITH_GRAPHS)
    nodes = result.captures[0].graphs[0].nodes
    with offline(result) as page:
        expect(page.locator(".toolbar")).to_contain_text("509 GPU events had been launched before")
        go_to(page, nodes.strings[nodes.name[nodes.on_gpu][0]])
        expect(page.locator(".event")).to_contain_text("launched before recording began")
        expect(page.locator(".event")).not_to_contain_text("Cause not recorded")


def simulated(program, **options):
    return analyze_captures(
        [World(jitter=0, **options).run(program).hosts[0].capture()], WITH_GRAPHS
    )


def test_a_late_start_is_exact_and_a_path_on_the_host_fills_the_strip(offline):
    def program(t):
        yield from t.op("aten::mm", "first", 20)
        yield 12_345_678
        yield from t.op("aten::mm", "second", 20)

    result = simulated(program)
    nodes = result.captures[0].graphs[0].nodes
    start_ms = (nodes.start_ns[-1] - nodes.start_ns.min()) / 1e6
    with offline(result) as page:
        assert strip_shares(page)["host"] > 0.99
        go_to(page, "second")
        expect(page.locator(".event")).to_contain_text(f"starts at {start_ms:,.3f} ms")


def test_the_strip_tells_unexplained_time_from_the_hosts(offline):
    def program(t):
        for name in ("first", "second", "third"):
            yield from t.op("aten::mm", name, 1_000)
        yield 20_000
        yield from t.op("aten::mm", "fourth", 1_000)

    host = World(jitter=0).run(program).hosts[0]
    # Nothing in the trace says why these two start late.
    for row, late_us in zip(host.gpu[2:], (9_000, 0), strict=True):
        row.update(start=row["start"] + late_us, end=row["end"] + late_us)
    host.gpu[3].update(start=host.gpu[3]["start"] + 15_000, end=host.gpu[3]["end"] + 15_000)
    result = analyze_captures([host.capture()], WITH_GRAPHS)
    (replay,) = result.captures[0].summaries[0].simulation.replays
    with offline(result) as page:
        shares = strip_shares(page)
        for kind in ("host", "unexplained"):
            expected = replay.critical_path_ns[kind] / replay.simulated_ns
            assert shares[kind] == pytest.approx(expected, abs=0.02)
        assert shares["unexplained"] > 0.3
        expect(page.locator(".legend", has_text="Path is unexplained")).to_be_visible()


def test_a_trace_without_a_host_has_none_on_its_strip_however_many_its_streams(offline, shared):
    result = analyze_sources([shared / "traces/rocprof/908-results.json.gz"], WITH_GRAPHS)
    with offline(result) as page:
        shares = strip_shares(page)
        assert shares["host"] < 0.01 and shares["launch"] < 0.03 and shares["unexplained"] > 0.5


def calls_of(capture, name):
    return capture.cpu.text(capture.cpu.name).count(name)


def test_a_file_past_the_limit_counts_all_and_keeps_neighbours(offline, monkeypatch):
    monkeypatch.setattr(standalone, "MAX_EVENTS", 2_000)
    capture = pages.small_job(layers=4, steps=12).round(0)[0]
    with offline(analyze_captures([capture], WITH_GRAPHS)) as page:
        expect(page.locator(".toolbar")).to_contain_text("merged into thin blocks")
        go_to(page, "cudaEventRecord")
        total = calls_of(capture, "cudaEventRecord")
        expect(page.locator(".toolbar")).to_contain_text(f"{total:,} found")
        expect(page.locator(".event .title")).to_contain_text("cudaEventRecord")
        go_to(page, pages.GUILTY_KERNEL)
        expect(page.locator(".event .on-edge", has_text="launch").first).to_be_visible()


def test_the_served_page_finds_merged_events_and_forgets_an_old_answer(
    browser, service, free_port, wait_until, tmp_path
):
    port, capture = free_port(), pages.small_job(layers=16, steps=100).round(0)[0]
    assert capture.info.events > MAX_EVENTS
    service("run", "--port", str(port), "--data", str(tmp_path / "log"))
    wait_until(lambda: pages.get(port, "fleet"))
    with closing(EmbeddedLog(tmp_path / "log")) as log:
        pipeline.publish(log, [capture])
    wait_until(lambda: pages.get(port, "report", workload="train")[0] == 200)
    with opened(browser, f"http://127.0.0.1:{port}/#/workload/train/rank/0") as page:
        page.get_by_label("Find an event").fill("cudaStreamWaitEvent")
        total = calls_of(capture, "cudaStreamWaitEvent")
        expect(page.locator(".toolbar")).to_contain_text(
            f"{total:,} found; Enter goes to the next."
        )
        page.get_by_label("Find an event").press("Enter")
        expect(page.locator(".event .title")).to_contain_text("cudaStreamWaitEvent")
        page.locator(".event .node", has_text="cuLaunchKernelEx").first.click()
        expect(page.locator(".event .node", has_text="nccl").first).to_be_visible()

        for change in (
            lambda: page.get_by_label("Factor").fill("2"),
            lambda: page.get_by_label("What to scale").select_option(label="all host time"),
        ):
            page.get_by_role("button", name="Simulate").click()
            expect(page.locator(".outcome")).to_contain_text("would take")
            change()
            expect(page.locator(".outcome")).to_have_count(0, timeout=1_000)


def test_the_file_holds_no_path_of_its_sender(offline, shared, tmp_path):
    folder = tmp_path / "private-project" / "run-7"
    shutil.copytree(shared / "traces/jobs/two-rank", folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    shutil.copyfile(shared / "cases/not-a-trace-a.json", folder / "notes.json")
    with offline(analyze_sources([folder], WITH_GRAPHS)) as page:
        expect(page.locator("h1")).to_have_text("run-7")
        page.get_by_role("link", name="Rank 1").first.click()
        expect(page.locator(".heading")).to_contain_text("run-7/rank1.json.gz")
    blobs = re.findall(r'id="blob-[^"]+">([^<]+)<', (tmp_path / "page.html").read_text())
    content = b"".join(gzip.decompress(base64.b64decode(blob)) for blob in blobs)
    assert b"run-7/notes.json" in content and b"private-project" not in content
