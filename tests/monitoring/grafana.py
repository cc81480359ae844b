"""Reads the generated Grafana files, and fills in a query as Grafana would."""

import json
import re

import yaml

from tests.support.tools import ROOT

GENERATED = ROOT / "monitoring" / "generated"
RULE_FILES = sorted((GENERATED / "prometheus").glob("*.yaml"))


def dashboards():
    paths = sorted((GENERATED / "grafana" / "dashboards").glob("*.json"))
    return {path.stem: json.loads(path.read_text()) for path in paths}


def panels(dashboard):
    return {panel["title"]: panel for panel in dashboards()[f"kerneltide-{dashboard}"]["panels"]}


def alert_file():
    return yaml.safe_load((GENERATED / "grafana" / "alerts.yaml").read_text())


def alert_rules():
    return {rule["title"]: rule for group in alert_file()["groups"] for rule in group["rules"]}


def alert_queries():
    """By (alert, step)."""
    return {
        (rule["title"], step["refId"]): step["model"]["expr"]
        for rule in alert_rules().values()
        for step in rule["data"]
        if step["datasourceUid"] != "__expr__"
    }


def filled(expression, workload, window="1h"):
    values = {"workload": json.dumps(workload)[1:-1], "window": window, "__rate_interval": "5m"}
    values |= {"__range": window, "label": "team"}
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], expression)
