"""Writes execution graphs in the JSON trace format that the Perfetto UI opens."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from typing import IO, Any

import msgspec
import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.events.graph import EdgeKind, Flag, Graph, NodeKind, Nodes
from kerneltide.events.window import Window
from kerneltide.reports.exports.perfetto.tracks import Lane

Event = dict[str, Any]

VERSION = 1
CRITICAL_PATH = "critical path"
_EVENTS_PER_WRITE = 10_000
#: The order on a track already shows these.
_NO_ARROW = (EdgeKind.THREAD, EdgeKind.STREAM)
_CATEGORIES = [kind.name.lower() for kind in NodeKind]


def write_perfetto(
    out: IO[bytes],
    graphs: Iterable[Graph],
    offsets_ns: Mapping[str, int] | None = None,
    windows: Iterable[Window] = (),
) -> None:
    """Show each source twice, as measured and as simulated.

    `offsets_ns`, by capture id, are added to the times; see `alignment.clock_offsets_ns`.
    The graphs' `windows` give operators and kernels their input shapes.
    """
    offsets = offsets_ns or {}
    by_source: dict[Source, list[Graph]] = defaultdict(list)
    for graph in sorted(graphs, key=lambda graph: (graph.t0_ns, graph.index)):
        if len(graph.nodes):
            by_source[graph.capture.source].append(graph)
    shown = [graph for own in by_source.values() for graph in own]
    origin_ns = min((_first_ns(g.nodes) + offsets.get(g.capture.id, 0) for g in shown), default=0)
    used = {graph.capture.id: offsets.get(graph.capture.id, 0) for graph in shown}
    header = {"version": VERSION, "origin_ns": str(origin_ns), "clock_offsets_ns": used}
    out.write(b'{"displayTimeUnit":"ns","kerneltide":%s,' % msgspec.json.encode(header))
    out.write(b'"traceEvents":[')
    shifts_ns = {capture: ns - origin_ns for capture, ns in used.items()}
    events = _events(by_source, shifts_ns, {(w.capture.id, w.index): w for w in windows})
    separator = b"\n"
    while some := list(islice(events, _EVENTS_PER_WRITE)):
        out.write(separator + b",\n".join(map(msgspec.json.encode, some)))
        separator = b",\n"
    out.write(b"\n]}\n")


def _first_ns(nodes: Nodes) -> int:
    return int(min(nodes.start_ns.min(), nodes.simulated_start_ns.min()))


def _events(
    by_source: dict[Source, list[Graph]],
    shifts_ns: dict[str, int],
    windows: dict[tuple[str, int], Window],
) -> Iterator[Event]:
    # Perfetto takes a thread id to be unique in the trace, and one equal to a pid for its main one.
    pids, ids = count(1), count(2 * len(by_source) + 1)
    for source in sorted(by_source, key=lambda s: (s.workload, s.rank, s.host, s.pid)):
        graphs = by_source[source]
        for run in ("measured", "simulated"):
            process = _Process(next(pids), ids, simulated=run == "simulated")
            yield from _naming("process", f"{_title(graphs[0].capture)}: {run}", process.pid, 0)
            for graph in graphs:
                window = windows.get((graph.capture.id, graph.index))
                yield from process.events(graph, shifts_ns[graph.capture.id], window)


def _title(info: CaptureInfo) -> str:
    source = info.source
    parts = [
        source.workload if source.workload != Source().workload else "",
        f"rank {source.rank}" if source.rank >= 0 else f"process {source.pid}",
        f"on {source.host}" if source.host else "",
        "(simulated data)" if info.simulated else "",
    ]
    return " ".join(filter(None, parts))


def _naming(what: str, name: str, pid: int, tid: int, order: int = 0) -> Iterator[Event]:
    place = {"ph": "M", "pid": pid, "tid": tid}
    yield {**place, "name": f"{what}_name", "args": {"name": name}}
    yield {**place, "name": f"{what}_sort_index", "args": {"sort_index": order or pid}}


class _Process:
    """One source's measured run, or its simulated one."""

    def __init__(self, pid: int, ids: Iterator[int], simulated: bool) -> None:
        self.pid = pid
        self._ids = ids
        self._simulated = simulated
        self._lanes: dict[str, Lane] = {}
        self._tids: dict[tuple[str, int], int] = {}
        self._unnamed: list[Event] = []

    def events(self, graph: Graph, shift_ns: int, window: Window | None) -> Iterator[Event]:
        nodes = graph.nodes
        start_ns = (nodes.simulated_start_ns if self._simulated else nodes.start_ns) + shift_ns
        dur_ns = np.maximum(nodes.simulated_dur_ns if self._simulated else nodes.dur_ns, 0)
        tids = np.zeros(len(nodes), np.int64)
        order = np.lexsort((-dur_ns, start_ns))
        columns = (order.tolist(), start_ns[order].tolist(), dur_ns[order].tolist())
        for row, start, dur, (lane, event) in zip(
            *columns, _slices(nodes.take(order), window), strict=True
        ):
            tids[row] = tid = self._tid(lane, start, start + dur)
            event.update(pid=self.pid, tid=tid, ts=start / 1000, dur=dur / 1000)
            yield event
            if event["args"].get("critical"):
                path = f"{CRITICAL_PATH}: {'GPU' if lane.startswith('GPU') else 'host'}"
                yield {**event, "cat": CRITICAL_PATH, "tid": self._tid(path, start, start + dur)}
        yield from self._arrows(graph, start_ns, tids)
        yield from self._unnamed
        self._unnamed = []

    def _tid(self, lane: str, start_ns: int, end_ns: int) -> int:
        if lane not in self._lanes:
            self._lanes[lane] = Lane(nest=lane.startswith("thread") or lane.endswith("host"))
        track = self._lanes[lane].place(start_ns, end_ns)
        if (lane, track) not in self._tids:
            self._tids[lane, track] = tid = next(self._ids)
            name = f"{lane} ({track + 1})" if track else lane
            order = 1 if lane.startswith(CRITICAL_PATH) else 3 if lane.startswith("GPU") else 2
            self._unnamed += _naming("thread", name, self.pid, tid, order)
        return self._tids[lane, track]

    def _arrows(self, graph: Graph, start_ns: Array, tids: Array) -> Iterator[Event]:
        """An arrow must run forwards in time, so a wait points at the work that it waits for."""
        edges = graph.edges.take(~np.isin(graph.edges.kind, _NO_ARROW))
        columns = (edges.source, edges.target, edges.kind, edges.flags)
        for source, target, kind, flags in zip(*(c.tolist() for c in columns), strict=True):
            name = EdgeKind(kind).name.lower() + (" (inferred)" if flags & Flag.INFERRED else "")
            arrow = {"cat": "dependency", "name": name, "id": next(self._ids), "pid": self.pid}
            ends = sorted((source, target), key=start_ns.__getitem__)
            for row, phase in zip(ends, ({"ph": "s"}, {"ph": "f", "bp": "e"}), strict=True):
                yield {**arrow, **phase, "tid": int(tids[row]), "ts": int(start_ns[row]) / 1000}


