"""Joins a host trace's nodes with a capture's times, GPU events and dependencies."""

from collections import Counter
from itertools import count

import msgspec
import numpy as np

from kerneltide.chakra.dependencies import add_dependencies, launch_times_ns, poll_waits
from kerneltide.chakra.execution_trace import (
    LINKED_VERSION,
    Arguments,
    ExecutionTrace,
    Linking,
    Node,
    Transfer,
    standard_attributes,
)
from kerneltide.chakra.origin import shapes_in
from kerneltide.chakra.pairing import Pairing
from kerneltide.chakra.timing import DEVICE_ONLY
from kerneltide.columns.scans import sum_by
from kerneltide.columns.table import Array
from kerneltide.events.graph import Flag
from kerneltide.events.members import group_ranks
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.events.window import Window
from kerneltide.measure.collectives import collectives_of
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.run import can_simulate, outcome_of, run_window

#: The `link` of an operator that the device trace lacks, and of a GPU event with a launch.
HOST_ONLY = "host_trace_only"
CORRELATION = "correlation"

_CATEGORIES = {GpuKind.KERNEL: "kernel", GpuKind.MEMCPY: "gpu_memcpy", GpuKind.MEMSET: "gpu_memset"}
_ROOT_NAME = "[pytorch|profiler|execution_trace|{}]"


def join(trace: ExecutionTrace, pairing: Pairing, window: Window) -> ExecutionTrace:
    """Return the linked trace. `window` is a whole capture; `trace` may have no nodes at all."""
    outcome = outcome_of(window) if can_simulate(window) else None
    graph, threads = run_window(window, None, outcome)[0], Threads(window)
    joiner = _Joiner(trace, window, threads.parent)
    joiner.take_host_nodes(pairing)
    joiner.add_missing_operators()
    joiner.add_times()
    joiner.add_gpu_events()
    groups = joiner.add_transfers()
    waits = add_dependencies(window, graph, joiner.operators, threads, joiner.gpu_nodes)
    waits += poll_waits(outcome.model, joiner.gpu_nodes) if outcome else []
    held = graph.nodes.on_gpu & (graph.nodes.flags & int(Flag.ANCHORED) != 0)
    for row in graph.nodes.row[held].tolist():
        joiner.gpu_nodes[row].anchored = True
    links = Counter(node.link for node in joiner.nodes if node.link)
    info = window.capture
    header = Linking(
        version=LINKED_VERSION,
        rank=info.source.rank,
        links=dict(links),
        other_step=pairing.other_step,
        simulated=info.simulated,
        waits=waits,
        groups=groups,
    )
    return msgspec.structs.replace(trace, nodes=joiner.nodes, kerneltide=header)


