"""The alerts and recording rules, in the formats of Prometheus and of Grafana."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kerneltide.fleet.usage.labels import DEFAULT_LABELS
from monitoring.alerts import ALERTS, DETAIL, SUMMARY, VALUE, Alert
from monitoring.promql import WORKLOAD, newest_text
from monitoring.records import RECORDS

Json = dict[str, Any]

_IDENTITY = ("cluster", "namespace", "workload", "id")
#: How often Prometheus evaluates the urgent rules. docs/alerts.md has the whole time budget.
URGENT_S = 5


@dataclass(frozen=True)
class Site:
    """What differs between installations. The chart replaces these very defaults."""

    page_url: str = "http://localhost:9464"
    runbooks_url: str = "docs/alerts.md"
    datasource_uid: str = "prometheus"
    #: The jobs' labels that alerts get. They are those of `labels` in the [metrics] table.
    labels: tuple[str, ...] = DEFAULT_LABELS


def prometheus_records() -> Json:
    rules = [{"record": name, "expr": expression} for name, expression in RECORDS.items()]
    return {"groups": [{"name": "kerneltide.records", "rules": rules}]}


def prometheus_alerts(site: Site) -> Json:
    def rules(urgent: bool) -> list[Json]:
        return [_prometheus_rule(alert, site) for alert in ALERTS if alert.urgent == urgent]

    urgent = {"name": "kerneltide.urgent", "interval": f"{URGENT_S}s", "rules": rules(True)}
    return {"groups": [urgent, {"name": "kerneltide.alerts", "rules": rules(False)}]}


def grafana_alerts(site: Site) -> Json:
    def group(name: str, interval: str, urgent: bool) -> Json:
        rules = [_grafana_rule(alert, site) for alert in ALERTS if alert.urgent == urgent]
        where = {"orgId": 1, "name": name, "folder": "kerneltide"}
        return where | {"interval": interval, "rules": rules}

    # Grafana evaluates nothing more often than every 10 s.
    groups = [group("kerneltide-urgent", "10s", True), group("kerneltide", "1m", False)]
    return {"apiVersion": 1, "groups": groups}


def _annotations(
    alert: Alert, site: Site, value: str, text_of: Callable[[str], str]
) -> dict[str, str]:
    texts = {
        "summary": alert.summary.replace(SUMMARY, text_of("summary")),
        "description": alert.description.replace(DETAIL, text_of("detail")),
        "runbook_url": f"{site.runbooks_url}#{alert.name.lower()}",
    }
    if alert.view:
        texts["page_url"] = site.page_url + alert.view
    return {key: text.replace(VALUE, value) for key, text in texts.items()}


def _prometheus_rule(alert: Alert, site: Site) -> Json:
    def text_of(label: str) -> str:
        # As a label of the alert, each new text would be a new notification.
        promql = newest_text("{" + ",".join(f"{name}=%q" for name in _IDENTITY) + "}")
        values = " ".join(f".Labels.{name}" for name in _IDENTITY)
        return (
            f'{{{{ with printf "{promql}" {values} | query }}}}'
            f'{{{{ . | first | label "{label}" }}}}'
        )

    return {
        "alert": alert.name,
        "expr": alert.expression,
        "for": alert.pending,
        "labels": {"severity": alert.severity},
        "annotations": _annotations(alert, site, ".Value", text_of),
    }


def _grafana_rule(alert: Alert, site: Site) -> Json:
    def text_of(label: str) -> str:
        return f"{{{{ with .Values.text.Labels.{label} }}}}{{{{ . }}}}"

    steps = _reduced("value", alert.expression, site)
    if SUMMARY in alert.summary:
        steps += _reduced("text", _with_text(alert.expression), site)
    above_zero = [{"evaluator": {"type": "gt", "params": [0]}}]
    steps.append(_step("firing", type="threshold", expression="value", conditions=above_zero))
    return {
        "uid": alert.name,
        "title": alert.name,
        "condition": "firing",
        "data": steps,
        "for": alert.pending,
        # The queries have no series while all is well.
        "noDataState": "OK",
        "execErrState": "Error",
        "labels": {"severity": alert.severity},
        "annotations": _annotations(alert, site, ".Values.value.Value", text_of),
    }


def _with_text(alerts: str) -> str:
    """Grafana shows a template the series of another query whose labels include the alert's.

    An alert without a text needs a series here too, as one empty query means "no data".
    """
    joined = f"({alerts})\n* on ({WORKLOAD}, id) group_left (summary, detail) {newest_text()}"
    return f"{joined}\nor ignoring (summary, detail) ({alerts})"


def _reduced(name: str, expression: str, site: Site) -> list[Json]:
    source = f"{name}_query"
    datasource = {"type": "prometheus", "uid": site.datasource_uid}
    query = _step(source, datasource, expr=expression, instant=True, range=False)
    query["relativeTimeRange"] = {"from": 600, "to": 0}
    return [query, _step(name, type="reduce", reducer="last", expression=source)]


def _step(name: str, datasource: Json | None = None, **model: Any) -> Json:
    datasource = datasource or {"type": "__expr__", "uid": "__expr__"}
    return {
        "refId": name,
        "datasourceUid": datasource["uid"],
        "model": {"refId": name, "datasource": datasource, **model},
    }
