"""The jobs' labels that become labels of series and of alerts. Imports no NumPy."""

import re
from collections.abc import Sequence

from kerneltide.base.errors import InputError

DEFAULT_LABELS = ("team", "project", "owner")
MAX_LABELS = 8
#: Alerts, dashboards or Prometheus itself give these another meaning.
TAKEN = {
    *("workload", "simulated", "cluster", "namespace", "job", "instance", "alertname", "severity"),
    *("kind", "name", "op", "host", "uuid", "ranks", "since", "changed", "replay", "id", "model"),
    *("summary", "detail", "rank", "gpu", "reason", "rule", "kernel"),
}


def series_label(name: str) -> str:
    """Spell a name as Prometheus allows. One that is taken gets `label_` in front."""
    spelled = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return f"label_{spelled}" if spelled in TAKEN or not spelled[:1].isalpha() else spelled


def series_labels(names: Sequence[str]) -> list[str]:
    """Raises `InputError` for a choice that cannot be used."""
    spelled = list(map(series_label, names))
    if len(names) > MAX_LABELS:
        raise InputError(f"labels takes at most {MAX_LABELS} names, not {len(names)}")
    if len(set(spelled)) < len(spelled) or not all(names):
        raise InputError(f"labels must have names that differ in Prometheus, not {spelled}")
    return spelled
