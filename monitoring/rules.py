"""The alerts and recording rules, in the formats of Prometheus and of Grafana."""

from dataclasses import dataclass
from typing import Any

from monitoring.alerts import ALERTS, LOST, VALUE, Alert
from monitoring.records import RECORDS

Json = dict[str, Any]

_IDENTITY = ("cluster", "namespace", "workload", "kind", "name", "host", "uuid", "ranks", "since")


@dataclass(frozen=True)
class Site:
    """What differs between installations. The chart replaces these very defaults."""

    page_url: str = "http://localhost:9464"
    runbooks_url: str = "docs/alerts.md"
    datasource_uid: str = "prometheus"


def prometheus_records() -> Json:
    rules = [{"record": name, "expr": expression} for name, expression in RECORDS.items()]
    return {"groups": [{"name": "kerneltide.records", "rules": rules}]}


def prometheus_alerts(site: Site) -> Json:
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expression,
            "for": alert.pending,
            "labels": {"severity": alert.severity},
            "annotations": _annotations(alert, site, ".Value", _lost_by_query()),
        }
        for alert in ALERTS
    ]
    return {"groups": [{"name": "kerneltide.alerts", "rules": rules}]}


def grafana_alerts(site: Site) -> Json:
    group = {"orgId": 1, "name": "kerneltide", "folder": "kerneltide", "interval": "1m"}
    rules = [_grafana_rule(alert, site) for alert in ALERTS]
    return {"apiVersion": 1, "groups": [group | {"rules": rules}]}


def _annotations(alert: Alert, site: Site, value: str, lost: str) -> dict[str, str]:
    texts = {
        "summary": alert.summary,
        "description": alert.description,
        "runbook_url": f"{site.runbooks_url}#{alert.name.lower()}",
    }
    if alert.view:
        texts["page_url"] = site.page_url + alert.view
    return {key: text.replace(VALUE, value).replace(LOST, lost) for key, text in texts.items()}


def _lost_by_query() -> str:
    """An alert has one value in Prometheus, so its text asks for the other."""
    matchers = ",".join(f"{name}=%q" for name in _IDENTITY)
    values = " ".join(f".Labels.{name}" for name in _IDENTITY)
    promql = f"max(last_over_time(kerneltide_finding_lost_ratio{{{matchers}}}[5m]))"
    return (
        f'{{{{ with printf "{promql}" {values} | query }}}}'
        "{{ . | first | value | humanizePercentage }}{{ else }}part{{ end }}"
    )


def _grafana_rule(alert: Alert, site: Site) -> Json:
    steps = _reduced("value", alert.expression, site)
    if alert.lost:
        steps += _reduced("lost", alert.lost, site)
    above_zero = [{"evaluator": {"type": "gt", "params": [0]}}]
    steps.append(_step("firing", type="threshold", expression="value", conditions=above_zero))
    lost = "{{ .Values.lost.Value | humanizePercentage }}"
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
        "annotations": _annotations(alert, site, ".Values.value.Value", lost),
    }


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
