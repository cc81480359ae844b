"""Turns a linked trace into the nodes of a Chakra `.et` file."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from kerneltide.base.errors import InputError
from kerneltide.chakra.et_file import EtNode, NodeType, Value
from kerneltide.chakra.execution_trace import (
    Arguments,
    ExecutionTrace,
    Node,
    Wait,
    read_execution_trace,
)
from kerneltide.chakra.groups import WORLD, Group, group_number, known_groups, metadata_inputs
from kerneltide.chakra.simulation import dependency_order
from kerneltide.chakra.tensors import tensors
from kerneltide.chakra.threads import Chain, Piece, cut_thread
from kerneltide.chakra.timing import Timing, timing_of
from kerneltide.chakra.transfers import describe_transfer

#: The name of a node that holds host time between operators, or the rest of an operator's.
HOST_TIME = "[host time]"
#: PyTorch's name for the node that lists the process groups.
GROUPS = "## process_group:init ##"


@dataclass(frozen=True)
class Conversion:
    metadata: dict[str, Value]
    #: Each comes after all that it depends on.
    nodes: list[EtNode]
    #: Dependencies left out because the recorded times make a cycle of them.
    broken_dependencies: int
    #: Communication kernels written as computation, since their kind or peer is not recorded.
    unknown_transfers: int
    #: Process groups whose members neither trace gives.
    unknown_groups: int


def convert_file(path: Path) -> Conversion:
    trace = read_execution_trace(path)
    if not trace.is_linked:
        raise InputError(
            f"{path}: has no durations; join it with its Kineto trace by `kerneltide link` first"
        )
    return convert(trace)


def convert(trace: ExecutionTrace) -> Conversion:
    timing = timing_of(trace)
    builder = _Builder(trace, timing)
    builder.add_threads()
    builder.add_streams()
    builder.add_waits()
    builder.add_tensor_flow()
    unknown_groups = builder.add_groups()
    nodes, broken = dependency_order(builder.nodes.values())
    unknown = sum(n.type is NodeType.COMPUTE and "comm_size" in n.attributes for n in nodes)
    return Conversion(_metadata(trace, timing), nodes, broken, unknown, unknown_groups)


def _metadata(trace: ExecutionTrace, timing: Timing) -> dict[str, Value]:
    header = ("schema", "pid", "time", "start_ts", "finish_ts")
    metadata: dict[str, Value] = {name: getattr(trace, name) for name in header}
    metadata["origin_ns"] = timing.origin_ns
    if trace.kerneltide:
        metadata.update(rank=trace.kerneltide.rank, simulated=trace.kerneltide.simulated)
    return metadata


class _Builder:
    def __init__(self, trace: ExecutionTrace, timing: Timing) -> None:
        self._timing = timing
        self._rank = trace.kerneltide.rank if trace.kerneltide else -1
        self._by_id = {node.id: node for node in trace.nodes}
        self._fresh_ids = count(max(self._by_id, default=0) + 1)
        self._chains = _chains(timing)
        self._groups = known_groups(trace)
        self.nodes = {node.id: self._described(node) for node in trace.nodes}

    def add_threads(self) -> None:
        for thread, chain in self._chains.items():
            chain.pieces[0].node = self._timing.roots.get(thread)
            previous: list[int] = []
            for piece in chain.pieces:
                node = self._host_time(piece) if piece.node is None else self.nodes[piece.node]
                piece.id = node.id
                node.start_us = self._micros(piece.start_ns)
                # Rounding the ends, not the length, keeps a long chain from drifting.
                node.dur_us = self._micros(piece.end_ns) - node.start_us
                node.attributes["thread"] = thread
                node.data_deps += previous
                previous = [node.id]

    def add_streams(self) -> None:
        last_on: dict[tuple[int | None, int | None], int] = {}
        for span in self._timing.gpu:
            source, node = self._by_id[span.node], self.nodes[span.node]
            node.start_us = self._micros(span.start_ns)
            node.dur_us = (span.end_ns - span.start_ns + 500) // 1000
            if launch := self._timing.launches.get(node.id):
                node.data_deps.append(self._chains[launch[0]].reaching(launch[1]).id)
            stream = (source.device, source.stream)
            if stream in last_on:
                node.data_deps.append(last_on[stream])
            last_on[stream] = node.id
            node.data_deps += [dep for dep in source.stream_deps or () if dep in self._by_id]

    def add_waits(self) -> None:
        for chain in self._chains.values():
            for piece in chain.pieces:
                self.nodes[piece.id].data_deps += map(self._awaited, piece.waits)

    def add_tensor_flow(self) -> None:
        """Make each operator follow the last one that had returned the memory that it reads."""
        spans = [span for thread in self._timing.threads.values() for span in thread]
        # A read sorts before a write at the same instant: no operator reads its own result.
        accesses = [(s.start_ns, False, s.node) for s in spans]
        accesses += [(s.end_ns, True, s.node) for s in spans]
        writer: dict[int, int] = {}
        for _, writes, node_id in sorted(accesses):
            node = self._by_id[node_id]
            if writes:
                writer.update((t.storage, node_id) for t in tensors(node.outputs) if t.storage)
            else:
                read = (tensor.storage for tensor in tensors(node.inputs))
                self.nodes[node_id].data_deps += [writer[s] for s in read if s in writer]

    def add_groups(self) -> int:
        """Write the groups' members into the metadata node, and count the groups that lack them.

        ASTRA-sim must meet that node before any transfer, but it stops if nothing else can run
        then. So the node is on no thread, and has a low id, which makes it the first to be issued.
        """
        transfers = [node for node in self.nodes.values() if "pg_name" in node.attributes]
        if not (transfers or self._groups):
            return 0
        listing = [node for node in self.nodes.values() if node.type is NodeType.METADATA]
        if not listing:
            node_id = next(self._fresh_ids) if 0 in self.nodes else 0
            listing = [EtNode(node_id, GROUPS, NodeType.METADATA, attributes={"is_cpu_op": True})]
            self.nodes[node_id] = listing[0]
        groups = {WORLD: Group(WORLD)} | {name: g for name, g in self._groups.items() if name}
        for node in listing:
            node.inputs, node.ctrl_deps = metadata_inputs(groups), []
        for node in transfers:
            node.data_deps = node.data_deps or [listing[0].id]
        known = {str(group_number(name)) for name in groups}
        return len({node.attributes["pg_name"] for node in transfers} - known)

    def _awaited(self, wait: Wait) -> int:
        if wait.other_thread is not None:
            return self._chains[wait.other_thread].reaching(wait.other_ns).id
        assert wait.gpu_node is not None
        return wait.gpu_node

    def _micros(self, time_ns: int) -> int:
        return max(time_ns - self._timing.origin_ns + 500, 0) // 1000

    def _host_time(self, piece: Piece) -> EtNode:
        node = EtNode(next(self._fresh_ids), HOST_TIME, attributes={"is_cpu_op": True})
        if piece.within is not None:
            node.ctrl_deps.append(piece.within)
        self.nodes[node.id] = node
        return node

    def _described(self, source: Node) -> EtNode:
        node = EtNode(source.id, source.name)
        node.inputs, node.outputs = _texts(source.inputs), _texts(source.outputs)
        if source.ctrl_deps != source.id and source.ctrl_deps in self._by_id:
            node.ctrl_deps.append(source.ctrl_deps)
        node.attributes = _attributes(source)
        if source.lists_groups:
            node.type = NodeType.METADATA
        elif transfer := describe_transfer(source, self._by_id, self._rank, self._groups):
            node.type = transfer[0]
            node.attributes.update(transfer[1])
            if node.type is not NodeType.COMPUTE:
                # ASTRA-sim takes this to mean local work, and refuses it on Gloo's transfers.
                node.attributes["is_cpu_op"] = False
        return node


def _chains(timing: Timing) -> dict[str, Chain]:
    signals_ns: dict[str, list[int]] = defaultdict(list)
    waits: dict[str, list[Wait]] = defaultdict(list)
    for thread, launch_ns in timing.launches.values():
        signals_ns[thread].append(launch_ns)
    for wait in timing.waits:
        waits[wait.thread].append(wait)
        if wait.other_thread is not None:
            signals_ns[wait.other_thread].append(wait.other_ns)
    return {
        t: cut_thread(timing.origin_ns, timing.threads.get(t, []), waits[t], signals_ns[t])
        for t in sorted({*timing.threads, *timing.roots, *signals_ns, *waits})
    }


def _attributes(source: Node) -> dict[str, Value]:
    attributes: dict[str, Value] = {}
    for name in ("rf_id", "fw_parent", "seq_id", "scope", "tid", "fw_tid"):
        value = source.number(name)
        # PyTorch can print -1 as an unsigned 64-bit number.
        attributes[name] = value if -(2**63) <= value < 2**63 else -1
    for name in ("op_schema", "kernel_backend", "kernel_file"):
        text = source.attribute(name)
        if isinstance(text, str) and (text or name == "op_schema"):
            attributes[name] = text
    attributes["is_cpu_op"] = not source.on_gpu
    if source.on_gpu:
        attributes["stream"] = source.stream or 0
    for name in ("device", "link", "anchored", "inclusive_dur", "exclusive_dur"):
        if (known := getattr(source, name)) is not None:
            attributes[name] = known
    return attributes


def _texts(arguments: Arguments) -> tuple[str, str, str]:
    """Chakra's readers expect Python literals here."""
    return str(arguments.values), str(arguments.shapes), str(arguments.types)
