"""Every query of the dashboards and of Grafana's alerts, on what the real services export."""

import math
import re
import time

import pytest

from kerneltide.demo.faults import KernelDrift, SlowGpu, Straggler
from kerneltide.events.pulse import Ending
from tests.monitoring import grafana
from tests.monitoring.stack import job
from tests.support import faulty_pulses, pipeline
from tests.support.waiting import wait_until

NAME, ROUNDS = 'llm "7b" a\\b', 16
TEAM = "speech & vision"
SHOWN = job(NAME, KernelDrift(from_round=12), ranks=2)
OTHERS = (
    job("slow-gpu", SlowGpu(ratio=1.2), ranks=8),
    # From the start, or slower steps would page first and give the incident their kind.
    job("straggling", Straggler(from_round=0)),
    job("slightly-slow", KernelDrift(pattern="layer_norm", ratio=1.2, from_round=12), ranks=2),
)
PANEL_QUERIES = {
    f"{name}/{panel['title']}/{target['refId']}": target
    for name, dashboard in grafana.dashboards().items()
    for panel in dashboard["panels"]
    for target in panel["targets"]
}


def publish(stack, each, rounds):
    captures = [c for i in rounds for c in (*each.round(i), *each.step_times(i))]
    labelled = (c.with_info(ongoing=True, labels=c.info.labels | {"team": TEAM}) for c in captures)
    pipeline.publish(stack.log, labelled)


def dcgm_page():
    """As dcgm-exporter writes it. One GPU of the slow job is held back by power and heat."""
    lines = []
    for each in (SHOWN, OTHERS[0]):
        for rank, capture in enumerate(each.round(0)):
            labels = f'{{gpu="{rank}",UUID="{capture.info.devices[0].uuid}",Hostname="h"}}'
            clock, watts, mask = (1200, 400, 0x44) if rank == 1 else (1980, 650, 0x1)
            field = "CLOCK_THROTTLE" if each is SHOWN else "CLOCKS_EVENT"
            values = {"SM_CLOCK": clock, "POWER_USAGE": watts, f"{field}_REASONS": mask}
            lines += [f"DCGM_FI_DEV_{name}{labels} {value}\n" for name, value in values.items()]
    return "".join(sorted(lines))


@pytest.fixture(scope="module")
def server(stack):
    """Prometheus, once it has seen a fleet with one of each fault."""
    publish(stack, SHOWN, range(2))
    pulsing = [faulty_pulses.job(name, 0, ranks=2) for name in (NAME, "pulses-alone")]
    stack.send([pulse for each in pulsing for pulse in each.run(60)])
    stack.wait_for_captures(SHOWN, 2)
    stack.settle("kerneltide_step_wall_seconds_count")
    stack.send([pulse for each in pulsing for pulse in each.run(60)])
    for kind in faulty_pulses.FAULTS:
        stack.send(faulty_pulses.pulses_with(kind, kind)[1])
    cancelled = faulty_pulses.job("cancelled", 0, ranks=1)
    stack.send(cancelled.run(120))
    stack.send(cancelled.end({0: Ending(how="signal", name="SIGTERM", time_ns=cancelled.now_ns)}))
    stack.receiver.pages["dcgm"] = dcgm_page()
    publish(stack, SHOWN, range(2, ROUNDS))
    for each in OTHERS:
        publish(stack, each, range(ROUNDS))
    lossy = job("lossy", ranks=1).round(0)[0].with_info(dropped={"zero_timestamp": 100})
    (report,) = job("paused", ranks=1).step_times(0)
    paused = report.with_info(ongoing=True, not_captured="paused", cut_short={"paused": 1})
    spoilt = job("spoilt", ranks=1)
    unjudged = [spoilt.round(at)[0].with_info(dropped={"records_lost": 999}) for at in range(3)]
    pipeline.publish(stack.log, [lossy, paused, *unjudged])
    pipeline.send(stack.log, [("gpu", b"not a batch", b"key")])
    for each in (SHOWN, *OTHERS):
        stack.wait_for_captures(each, ROUNDS)
    return stack.prometheus


def numbers(server, expression, workload=NAME, window="1h"):
    """The series of a query, once it has some and all of them are numbers."""
    promql = grafana.filled(expression, workload, window)

    def finite():
        series = server.query(promql)
        return all(math.isfinite(float(each["value"][1])) for each in series) and series

    return wait_until(finite, 20, promql)


def shown(server, dashboard, title, label, **options):
    series = numbers(server, grafana.panels(dashboard)[title]["targets"][0]["expr"], **options)
    return {each["metric"][label]: float(each["value"][1]) for each in series}


@pytest.mark.parametrize("target", PANEL_QUERIES.values(), ids=PANEL_QUERIES)
def test_a_panel_has_data(server, target):
    series = numbers(server, target["expr"])
    for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
        assert any(label in each["metric"] for each in series), f"the legend's {label} is missing"
    if target.get("range"):
        promql, now = grafana.filled(target["expr"], NAME), time.time()
        assert server.api("query_range", query=promql, start=now - 600, end=now, step=15)["result"]


def test_an_alert_reaches_alertmanager_with_its_jobs_team(stack, server):
    assert stack.wait_for("slow-gpu", "KerneltideSlowGpu", "firing")["labels"]["team"] == TEAM


def test_the_workload_variable_lists_the_workloads(server):
    variable = grafana.dashboards()["kerneltide-workload"]["templating"]["list"][1]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert NAME in server.api(f"label/{label}/values", **{"match[]": metric})


