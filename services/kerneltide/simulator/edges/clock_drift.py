"""Finds a GPU clock that runs at a slightly different rate from the host's.

We assume that an event which starts after a pause was mostly just launched. In each part of the
window, the quickest such start then shows the difference between the clocks. It counts as drift
if those differences lie on a line.
"""

import numpy as np

from kerneltide.columns.scans import NEVER, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.simulator.edges.links import CLOCK_TOLERANCE_NS, NOTICEABLE_NS, PAUSE_NS

_PARTS = 16
_MIN_AGREEING = 12
#: Clocks differ by parts per million. A faster change is a queue filling or draining.
_MAX_DRIFT = 1e-3


def clock_drift(window: Window) -> float:
    """The time that the GPU's clock gains for each unit of the host's, or 0."""
    gpu, host = window.gpu, window.host
    if len(gpu) <= _PARTS:
        return 0.0
    paused = gpu.start_ns - PAUSE_NS > shifted(gpu.end_ns, NEVER)
    events = where(paused & (gpu.launch >= 0))
    events = events[host.dur_ns[gpu.launch[events]] <= NOTICEABLE_NS]
    if len(events) < _PARTS:
        return 0.0
    per_part = len(events) // _PARTS
    events = events[np.linspace(0, len(events) - 1, per_part * _PARTS).astype(np.int64)]
    calls = gpu.launch[events].reshape(_PARTS, -1)
    lags_ns = gpu.start_ns[events].reshape(_PARTS, -1) - host.start_ns[calls]
    quickest = np.arange(_PARTS), lags_ns.argmin(axis=1)
    lag_ns, at_ns = lags_ns[quickest], host.start_ns[calls[quickest]] - window.t0_ns
    # Launches come in bursts, and only pairs that lie far apart say much about the slope.
    apart_ns = at_ns[:, None] - at_ns
    far = apart_ns > apart_ns.max() // 4
    if not far.any():
        return 0.0
    slopes = np.sort((lag_ns[:, None] - lag_ns)[far] / apart_ns[far])
    drift = float(slopes[len(slopes) // 2])
    if abs(drift) > _MAX_DRIFT or abs(drift) * apart_ns.max() < CLOCK_TOLERANCE_NS:
        return 0.0
    offset_ns = lag_ns - drift * at_ns
    on_line = abs(offset_ns - np.sort(offset_ns)[_PARTS // 2]) <= CLOCK_TOLERANCE_NS
    return drift if on_line.sum() >= _MIN_AGREEING and _spread(at_ns[on_line]) else 0.0


def _spread(at_ns: Array) -> bool:
    """A line can be drawn through one burst and any stray launch; ask for two at either end."""
    ordered = np.sort(at_ns)
    return bool(ordered[-2] - ordered[1] > (ordered[-1] - ordered[0]) // 4)
