"""The fixtures start real servers, and a missing one cannot pass unseen in CI."""

import pytest
from kafka import KafkaAdminClient
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from tests.support import tools


@pytest.mark.parametrize(
    ("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_a_missing_tool_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(BaseException, match="no-such-program is missing") as raised:
        tools.tool("no-such-program")
    assert raised.type is outcome


def test_the_broker_answers(kafka):
    admin = KafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    try:
        brokers = admin.describe_cluster()["brokers"]
    finally:
        admin.close()
    assert [f"{broker['host']}:{broker['port']}" for broker in brokers] == [kafka.bootstrap]


def test_a_scraped_value_fires_an_alert(prometheus, alertmanager, wait_until, tmp_path):
    registry = CollectorRegistry()
    Gauge("probe", "A constant.", registry=registry).set(7)
    rules = tmp_path / "rules.yml"
    rules.write_text("groups: [{name: probe, rules: [{alert: High, expr: probe > 5}]}]")
    exporter, _ = start_http_server(0, "127.0.0.1", registry)
    try:
        manager = alertmanager()
        server = prometheus([exporter.server_port], rule_files=[rules], alertmanager=manager)
        assert wait_until(lambda: server.value("probe")) == 7
        alerts = wait_until(manager.alerts, timeout_s=120)
    finally:
        exporter.shutdown()
        exporter.server_close()
    assert [alert["labels"]["alertname"] for alert in alerts] == ["High"]