class _Joiner:
    def __init__(self, trace: ExecutionTrace, window: Window, enclosing: Array) -> None:
        self._window, self._host, self._enclosing = window, window.host, enclosing
        self.nodes = [msgspec.structs.replace(node) for node in trace.nodes]
        self._fresh_ids = count(max((node.id for node in self.nodes), default=0) + 1)
        self.operators: dict[int, Node] = {}
        self.gpu_nodes: list[Node] = []
        self._threads = self._host.text(self._host.thread)
        self._thread_roots: dict[str, Node] = {}
        roots = (node for node in self.nodes if node.is_root and node.ctrl_deps == node.id)
        self._process = next(roots, None) or self._add(_ROOT_NAME.format("process"), None)
        self._fresh_tids = count(max(node.number("tid") for node in self.nodes if node.is_root) + 1)

    def take_host_nodes(self, pairing: Pairing) -> None:
        roots = {node.id: node for node in self.nodes if node.is_root}
        for node in self.nodes:
            row = pairing.rows.get(node.id)
            if row is None:
                node.link = None if node.id in roots else HOST_ONLY
                continue
            node.link, self.operators[row] = pairing.method, node
            if node.ctrl_deps in roots:
                self._thread_roots.setdefault(self._threads[row], roots[node.ctrl_deps])

    def add_missing_operators(self) -> None:
        host = self._host
        for row in np.flatnonzero(host.kind < CpuKind.API).tolist():
            if row not in self.operators:
                parent = self._parent_of_added(row)
                node = self._add(host.strings[host.name[row]], parent, int(host.sequence[row]))
                node.inputs = Arguments(shapes=shapes_in(host.strings[host.shapes[row]]))
                node.link, self.operators[row] = DEVICE_ONLY, node

    def add_times(self) -> None:
        host = self._host
        inner_ns = sum_by(self._enclosing, host.dur_ns * (host.kind < CpuKind.API), len(host) + 1)
        own_ns = np.maximum(host.dur_ns - inner_ns[:-1], 0)
        for row, node in self.operators.items():
            _set_times(node, int(host.start_ns[row]), int(host.dur_ns[row]), int(own_ns[row]))
            node.thread = self._threads[row]

    def add_gpu_events(self) -> None:
        gpu = self._window.gpu
        launched_ns = launch_times_ns(self._window)
        for row, launch in enumerate(gpu.launch.tolist()):
            parent = self._process if launch < 0 else self._around(launch)
            node = self._add(gpu.strings[gpu.name[row]], parent)
            # As in Chakra's own linked traces, where a collective's size comes from these.
            node.inputs, node.outputs, node.attrs = parent.inputs, parent.outputs, parent.attrs
            node.cat, node.ph = _CATEGORIES[GpuKind(gpu.kind[row])], "X"
            node.device, node.stream = int(gpu.device[row]), int(gpu.stream[row])
            _set_times(node, int(gpu.start_ns[row]), int(gpu.dur_ns[row]), int(gpu.dur_ns[row]))
            node.link = gpu.strings[gpu.outcome[row]] if launch < 0 else CORRELATION
            if launch >= 0:
                node.thread, node.launch_ns = self._threads[launch], int(launched_ns[row])
            self.gpu_nodes.append(node)

    def add_transfers(self) -> dict[str, list[int]]:
        """Return the members of the groups that they use."""
        found, groups = collectives_of(self._window), {}
        for i, row in enumerate(found.row.tolist()):
            node = self.gpu_nodes[row] if found.device[i] >= 0 else self.operators.get(row)
            if node is not None:
                members, size = found.strings[found.members[i]], max(int(found.group_size[i]), 0)
                group, world_size = found.strings[found.group[i]], self._window.capture.world_size
                if not group and 0 < size < world_size:
                    group = members
                if group not in groups and (members or size):
                    groups[group] = group_ranks(members, size, world_size)
                node.transfer = Transfer(
                    name=found.strings[found.name[i]],
                    group=group,
                    group_size=size,
                    peer=int(found.peer[i]),
                    size_bytes=max(int(found.size_bytes[i]), 0),
                )
                node.pg_name = group or None
        return {group: ranks for group, ranks in groups.items() if ranks}

    def _around(self, row: int) -> Node:
        return self.operators.get(int(self._enclosing[row])) or self._thread_root(row)

    def _parent_of_added(self, row: int) -> Node:
        """An added operator goes before the host trace's of the same start, so not inside them."""
        inner = row
        while (outer := int(self._enclosing[inner])) in self.operators:
            same_start = self._host.start_ns[outer] == self._host.start_ns[row]
            if not same_start or self.operators[outer].link == DEVICE_ONLY:
                return self.operators[outer]
            inner = outer
        return self._thread_root(row)

    def _thread_root(self, row: int) -> Node:
        thread = self._threads[row]
        if thread not in self._thread_roots:
            root = self._add(_ROOT_NAME.format("thread"), self._process)
            root.attrs, root.thread = standard_attributes(tid=next(self._fresh_tids)), thread
            self._thread_roots[thread] = root
        return self._thread_roots[thread]

    def _add(self, name: str, parent: Node | None, sequence: int = -1) -> Node:
        node_id = next(self._fresh_ids)
        node = Node(
            id=node_id,
            name=name,
            ctrl_deps=parent.id if parent else node_id,
            inputs=Arguments(),
            outputs=Arguments(),
            attrs=standard_attributes(tid=parent.number("tid") if parent else 0, seq_id=sequence),
        )
        self.nodes.append(node)
        return node


def _set_times(node: Node, start_ns: int, dur_ns: int, own_ns: int) -> None:
    node.start_ns, node.dur_ns = start_ns, dur_ns
    node.ts, node.inclusive_dur, node.exclusive_dur = start_ns / 1000, dur_ns / 1000, own_ns / 1000
