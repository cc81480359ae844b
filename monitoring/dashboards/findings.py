"""The tables of incidents and of findings, which two dashboards show."""

from monitoring.dashboards.panels import Json, table
from monitoring.promql import WORKLOAD, with_simulated

_LABELS = "workload simulated kind name op host uuid ranks since changed replay"


def incidents_table(selector: str = "") -> Json:
    labels = ["workload", "simulated", "severity", "kind", "summary", "detail"]
    texts = f"topk by ({WORKLOAD}, id) (1, kerneltide_incident_text_timestamp_seconds{selector})"
    lost = f"max by ({WORKLOAD}, id) (kerneltide_incident_lost_ratio{selector})"
    rows = with_simulated(f"{lost} * on ({WORKLOAD}, id) group_right () sgn({texts})")
    return table(
        "Incidents now",
        "One row for each alert: slowdowns, stalls, hangs, crashes and growing memory. The "
        "severity page is a critical alert. Empty when all is well.",
        labels,
        {"Time lost": ("percentunit", f"max by ({', '.join(labels)}) ({rows})")},
    )


def findings_table(selector: str = "") -> Json:
    labels = _LABELS.split()

    def column(gauge: str) -> str:
        series = with_simulated(f"kerneltide_finding_{gauge}{selector}")
        return f"max by ({', '.join(labels)}) ({series})"

    return table(
        "Findings now",
        "The parts of the incidents. A kernel's or GPU's loss is a share of a step's GPU span, "
        "and that of a step or stall finding is a share of step time. The host and ranks are "
        "where it showed first; the incident says where it shows now.",
        labels,
        {
            "Time lost": ("percentunit", column("lost_ratio")),
            "Ratio": ("suffix:x", column("ratio")),
            "GPUs": ("none", column("gpus")),
            "Leads a critical alert": ("bool_yes_no", column("page")),
        },
    )
