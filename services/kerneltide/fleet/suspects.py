"""The ranks that must be in the next rounds of a job whose ranks are captured in rotation.

A finding needs three slow captures, and three normal ones to resolve. A rank that waited for its
turn each time would take hours over either.
"""

import math

from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.drift.gpus import Gpu
from kerneltide.fleet.drift.signatures import WHOLE
from kerneltide.fleet.drift.statistics import QUANTUM
from kerneltide.fleet.findings import SYMPTOMS
from kerneltide.fleet.state import Detection

#: Where more are slow, the cause is common, and shows on any rank.
MAX_SUSPECTS = 32


def suspects(detection: Detection, config: DriftConfig) -> tuple[int, ...]:
    """Ranks that others waited for, then those with a slow GPU or a finding, the slowest first."""
    late = detection.stragglers
    ranks = [*late.late, *(r.rank for r in (*late.results[:1], *late.set_results[:1]))]
    for held in detection.incidents.open.values():
        if held.finding.kind in SYMPTOMS and len(held.ranks) <= MAX_SUSPECTS:
            ranks += held.ranks
    floor = math.log(config.peer_ratio)
    slow = [(-_slowness(gpu), gpu) for _, gpu in detection.gpus() if gpu.live]
    chosen = sorted((key, g.place.rank) for key, g in slow if -key >= floor or g.alarms)
    ranks += [rank for _, rank in chosen]
    return tuple(sorted(list(dict.fromkeys(r for r in ranks if r >= 0))[:MAX_SUSPECTS]))


def _slowness(gpu: Gpu) -> float:
    """Of its latest capture, against its peers or else against its own baseline."""
    if gpu.peer_scores:
        return gpu.peer_scores[0] - gpu.peer_offset
    history = gpu.history
    is_known = history.values.size and history.weights[0, WHOLE]
    return float(history.values[0, WHOLE]) * QUANTUM if is_known else 0.0
