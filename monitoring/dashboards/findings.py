"""The table of findings, which two dashboards show."""

from monitoring.dashboards.panels import Json, table
from monitoring.promql import with_simulated

_LABELS = "workload simulated kind name op host uuid ranks since changed replay"


def findings_table(selector: str = "") -> Json:
    labels = _LABELS.split()

    def column(gauge: str) -> str:
        series = with_simulated(f"kerneltide_finding_{gauge}{selector}")
        return f"max by ({', '.join(labels)}) ({series})"

    return table(
        "Slowdowns now",
        "Pages and notices, by the share of step time that they cost. Empty when all is well.",
        labels,
        {
            "Step time lost": ("percentunit", column("lost_ratio")),
            "Ratio": ("suffix:x", column("ratio")),
            "GPUs": ("none", column("gpus")),
            "Pages": ("bool_yes_no", column("page")),
        },
    )
