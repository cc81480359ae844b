"""Replays the recording of a job through the detectors, and notes when each finding came."""

import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from kerneltide.analysis.backtest import end_ms, messages_of
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Loader
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.findings import Finding

#: After its last message, an alert may still be held back for this long.
_HOLD_MS = 30_000


class Alerted(NamedTuple):
    #: As it was at that time.
    finding: Finding
    time_ms: int


def alerts_of(recording: Path, config: FleetConfig) -> list[Alerted]:
    """Each alert when it was first due, and again when it became critical."""
    fleet, found = Fleet(config, counting=False), {}

    def look(now_ms: int) -> None:
        for workload in fleet.state.workloads.values():
            for alert in workload.detection.incidents.alerts(now_ms):
                if alert.due:
                    lead = alert.findings[0]
                    found.setdefault((lead.incident, lead.severity), Alerted(replace(lead), now_ms))

    for message in messages_of(Loader([recording], Options())):
        fleet.handle(message, end_ms(message))
        look(fleet.state.now_ms)
    for after_ms in range(0, _HOLD_MS, 1_000):
        look(fleet.state.now_ms + after_ms)
    return list(found.values())


def onset_ms(output: Path, healthy_s: float) -> int:
    """When the fault began, by what the job printed."""
    said = re.search(r"(fault|first step) at (\d+)", output.read_text())
    if said is None:
        raise SystemExit(f"{output}: the job did not get as far as its fault")
    return int(said[2]) // 10**6 + round(healthy_s * 1000) * (said[1] == "first step")
