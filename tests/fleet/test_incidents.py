"""Findings that belong together are one incident, and one alert to Alertmanager."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.series import Noise, Series, kernel_shares, rows_of, trace_summary
from kerneltide.analysis.backtest import backtest
from kerneltide.events.causes import Cause
from kerneltide.events.summary import KernelTotals
from kerneltide.fleet import alert_text
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.findings import Finding, Place
from kerneltide.fleet.incidents import MAX_OPEN, Incidents, beside
from kerneltide.fleet.stored import Impact
from kerneltide.reports.drift import backtest_json, backtest_text
from kerneltide.reports.page.fleet_views import fleet_view
from tests.fleet.test_state import FROZEN
from tests.support.summaries import demo_base, feed, firing, scrape

#: Set KT_FULL_SCALE for 1,000 ranks, which takes half a minute.
RANKS, SPREAD = (1_000, 906) if os.environ.get("KT_FULL_SCALE") else (96, 90)
ROUNDS = 3
GPUS = [Place(rank, f"n{rank // 8}", rank % 8) for rank in range(16)]
HOST = Cause("host", "augment (data/transforms.py:88)", 30_000_000)
GEMM = Cause("kernel", "gemm", 30_000_000)


class Workload:
    """Plays the detectors, with times in minutes, and notes what Alertmanager would be sent."""

    def __init__(self):
        self.incidents, self.minute, self.sent = Incidents(), 0, []

    @property
    def now_ms(self):
        return round(self.minute * 60_000)

    def at(self, minute):
        self.minute = minute
        self.incidents.settle(0.01, self.now_ms)
        for alert in self.incidents.alerts(self.now_ms):
            identity = (alert.findings[0].severity, alert.labels)
            if alert.due and identity not in self.sent:
                self.sent.append(identity)
        return self

    def show(self, kind, name, share, since=0, causes=(), places=GPUS, sure=True, normal=None):
        """`normal` is the last minute at which it was seen to be well."""
        key, normal = (kind, name), since - 0.1 if normal is None else normal
        times = {"onset_ns": int(since * 60e9), "fired_ns": self.now_ms * 10**6}
        where = {"first_window": 0, "first_places": tuple(places)}
        history = [(int(normal * 60e9), 1.0)]
        finding = Finding(workload="llm", kind=kind, name=name, history=history, **times, **where)
        assert self.incidents.start(key, finding)
        self.incidents.describe(key, causes=causes)
        self.incidents.report_all(key, places, Impact(1.3, share, 10**8, 10**12), sure=sure)
        return self

    def end(self, kind, name):
        self.incidents.resolve((kind, name), self.now_ms)
        return self

    @property
    def notified(self):
        return [(severity, labels["kind"]) for severity, labels in self.sent]

    @property
    def pages(self):
        found = [*self.incidents.firing(self.now_ms), *self.incidents.earlier(self.now_ms)]
        return [finding.name for finding in found if finding.severity == "page"]

    @property
    def shares(self):
        return [alert.findings[0].incident_share for alert in self.incidents.alerts(self.now_ms)]


def slow_steps(cause, share=0.23):
    """Steps slow at minute 100. A capture two minutes later makes the detector sure."""
    job = Workload().at(101).show("step", "steps", share, 100, sure=False).at(101).at(102)
    return job.show("step", "steps", share, 100, [cause]).at(102).at(103)


def test_slower_steps_and_the_kernel_that_explains_them_much_later_are_one_notification():
    job = slow_steps(GEMM)
    assert (job.notified, job.pages) == ([("page", "kernel")], ["steps"])
    job.at(122).show("kernel", "gemm", 0.24, since=102, normal=92).at(122)
    assert (job.notified, job.pages) == ([("page", "kernel")], ["gemm"])
    assert job.shares == [0.24]
    # Pulses show the recovery first, and captures half an hour later.
    job.at(130).end("step", "steps").at(130).at(160).end("kernel", "gemm").at(160).at(300)
    assert (job.notified, job.pages, job.shares) == ([("page", "kernel")], ["gemm"], [])
    assert len({finding.incident for finding in job.incidents.resolved}) == 1


def test_a_reason_joins_the_steps_that_it_explains_however_late_its_own_onset():
    job = slow_steps(HOST).at(400)
    job.show("straggler", "rank 3", 0.2, since=380, places=GPUS[3:4]).at(400)
    assert (job.notified, job.pages) == ([("page", "step")], ["rank 3"])


def test_steps_wait_for_the_rest_of_the_round_to_show_a_slow_gpu():
    job = Workload().at(102).show("step", "steps", 0.2, 100, [GEMM]).at(102).at(102.1)
    job.show("gpu", "GPU 3", 0.2, 100, places=GPUS[3:4]).at(102.1).at(103)
    assert job.notified == [("page", "gpu")]


@pytest.mark.parametrize("share", [0.00001, 0.2])
def test_a_slower_host_is_never_put_down_to_a_kernel(share):
    job = slow_steps(HOST).at(122).show("kernel", "gemm", share, since=102, normal=92).at(122)
    assert (job.notified, job.pages) == ([("page", "step")], ["steps"])


def test_a_host_regression_is_news_while_an_old_kernel_alert_fires():
    job = Workload().at(30).show("kernel", "gemm", 0.15, since=10).at(30)
    job.at(101).show("step", "steps", 0.2, 100, sure=False).at(101).at(102)
    job.show("step", "steps", 0.2, 100, [HOST]).at(102)
    assert job.notified == [("page", "kernel"), ("page", "step")]


def test_a_kernel_that_creeps_until_the_steps_show_it_stays_one_notification():
    job = Workload().at(30).show("kernel", "gemm", 0.02, since=10).at(30).at(900)
    job.show("kernel", "gemm", 0.1).show("step", "steps", 0.1, 890, [GEMM]).at(900).at(910)
    assert (job.notified, job.pages) == ([("page", "kernel")], ["gemm"])


@pytest.mark.parametrize(("slow_steps_on", "is_named"), [(GPUS[1:2], True), (GPUS, False)])
def test_a_straggler_says_what_the_late_rank_spends_its_time_on(slow_steps_on, is_named):
    job = Workload().at(1).show("step", "steps", 0.2, causes=[HOST], places=slow_steps_on).at(1)
    job.show("straggler", "rank 1", 0.2, places=GPUS[1:2]).at(1)
    (alert,) = job.incidents.alerts(job.now_ms)
    assert (alert.findings[0].kind, alert.findings[0].causes) == ("straggler", (HOST,) * is_named)
    assert ("of that is host time in augment" in alert_text.summary(alert.findings)) == is_named


def test_steps_in_doubt_neither_notify_nor_lead():
    job = Workload().at(101).show("step", "steps", 0.5, 100, sure=False).at(101).at(110)
    assert job.notified == []
    job.show("kernel", "gemm", 0.02, since=100).at(110)
    assert (job.notified, job.pages) == ([("page", "kernel")], ["gemm"])
    alone = Workload().at(101).show("step", "steps", 0.5, 100, sure=False).at(101).at(162)
    assert alone.notified == [("notice", "step")]


def test_losses_add_up_on_one_gpu_and_not_across_gpus():
    together, apart = Workload().at(30), Workload().at(30)
    for number in range(4):
        together.show("kernel", f"k{number}", 0.004, 10)
        apart.show("gpu", f"GPU {number}", 0.004, 10, places=[GPUS[number]])
    assert (together.at(30).notified, together.shares) == ([("page", "kernel")], [0.016])
    assert (apart.at(30).at(90).notified, apart.shares) == ([("notice", "gpu")], [0.004])


def test_what_is_left_of_an_incident_takes_over_or_lets_it_resolve():
    job = Workload().at(30)
    for name, share in {"a": 0.05, "b": 0.02, "c": 0.001}.items():
        job.show("kernel", name, share, 10)
    job.at(30).end("kernel", "a").at(40)
    assert (job.notified, job.pages) == ([("page", "kernel")], ["b"])
    live = job.incidents.firing(0)
    assert {each.severity for each in beside(job.incidents.resolved, live)} == {"notice"}
    job.end("kernel", "b").at(50).at(70)
    assert (job.notified, job.pages) == ([("page", "kernel")], ["a"])
    assert job.at(111).notified[1:] == [("notice", "kernel")]


def test_a_later_slowdown_a_hang_and_a_crash_each_notify_even_among_many_findings():
    job = Workload().at(30)
    for number in range(MAX_OPEN - 1):
        job.show("kernel", f"k{number}", 0.001, 10)
    job.at(30).at(90).show("kernel", "later", 0.05, since=70, normal=60).at(90)
    job.show("hang", "hang", 1, 89).show("crash", "crash", 0, 89, sure=False).at(90)
    job.show("crash", "crash", 0, 89).at(91)
    kinds = [("page", "kernel"), ("page", "kernel"), ("page", "hang")]
    assert job.notified == [*kinds, ("notice", "crash"), ("page", "crash")]


def test_an_alerts_text_is_bounded_and_printable():
    job = Workload().at(1).show("crash", "crash", 0).at(1)
    job.incidents.describe(("crash", "crash"), text="rank 3 failed:\n" + "ü" * 5_000)
    (alert,) = job.incidents.alerts(0)
    text = alert_text.summary(alert.findings)
    assert text.startswith("llm: rank 3 failed:?ü") and len(text.encode()) < 1_024


def test_twenty_small_kernels_of_a_real_trace_are_one_critical_alert(shared):
    base = trace_summary(shared / "traces/kineto/h100-qwen.json.gz")
    # It has too few kernels, so each of its signatures becomes a kernel.
    table = base.kernels
    texts = {n: table.text(getattr(table, n)) for n, c in table.columns().items() if c.text}
    texts["name"] = [f"{'k' * (row + 1)}_{name}" for row, name in enumerate(texts["name"])]
    base = replace(base, kernels=KernelTotals.of(**table.arrays() | texts))
    shares = kernel_shares(base)
    chosen = [name for name, share in shares.items() if share > 0.0015][-20:]
    factors = np.ones(len(base.kernels))
    for name in chosen:
        factors[rows_of(base.kernels, name)] = 1 + max(0.0016 / shares[name], 0.15)
    series = Series(base, noise=Noise(outliers=0))
    slow = series.captures(range(20, 32), factors=factors)
    summaries, fleet, sent = [*series.captures(range(20)), *slow], Fleet(), set()
    for summary in [*summaries, *series.captures(range(32, 40))]:
        alerts = scrape(feed(fleet, [summary])).get("incident_page", [])
        sent |= {(value, labels["kind"], labels["id"]) for labels, value in alerts}
    assert [(critical, kind) for critical, kind, _ in sent] == [(1, "kernel")]
    assert not firing(fleet)

    result = backtest(summaries, FleetConfig())
    found = backtest_json(result)["alerts"]
    assert len(found) == len(chosen) == 20 and len({each["incident"] for each in found}) == 1
    assert [each["severity"] for each in found].count("page") == 1
    assert max(each["lost_share"] for each in found) < 0.01
    assert found[0]["incident_lost_share"] == pytest.approx(
        sum(each["lost_share"] for each in found), abs=1e-4
    )
    text = backtest_text(result)
    assert "1 page, 0 notices" in text and "20 findings cost" in text and "NOTICE" not in text


def test_the_text_follows_a_slowdown_that_spreads_from_7_hosts_and_the_labels_stay():
    base = demo_base()
    name = next(name for name in kernel_shares(base) if "flash_bwd" in name)
    series, slow = Series(base, noise=Noise(outliers=0)), 1 + rows_of(base.kernels, name) * 0.5
    fleet = feed(Fleet(), (series.capture(i, r) for i in range(20) for r in range(RANKS)))
    seen = []
    for index in range(20, 20 + 2 * ROUNDS):
        count = 56 if index < 20 + ROUNDS else SPREAD
        feed(fleet, (series.capture(index, r, slow if r < count else 1) for r in range(RANKS)))
        if index in (19 + ROUNDS, 19 + 2 * ROUNDS):
            metrics = scrape(fleet)
            seen.append((metrics["incident_page"], metrics["incident_text_timestamp_seconds"]))
    (first, ((before, _),)), (last, ((after, _),)) = seen
    assert first == last and first[0][0]["host"] == "7 hosts"
    assert before["summary"].endswith(f"% slower on 56 of {RANKS:,} GPUs (7 hosts)")
    assert after["summary"].endswith(f"on {SPREAD} of {RANKS:,} GPUs ({-(-SPREAD // 8)} hosts)")
    assert "of a step's GPU span" in after["detail"] and f"0-{SPREAD - 1}" in after["detail"]


def test_each_open_finding_of_a_released_snapshot_stays_the_alert_that_it_was():
    fleet = Fleet.restore(FleetConfig(), FROZEN.read_bytes())
    metrics = scrape(fleet)
    assert metrics["incident_page"] == metrics["finding_page"]
    assert [value for _, value in metrics["incident_page"]] == [1, 1]
    alerts = fleet_view([fleet], fleet.state.now_ms)["alerts"]
    assert [(each["incident"], each["causes"]) for each in alerts] == [
        (a["id"], []) for a in alerts
    ]
