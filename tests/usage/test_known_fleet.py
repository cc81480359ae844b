"""`usage`, the page and the dashboard, on a simulated fleet whose hours are known."""

import time
from collections import Counter
from contextlib import closing

import pytest
from playwright.sync_api import expect

from kerneltide.fleet.names import short_kernel
from kerneltide.wire.codec import encode
from tests.monitoring import grafana
from tests.support import pipeline
from tests.support.known_fleet import KINDS, MINUTE_NS, KnownFleet
from tests.support.pages import column, get, opened
from tests.support.processes import run
from tests.support.recordings import new_log

PARTS = (*KINDS, "hung", "unknown")
HEADS = ("Computation", "Exposed communication", "Exposed copies", "Idle", "Hung", "Unknown")


def close(expected):
    return pytest.approx(expected, rel=0.02, abs=1e-9)


@pytest.fixture(scope="module")
def fleet():
    return KnownFleet(time.time_ns() // MINUTE_NS * MINUTE_NS - 125 * MINUTE_NS)


@pytest.fixture
def data(fleet, tmp_path):
    """A log with the fleet's raw messages, and a configuration with its prices."""
    (tmp_path / "kerneltide.toml").write_text(
        'data = "data"\n[prices]\nH100 = 3\n"a100-80gb" = 1.5'
    )
    timed = [(p.time_ns, [("cpu", encode(p), p.key)]) for p in fleet.pulses]
    timed += [(c.info.end_ns, pipeline.messages_of(c)) for c in fleet.captures]
    with closing(new_log(tmp_path / "data")) as log:
        pipeline.send(log, (m for _, own in sorted(timed, key=lambda t: t[0]) for m in own))


def assert_known(fleet, found):
    for key, known in (
        ("workloads", fleet.hours),
        ("groups", fleet.by(1)),
        ("models", fleet.by(2)),
    ):
        assert {row["name"] for row in found[key]} == set(known)
        for row in found[key]:
            hours = known[row["name"]]
            expected = {f"{part}_hours": hours[part] for part in ("gpu", *PARTS)}
            expected |= {"cost": hours["cost"], "captured_share": hours["captured"] / hours["gpu"]}
            assert {name: row[name] for name in expected} == close(expected), row["name"]
    pretrain = found["workloads"][0]
    assert pretrain["utilization"] == close(fleet.hours["pretrain"]["at_peak"] / 8)
    top = {short_kernel(name): hours for name, hours in fleet.kernels.most_common(5)}
    assert {row["name"]: row["gpu_hours"] for row in found["kernels"][:5]} == close(top)
    ((rule, gain),) = fleet.gains.most_common(1)
    assert (found["advice"][0]["name"], found["advice"][0]["gpu_hours"]) == (rule, close(gain))


def test_usage_from_the_raw_topics(fleet, data, kt):
    assert_known(fleet, kt("usage", "--since", "7d", "--by", "team", "--format", "json").json)


def test_the_simulators_totals_give_the_same_on_the_page_and_after_it_stops(
    fleet, data, kt, service, free_port, wait_until, browser
):
    running = service("run", "--port", port := free_port())
    events = sum(len(capture.gpu) for capture in fleet.captures)
    counted = {
        "kerneltide_gpu_events_total": events,
        "kerneltide_fleet_pulses_total": len(fleet.pulses),
    }
    running.wait_until(lambda: {n: pipeline.Scrape(port).total(n) for n in counted} == counted, 120)
    assert pipeline.Scrape(port).total("kerneltide_workload_info", team="research") == 2
    assert_known(fleet, get(port, "usage", by="team")[1])
    assert get(port, "usage", by="pod")[0] == get(port, "usage", since="soon")[0] == 400
    with opened(browser, f"http://127.0.0.1:{port}/") as page:
        page.get_by_role("link", name="Where the GPU hours go").click()
        page.get_by_role("link", name="By team").click()
        expect(page.get_by_role("table", name="By team")).to_be_visible()
        assert column(page, "By team", "Team") == ["research [simulated]", "ads [simulated]"]
        assert column(page, "By team", "GPU hours") == ["8.50", "2.67"]
    running.stop()
    assert_known(fleet, kt("usage", "--by", "team", "--format", "json").json)
    text = kt(
        "usage", "--since", f"@{fleet.end_ns - 30 * MINUTE_NS}", "--workload", "pretrain"
    ).said
    assert "2.000 GPU hours, which cost 6.00" in text and "running totals" in text


def test_the_dashboards_queries_in_prometheus(fleet, data, kt, tmp_path, tool, prometheus):
    kt("replay", "--openmetrics", "m.om", "--openmetrics-step", "30s", "--format", "json")
    backfill = ["tsdb", "create-blocks-from", "openmetrics", tmp_path / "m.om", tmp_path / "tsdb"]
    run([tool("promtool"), *backfill], check=True)
    server, panels = prometheus(tsdb=tmp_path / "tsdb"), grafana.panels("usage")

    def shown(title, label, window="7d"):
        return {
            (series["metric"].get(label), target["refId"]): float(series["value"][1])
            for target in panels[title]["targets"]
            for series in server.query(
                grafana.filled(target["expr"], "", window), fleet.end_ns / 1e9 + 1
            )
        }

    heads = {"GPU hours": "gpu", "Cost": "cost", **dict(zip(HEADS, PARTS, strict=True))}
    for label, known in (("workload", fleet.hours), ("team", fleet.by(1)), ("model", fleet.by(2))):
        found = shown("By label" if label == "team" else f"By {label}", label)
        expected = {
            (name, head): known[name][part] for name in known for head, part in heads.items()
        }
        assert {key: found.get(key, 0) for key in expected} == close(expected), label
    found = shown("By workload", "workload")
    assert found["pretrain", "FLOP/s utilisation"] == close(fleet.hours["pretrain"]["at_peak"] / 8)
    assert found["pretrain", "Captured"] == close(fleet.hours["pretrain"]["captured"] / 8)
    assert shown("By workload", "workload", "1h")["pretrain", "GPU hours"] == close(4)
    ((rule, gain),) = fleet.gains.most_common(1)
    assert shown("Fixes worth most", "rule")[rule, "GPU hours"] == close(gain)
    top = {(short_kernel(name), "GPU hours"): hours for name, hours in fleet.kernels.most_common(5)}
    assert dict(Counter(shown("Kernels with the most hours", "kernel")).most_common(5)) == close(
        top
    )
