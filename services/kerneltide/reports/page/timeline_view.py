"""A capture's execution graph as columns for the timeline, cut down to what a browser can hold.

Past the limit the longest events stay as they are, and the rest of each row is merged into
blocks. Asking for a narrower range brings its events back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind, Edges, Flag, Graph, NodeKind, Nodes
from kerneltide.fleet.names import short_kernel
from kerneltide.reports.page.fleet_views import View

MAX_EVENTS = 150_000
MAX_DEPTH = 16
MAX_LANES = 256
#: The share of the limit that is set aside for blocks.
_BLOCK_SHARE = 4


class Layout(NamedTuple):
    """All of a capture's windows as one graph, with each node's place on the screen."""

    nodes: Nodes
    edges: Edges
    origin_ns: int
    lanes: list[View]
    lane: Array
    depth: Array

    @property
    def nbytes(self) -> int:
        return self.nodes.nbytes + self.edges.nbytes + self.lane.nbytes + self.depth.nbytes


def lay_out(graphs: Sequence[Graph]) -> Layout:
    nodes = Nodes.concat([graph.nodes for graph in graphs])
    firsts = np.cumsum([0, *(len(graph.nodes) for graph in graphs)]).tolist()
    edges = Edges.concat(
        [
            g.edges.replace(source=g.edges.source + first, target=g.edges.target + first)
            for g, first in zip(graphs, firsts, strict=False)
        ]
    )
    if not len(nodes):
        return Layout(nodes, edges, 0, [], np.zeros(0, np.int64), np.zeros(0, np.int64))
    on_gpu = nodes.on_gpu
    keys = (nodes.device * on_gpu, nodes.stream * on_gpu, nodes.thread * ~on_gpu)
    # GPU lanes come first, so that they are the ones kept where there are too many.
    groups = Groups((~on_gpu).astype(np.int64), *keys)
    lanes = [_lane(nodes, row) for row in groups.first[:MAX_LANES].tolist()]
    lane = np.minimum(groups.of_row(), MAX_LANES - 1)
    if len(groups) > MAX_LANES:
        lanes[-1] = {"name": f"{len(groups) - MAX_LANES + 1:,} more", "gpu": False}
    depth = np.minimum(nesting_depth(lane, nodes.start_ns, nodes.dur_ns), MAX_DEPTH - 1)
    return Layout(nodes, edges, int(nodes.start_ns.min()), lanes, lane, depth)


def _lane(nodes: Nodes, row: int) -> View:
    if nodes.kind[row] >= NodeKind.COMPUTATION:
        return {"name": f"GPU {nodes.device[row]} stream {nodes.stream[row]}", "gpu": True}
    return {"name": f"Thread {nodes.strings[nodes.thread[row]]}", "gpu": False}


def nesting_depth(lane: Array, start_ns: Array, dur_ns: Array) -> Array:
    """For each event, how many earlier ones of its lane are still open when it starts."""
    depth = np.zeros(len(lane), np.int64)
    order = np.lexsort((-dur_ns, start_ns, lane))
    for rows in np.split(order, np.flatnonzero(np.diff(lane[order])) + 1):
        ends_ns = np.sort(start_ns[rows] + np.maximum(dur_ns[rows], 1))
        depth[rows] = np.arange(len(rows)) - np.searchsorted(ends_ns, start_ns[rows], "right")
    return depth


def timeline_view(
    layout: Layout, from_ns: int = 0, to_ns: int | None = None, max_events: int = MAX_EVENTS
) -> View:
    """Times count from the capture's first event."""
    nodes = layout.nodes
    start_ns = nodes.start_ns - layout.origin_ns
    end_ns = start_ns + nodes.dur_ns
    span_ns = int(end_ns.max(initial=0))
    to_ns = span_ns if to_ns is None else min(to_ns, span_ns)
    rows = np.flatnonzero((end_ns >= from_ns) & (start_ns <= to_ns))
    merged = rows[:0]
    if len(rows) > max_events:
        longest = rows[np.argsort(-nodes.dur_ns[rows], kind="stable")]
        kept = max_events - max_events // _BLOCK_SHARE
        rows, merged = longest[:kept], longest[kept:]
    rows = rows[np.lexsort((start_ns[rows], layout.depth[rows], layout.lane[rows]))]
    depths = np.zeros(len(layout.lanes), np.int64)
    np.maximum.at(depths, layout.lane, layout.depth + 1)
    return {
        "span_ns": span_ns,
        "from_ns": from_ns,
        "to_ns": to_ns,
        "total_events": len(nodes),
        "merged_events": len(merged),
        "path": _path_extent(nodes, start_ns, end_ns),
        "kinds": [kind.name.lower() for kind in NodeKind],
        "edge_kinds": [kind.name.lower() for kind in EdgeKind],
        "lanes": [
            lane | {"rows": n} for lane, n in zip(layout.lanes, depths.tolist(), strict=True)
        ],
        **_events(layout, rows),
        "edges": _edges(layout, rows),
        "blocks": _blocks(layout, merged, max_events // _BLOCK_SHARE),
    }


def _path_extent(nodes: Nodes, start_ns: Array, end_ns: Array) -> View | None:
    """From the first to the last GPU work on the critical path."""
    on_path = nodes.on_gpu & (nodes.flags & int(Flag.CRITICAL) != 0)
    if not on_path.any():
        return None
    return {"from_ns": int(start_ns[on_path].min()), "to_ns": int(end_ns[on_path].max())}


def _events(layout: Layout, rows: Array) -> View:
    shown = layout.nodes.take(rows).compact()
    kernels = np.unique(shown.name[shown.on_gpu]).tolist()
    columns = {
        "lane": layout.lane[rows],
        "depth": layout.depth[rows],
        "start_ns": shown.start_ns - layout.origin_ns,
        **{name: getattr(shown, name) for name in ("dur_ns", "kind", "flags", "name", "op")},
    }
    return {
        "strings": shown.strings,
        "short_names": {str(index): short_kernel(shown.strings[index]) for index in kernels},
        "events": {name: column.tolist() for name, column in columns.items()},
    }


def _edges(layout: Layout, rows: Array) -> View:
    position = np.full(len(layout.nodes), -1)
    position[rows] = np.arange(len(rows))
    edges = layout.edges
    source, target = position[edges.source], position[edges.target]
    kept = (source >= 0) & (target >= 0)
    columns = {"source": source, "target": target, "kind": edges.kind, "flags": edges.flags}
    return {name: column[kept].tolist() for name, column in columns.items()}


def _blocks(layout: Layout, rows: Array, limit: int) -> View:
    names = ("lane", "depth", "start_ns", "dur_ns", "busy_ns", "critical_ns", "count", "kind")
    if not len(rows):
        return {name: [] for name in names}
    lane, depth, nodes = layout.lane[rows], layout.depth[rows], layout.nodes.take(rows)
    start_ns = nodes.start_ns - layout.origin_ns
    bins = max(limit // len(Groups(lane, depth)), 1)
    bin_ns = int(np.ptp(start_ns)) // bins + 1
    groups = Groups(lane, depth, (start_ns - start_ns.min()) // bin_ns)
    first_ns = groups.min(start_ns)
    columns = (
        lane[groups.first],
        depth[groups.first],
        first_ns,
        groups.max(start_ns + nodes.dur_ns) - first_ns,
        groups.sum(nodes.dur_ns),
        groups.sum(nodes.dur_ns * (nodes.flags & int(Flag.CRITICAL) != 0)),
        groups.sum(np.ones(len(rows), np.int64)),
        nodes.kind[groups.first],
    )
    return {name: column.tolist() for name, column in zip(names, columns, strict=True)}
