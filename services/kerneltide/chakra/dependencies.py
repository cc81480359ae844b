"""Carries the edges of a capture's execution graph over to the nodes of a linked trace."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kerneltide.chakra.execution_trace import Node, Wait
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind, Graph
from kerneltide.events.window import HostEvents, Window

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
    enclosing: Array,
    gpu_nodes: Sequence[Node],
) -> list[Wait]:
    """Fill in the nodes' dependencies, and return the stretches for which threads were blocked."""
    host, edges = window.host, graph.edges
    on_gpu, rows, ends_ns = graph.nodes.on_gpu, graph.nodes.row, graph.nodes.end_ns
    threads = _Threads(host, operators)
    waits = []
    for edge in np.flatnonzero(~np.isin(edges.kind, _IMPLIED)).tolist():
        source, target = edges.source[edge], edges.target[edge]
        cause, row, done_ns = int(rows[source]), int(rows[target]), int(ends_ns[source])
        if on_gpu[source] and on_gpu[target]:
            node = gpu_nodes[row]
            node.stream_deps = [*(node.stream_deps or ()), gpu_nodes[cause].id]
        elif on_gpu[source]:
            began_ns = int(host.start_ns[row])
            until_ns = min(max(done_ns, began_ns), int(ends_ns[target]))
            waits.append(Wait(threads.name(row), began_ns, until_ns, gpu_nodes[cause].id))
            if waiter := operators.get(int(enclosing[row])):
                waiter.sync_dep = [*(waiter.sync_dep or ()), gpu_nodes[cause].id]
        elif not on_gpu[target]:
            done_ns = min(done_ns, int(host.start_ns[row]))
            since_ns = threads.idle_since_ns(row, done_ns)
            other = threads.name(cause)
            waits.append(Wait(threads.name(row), since_ns, done_ns, None, other, done_ns))
            resumed = threads.next_operator(row, done_ns)
            if resumed and (handing := operators.get(int(enclosing[cause]))):
                resumed.inter_thread_dep = handing.id
    return waits


class _Threads:
    def __init__(self, host: HostEvents, operators: Mapping[int, Node]) -> None:
        self._host = host
        self._moments_ns: dict[int, list[int]] = {}
        self._operators: dict[int, list[Node]] = defaultdict(list)
        for row in sorted(operators):
            self._operators[int(host.thread[row])].append(operators[row])

    def name(self, row: int) -> str:
        return str(self._host.strings[self._host.thread[row]])

    def idle_since_ns(self, row: int, time_ns: int) -> int:
        """The last moment up to `time_ns` at which anything began or ended on the row's thread."""
        host, thread = self._host, int(self._host.thread[row])
        if thread not in self._moments_ns:
            own = host.thread == thread
            moments_ns = np.concatenate([host.start_ns[own], host.end_ns[own]])
            self._moments_ns[thread] = np.sort(moments_ns).tolist()
        at = bisect_right(self._moments_ns[thread], time_ns)
        return self._moments_ns[thread][at - 1] if at else int(host.start_ns[0])

    def next_operator(self, row: int, time_ns: int) -> Node | None:
        nodes = self._operators[int(self._host.thread[row])]
        at = bisect_left(nodes, time_ns, key=lambda node: node.start_ns or 0)
        return nodes[at] if at < len(nodes) else None
