"""Times the garbage collector without running any Python inside it.

A callback written in Python would swallow a Ctrl-C that comes during a collection, and the
compiler would see its frame. This one is made of built-ins: Python calls `getattr(phases, "start",
info)` or the same with "stop", and each of those properties advances an iterator.
"""

from __future__ import annotations

import functools
import gc
import operator
import time
from collections import deque
from itertools import accumulate, repeat


class CollectorClock:
    def __init__(self) -> None:
        now_ns = iter(time.perf_counter_ns, None)
        self._began_ns = deque([time.perf_counter_ns()], maxlen=1)
        self._totals_ns = deque([0, 0], maxlen=2)
        began_ns = map(operator.getitem, repeat(self._began_ns), repeat(0))
        steps = {
            "start": map(self._began_ns.append, now_ns),
            "stop": map(self._totals_ns.append, accumulate(map(operator.sub, now_ns, began_ns))),
        }
        phases = {name: property(functools.partial(next, step)) for name, step in steps.items()}
        gc.callbacks.append(functools.partial(getattr, type("Phases", (), phases)()))

    @property
    def total_ns(self) -> int:
        return self._totals_ns[-1]

    def last_ns(self) -> tuple[int, int]:
        """When the latest collection began and ended, by `time.perf_counter_ns`."""
        (before_ns, after_ns), began_ns = self._totals_ns, self._began_ns[0]
        return began_ns, began_ns + after_ns - before_ns


@functools.cache
def clock() -> CollectorClock:
    return CollectorClock()
