"""`run --demo` in Chromium."""

import json
import re
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from kerneltide.log.embedded import EmbeddedLog
from tests.support import pages, pipeline, processes
from tests.support.pages import GUILTY_KERNEL, GUILTY_OPERATOR, column, opened, settle


@pytest.fixture(scope="module")
def demo(tmp_path_factory, free_port, wait_until):
    folder, port = tmp_path_factory.mktemp("demo"), free_port()
    command = [*processes.KERNELTIDE, "run", "--demo", "--port", str(port), "--data", str(folder)]
    process = processes.Process(command, folder / "run.log", env=processes.checkout_env())
    try:
        wait_until(lambda: pages.get(port, "fleet")[1]["workloads"])
        yield f"http://127.0.0.1:{port}/"
    finally:
        process.stop(timeout_s=10)


def test_two_clicks_lead_from_the_alert_to_the_kernel_operator_and_rank(browser, demo):
    # The page is opened before the drift begins, and finds the alert by refreshing itself.
    with opened(browser, demo) as page:
        line = page.locator("a.alert-line", has_text=GUILTY_KERNEL)
        expect(line).to_contain_text("Simulated data", timeout=120_000)
        line.click()
        alert = page.get_by_role("region", name="Alert", exact=True)
        expect(alert).to_contain_text(GUILTY_OPERATOR)
        expect(alert).to_contain_text("release: v1 -> v2")
        expect(alert.locator(".chart")).to_contain_text("onset")
        alert.get_by_role("link", name="Rank 2").click()
        expect(page.locator("h1")).to_have_text("Rank 2")
        settle(page)
        expect(page.locator(".heading")).to_contain_text("Simulated data")
        expect(page.locator(".event")).to_contain_text(
            re.compile(f"{GUILTY_KERNEL}.*{GUILTY_OPERATOR}")
        )
        assert GUILTY_KERNEL in column(page, "Kernels", "Kernel")[0]
        assert float(column(page, "Kernels", "Drift")[0].rstrip("%")) == pytest.approx(25, abs=4)
        assert all(url.startswith(demo) for url in page.requested)


def test_the_demo_also_shows_a_slower_host_and_a_hang(browser, demo):
    with opened(browser, demo) as page:
        for words in ("since release v42", "rank 7 has not entered it"):
            page.goto(demo)
            line = page.locator("a.alert-line", has_text=words)
            expect(line).to_contain_text("Simulated data", timeout=120_000)
            line.click()
            alert = page.get_by_role("region", name="Alert", exact=True)
            expect(alert).to_contain_text("augment" if "v42" in words else "save_shard")


def test_an_alerts_link_marks_its_ranks_and_the_controls_work(browser, demo):
    with opened(browser, f"{demo}#/workload/{quote('demo-simulated')}?rank=0-1,3") as page:
        settle(page)
        marked = page.get_by_role("table", name="Ranks").locator("tr.marked a")
        expect(marked).to_have_text(["Rank 0", "Rank 1", "Rank 3"])

        page.get_by_label("What to scale").select_option(label="aten::mm")
        page.get_by_label("Factor").fill("2")
        page.get_by_role("button", name="Simulate").click()
        expect(page.locator(".outcome")).to_contain_text(
            re.compile(r"instead of .*: \+[23]\d\.\d%")
        )

        with page.expect_download() as download:
            page.get_by_role("button", name="Download for Perfetto").click()
        events = json.loads(download.value.path().read_bytes())["traceEvents"]
        assert any(GUILTY_KERNEL in event.get("name", "") for event in events)


def test_wrong_addresses_and_a_lost_service_are_explained(browser, demo):
    with opened(browser, f"{demo}#/workload/gone", ["404", "ERR_"]) as page:
        expect(page.get_by_role("alert")).to_have_text(["No workload named gone has reported."])
        page.goto(f"{demo}#/nowhere/%E0")
        expect(page.get_by_role("alert")).to_have_text("There is no view at this address.")
        page.context.set_offline(True)
        page.get_by_role("link", name="Fleet").click()
        expect(page.get_by_role("alert")).to_contain_text("The service cannot be reached.")
        page.context.set_offline(False)
        expect(page.locator("h1")).to_have_text("Fleet")


def test_an_empty_fleet_says_what_to_do_and_a_large_capture_loads_as_it_is_zoomed(
    browser, service, free_port, wait_until, tmp_path
):
    port = free_port()
    service("run", "--port", str(port), "--data", str(tmp_path / "log"))
    wait_until(lambda: pages.get(port, "fleet"))
    with opened(browser, f"http://127.0.0.1:{port}/") as page:
        expect(page.locator("main")).to_contain_text("kerneltide run --demo")
        capture = pages.small_job(layers=16, steps=100).round(0)[0]
        with closing(EmbeddedLog(tmp_path / "log")) as log:
            pipeline.publish(log, [capture])
        page.get_by_role("link", name="train").click()
        page.get_by_role("link", name="Rank 0").click()
        note = page.locator(".toolbar")
        expect(note).to_contain_text("merged into thin blocks")
        for _ in range(6):
            page.locator("canvas").press("w")
        expect(note).not_to_contain_text("merged")
        page.locator("canvas").press("0")
        expect(note).to_contain_text("merged")
