"""The text of every generated file."""

import json
from pathlib import Path

import yaml

from monitoring import rules
from monitoring.dashboards import fleet, pipeline, usage, workload
from monitoring.promql import joined_labels

_ROOT = Path(__file__).resolve().parents[1]
#: A chart can read only its own folder, so it gets a copy.
FOLDERS = (_ROOT / "monitoring" / "generated", _ROOT / "helm" / "kerneltide" / "files")

_NOTICE = "# Written by `python -m monitoring`. Change the source in monitoring/, not this file.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def render(site: rules.Site) -> dict[str, str]:
    """By relative path."""
    texts = {
        "prometheus/recording.yaml": _yaml(rules.prometheus_records()),
        "prometheus/alerts.yaml": _yaml(rules.prometheus_alerts(site)),
        "grafana/alerts.yaml": _yaml(rules.grafana_alerts(site)),
    }
    for module in (fleet, workload, usage, pipeline):
        dashboard = module.build(site.page_url)
        path = f"grafana/dashboards/{dashboard['uid']}.json"
        texts[path] = json.dumps(dashboard, indent=2) + "\n"
    usual, own = joined_labels(rules.Site().labels), joined_labels(site.labels)
    return {path: text.replace(usual, own) for path, text in texts.items()}


def _yaml(document: rules.Json) -> str:
    # No folding: the chart finds the links in this text.
    return _NOTICE + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1_000_000)
