"""Edges between points, as the rules find them."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from kerneltide.columns.table import Array

#: Drivers take microseconds to hand work over. A wait this much above the usual has a cause.
NOTICEABLE_NS = 50_000
#: More than the gap between two queued events, or than a call that has nothing to wait for.
PAUSE_NS = 10_000
#: How far the host's and a GPU's clocks may disagree without the launches showing it.
CLOCK_TOLERANCE_NS = 20_000


class Latency(IntEnum):
    """All edges of one kind share one latency."""

    NONE = 0
    LAUNCH = 1
    #: From the start of a call that then waits for its copy.
    COPY_LAUNCH = 2
    GRAPH_LAUNCH = 3
    KERNEL_GAP = 4
    #: Between two events on a stream, of which one is a copy or a memset.
    COPY_GAP = 5
    GRAPH_GAP = 6
    STREAM_WAIT = 7
    SYNC_RETURN = 8
    COPY_RETURN = 9
    QUEUE_RETURN = 10
    CONTENTION = 11
    POLL_RETURN = 12


class Found(NamedTuple):
    """What one rule found. A scalar stands for a whole column."""

    source: Array
    target: Array
    kind: Array | int
    latency: Array | int
    inferred: Array | bool = False
    think_ns: Array | int = 0


class Links(NamedTuple):
    source: Array
    target: Array
    #: An `EdgeKind`.
    kind: Array
    #: A `Latency`.
    latency: Array
    inferred: Array
    #: Host time spent on the way, such as staging a copy. It is never time spent waiting.
    think_ns: Array

    @classmethod
    def join(cls, found: Sequence[Found]) -> "Links":
        total = sum(len(part.source) for part in found)
        dtypes = np.int64, np.int64, np.uint8, np.int64, np.bool_, np.int64
        columns = [np.empty(total, dtype) for dtype in dtypes]
        at = 0
        for part in found:
            rows = slice(at, at + len(part.source))
            if rows.stop > at:
                for column, values in zip(columns, part, strict=True):
                    column[rows] = values
            at = rows.stop
        return cls(*columns)

    def take(self, rows: Array) -> "Links":
        return Links(*(column[rows] for column in self))
