"""Panels, variables and layout in Grafana's dashboard format."""

from collections.abc import Iterator, Sequence
from typing import Any

from monitoring.promql import added

Json = dict[str, Any]

GRID_WIDTH = 24
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
WORKLOAD_LINK = {
    "title": "Open the workload",
    "url": "/d/kerneltide-workload?var-workload=${__value.raw:percentencode}"
    "&${datasource:queryparam}&${__url_time_range}",
}
#: Selects the workload that the dashboard's variable names.
OWN = '{workload="$workload"}'
_LAST = {"calcs": ["lastNotNull"]}


def total(counter: str, by: str = "") -> str:
    """What a counter added within the dashboard's window."""
    return f"sum by ({by}) {added(counter, '$window')}"


def per(part: str, whole: str, on: str = "") -> str:
    """A quotient that leaves a gap where nothing was captured."""
    return f"{part} / on ({on}) group_left () ({whole} > 0)"


def lines(
    title: str, description: str, unit: str, queries: dict[str, str], *, stacked: bool = False
) -> Json:
    """`queries` is by legend."""
    targets = [
        _target(chr(ord("A") + number), expression, legendFormat=legend, range=True)
        for number, (legend, expression) in enumerate(queries.items())
    ]
    style = {"fillOpacity": 70, "lineWidth": 0, "stacking": {"mode": "normal"}} if stacked else {}
    options = {
        "legend": {"showLegend": True, "displayMode": "table", "placement": "right", **_LAST},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    defaults = {"unit": unit, "custom": style}
    return _panel("timeseries", title, description, targets, options, defaults)


def stat(title: str, description: str, unit: str, expression: str, legend: str = "") -> Json:
    """With a `legend`, the panel shows that text instead of the number."""
    target = _target("A", expression, instant=True, legendFormat=legend)
    options = {
        "reduceOptions": _LAST,
        "colorMode": "none",
        "graphMode": "none",
        "textMode": "name" if legend else "value",
    }
    return _panel("stat", title, description, [target], options, {"unit": unit}, height=4)


def table(
    title: str, description: str, labels: Sequence[str], columns: dict[str, tuple[str, str]]
) -> Json:
    """`columns` has a unit and a query by heading. The first one orders the rows."""
    targets = [
        _target(heading, expression, instant=True, format="table")
        for heading, (_, expression) in columns.items()
    ]
    # Grafana names a value after its query only where there are several.
    fields = {(f"Value #{name}" if len(columns) > 1 else "Value"): name for name in columns}
    order = [*labels, *fields]
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(order)},
        "renameByName": fields,
    }
    options = {"showHeader": True, "sortBy": [{"displayName": next(iter(columns)), "desc": True}]}
    overrides = [_override(heading, "unit", unit) for heading, (unit, _) in columns.items()]
    if "workload" in labels:
        overrides.append(_override("workload", "links", [WORKLOAD_LINK]))
    panel = _panel("table", title, description, targets, options, {"custom": {"inspect": True}})
    panel["fieldConfig"]["overrides"] = overrides
    panel["transformations"] = [
        {"id": "merge", "options": {}},
        {"id": "organize", "options": organize},
    ]
    return panel


def node_graph(title: str, description: str, nodes: str, edges: str) -> Json:
    targets = [
        _target(name, expression, instant=True, format="table")
        for name, expression in (("nodes", nodes), ("edges", edges))
    ]
    return _panel("nodeGraph", title, description, targets, {}, {}, height=20)


def label_variable(label: str, metric: str) -> Json:
    return {
        "type": "query",
        "name": label,
        "label": label.capitalize(),
        "datasource": DATASOURCE,
        "query": f"label_values({metric}, {label})",
        "refresh": 2,
        "sort": 1,
    }


def text_variable(name: str, description: str, default: str) -> Json:
    return {
        "type": "textbox",
        "name": name,
        "label": name.capitalize(),
        "description": description,
        "query": default,
        "current": {"text": default, "value": default},
    }


def window_variable() -> Json:
    choices, default = ("5m", "15m", "1h", "6h", "1d"), "1h"
    return {
        "type": "interval",
        "name": "window",
        "label": "Window",
        "description": "Each point sums the captures of this long before it. Choose more than "
        "the time between two captures.",
        "query": ",".join(choices),
        "current": {"text": default, "value": default},
        "options": [{"text": c, "value": c, "selected": c == default} for c in choices],
    }


def dashboard(
    name: str, variables: Sequence[Json], rows: Sequence[Sequence[Json]], page_url: str
) -> Json:
    """The panels of a row share its width."""
    source = {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"}
    link = {"keepTime": True, "includeVars": False, "asDropdown": False, "icon": "", "tooltip": ""}
    return {
        "uid": f"kerneltide-{name}",
        "title": f"kerneltide / {name.capitalize()}",
        "tags": ["kerneltide"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "links": [
            link | {"type": "dashboards", "title": "Dashboards", "tags": ["kerneltide"]},
            link | {"type": "link", "title": "Web page", "url": page_url, "keepTime": False},
        ],
        "templating": {"list": [source, *variables]},
        "panels": [panel | {"id": n} for n, panel in enumerate(_placed(rows), start=1)],
    }


def _placed(rows: Sequence[Sequence[Json]]) -> Iterator[Json]:
    top = 0
    for row in rows:
        width, height = GRID_WIDTH // len(row), max(panel["gridPos"]["h"] for panel in row)
        for column, panel in enumerate(row):
            yield panel | {"gridPos": {"x": column * width, "y": top, "w": width, "h": height}}
        top += height


def _panel(
    kind: str,
    title: str,
    description: str,
    targets: list[Json],
    options: Json,
    defaults: Json,
    height: int = 9,
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "gridPos": {"h": height},
        "datasource": DATASOURCE,
        "targets": targets,
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }


def _target(name: str, expression: str, **settings: Any) -> Json:
    return {"refId": name, "datasource": DATASOURCE, "expr": expression, **settings}


def _override(field: str, key: str, value: Any) -> Json:
    return {
        "matcher": {"id": "byName", "options": field},
        "properties": [{"id": key, "value": value}],
    }
