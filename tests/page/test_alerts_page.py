"""The fleet and its alerts in Chromium, served from a real log."""

import json
import re
import shlex
import signal
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.series import Noise, Series, kernel_shares, rows_of, summary_of
from kerneltide.agent import feed
from kerneltide.demo.faults import SlowGpu, Straggler
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import LoopConfig
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.topics import TopicsConfig
from kerneltide.serve.page import add_page
from kerneltide.serve.service import Service
from kerneltide.simulator.service import SimulateStage
from kerneltide.wire import codec
from tests.support import pages, pipeline
from tests.support.pages import column, opened, settle
from tests.support.summaries import demo_base

REFRESH_MS = 5_000


@pytest.fixture
def log(tmp_path):
    with closing(EmbeddedLog(tmp_path / "my log", topics=TopicsConfig(partitions=1))) as log:
        log.ensure_topics()
        yield log


@contextmanager
def serving(log):
    """Serve the page without running a stage, as a simulator does that owns no partition."""
    service = Service(log, "127.0.0.1", 0, LoopConfig())
    add_page(service, FleetStage(FleetConfig()), FleetConfig())
    service.server.start()
    with closing(service.server):
        yield service


@contextmanager
def timed(browser, url):
    """A tab whose clock the test moves."""
    with opened(browser, "about:blank") as page:
        page.clock.install()
        page.goto(url)
        settle(page)
        yield page


def send(log, summaries):
    messages = [(codec.encode(s), s.capture.source.workload.encode()) for s in summaries]
    pipeline.send(log, [("summaries", *message) for message in messages])


def simulate(log, captures=()):
    pipeline.publish(log, captures)
    pipeline.drain(log, LinkerStage(log, LinkerConfig(), LinkerLimits()))
    pipeline.drain(log, SimulateStage())


def series(workload="train"):
    return Series(demo_base(), noise=Noise(outliers=0), workload=workload, interval_ns=10**9)


def slow_kernel(job, indices, ratio, ranks=(0,), slow_ranks=(0,)):
    name = next(name for name in kernel_shares(job.base) if pages.GUILTY_KERNEL in name)
    factors = np.where(rows_of(job.base.kernels, name), ratio, 1.0)
    return [
        job.capture(index, rank, factors if rank in slow_ranks else 1.0)
        for index in indices
        for rank in ranks
    ]


def open_alert(page):
    return page.get_by_role("region", name="Alert", exact=True)


def test_each_alert_on_a_rank_opens_by_its_link_and_a_link_to_nothing_says_so(browser, log):
    faults = (
        Straggler(ranks=(1,), from_round=0, until_round=4),
        SlowGpu(ranks=(1,), from_round=9),
    )
    send(log, map(summary_of, pages.rounds(pages.small_job(ranks=4, faults=faults), 14)))
    with serving(log) as service, opened(browser, service.server.url) as page:
        address = f"{service.server.url}/#/workload/train"
        page.get_by_role("region", name="Earlier alerts").get_by_role("link").click()
        expect(open_alert(page)).to_contain_text(re.compile("Resolved.*Rank 1 keeps the others"))
        page.get_by_role("region", name="Other alerts").get_by_role("link").click()
        expect(open_alert(page)).to_contain_text(
            re.compile(r"All kernels are \d+% slower on GPU 1")
        )
        for query, words in {
            "alert=0123&rank=1": "no alert with the id 0123",
            "rank=2-3": "no alert about rank 2-3",
            "kernel=gemm": "no alert about gemm",
        }.items():
            page.goto(f"{address}?{query}")
            expect(page.get_by_role("note")).to_contain_text(words)
            expect(open_alert(page)).to_have_count(0)
            expect(page.locator("a.alert-line")).to_have_count(2)
        page.goto(f"{address}?rank=1")
        expect(open_alert(page)).to_contain_text("All kernels")


def test_a_resolved_alert_shows_all_its_ranks(browser, log):
    job, ranks = series(), range(4)
    send(log, slow_kernel(job, range(20), 1, ranks))
    send(log, slow_kernel(job, range(20, 24), 1.3, ranks, (0, 1, 3)))
    send(log, slow_kernel(job, range(24, 29), 1, ranks))
    with serving(log) as service, opened(browser, service.server.url) as page:
        page.locator("a.alert-line", has_text="Resolved").click()
        expect(open_alert(page).locator("a.chip")).to_have_text(["Rank 0", "Rank 1", "Rank 3"])


def test_ranks_that_are_late_together_are_all_shown(browser, log):
    job = pages.small_job(ranks=6, faults=(Straggler(ranks=(2, 5), from_round=0),))
    send(log, map(summary_of, pages.rounds(job, 4)))
    with serving(log) as service, opened(browser, service.server.url) as page:
        page.locator("a.alert-line").click()
        expect(open_alert(page).locator("a.chip")).to_have_text(["Rank 2", "Rank 5"])


@pytest.mark.parametrize("others_report", [False, True])
def test_the_alert_of_a_silent_job_stays_in_both_lists(browser, log, tmp_path, others_report):
    job, earlier_ms = series(), int(time.time() - 20 * 60) * 1000
    with closing(EmbeddedLog(tmp_path / "my log", clock_ms=lambda: earlier_ms)) as then:
        send(then, slow_kernel(job, range(20), 1) + slow_kernel(job, range(20, 24), 1.3))
    send(log, [series("other").capture(0)] * others_report)
    with serving(log) as service, opened(browser, service.server.url) as page:
        expect(page.get_by_role("region", name="Earlier alerts")).to_contain_text("No data")
        page.get_by_role("link", name="train", exact=True).click()
        expect(page.locator("h1")).to_have_text("train")
        page.get_by_role("region", name="Earlier alerts").get_by_role("link").click()
        expect(open_alert(page)).to_contain_text(re.compile(f"No data.*{pages.GUILTY_KERNEL}"))


