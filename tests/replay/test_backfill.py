"""Replayed metrics, loaded by promtool and queried in a real Prometheus."""

import json

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.support.processes import run
from tests.support.recordings import START_NS, job, new_log, publish

AWKWARD = 'night "shift"\\é'
START_S = START_NS // 10**9


def test_a_backfill_answers_queries_at_the_original_times(tmp_path, cli, tool, prometheus):
    rounds = [job(AWKWARD).round(n) for n in (0, 1, 2, 3, 300)]
    # Published newest first: samples follow event time, not the order of arrival.
    publish(new_log(tmp_path / "data"), *(c for captures in rounds[::-1] for c in captures))
    done = cli("replay", "--data", "data", "--openmetrics", "m.om", "--format", "json", check=True)
    families = list(text_string_to_metric_families((tmp_path / "m.om").read_text()))
    assert {s.labels["workload"] for family in families for s in family.samples} == {AWKWARD}

    backfill = ["tsdb", "create-blocks-from", "openmetrics", tmp_path / "m.om", tmp_path / "tsdb"]
    run([tool("promtool"), *backfill], check=True)
    server = prometheus(tsdb=tmp_path / "tsdb")

    def value(query, time_s):
        return [float(row["value"][1]) for row in server.query(query, time=time_s)]

    events = "sum(kerneltide_gpu_events_total)"
    counts = [sum(len(capture.gpu) for capture in captures) for captures in rounds]
    assert value(events, START_S - 1) == []
    assert value(events, max(c.info.end_ns for c in rounds[0]) / 1e9 + 0.001) == [counts[0]]
    assert value(events, START_S + 90) == [sum(counts[:2])]
    assert value(events, START_S + 600) == [sum(counts[:4])]
    assert value(events, START_S + 7200) == []
    assert value("sum(kerneltide_captures_total)", START_S + 300 * 60 + 10)[0] >= 2
    assert value("sum(min_over_time(kerneltide_gpu_events_total[1h]))", START_S + 600) == [0]

    gpus = [gpu for gpu in json.loads(done.stdout)["gpus"] if gpu["rank"] == 1][:4]
    computed_s = sum(gpu["timeline_us"]["computation"] for gpu in gpus) / 1e6
    query = 'kerneltide_gpu_time_seconds_total{rank="1",kind="computation"}'
    assert value(query, START_S + 600) == [pytest.approx(computed_s)]
