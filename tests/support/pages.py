"""What the tests of the web page share."""

import json
import time
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from playwright.sync_api import expect

from kerneltide.demo.faults import KernelDrift
from kerneltide.demo.job import DemoJob

PATIENCE_MS = 60_000
GUILTY_KERNEL = "flash_bwd_kernel"
GUILTY_OPERATOR = "aten::_flash_attention_backward"
DRIFT_ROUND = 12

expect.set_options(timeout=PATIENCE_MS)


def small_job(workload="train", ranks=2, faults=(), **options):
    """A simulated job whose rounds, a second apart, began a minute ago."""
    start_ns = (int(time.time()) - 60) * 10**9
    options = {"layers": 1, "start_ns": start_ns, "interval_ns": 10**9} | options
    return DemoJob(workload=workload, ranks=ranks, faults=faults, **options)


def drifting_job(workload="train", **options):
    return small_job(workload, faults=(KernelDrift(from_round=DRIFT_ROUND, ratio=1.5),), **options)


def rounds(job, count):
    return [capture for index in range(count) for capture in job.round(index)]


def get(port, view, **parameters):
    """The status and the JSON of one of the API's views."""
    url = f"http://127.0.0.1:{port}/api/v1/{view}?{urlencode(parameters)}"
    try:
        with urlopen(url, timeout=60) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        with error:
            return error.code, json.load(error)


@contextmanager
def opened(browser, url, expected_errors=(), **options):
    """A tab that must end with a clean console. `page.requested` lists what it asked for."""
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options)
    context.set_default_timeout(PATIENCE_MS)
    page, complaints = context.new_page(), []
    page.requested = []
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack or error.message))
    try:
        page.goto(url)
        yield page
        assert [text for text in complaints if not any(e in text for e in expected_errors)] == []
    finally:
        context.close()


def settle(page):
    """Wait until every part has loaded and every chart is drawn."""
    expect(page.locator("main .card").first).to_be_visible()
    expect(page.locator("[aria-busy], .chart:not(:has(.main-svg .trace))")).to_have_count(0)


def column(page, table, title):
    found = page.get_by_role("table", name=table, exact=True)
    index = found.locator("th").all_text_contents().index(title)
    return found.locator(f"td:nth-child({index + 1})").all_text_contents()


def shown_range_ns(page):
    """What the timeline shows once it has painted."""
    return page.locator("canvas").evaluate(
        """async (canvas) => {
            await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
            return [Number(canvas.dataset.fromNs), Number(canvas.dataset.toNs)];
        }"""
    )
