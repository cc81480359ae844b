"""One workload: timeline, steps, drift, top kernels and the execution graph."""

from monitoring.dashboards import efficiency, hardware, pulses
from monitoring.dashboards.findings import findings_table, incidents_table
from monitoring.dashboards.panels import (
    OWN,
    Json,
    dashboard,
    label_variable,
    lines,
    node_graph,
    per,
    stat,
    total,
    window_variable,
)

_OF_GPU_TIME = "Share of captured GPU time."


def build(page_url: str) -> Json:
    rows = [
        _facts(),
        [incidents_table(OWN)],
        [findings_table(OWN)],
        *pulses.rows(),
        [_timeline(), _steps()],
        [_drift("kernel", "Kernel drift"), _drift("op", "Operator drift")],
        [
            _gpu_share("Top kernels", "kernel_time", "kernel"),
            _gpu_share("Top operators", "op_time", "op"),
        ],
        [
            _gpu_share("Why GPUs were idle", "gpu_idle", "cause"),
            _gpu_share("Where the host was meanwhile", "gpu_idle_in", "op"),
        ],
        efficiency.workload_row(OWN),
        [_slow_gpus(), _waits()],
        hardware.row(),
        [_critical_path(), _host_operators()],
        [_collectives(), _outcomes()],
        [_graph()],
    ]
    variables = [label_variable("workload", "kerneltide_workload_info"), window_variable()]
    own_page = page_url + "/#/workload/${workload:percentencode}"
    return dashboard("workload", variables, rows, own_page)


def _series(name: str) -> str:
    return f"kerneltide_{name}{OWN}"


def _seconds(name: str, by: str = "") -> str:
    return total(_series(f"{name}_seconds_total"), by)


def _facts() -> list[Json]:
    origin = f"max by (simulated) ({_series('workload_info')})"
    for flag, word in (("true", "simulated"), ("false", "measured")):
        origin = f'label_replace({origin}, "origin", "{word}", "simulated", "{flag}")'
    heard = f"time() - max({_series('workload_last_report_timestamp_seconds')})"
    captures = f"round({total(_series('captures_total'))})"
    return [
        stat("Data", "Whether a real job was profiled.", "none", origin, "{{origin}}"),
        stat(
            "Crashed",
            "Whether a rank has crashed and the job is not back.",
            "bool_yes_no",
            f"max({_series('workload_crashed')})",
        ),
        stat(
            "Critical alerts",
            "Incidents that are critical now.",
            "none",
            f"count({_series('incident_page')} == 1) or 0 * count({_series('workload_info')})",
        ),
        stat("Sources", "Profiled ranks.", "none", f"count({_series('captured_seconds_total')})"),
        stat("Captures", "Within the window.", "none", captures),
        stat("Last heard", "Age of the newest pulse or summary.", "s", heard),
        stat(
            "Watched for drift",
            "Share of computation time that has a baseline.",
            "percentunit",
            f"max({_series('drift_watched_ratio')})",
        ),
        stat(
            "Replay error",
            "Distance of simulated from measured time; how far to trust the critical path.",
            "percentunit",
            f"max({_series('replay_error_ratio')})",
        ),
    ]


def _gpu_share(title: str, name: str, label: str, description: str = _OF_GPU_TIME) -> Json:
    share = per(_seconds(name, label), _seconds("gpu_captured"))
    return lines(title, description, "percentunit", {f"{{{{{label}}}}}": share}, stacked=True)


def _timeline() -> Json:
    note = " Communication and copies count only where no computation hides them."
    return _gpu_share("GPU timeline", "gpu_time", "kind", _OF_GPU_TIME + note)


def _steps() -> Json:
    mean = per(_seconds("step_time", "timing"), total(_series("steps_total"), "timing"), "timing")
    return lines(
        "Step time and GPU span",
        "gpu is the GPU span of a captured step, from its first GPU event to its last. host is "
        "the step time in a capture without GPUs. profiled and unprofiled are wall times from the "
        "agent: the gap between those two is what profiling costs while it runs.",
        "s",
        {"{{timing}}": mean},
    )


def _drift(label: str, title: str) -> Json:
    ratio = f"max by ({label}) ({_series(f'{label}_drift_ratio')})"
    description = "Time over the baseline's, for like shapes. Empty until a baseline is learnt."
    return lines(title, description, "suffix:x", {f"{{{{{label}}}}}": ratio})


def _slow_gpus() -> Json:
    def worst(name: str) -> str:
        return f"topk(5, max by (host, gpu) ({_series(name)}))"

    return lines(
        "Slowest GPUs",
        "Time of a GPU's typical kernel, over that of its peers and over its baseline.",
        "suffix:x",
        {
            "{{host}} GPU {{gpu}} / peers": worst("gpu_peer_ratio"),
            "{{host}} GPU {{gpu}} / baseline": worst("gpu_drift_ratio"),
        },
    )


def _waits() -> Json:
    rank = "host, rank"
    share = per(_seconds("collective_wait_caused", rank), _seconds("captured", rank), rank)
    return lines(
        "Ranks that others wait for",
        "Waiting that a rank caused in collectives, over its captured time.",
        "percentunit",
        {"rank {{rank}} on {{host}}": f"topk(8, {share})"},
    )


def _critical_path() -> Json:
    share = per(_seconds("critical_path", "kind"), _seconds("critical_path"))
    description = "What the captured time depends on. Speeding up anything else gains nothing."
    return lines("Critical path", description, "percentunit", {"{{kind}}": share}, stacked=True)


def _host_operators() -> Json:
    share = per(_seconds("host_op_time", "op"), _seconds("captured"))
    description = "Exclusive host time over captured time. Threads add up."
    return lines("Top host operators", description, "percentunit", {"{{op}}": share}, stacked=True)


def _collectives() -> Json:
    size = total(_series("collective_bytes_total"), "collective")
    speed = per(size, _seconds("collective_time", "collective"), "collective")
    description = "Size over time in the collective, waiting included."
    return lines("Collective throughput", description, "Bps", {"{{collective}}": speed})


def _outcomes() -> Json:
    events = _series("gpu_events_total")
    return lines(
        "GPU events by outcome",
        "Linked to their launch, or the reason why not. before_capture is normal.",
        "percentunit",
        {"{{outcome}}": per(total(events, "outcome"), total(events))},
        stacked=True,
    )


def _graph() -> Json:
    def with_stat(name: str, labels: str) -> str:
        # The panel finds fields by their raw names, which only a label can choose.
        ms = f"round(1000 * max by ({labels}) ({_series(name)}), 0.01)"
        counted = f'count_values by ({labels}) ("mainstat", {ms})'
        return f'label_replace({counted}, "mainstat", "$1 ms", "mainstat", "(.*)")'

    def placeholder(**labels: str) -> str:
        # The panel fails if either query is empty.
        series = f"group(absent({_series('graph_edge_seconds')}))"
        for name, text in labels.items():
            series = f'label_replace({series}, "{name}", "{text}", "", "")'
        return series

    nodes = f'label_replace({with_stat("graph_node_seconds", "id")}, "title", "$1", "id", "(.*)")'
    edges, none = with_stat("graph_edge_seconds", "id, source, target"), "no graph yet"
    return node_graph(
        "Execution graph",
        "The largest operators of the newest window, with their time, and which follows which.",
        f"{nodes}\nor {placeholder(id=none, title=none, mainstat='0 ms')}",
        f"{edges}\nor {placeholder(id=none, source=none, target=none, mainstat='0 ms')}",
    )
