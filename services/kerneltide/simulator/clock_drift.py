"""Finds a GPU clock that runs at a slightly different rate from the host's."""

import numpy as np

from kerneltide.events.window import Window
from kerneltide.simulator.links import CLOCK_TOLERANCE_NS
from kerneltide.simulator.scans import where

_PARTS = 16
_MIN_LAUNCHES = 4 * _PARTS
_MIN_AGREEING = 12
#: Clocks differ by parts per million. A faster change is a queue filling or draining.
_MAX_DRIFT = 1e-3


def clock_drift(window: Window) -> float:
    """The time that the GPU's clock gains for each unit of the host's, or 0.

    The quickest launch in each part of the window shows the clocks' difference there. It counts
    as drift if those lie on a line.
    """
    gpu, host = window.gpu, window.host
    linked = where(gpu.launch >= 0)
    if len(linked) < _MIN_LAUNCHES:
        return 0.0
    linked = linked[: len(linked) - len(linked) % _PARTS].reshape(_PARTS, -1)
    calls = gpu.launch[linked]
    lags_ns = gpu.start_ns[linked] - host.start_ns[calls]
    quickest = np.arange(_PARTS), lags_ns.argmin(axis=1)
    lag_ns, at_ns = lags_ns[quickest], host.start_ns[calls[quickest]] - window.t0_ns
    half = _PARTS // 2
    slopes = (lag_ns[half:] - lag_ns[:half]) / (at_ns[half:] - at_ns[:half] + 0.5)
    drift = float(np.sort(slopes)[half // 2])
    if abs(drift) > _MAX_DRIFT or abs(drift) * np.ptp(at_ns) < CLOCK_TOLERANCE_NS:
        return 0.0
    offset_ns = lag_ns - drift * at_ns
    on_line = abs(offset_ns - np.sort(offset_ns)[half]) <= CLOCK_TOLERANCE_NS
    return drift if on_line.sum() >= _MIN_AGREEING else 0.0
