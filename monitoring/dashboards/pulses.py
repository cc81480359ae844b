"""The workload dashboard's panels about every step: wall times, progress, memory and collection."""

from monitoring.dashboards.panels import OWN, Json, lines, per

_WALL = "kerneltide_step_wall_seconds"


def rows() -> list[list[Json]]:
    return [[_step_times(), _stalls()], [_progress(), _activity()], [_memory(), _overheads()]]


def _rate(counter: str, by: str = "", window: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (rate({counter}{OWN}[{window}]))"


def _per_rank(name: str) -> str:
    """What a rank adds to a counter in a second."""
    return per(_rate(f"kerneltide_{name}_total"), _rate("kerneltide_pulse_seconds_total"))


def _quantile(share: float, window: str = "$__rate_interval") -> str:
    # Without steps the result is NaN, and the comparison turns that into a gap.
    return f"histogram_quantile({share}, {_rate(f'{_WALL}_bucket', 'le', window)}) > 0"


def _step_times() -> Json:
    return lines(
        "Step wall time",
        "Every step of every rank, captured or not. The mean is exact; the percentiles are "
        "estimated from the histogram's buckets.",
        "s",
        {
            "mean": per(_rate(f"{_WALL}_sum"), _rate(f"{_WALL}_count")),
            "median": _quantile(0.5),
            "90th percentile": _quantile(0.9),
        },
    )


def _stalls() -> Json:
    return lines(
        "Longest steps",
        "Over 5 minutes. A stall lifts these while the median stays. The longest is the upper "
        "end of its bucket.",
        "s",
        {"longest": _quantile(1, "5m"), "99th percentile": _quantile(0.99, "5m")},
    )


def _progress() -> Json:
    def age(what: str) -> str:
        return f"time() - max(kerneltide_workload_last_{what}_timestamp_seconds{OWN} > 0)"

    return lines(
        "Time without progress",
        "In an evaluation or a checkpoint only the first line climbs. In a hang the second does "
        "too. If all three do, the agents are not being heard.",
        "s",
        {
            "since a step": age("step"),
            "since any progress": age("progress"),
            "since a report": age("report"),
        },
    )


def _activity() -> Json:
    return lines(
        "Progress",
        "Of one rank, in a second. A job that makes no step is still working while any is above 0.",
        "short",
        {
            "steps": per(_rate(f"{_WALL}_count"), _rate("kerneltide_pulse_seconds_total")),
            "collectives": _per_rank("collectives_completed"),
            "MB read and written": f"{_per_rank('io_bytes')} / 1e6",
        },
    )


def _memory() -> Json:
    def gauge(name: str) -> str:
        return f"max by (memory) (kerneltide_memory_{name}_bytes{OWN} > 0)"

    return lines(
        "Memory",
        "Of the rank that is nearest its limit, on the host and on the GPU.",
        "bytes",
        {"{{memory}} in use": gauge("used"), "{{memory}} limit": gauge("limit")},
    )


def _overheads() -> Json:
    return lines(
        "Garbage collection and compilation",
        "Share of a rank's wall time.",
        "percentunit",
        {
            "garbage collection": _per_rank("gc_seconds"),
            "compilation": _per_rank("compile_seconds"),
        },
    )
