"""Lets most steps pass with no more than a look at the clock.

A step leaves the processor's caches cold, so the few microseconds of Python that decide about
captures take tens there. Callers therefore write out the short way themselves:

    if len(stamps.ends_ns) < stamps.room:
        stamps.ends_ns.append(time.perf_counter_ns())
    else:
        recorder.step(...)
"""

from __future__ import annotations

from collections import deque


class Stamps:
    __slots__ = ("ends_ns", "room")

    def __init__(self) -> None:
        #: When each step ended that the recorder has yet to count.
        self.ends_ns: deque[int] = deque()
        #: How many of those there may be before the recorder has something to do.
        self.room = 0

    def interrupt(self) -> None:
        """Send the next step to the recorder. Any thread may call this."""
        self.room = 0
