"""Where in the fleet GPU time is being lost."""

from monitoring.dashboards import efficiency
from monitoring.dashboards.findings import findings_table, incidents_table
from monitoring.dashboards.panels import (
    Json,
    dashboard,
    lines,
    per,
    stat,
    table,
    total,
    window_variable,
)
from monitoring.promql import WORKLOAD, with_simulated
from monitoring.records import GPU_TIME, GPUS

_RECORDED = " Needs the recording rules."


def build(page_url: str) -> Json:
    rows = [
        _counts(),
        [incidents_table()],
        [findings_table()],
        [_workloads()],
        _shares(),
        [efficiency.fleet_table()],
        [_slowest_gpus()],
        _agents(),
    ]
    return dashboard("fleet", [window_variable()], rows, page_url)


def _counts() -> list[Json]:
    def count(series: str) -> str:
        # Zero only while the fleet stage is scraped: without it nothing is known.
        return f"count({series}) or 0 * count(kerneltide_fleet_omitted_series)"

    info, flag = "kerneltide_workload_info", "kerneltide_incident_page"
    return [
        stat("Workloads", "Those that reported lately.", "none", count(info)),
        stat(
            "Simulated", "Workloads of simulated data.", "none", count(info + '{simulated="true"}')
        ),
        stat("GPUs", "Those that reported lately." + _RECORDED, "none", f"sum({GPUS})"),
        stat("Critical", "Incidents that wake someone.", "none", count(f"{flag} == 1")),
        stat("Notices", "The other incidents.", "none", count(f"{flag} == 0")),
        stat(
            "GPUs' worth lost",
            "Each incident's share of a step, times the GPUs of its workload, all of which are "
            "taken to wait for it. A job that has crashed holds none." + _RECORDED,
            "short",
            'sum(clamp_max(sum by (workload) (kerneltide_incident_lost_ratio{kind!="crash"}), 1)'
            f" * sum by (workload) ({GPUS})) or 0 * sum({GPUS})",
        ),
    ]


def _gpu_time(by: str, selector: str = "") -> str:
    return f"sum by ({by}) (sum_over_time({GPU_TIME}{selector}[$window]))"


def _workloads() -> Json:
    scope = "cluster, namespace, workload"

    def column(expression: str) -> str:
        return f"max by (workload, simulated) ({with_simulated(expression)})"

    def share(kind: str) -> tuple[str, str]:
        part = _gpu_time(scope, f'{{kind="{kind}"}}')
        return "percentunit", column(per(part, _gpu_time(scope), scope))

    last = "kerneltide_workload_last_report_timestamp_seconds"
    return table(
        "Workloads",
        "Shares are of captured GPU time." + _RECORDED,
        ["workload", "simulated"],
        {
            "GPUs": ("none", column(GPUS)),
            "Computation": share("computation"),
            "Exposed communication": share("exposed_comm"),
            "Idle": share("idle"),
            "Watched for drift": ("percentunit", column("kerneltide_drift_watched_ratio")),
            "Last heard": ("s", column(f"time() - {last}")),
        },
    )


def _shares() -> list[Json]:
    idle = total("kerneltide_gpu_idle_seconds_total", "cause")
    captured = total("kerneltide_gpu_captured_seconds_total")
    return [
        lines(
            "GPU time",
            "Share of captured GPU time, so a workload weighs by how much of it was captured."
            + _RECORDED,
            "percentunit",
            {"{{kind}}": per(_gpu_time("kind"), _gpu_time(""))},
            stacked=True,
        ),
        lines(
            "Why GPUs were idle",
            "Share of captured GPU time.",
            "percentunit",
            {"{{cause}}": per(idle, captured)},
            stacked=True,
        ),
    ]


def _slowest_gpus() -> Json:
    labels = ["workload", "simulated", "host", "rank", "gpu", "model", "uuid"]
    named = (
        "topk(20, kerneltide_gpu_peer_ratio) * on (instance, workload, host, rank, gpu)"
        " group_left (model, uuid) kerneltide_gpu_info"
    )
    return table(
        "Slowest GPUs",
        "Time of a GPU's typical kernel over that of its peers of the same model and workload.",
        labels,
        {"Against peers": ("suffix:x", f"max by ({', '.join(labels)}) ({with_simulated(named)})")},
    )


def _agents() -> list[Json]:
    labels = ["workload", "simulated", "reason"]
    sources = f"count by ({WORKLOAD}, reason) (kerneltide_source_not_captured)"
    return [
        table(
            "Not being captured",
            "Ranks that report but take no captures, so their kernels are not watched.",
            labels,
            {"Ranks": ("none", f"sum by ({', '.join(labels)}) ({with_simulated(sources)})")},
        ),
        lines(
            "Captures cut short",
            "Captures within the window that an agent ended early and discarded.",
            "short",
            {"{{reason}}": total("kerneltide_agent_captures_cut_short_total", "reason")},
        ),
    ]
