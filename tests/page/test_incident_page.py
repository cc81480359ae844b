"""The card of each kind of finding in Chromium, from simulated pulses in a real log."""

import re
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.series import kernel_shares, rows_of
from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.topics import TopicsConfig
from kerneltide.wire import codec
from tests.page.test_alerts_page import open_alert, send, series, serving
from tests.support import pages
from tests.support.faulty_pulses import FAULTS, OUT_OF_MEMORY, pulses_with
from tests.support.pages import column, opened, settle
from tests.support.stack_traces import write_job


def three_slow_kernels():
    job = series("kernels")
    factors = np.ones(len(job.base.kernels))
    for name in list(kernel_shares(job.base))[2:5]:
        factors[rows_of(job.base.kernels, name)] = 1.3
    return [*job.captures(range(20)), *job.captures(range(20, 30), factors=factors)]


def a_slow_module(path):
    for index in range(26):
        write_job(path, index=index, stacks=index == 1, mlp_us=300 if index >= 20 else 200)
        yield from analyze_sources([path], Options()).captures[0].summaries


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    pulses = [pulse for kind in FAULTS for pulse in pulses_with(kind, kind)[1]]
    folder, topics = tmp_path_factory.mktemp("log"), TopicsConfig(partitions=1)
    times_ms = [0]
    with closing(EmbeddedLog(folder, topics=topics, clock_ms=lambda: times_ms[0])) as log:
        log.ensure_topics()
        with closing(log.producer()) as producer:
            for pulse in sorted(pulses, key=lambda pulse: pulse.time_ns):
                times_ms[0] = pulse.time_ns // 10**6
                producer.send("summaries", codec.encode(pulse), key=pulse.workload.encode())
                producer.flush()
        send(log, three_slow_kernels())
        with serving(log) as service:
            yield service.server.url


@pytest.fixture(scope="module")
def tab(browser, url):
    with opened(browser, url) as page:
        yield page


def card_of(tab, url, workload):
    tab.goto(f"{url}/#/")
    tab.locator("a.alert-line", has=tab.get_by_text(re.compile(f"^{workload} ·"))).click()
    settle(tab)
    return open_alert(tab)


def test_the_fleet_has_a_line_for_each_incident_and_says_who_hangs_or_has_crashed(tab, url):
    tab.goto(f"{url}/#/")
    lines = tab.get_by_role("region", name="Alerts", exact=True).locator("a.alert-line")
    expect(lines).to_have_count(len(FAULTS) + 1)
    expect(lines.filter(has_text="3 findings that together cost")).to_have_count(1)
    names, states = (column(tab, "Workloads", title) for title in ("Workload", "State"))
    shown = {
        name.removesuffix("Simulated data"): state
        for name, state in zip(names, states, strict=True)
    }
    assert (shown["hang"], shown["crash"]) == ("Hung1 alert", "Crashed1 alert")
    assert shown["kernels"] == "1 alert"


def test_the_api_gives_each_alert_its_id_incident_and_causes(url):
    alerts = pages.get(int(url.rpartition(":")[2]), "fleet")[1]["alerts"]
    leads = {alert["workload"]: alert for alert in alerts if alert["severity"] == "page"}
    assert len(leads) == len({alert["incident"] for alert in alerts}) == len(alerts) - 2
    assert len({alert["id"] for alert in alerts}) == len(alerts)
    assert all(leads[kind]["kind"] == kind for kind in FAULTS)
    cause = leads["step"]["causes"][0]
    assert cause["name"] == cause["stack"][-1] == "augment (data/transforms.py:88)"
    assert (cause["kind"], cause["added_us"]) == ("host", pytest.approx(31_000, rel=0.1))
    assert leads["hang"]["ranks"] == [7]


@pytest.mark.parametrize(("kind", "frame"), [("step", "augment"), ("stall", "save_shard")])
def test_a_slowdown_shows_its_causes_its_history_and_the_stacks_that_grew(tab, url, kind, frame):
    card = card_of(tab, url, kind)
    expect(card).to_contain_text("of step time")
    assert frame in column(tab, "Causes", "Where")[0]
    expect(card.locator("figure .chart .trace").first).to_be_attached()
    search = card.get_by_label("Find a frame")
    search.fill(frame)
    search.press("Enter")
    expect(card.locator(".flame-details")).to_contain_text(re.compile(rf"{frame}.*after: \+\d"))


def test_a_hang_shows_who_waits_where_and_the_late_ranks_stack(tab, url):
    card = card_of(tab, url, "hang")
    expect(tab.locator(".heading")).to_contain_text("Hung")
    expect(card.locator("h2")).to_contain_text("hang has made no step for")
    waiting, late = card.locator("details").all()
    expect(late.locator("summary")).to_contain_text(re.compile("Late.*Rank 7"))
    expect(late.locator("li").last).to_have_text("save_shard (ckpt.py:41)")
    expect(late.locator("li").last).to_be_visible()
    expect(waiting.locator("summary")).to_contain_text(re.compile(r"Ranks 0-6.*all-reduce \d+"))
    expect(waiting.locator("li").last).to_be_hidden()
    waiting.locator("summary").click()
    expect(waiting.locator("li").last).to_be_visible()
    expect(card.locator(".alert-text code")).to_have_text("save_shard")
    expect(card.locator(".facts")).to_contain_text("Hostsim-0")
    expect(card).not_to_contain_text("Replay")


def test_a_crash_shows_the_first_rank_with_its_exception_as_text_and_its_stack(tab, url):
    card = card_of(tab, url, "crash")
    expect(tab.locator(".heading")).to_contain_text("Crashed")
    expect(card.locator(".chip")).to_have_text(["Rank 3"])
    expect(card.locator(".exception")).to_have_text(f"OutOfMemoryError: {OUT_OF_MEMORY}")
    expect(card.locator(".frames li").last).to_have_text("augment (data/transforms.py:88)")


def test_a_leak_is_drawn_as_a_share_of_the_limit(tab, url):
    chart = card_of(tab, url, "memory").locator("figure", has_text="share of its limit")
    shares = chart.locator(".chart").evaluate("chart => chart.data.at(-1).y")
    assert 8 / 64 < shares[0] < shares[-1] < 0.5


def test_an_incidents_other_findings_are_under_its_alert_and_open_from_there(tab, url):
    card = card_of(tab, url, "kernels")
    lead, others = card.locator("h2").inner_text(), card.locator("a.alert-line")
    expect(others).to_have_count(2)
    expect(tab.get_by_role("region", name="Other alerts")).to_have_count(0)
    chosen = others.last.locator("strong").inner_text()
    others.last.click()
    expect(card.locator("h2")).to_have_text(chosen)
    expect(others.first).to_contain_text(f"Main cause{lead}")


def test_a_drift_alert_names_the_module(browser, tmp_path):
    with closing(EmbeddedLog(tmp_path / "log", topics=TopicsConfig(partitions=1))) as log:
        log.ensure_topics()
        send(log, a_slow_module(tmp_path / "job.json"))
        with serving(log) as service, opened(browser, service.server.url) as page:
            page.locator("a.alert-line", has_text="slower in Mlp > Linear").click()
            expect(open_alert(page).locator(".facts")).to_contain_text("ModuleMlp > Linear")