def test_the_alert_list_has_a_total_and_keeps_its_order_and_scroll(browser, log, monkeypatch):
    monkeypatch.setattr("kerneltide.reports.page.fleet_views.MAX_FLEET_ALERTS", 11)
    jobs = [series(f"job{number:02}") for number in range(12)]
    for number, job in enumerate(jobs):
        send(log, slow_kernel(job, range(20), 1) + slow_kernel(job, range(20, 33), 3 - number / 8))
    with serving(log) as service, timed(browser, service.server.url) as page:
        card = page.get_by_role("region", name="Alerts", exact=True)
        expect(card).to_contain_text("12 alerts; the 11 costliest are shown")
        lines, names = card.locator(".alert-lines"), [re.compile(j.workload) for j in jobs[:11]]
        expect(card.locator(".muted")).to_have_text(names)
        lines.evaluate("list => list.scrollTop = 120")
        send(log, slow_kernel(jobs[9], range(33, 46), 6))
        page.clock.run_for(REFRESH_MS)
        expect(card).to_contain_text(re.compile(r"is (49|50)\d% slower"))
        expect(card.locator(".muted")).to_have_text(names)
        assert lines.evaluate("list => list.scrollTop") == 120


def test_tables_in_use_say_that_their_round_is_old(browser, log):
    job = pages.small_job()
    simulate(log, job.round(0))
    with serving(log) as service, timed(browser, f"{service.server.url}/#/workload/train") as page:
        page.get_by_label("Factor").fill("3")
        page.clock.run_for(REFRESH_MS)
        expect(page.get_by_role("note")).to_have_count(0)
        simulate(log, job.round(1))
        page.clock.resume()
        expect(page.get_by_role("note")).to_contain_text("These tables are from an earlier round")
        expect(page.get_by_label("Factor")).to_have_value("3")
        page.get_by_role("button", name="Show the latest").click()
        expect(page.get_by_role("note")).to_have_count(0)
        expect(page.get_by_label("Factor")).not_to_have_value("3")


def test_a_stuck_stage_is_named(browser, log):
    send(log, [series().capture(0)])
    with serving(log) as service:
        service.add_stage(SimulateStage())
        service.loops[0].status.turned_s -= 300
        with closing(service.loops[0]), opened(browser, service.server.url) as page:
            for link in ("Fleet", "train"):
                page.get_by_role("link", name=link, exact=True).click()
                expect(page.get_by_role("note")).to_contain_text("simulate stage has been stuck")


def test_a_restarted_service_has_gpu_time_and_a_command_that_runs_and_is_missed_if_frozen(
    browser, log, service, cli, free_port, wait_until, tmp_path
):
    simulate(log, pages.rounds(pages.drifting_job(), 18))
    pipeline.drain(log, FleetStage(FleetConfig()))
    port = free_port()
    process = service("simulator", "--data", "my log", "--port", str(port))
    wait_until(lambda: pipeline.Scrape(port).total("kerneltide_stage_partitions", stage="fleet"))
    assert not pipeline.Scrape(port).total("kerneltide_captures_total")
    with timed(browser, f"http://127.0.0.1:{port}/") as page:
        assert 0 < float(column(page, "Workloads", "Idle")[0].rstrip("%")) < 100
        expect(page.get_by_role("img", name=re.compile("^Computation"))).to_be_visible()
        page.clock.fast_forward("10:00")
        expect(page.locator("time.age")).to_have_text(re.compile("1[01] min ago"))

        page.locator("a.alert-line").click()
        command = shlex.split(open_alert(page).locator("code.command").inner_text())
        assert command[-1] == f"--data={tmp_path / 'my log'}"
        assert json.loads(cli(*command[1:], "--format=json").stdout)["gpus"]

        settle(page)
        process.send_signal(signal.SIGSTOP)
        try:
            page.clock.run_for(4 * REFRESH_MS)
            expect(page.get_by_role("status").first).to_contain_text("The service is not answering")
        finally:
            process.send_signal(signal.SIGCONT)
        expect(page.locator("#status")).to_be_empty()


def test_a_second_demo_on_one_log_raises_its_own_alert_and_no_other(browser, log, wait_until):
    def run_demo():
        """Until about its tenth slow round."""
        stop = threading.Event()
        demo = threading.Thread(
            target=feed.feed_demo, args=(log, stop), kwargs={"interval_s": 0.15}
        )
        reports = 4 * 2 * (feed.DRIFT_ROUND + 10) + len(list(pipeline.records_of(log, "gpu")))
        demo.start()
        try:
            wait_until(lambda: len(list(pipeline.records_of(log, "gpu"))) >= reports)
        finally:
            stop.set()
            demo.join()

    run_demo()
    second_ms = time.time() * 1000
    run_demo()
    simulate(log)
    # The fleet stage stores its state, so that the page need not read ten thousand pulses first.
    pipeline.drain(log, FleetStage(FleetConfig()))
    with serving(log) as service, opened(browser, service.server.url) as page:
        expect(page.locator("a.alert-line")).to_have_text([re.compile(pages.GUILTY_KERNEL)] * 2)
        port = int(service.server.url.rpartition(":")[2])
        second, first = pages.get(port, "fleet")[1]["earlier_alerts"]
    assert first["fired_ms"] < second_ms < second["onset_ms"]
