"""The health of the services themselves. They run all the time, so these are rates by the clock."""

from monitoring.dashboards.panels import Json, dashboard, lines, stat

_STAGE = "{{stage}}"
_PROCESS = "{{instance}}"
_OURS = "and on (job, instance) kerneltide_stage_ready"


def build(page_url: str) -> Json:
    return dashboard("pipeline", [], [_ready(), *_flow(), *_faults(), *_limits()], page_url)


def _rate(counter: str, by: str) -> str:
    return f"sum by ({by}) (rate(kerneltide_{counter}_total[$__rate_interval]))"


def _ready() -> list[Json]:
    return [
        stat(
            f"Ready: {stage}",
            "Processes that are in their group and can read and write.",
            "none",
            f'sum(kerneltide_stage_ready{{stage="{stage}"}}) or vector(0)',
        )
        for stage in ("linker", "simulate", "fleet")
    ]


def _flow() -> list[list[Json]]:
    delay = "max by (stage) (kerneltide_stage_delay_seconds)"
    lag = "sum by (stage) (kerneltide_stage_lag_messages)"
    events = _rate("linker_events", "side")
    size = _rate("stage_read_bytes", "topic")
    return [
        [
            lines("Delay", "Age of the messages being read; 0 if caught up.", "s", {_STAGE: delay}),
            lines("Lag", "Messages that wait in the log.", "short", {_STAGE: lag}),
        ],
        [
            lines("Events", "Read by the linkers.", "cps", {"{{side}}": events}),
            lines("Bytes", "Read from each topic.", "Bps", {"{{topic}}": size}),
        ],
    ]


def _faults() -> list[list[Json]]:
    lost = {"{{stage}}: {{reason}}, {{unit}}": _rate("stage_lost", "stage, reason, unit")}
    trouble = {
        "{{stage}}: log errors": _rate("stage_log_errors", "stage"),
        "{{stage}}: dead letters": _rate("stage_dead_letters", "stage"),
        "{{stage}}: repeats": _rate("stage_repeats", "stage"),
        "linker: spills": _rate("linker_spills", ""),
    }
    return [
        [
            lines("Losses", "What a stage could not deliver.", "cps", lost),
            lines("Trouble", "Repeats are normal after a restart or rebalance.", "cps", trouble),
        ]
    ]


def _limits() -> list[list[Json]]:
    state = (
        'kerneltide_stage_state_bytes{stage="linker"}'
        " / ignoring (stage) kerneltide_linker_state_limit_bytes"
    )
    partitions = {"{{stage}} {{instance}}": "kerneltide_stage_partitions"}
    held = {
        "{{what}}": "sum by (what) (kerneltide_fleet_held)",
        "omitted series": "sum(kerneltide_fleet_omitted_series)",
    }
    cpu = f"rate(process_cpu_seconds_total[$__rate_interval]) {_OURS}"
    memory = f"process_resident_memory_bytes {_OURS}"
    return [
        [
            lines("CPU", "Cores. Near 1, add a replica.", "short", {_PROCESS: cpu}),
            lines("Memory", "Resident.", "bytes", {_PROCESS: memory}),
        ],
        [
            lines(
                "Linker state", "Of its limit, where it spills.", "percentunit", {_PROCESS: state}
            ),
            lines("Partitions", "A process with none is spare.", "none", partitions),
            lines("Fleet state", "What the fleet stage holds and limits.", "short", held),
        ],
    ]
