"""Bounds the memory of the workloads that are not running, of which there may be thousands."""

from kerneltide.fleet.config import MetricsConfig
from kerneltide.fleet.state import WorkloadState

#: So many that have just finished, or that come from files, stay unpacked in a partition.
_UNPACKED = 32
#: A large job's baseline took days to learn, so it counts for no more than this against the limit.
#: All together may then take this many times the limit.
_MOST_COUNTED_BYTES, _LARGE_FACTOR = 1 << 20, 8


def to_pack(workloads: dict[str, WorkloadState]) -> list[str]:
    """Those whose series have gone, and the longest silent of the others that are not running."""
    idle = [name for name, workload in workloads.items() if workload.can_rest]
    idle.sort(key=lambda name: -workloads[name].last_ms)
    return [name for at, name in enumerate(idle) if at >= _UNPACKED or not workloads[name].sources]


def to_drop(workloads: dict[str, WorkloadState], config: MetricsConfig) -> list[str]:
    """Past the limit: first those too short to have a baseline, then the longest silent."""
    resting = {name: w for name, w in workloads.items() if w.packed and not w.sources}
    order = sorted(resting, key=lambda name: (resting[name].has_baseline, resting[name].last_ms))
    limit_bytes, counted_bytes, all_bytes = config.resting_mib * 2**20, 0, 0
    while order:
        size_bytes = resting[order[-1]].resting_bytes
        counted_bytes += min(size_bytes, _MOST_COUNTED_BYTES)
        if counted_bytes > limit_bytes or all_bytes > _LARGE_FACTOR * limit_bytes:
            break
        all_bytes += size_bytes
        order.pop()
    return order