@pytest.mark.parametrize("window", ["5m", "1d"])
def test_shares_are_of_captured_time_whatever_the_window(server, window):
    gpus = [capture.gpu for index in range(ROUNDS) for capture in SHOWN.round(index)]
    captured_ns = sum((gpu.start_ns + gpu.dur_ns).max() - gpu.start_ns.min() for gpu in gpus)
    flash_ns = sum(
        ns for g in gpus for n, ns in zip(g.text(g.name), g.dur_ns, strict=True) if "flash_bwd" in n
    )
    kernels = shown(server, "workload", "Top kernels", "kernel", window=window)
    found = sum(share for name, share in kernels.items() if "flash_bwd" in name)
    assert found == pytest.approx(flash_ns / captured_ns, rel=0.02)
    for dashboard, title in (("workload", "GPU timeline"), ("fleet", "GPU time")):
        shares = shown(server, dashboard, title, "kind", window=window)
        assert sum(shares.values()) == pytest.approx(1)


def test_the_fleet_tables_single_out_the_slow_gpu(server):
    ratios = shown(server, "fleet", "Slowest GPUs", "uuid")
    assert max(ratios, key=ratios.get) == OTHERS[0].round(0)[1].info.devices[0].uuid
    assert shown(server, "fleet", "Workloads", "workload")["slow-gpu"] == 8
    assert shown(server, "fleet", "Not being captured", "reason") == {"paused": 1}


def test_the_node_graph_has_both_ends_of_every_edge(server):
    targets = grafana.panels("workload")["Execution graph"]["targets"]
    found = {t["refId"]: [each["metric"] for each in numbers(server, t["expr"])] for t in targets}
    ids = [node["id"] for node in found["nodes"]]
    assert len(ids) == len(set(ids)) > 5
    assert {edge[end] for edge in found["edges"] for end in ("source", "target")} <= set(ids)
    for row in (*found["nodes"], *found["edges"]):
        assert row["id"] and re.fullmatch(r"\d+(\.\d\d?)? ms", row["mainstat"])


def test_the_node_graph_of_a_workload_without_one_has_a_placeholder(server):
    targets = grafana.panels("workload")["Execution graph"]["targets"]
    (node,), (edge,) = (numbers(server, target["expr"], "hang") for target in targets)
    assert node["metric"]["id"] == edge["metric"]["source"] == edge["metric"]["target"]
    assert node["metric"]["title"] == "no graph yet" and edge["metric"]["id"]


def test_the_slow_gpus_clock_and_throttle_reasons_are_found_by_its_uuid(server):
    uuid, slow = OTHERS[0].round(0)[1].info.devices[0].uuid, {"workload": "slow-gpu"}
    clocks = shown(server, "workload", "Clocks of the slowest GPUs", "UUID", **slow)
    assert sorted(clocks.values()) == [1.2e9, 1.98e9, 1.98e9] and clocks[uuid] == 1.2e9
    reasons = shown(server, "workload", "Why the slowest GPUs are throttled", "reason", **slow)
    assert reasons == {"power cap": 1, "heat (hardware)": 1}


def test_the_panels_of_pulses_show_the_jobs_figures(server):
    def values(title, workload=NAME):
        targets = grafana.panels("workload")[title]["targets"]
        return [float(numbers(server, t["expr"], workload)[0]["value"][1]) for t in targets]

    assert all(0.07 < seconds < 0.15 for seconds in values("Step wall time"))  # Its two buckets.
    assert values("Progress", "pulses-alone")[:2] == pytest.approx([10, 10], rel=0.05)
    # These go by when the log got the pulses, which was all at once.
    since_step, _, since_report = values("Time without progress", "hang")
    assert 0 < since_step == pytest.approx(since_report, abs=10)
    assert values("Crashed", "crash") == [1] and values("Crashed") == [0]
    summaries = shown(server, "fleet", "Incidents now", "summary")
    assert any(text.startswith("hang has made no step") for text in summaries)


@pytest.fixture(scope="module")
def ailing(stack, server):
    """Faults that take a quarter of an hour are real scrapes with a few values replaced."""
    text = "".join(pipeline.Scrape(port).text for port in stack.ports.values())

    def replaced(**values):
        lines = dict(
            line.rsplit(" ", 1)
            for line in text.splitlines()
            if line.startswith(("kerneltide_stage", "kerneltide_workload", "kerneltide_fleet"))
        )
        for series in lines:
            name = series.removeprefix("kerneltide_").partition("{")[0]
            lines[series] = values.get(name, lines[series])
        return "".join(f"{series} {value}\n" for series, value in lines.items())

    stack.receiver.pages |= {
        "overdue": replaced(workload_last_report_timestamp_seconds=time.time() - 3600),
        "unwell": replaced(stage_delay_seconds=900, stage_ready=0, fleet_omitted_series=5),
    }
    return server


@pytest.mark.parametrize("key", grafana.alert_queries(), ids="/".join)
def test_an_alert_of_grafana_has_data_above_its_threshold(ailing, key):
    series = numbers(ailing, grafana.alert_queries()[key])
    assert all(float(each["value"][1]) > 0 for each in series)


@pytest.mark.parametrize("name", [name for name, step in grafana.alert_queries() if "text" in step])
def test_grafana_finds_for_each_alert_one_text_under_its_own_labels(server, name):
    alerts, texts = (
        [each["metric"] for each in numbers(server, grafana.alert_queries()[name, step])]
        for step in ("value_query", "text_query")
    )
    for labels in alerts:
        (text,) = (text for text in texts if text.items() >= labels.items())
        assert text["summary"].startswith(labels["workload"]) and "ince 20" in text["detail"]