def _slices(nodes: Nodes, window: Window | None) -> Iterator[tuple[str, Event]]:
    """Yield each node's lane, and all of its event that is the same in both runs."""
    texts = [*map(nodes.text, (nodes.name, nodes.op, nodes.thread)), _shapes(nodes, window)]
    numbers = (c.tolist() for c in (nodes.kind, nodes.flags, nodes.device, nodes.stream))
    for name, op, thread, shapes, kind, flags, device, stream in zip(*texts, *numbers, strict=True):
        on_gpu = kind >= NodeKind.COMPUTATION
        args: dict[str, Any] = {str(f.name).lower(): True for f in Flag(flags)} if flags else {}
        if on_gpu and op:
            args["operator"] = op
        if shapes:
            args["Input Dims"] = shapes
        lane = f"GPU {device} stream {stream}" if on_gpu else f"thread {thread}"
        yield lane, {"ph": "X", "cat": _CATEGORIES[kind], "name": name, "args": args}


def _shapes(nodes: Nodes, window: Window | None) -> list[object]:
    """By node, the input shapes of an operator, or of a kernel's operator. None if it has none."""
    if window is None:
        return [None] * len(nodes)
    host, gpu, on_gpu = window.host, window.gpu, nodes.on_gpu
    texts = np.full(len(nodes), "", object)
    texts[on_gpu] = gpu.text(gpu.op_shapes[nodes.row[on_gpu]])
    texts[~on_gpu] = host.text(host.shapes[nodes.row[~on_gpu]])
    return list(map(Memo(_as_json).__getitem__, texts))


def _as_json(shapes: str) -> object:
    """Shapes that were cut short stay text."""
    try:
        return msgspec.json.decode(shapes) if shapes else None
    except (msgspec.DecodeError, RecursionError):
        return shapes
