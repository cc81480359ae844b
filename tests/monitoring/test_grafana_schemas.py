"""The Grafana files against the models that Grafana generates from its schemas."""

import enum
import types
import typing

import pytest
from grafana_foundation_sdk.cog import plugins, runtime
from grafana_foundation_sdk.models import alerting, dashboard, expr, prometheus

from monitoring.alerts import ALERTS
from tests.monitoring import grafana

plugins.register_default_plugins()

STEP_MODELS = {"reduce": expr.TypeReduce, "threshold": expr.TypeThreshold}


def faults(given, model, path=""):
    """The models load anything, so this finds what they dropped, and values of a wrong type."""
    if isinstance(given, dict):
        if hasattr(model, "to_json"):
            yield from type_faults(model, path)
            model = model.to_json()
        for key, value in given.items():
            if key in model:
                yield from faults(value, model[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is unknown"
    elif isinstance(given, list):
        for index, pair in enumerate(zip(given, model, strict=True)):
            yield from faults(*pair, f"{path}[{index}]")
    elif given != model:
        yield f"{path} must be {model!r}"


def type_faults(model, path):
    for name, hint in typing.get_type_hints(type(model)).items():
        if not fits(getattr(model, name), hint):
            yield f"{path}.{name} is no {hint}"


def fits(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if isinstance(hint, enum.EnumType):
        return value in list(hint)
    return isinstance(value, (int, float) if hint is float else origin or hint)


def dashboard_faults(given):
    model = dashboard.Dashboard.from_json(given)
    for panel in model.panels:
        # The SDK leaves these undecoded.
        steps = panel.transformations or ()
        panel.transformations = [dashboard.DataTransformerConfig.from_json(s) for s in steps]
    found = list(faults(given, model))
    unknown = [p["type"] for p in given["panels"] if not runtime.panelcfg_config(p["type"])]
    return found + [f"{kind} is no panel" for kind in unknown]


@pytest.mark.parametrize("name", grafana.dashboards())
def test_a_dashboard_fits_the_schemas(name):
    given = grafana.dashboards()[name]
    assert dashboard_faults(given) == []
    assert given["uid"] == name
    cells = [
        (x, y)
        for box in (panel["gridPos"] for panel in given["panels"])
        for x in range(box["x"], box["x"] + box["w"])
        for y in range(box["y"], box["y"] + box["h"])
    ]
    assert len(cells) == len(set(cells)) and max(x for x, _ in cells) == 23


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda panel: panel.update(titel="x"), "titel is unknown"),
        (lambda panel: panel.update(type="timeserie"), "is no panel"),
        (lambda panel: panel["gridPos"].update(h="9"), "gridPos.h is no"),
        (lambda panel: panel["options"]["legend"].update(placement="left"), "placement is no"),
        (lambda panel: panel["targets"][0].update(legend="x"), "legend is unknown"),
        (lambda panel: panel["fieldConfig"]["defaults"]["custom"].update(fill=1), "fill is unk"),
    ],
)
def test_the_check_finds_mistakes(spoil, fault):
    given = grafana.dashboards()["kerneltide-pipeline"]
    spoil(given["panels"][-1])
    (found,) = dashboard_faults(given)
    assert fault in found


def test_the_alerts_fit_the_schemas():
    provisioning = grafana.alert_file()
    assert provisioning["apiVersion"] == 1
    assert all(group["name"] and group["folder"] for group in provisioning["groups"])
    for rule in grafana.alert_rules().values():
        assert list(faults(rule, alerting.Rule.from_json(rule))) == []
        assert len(rule["uid"]) <= 40
        defined = []
        for step in rule["data"]:
            model = step["model"]
            kind = STEP_MODELS.get(model.get("type"), prometheus.Dataquery)
            assert list(faults(model, kind.from_json(model))) == []
            assert kind is prometheus.Dataquery or model["expression"] in defined
            defined.append(step["refId"])
        assert rule["condition"] == defined[-1]


def test_grafana_alerts_on_what_prometheus_does():
    queries = grafana.alert_queries()
    rules = grafana.alert_rules()
    assert len(rules) == len(ALERTS)
    for alert in ALERTS:
        rule = rules[alert.name]
        assert queries[alert.name, "value_query"] == alert.expression
        assert (rule["for"], rule["noDataState"]) == (alert.pending, "OK")
        text = " ".join(rule["annotations"].values())
        # Grafana has no `query` function, and its versions differ on what a dollar sign means.
        assert "| query" not in text and "$" not in text
        assert (".Values.text" in text) == ((alert.name, "text_query") in queries)
