"""Judges from a capture's content whether its windows are worth what they will cost.

Most work on a window is proportional to its events. Three things make it grow faster: many GPUs
in one process, events that last through many windows and so are in each, and many threads that
each wait for many streams. A small capture of such a shape could use up a service's memory.

A cost is counted in events. One takes the simulator about 2 microseconds and 300 bytes.
"""

from kerneltide.columns.scans import unique
from kerneltide.events.vendors import Role
from kerneltide.events.window import Window
from kerneltide.linker.config import LinkerConfig

#: An empty window takes as long as this many events.
_WINDOW_EVENTS = 2_000
#: Up to this many GPUs, the work for each of them is a small part of the whole.
_FREE_GPUS = 8
#: What any window may cost, and what any capture may besides the share for each of its events.
_WINDOW_LIMIT, _CAPTURE_LIMIT, _PER_EVENT = 2_000_000, 4_000_000, 16


def cost_of(window: Window) -> int:
    rows = len(window.host) + len(window.gpu) + len(window.running)
    return _WINDOW_EVENTS + rows * max(len(window.spans), _FREE_GPUS) // _FREE_GPUS + _waits(window)


def _waits(window: Window) -> int:
    """At most how many edges lead to the calls that wait for a whole device."""
    host, gpu = window.host, window.gpu
    if len(host) * len(gpu) < _WINDOW_LIMIT:
        return 0
    waiting = (host.role == int(Role.DEVICE_SYNC)) | (host.role == int(Role.IMPLICIT_SYNC))
    threads = host.thread[waiting]
    # For one thread there is at most one from each GPU event.
    if len(threads) < 2 or (threads == threads[0]).all():
        return 0
    streams = len(unique(gpu.device << 32 ^ gpu.stream))
    return min(len(threads) * streams, len(unique(threads)) * len(gpu))


class Allowance:
    """What is left for one capture. Whoever chooses smaller or fuller windows gets more."""

    def __init__(self, events: int, config: LinkerConfig) -> None:
        self._window_limit = max(_WINDOW_LIMIT, 8 * config.max_window_events)
        finer = max(
            LinkerConfig.window_ns // config.window_ns,
            LinkerConfig.max_window_events // config.max_window_events,
        )
        self._left = (_CAPTURE_LIMIT + _PER_EVENT * events) * max(finer, 1)

    def covers(self, window: Window) -> bool:
        """Charge for the next window. Once this is false, the rest of the capture is set aside."""
        cost = cost_of(window)
        self._left -= cost
        return cost <= self._window_limit and self._left >= 0
