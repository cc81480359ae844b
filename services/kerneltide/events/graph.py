"""A window's execution graph, with each node's measured and simulated times."""

from enum import IntEnum, IntFlag

import numpy as np
from numpy.typing import NDArray

from kerneltide.columns.table import Code, Id, Int, Row, Table, Text
from kerneltide.events.raw import Spans
from kerneltide.events.window import WindowHeader


class NodeKind(IntEnum):
    """The first two are `CpuKind`'s, and the last three are `Work`'s in order."""

    OP = 0
    ANNOTATION = 1
    #: An API call that neither launches nor waits.
    CALL = 2
    LAUNCH = 3
    WAIT = 4
    COMPUTATION = 5
    COMM = 6
    MEMCPY = 7


class EdgeKind(IntEnum):
    THREAD = 0
    STREAM = 1
    LAUNCH = 2
    GRAPH_LAUNCH = 3
    STREAM_WAIT = 4
    STREAM_SYNC = 5
    EVENT_SYNC = 6
    DEVICE_SYNC = 7
    BLOCKING_COPY = 8
    LAUNCH_QUEUE = 9
    HAND_OFF = 10
    #: Joins the graphs of two ranks, so it is in neither's `edges`.
    COLLECTIVE = 11
    #: The target waited for room on the GPU until the source ended.
    CONTENTION = 12
    #: The host looked again and again until the source ended, and went on at the target.
    POLL = 13


class Flag(IntFlag):
    #: On the critical path of one of the window's GPUs.
    CRITICAL = 1
    #: A node held at its recorded time, since its cause is not in the window.
    ANCHORED = 2
    #: An edge that the trace does not record, or a node that such an edge leads to.
    INFERRED = 4


class Nodes(Spans):
    """The window's own host events in time order, then its GPU events in time order.

    Simulated times are held as differences from the measured ones, which compress well.
    """

    shift_ns: Int
    stretch_ns: Int
    #: A `NodeKind`.
    kind: Code
    #: `Flag` bits.
    flags: Code
    name: Text
    #: The innermost operator around a host event, or around a GPU event's launch.
    op: Text
    #: The lane: a thread for host events, a device and stream for GPU events.
    thread: Text
    device: Id
    stream: Id
    #: Row of the window's `gpu` where `on_gpu`, else of its `host`.
    row: Row
    #: Of a GPU event: the node of its launch, if that is in this window, and its `outcome`.
    launch: Row
    outcome: Text

    @property
    def on_gpu(self) -> NDArray[np.bool_]:
        return self.kind >= NodeKind.COMPUTATION

    @property
    def simulated_start_ns(self) -> NDArray[np.int64]:
        return self.start_ns + self.shift_ns

    @property
    def simulated_dur_ns(self) -> NDArray[np.int64]:
        return self.dur_ns + self.stretch_ns


class Edges(Table):
    """Dependencies between rows of `Nodes`.

    An edge into a GPU event holds back its start; one from a GPU event into a call holds back
    the call's return. So a blocking copy has an edge each way. Thread edges join a thread's
    successive launches and waits; operators and annotations enclose those and have none.
    """

    source: Row
    target: Row
    #: An `EdgeKind`.
    kind: Code
    #: `Flag` bits.
    flags: Code


class Graph(WindowHeader, frozen=True, kw_only=True):
    nodes: Nodes
    edges: Edges
