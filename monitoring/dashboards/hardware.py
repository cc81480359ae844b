"""What dcgm-exporter says of a workload's slowest GPUs. It is joined to our series by UUID."""

from monitoring.dashboards.panels import OWN, Json, lines

_NEEDS = " Empty unless this Prometheus scrapes dcgm-exporter."
_GPU = "{{host}} GPU {{gpu}} ({{UUID}})"
#: The bits of DCGM's mask that slow a busy GPU.
_REASONS = {
    "clock setting": 0x2,
    "power cap": 0x4,
    "hardware slowdown": 0x8,
    "sync boost": 0x10,
    "heat (software)": 0x20,
    "heat (hardware)": 0x40,
    "power brake": 0x80,
}


def row() -> list[Json]:
    return [
        _gauge("Clocks of the slowest GPUs", "SM clock.", "hertz", "1e6 * DCGM_FI_DEV_SM_CLOCK"),
        _gauge("Power of the slowest GPUs", "Power drawn.", "watt", "DCGM_FI_DEV_POWER_USAGE"),
        _throttling(),
    ]


def _by_uuid(gpus: str) -> str:
    """A series of value 1 for each UUID. A GPU that two ranks share counts once."""
    named = f'label_replace({gpus}, "UUID", "$1", "uuid", "(.+)")'
    return f"topk by (UUID) (1, group by (UUID, host, gpu) ({named}))"


def _of_slowest(series: str) -> str:
    ratio = f"kerneltide_gpu_peer_ratio{OWN} or kerneltide_gpu_drift_ratio{OWN}"
    slowest = _by_uuid(f"kerneltide_gpu_info{OWN} and on (host, rank, gpu) topk(3, {ratio})")
    return f"max by (UUID) ({series}) * on (UUID) group_left (host, gpu) {slowest}"


def _gauge(title: str, description: str, unit: str, series: str) -> Json:
    own = f"max by (UUID) ({series}) and on (UUID) {_by_uuid(f'kerneltide_gpu_info{OWN}')}"
    queries = {_GPU: _of_slowest(series), "median of the workload": f"quantile(0.5, {own})"}
    return lines(title, description + _NEEDS, unit, queries)


def _throttling() -> Json:
    # DCGM renamed the field, and the exporter goes by the name in its list of counters.
    mask = '{__name__=~"DCGM_FI_DEV_(CLOCK_THROTTLE|CLOCKS_EVENT)_REASONS"}'
    masks = _of_slowest(mask)
    reasons = (
        f'label_replace(floor(({masks}) / {bit}) % 2 == 1, "reason", "{reason}", "", "")'
        for reason, bit in _REASONS.items()
    )
    return lines(
        "Why the slowest GPUs are throttled",
        "1 while the reason applies." + _NEEDS + " Its list of counters must have "
        "DCGM_FI_DEV_CLOCKS_EVENT_REASONS, or the older DCGM_FI_DEV_CLOCK_THROTTLE_REASONS.",
        "none",
        {f"{{{{reason}}}}: {_GPU}": "\nor ".join(reasons)},
        stacked=True,
    )
