"""The flame graph in Chromium: alone, on the page and in the HTML of `compare`."""

from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.log.location import LogLocation
from kerneltide.readers.files import read_file
from kerneltide.reports.page import assets
from kerneltide.reports.page.standalone import write_html
from tests.support import pipeline
from tests.support.pages import column, get, opened
from tests.support.stack_traces import write_job

MARKUP = "<img src=x onerror=alert(1)>__proto__"
MS = 1_000_000
ROWS = [
    {"stack": ["main", "step", "forward", "gemm"], "value": 5 * MS},
    {"stack": ["main", "step", "forward", "forward", "gemm"], "value": MS},
    {"stack": ["main", "step", "backward", "gemm"], "value": 3 * MS},
    {"stack": ["main", MARKUP], "value": MS},
]
SHOW = """(rows) => put(document.querySelector("main"),
    flameGraph({id: "test", label: "Stacks", tree: flameTree(rows)})) && null"""
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextmanager
def showing(browser, rows):
    static = Path(assets.__file__).with_name("static")
    # Chromium has advice for a test that reads pixels back.
    with opened(browser, "data:text/html,<main></main>", ["willReadFrequently"]) as page:
        page.add_style_tag(content=assets.style().decode())
        for name in ("dom", "format", "parts", "flame-model", "flame"):
            page.add_script_tag(path=static / f"{name}.js")
        page.evaluate(SHOW, rows)
        page.evaluate(PAINTED)
        yield page


def click(page, share, row):
    canvas = page.locator("canvas")
    canvas.click(position={"x": canvas.bounding_box()["width"] * share, "y": row * 19 + 9})
    page.evaluate(PAINTED)


def test_it_zooms_by_pointer_and_keeps_the_zoom_when_it_is_drawn_again(browser):
    with showing(browser, ROWS) as page:
        details = page.locator(".flame-details")
        click(page, 0.95, 2)
        expect(details).to_have_text(f"{MARKUP} 1.00 ms, 10.0% of all")
        assert page.locator("img").count() == 0
        page.get_by_role("button", name="Show all").click()
        click(page, 0.7, 3)
        expect(details).to_have_text("backward 3.00 ms, 30.0% of all")
        page.evaluate(SHOW, ROWS)
        page.evaluate(PAINTED)
        click(page, 0.01, 4)
        expect(details).to_have_text("gemm 3.00 ms, 30.0% of all")


def test_the_keyboard_reaches_every_frame_and_a_search_counts_recursion_once(browser):
    with showing(browser, ROWS) as page:
        details = page.locator(".flame-details")
        page.locator("canvas").focus()
        for key, frame in [
            ("ArrowDown", "main"),
            ("ArrowDown", "step"),
            ("ArrowDown", "forward"),
            ("ArrowRight", "backward"),
            ("ArrowRight", MARKUP),
            ("Enter", MARKUP),
            ("Backspace", "main"),
            ("0", "all"),
        ]:
            page.keyboard.press(key)
            expect(details.locator("strong")).to_have_text(frame)
        page.keyboard.press("/")
        page.keyboard.type("FORW")
        expect(page.get_by_role("status")).to_contain_text("1 found: 6.00 ms, 60.0% of all")
        page.get_by_role("searchbox").fill("gemm")
        for text in ("gemm 5.00 ms", "gemm 3.00 ms"):
            page.keyboard.press("Enter")
            expect(details).to_contain_text(text)


def test_a_difference_shows_what_grew_and_what_is_gone(browser):
    rows = [
        {"stack": ["main", "load"], "before": 2 * MS, "value": 6 * MS},
        {"stack": ["main", "old"], "before": 4 * MS, "value": 0},
    ]
    pixel = """([share, y]) => { const canvas = document.querySelector("canvas");
        return [...canvas.getContext("2d").getImageData(canvas.width * share, y, 1, 1).data]; }"""
    with showing(browser, rows) as page:
        grown, gone = (page.evaluate(pixel, [share, 47]) for share in (0.5, 0.9))
        assert grown[0] > grown[2] + 50 and gone[2] > gone[0] + 50
        click(page, 0.9, 2)
        expect(page.locator(".flame-details")).to_contain_text("4.00 ms before, 0 ns after")
        page.get_by_role("searchbox").fill("load")
        expect(page.get_by_role("status")).to_contain_text("+4.00 ms (+200.0%)")


