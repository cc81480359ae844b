"""Carries the edges of a capture's execution graph over to the nodes of a linked trace."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kerneltide.chakra.execution_trace import Node, Wait
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind, Graph
from kerneltide.events.window import Window
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.model import Model

#: Conversion restores these from each node's thread, stream and launch.
_IMPLIED = (EdgeKind.THREAD, EdgeKind.STREAM, EdgeKind.LAUNCH, EdgeKind.GRAPH_LAUNCH)


def launch_times_ns(window: Window) -> Array:
    """When each GPU event was handed over: as its call returned or, if earlier, as it began."""
    if not len(window.host):
        return window.gpu.start_ns
    launch = window.gpu.launch
    return np.clip(window.gpu.start_ns, window.host.start_ns[launch], window.host.end_ns[launch])


def add_dependencies(
    window: Window,
    graph: Graph,
    operators: Mapping[int, Node],
    threads: Threads,
    gpu_nodes: Sequence[Node],
) -> list[Wait]:
    """Fill in the nodes' dependencies, and return the stretches for which threads were blocked."""
    host, edges, enclosing = window.host, graph.edges, threads.parent
    on_gpu, rows, ends_ns = graph.nodes.on_gpu, graph.nodes.row, graph.nodes.end_ns
    names = host.text(host.thread)
    on_thread: dict[str, list[Node]] = defaultdict(list)
    for row in sorted(operators):
        on_thread[names[row]].append(operators[row])
    waits = []
    for edge in np.flatnonzero(~np.isin(edges.kind, (*_IMPLIED, EdgeKind.POLL))).tolist():
        source, target = edges.source[edge], edges.target[edge]
        cause, row, done_ns = int(rows[source]), int(rows[target]), int(ends_ns[source])
        if on_gpu[source] and on_gpu[target]:
            node = gpu_nodes[row]
            node.stream_deps = [*(node.stream_deps or ()), gpu_nodes[cause].id]
        elif on_gpu[source]:
            began_ns = int(host.start_ns[row])
            until_ns = min(max(done_ns, began_ns), int(ends_ns[target]))
            waits.append(Wait(names[row], began_ns, until_ns, gpu_nodes[cause].id))
            if waiter := operators.get(int(enclosing[row])):
                waiter.sync_dep = [*(waiter.sync_dep or ()), gpu_nodes[cause].id]
        elif not on_gpu[target]:
            done_ns = min(done_ns, int(host.start_ns[row]))
            since_ns = _idle_since_ns(window, threads, row, done_ns)
            waits.append(Wait(names[row], since_ns, done_ns, None, names[cause], done_ns))
            own = on_thread[names[row]]
            resumed = bisect_left(own, done_ns, key=lambda node: node.start_ns or 0)
            if resumed < len(own) and (handing := operators.get(int(enclosing[cause]))):
                own[resumed].inter_thread_dep = handing.id
    return waits


def poll_waits(model: Model, gpu_nodes: Sequence[Node]) -> list[Wait]:
    """A graph's edge does not say when polling began, so these come from the model."""
    threads, streams, polls, host = model.threads, model.streams, model.polls, model.window.host
    rows = threads.row_of(polls.begin)
    at_start = threads.start_point[rows] == polls.begin
    began_ns = np.where(at_start, host.start_ns[rows], host.end_ns[rows])
    until_ns = np.maximum(streams.end_ns[polls.event] + model.window.t0_ns, began_ns)
    awaited = [gpu_nodes[row].id for row in streams.row[polls.event].tolist()]
    names = host.text(host.thread[rows])
    return list(map(Wait, names, began_ns.tolist(), until_ns.tolist(), awaited))


def _idle_since_ns(window: Window, threads: Threads, row: int, time_ns: int) -> int:
    """The last moment up to `time_ns` at which anything began or ended on the row's thread."""
    moments_ns = threads.time_ns[threads.lane_points(int(threads.lane(threads.start_point[row])))]
    at = moments_ns.searchsorted(time_ns - window.t0_ns, "right")
    return int(moments_ns[at - 1] + window.t0_ns if at else window.host.start_ns[0])
