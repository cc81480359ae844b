"""Turns a window's simulation into its `Graph`."""

from typing import Any

import numpy as np

from kerneltide.columns.scans import order_by_code, where
from kerneltide.columns.table import Array, constant
from kerneltide.events.graph import EdgeKind, Edges, Flag, Graph, NodeKind, Nodes
from kerneltide.events.vendors import Role
from kerneltide.events.window import Window
from kerneltide.events.words import Words
from kerneltide.simulator.results.critical_path import Path
from kerneltide.simulator.scaling import Outcome, scaled

_KIND_OF_ROLE = np.full(256, NodeKind.CALL, np.uint8)
_KIND_OF_ROLE[[Role.STREAM_SYNC, Role.EVENT_SYNC, Role.DEVICE_SYNC]] = NodeKind.WAIT
_KIND_OF_ROLE[[Role.STREAM_WAIT, Role.IMPLICIT_SYNC]] = NodeKind.WAIT


def graph_as_measured(window: Window) -> Graph:
    """For a window that cannot be simulated: its nodes, with thread order only."""
    if not (len(window.host) or len(window.gpu)):
        return Graph(**window.header(), nodes=Nodes.of(), edges=Edges.of())
    own, kind = window.own_rows, _host_kinds(window)
    count = own.stop - own.start + len(window.gpu)
    flags, unmoved_ns = constant(0, count, np.uint8), constant(0, count, np.int64)
    nodes = _nodes(window, Words(window), kind, flags, unmoved_ns, unmoved_ns)
    return Graph(**window.header(), nodes=nodes, edges=Edges.of(**_thread_edges(window, own, kind)))


def graph_of(outcome: Outcome, paths: list[Path]) -> Graph:
    model = outcome.model
    window, threads, streams, links = model.window, model.threads, model.streams, model.links
    own, kind = window.own_rows, _host_kinds(window)
    hosts = own.stop - own.start
    # Context has no node; its flags fall into a spare one at the end.
    row_node = np.full(len(window.host), -1, np.int32)
    row_node[own] = np.arange(hosts)
    event_node = np.where(streams.row >= 0, hosts + streams.row, -1).astype(np.int32)
    node = np.concatenate([row_node[threads.row_of(slice(None))], event_node.repeat(2)])

    flags = np.zeros(hosts + len(window.gpu) + 1, np.uint8)
    edge_flags = links.inferred * np.uint8(Flag.INFERRED)
    on_lane = np.zeros(len(node), np.bool_)
    for path in paths:
        flags[node[path.points].astype(np.intp)] = Flag.CRITICAL
        edge_flags[model.crossing[path.edges[1:][path.edges[1:] >= 0]]] |= int(Flag.CRITICAL)
        on_lane[path.points[1:][path.edges[1:] == -1]] = True
    edge_flags[on_lane[links.target] & (links.kind == int(EdgeKind.STREAM))] |= int(Flag.CRITICAL)
    events, rows = model.anchors
    flags[np.concatenate([event_node[events], row_node[rows]])] |= int(Flag.ANCHORED)
    flags[node[links.target[links.inferred]]] |= int(Flag.INFERRED)

    order = _thread_edges(window, own, kind)
    followed = on_lane[threads.start_point[order["target"] + own.start]]
    order["flags"] = (followed & (flags[order["source"]] & int(Flag.CRITICAL) > 0)).astype(np.uint8)
    source, target = node[links.source], node[links.target]
    kept = where((source >= 0) & (target >= 0))
    found = {"source": source, "target": target, "kind": links.kind, "flags": edge_flags}
    joined: dict[str, Any] = {n: np.concatenate([order[n], c[kept]]) for n, c in found.items()}
    nodes = _nodes(window, model.words, kind, flags[:-1], *_simulated_times(outcome, own))
    return Graph(**window.header(), nodes=nodes, edges=Edges(**joined))


def _host_kinds(window: Window) -> Array:
    host, launch = window.host, window.gpu.launch
    kind, calls = host.kind.copy(), where(host.kind >= int(NodeKind.CALL))
    kind[calls] = _KIND_OF_ROLE.take(host.role[calls])
    kind[launch[launch >= 0]] = NodeKind.LAUNCH
    return kind


def _thread_edges(window: Window, own: slice, kind: Array) -> dict[str, Any]:
    thread = window.host.thread[own]
    calls = where(kind[own] > int(NodeKind.CALL)).astype(np.int32)
    calls = calls[order_by_code(thread[calls], len(window.host.strings))]
    same = thread[calls[1:]] == thread[calls[:-1]]
    source, target = calls[:-1][same], calls[1:][same]
    return {"source": source, "target": target, "kind": np.zeros(len(source), np.uint8)}


def _simulated_times(outcome: Outcome, own: slice) -> tuple[Array, Array]:
    """How much later each node starts than measured, and how much longer it takes."""
    model = outcome.model
    threads, streams = model.threads, model.streams
    moved_ns = outcome.simulated.time_ns - model.measured_ns
    start_ns, end_ns = moved_ns[threads.points :: 2], moved_ns[threads.points + 1 :: 2]
    if outcome.factors:
        # The part of an event that overlaps another, or the next window, is not simulated.
        hidden_ns = streams.dur_ns - (streams.end_ns - streams.start_ns)
        end_ns = end_ns + scaled(hidden_ns, outcome.factors.gpu) - hidden_ns
    by_row = streams.of_row()
    shift_ns = np.concatenate([moved_ns[threads.start_point[own]], start_ns[by_row]])
    ended_ns = np.concatenate([moved_ns[threads.end_point[own]], end_ns[by_row]])
    return shift_ns, ended_ns - shift_ns


def _nodes(
    window: Window, words: Words, kind: Array, flags: Array, shift_ns: Array, stretch_ns: Array
) -> Nodes:
    host, gpu, own = window.host, window.gpu, window.own_rows
    none = np.full(own.stop - own.start, -1)
    launch = np.where(
        (gpu.launch >= own.start) & (gpu.launch < own.stop), gpu.launch - own.start, -1
    )
    # Row -1, which is no operator, has no name.
    name = np.append(words.host.take(host.name), np.int32(0))
    return Nodes(
        strings=words.strings,
        start_ns=np.concatenate([host.start_ns[own], gpu.start_ns]),
        dur_ns=np.concatenate([host.dur_ns[own], gpu.dur_ns]),
        kind=np.concatenate([kind[own], gpu.work + np.uint8(NodeKind.COMPUTATION)]),
        name=np.concatenate([name[own], words.gpu.take(gpu.name)]),
        op=np.concatenate([name.take(host.op[own]), words.gpu.take(gpu.op_name)]),
        thread=np.concatenate([words.host.take(host.thread[own]), np.zeros(len(gpu), np.int32)]),
        device=np.concatenate([none, gpu.device]),
        stream=np.concatenate([none, gpu.stream]),
        row=np.concatenate([np.arange(own.start, own.stop), np.arange(len(gpu))], dtype=np.int32),
        launch=np.concatenate([none, launch], dtype=np.int32),
        outcome=np.concatenate([none + 1, words.gpu.take(gpu.outcome)], dtype=np.int32),
        flags=flags,
        shift_ns=shift_ns,
        stretch_ns=stretch_ns,
    ).compact()