def test_painting_follows_the_pixels_and_not_the_frames(browser):
    many = """() => {
        const fill = CanvasRenderingContext2D.prototype.fillRect;
        window.rectangles = 0;
        CanvasRenderingContext2D.prototype.fillRect = function (...box) {
            window.rectangles++;
            fill.apply(this, box);
        };
        const rows = Array.from({length: 50000}, (_, i) =>
            ({stack: ["main", `layer ${i % 100}`, `call ${i}`], value: 1000}));
        put(document.querySelector("main"),
            flameGraph({id: "many", label: "Stacks", tree: flameTree(rows)}));
    }"""
    with showing(browser, ROWS) as page:
        page.evaluate(many)
        page.evaluate(PAINTED)
        assert 100 < page.evaluate("rectangles") < 1_000
        page.get_by_role("searchbox").fill("call 49999")
        page.keyboard.press("Enter")
        expect(page.locator(".flame-details")).to_contain_text("call 49999 1.00 µs")


def test_the_offline_page_has_each_sort_of_time_and_the_modules(browser, tmp_path):
    job = write_job(tmp_path / "job.json", block=MARKUP)
    write_html(analyze_sources([job], Options(keep_graphs=True)), tmp_path / "page.html")
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        page.get_by_role("tab", name="Flame graph").click()
        found = page.locator(".flame").get_by_role("status")
        page.get_by_role("searchbox", name="Find a frame").fill("<img")
        expect(found).to_contain_text("1 found: 1.20 ms, 54.1% of all")
        page.get_by_role("searchbox", name="Find a frame").fill("load (data.py")
        expect(found).to_have_text("Nothing matches the search.")
        page.get_by_label("What the widths show").select_option("Idle time")
        expect(found).to_contain_text("1 found: 604 µs")
        page.get_by_role("tab", name="Modules").click()
        assert MARKUP in column(page, "Modules", "Module") and page.locator("img").count() == 0


def test_the_served_page_leads_to_the_stacks_and_scales_a_module(
    browser, service, free_port, tmp_path
):
    captures = [
        read_file(write_job(tmp_path / "job.json", index=index, stacks=index == 1))
        .captures[0]
        .with_source(workload="w", rank=0)
        .with_info(agent_stacks=index == 1, round_id=str(index))
        for index in range(2)
    ]
    with closing(LogLocation(data=str(tmp_path / "log")).open()) as log:
        log.ensure_topics()
        pipeline.publish(log, captures)
    port = free_port()
    running = service("run", "--data", "log", "--port", port)
    running.wait_until(lambda: get(port, "workload", workload="w")[1].get("with_stacks"))
    assert len(get(port, "workload", workload="w")[1]["trend"][0]["step_ns"]) == 1
    with opened(browser, f"http://127.0.0.1:{port}/#/workload/w") as page:
        page.get_by_role("link", name="the latest capture with stacks").click()
        expect(page.get_by_role("tab", name="Flame graph")).to_be_visible()
        page.get_by_label("What to scale").select_option(label="Mlp")
        page.get_by_role("button", name="Simulate").click()
        expect(page.locator(".outcome")).to_contain_text("2.29 ms instead of 2.89 ms")


def test_compares_html_shows_the_difference(browser, kt, tmp_path):
    old, new = (write_job(tmp_path / f"{us}.json", mlp_us=us, block=MARKUP) for us in (200, 300))
    kt("compare", "--baseline", old, "--test", new, "--output", "out.html")
    with opened(browser, (tmp_path / "out.html").as_uri()) as page:
        page.get_by_role("searchbox").fill("<img")
        expect(page.get_by_role("status")).to_contain_text("400 µs before, 600 µs after: +200 µs")
        assert page.locator("img").count() == 0 and len(page.requested) == 1
