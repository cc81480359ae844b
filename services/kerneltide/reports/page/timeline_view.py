"""A capture's execution graph as columns for the timeline, cut down to what a browser can hold.

Past the limit some events of every name and the longest stay as they are, with their neighbours,
and the rest of each row is merged into blocks. Asking for a narrower range, for a name or for one
event's surroundings brings events back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.base.names import shown_kernel
from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind, Edges, Flag, Graph, NodeKind, Nodes
from kerneltide.events.losses import REASONS
from kerneltide.fleet.names import short_kernel, short_operator
from kerneltide.reports.page.fleet_views import View
from kerneltide.reports.page.path_strip import path_strip

MAX_EVENTS = 150_000
MAX_DEPTH = 16
MAX_LANES = 256
#: The share of the limit that is set aside for blocks.
_BLOCK_SHARE = 4
#: The share that is divided among the names, so that a search finds some events of each.
_NAME_SHARE = 16
#: Beside the graph's own flags: the event has neighbours that this view leaves out.
_INCOMPLETE = 8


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
    launch = [
        np.where(g.nodes.launch >= 0, g.nodes.launch + first, -1)
        for g, first in zip(graphs, firsts, strict=False)
    ]
    edges = _with_launches(nodes, edges, np.concatenate([np.zeros(0, np.int32), *launch]))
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


def _with_launches(nodes: Nodes, edges: Edges, launch: Array) -> Edges:
    """Join every GPU event to its launch. The simulation needs that only for a launch's first."""
    launch[edges.target[launch[edges.target] == edges.source]] = -1
    events = np.flatnonzero(launch >= 0)
    is_graph = np.zeros(len(nodes), np.bool_)
    is_graph[edges.source[edges.kind == EdgeKind.GRAPH_LAUNCH]] = True
    kind = np.where(is_graph[launch[events]], EdgeKind.GRAPH_LAUNCH, EdgeKind.LAUNCH)
    return Edges.concat([edges, Edges.of(source=launch[events], target=events, kind=kind)])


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
    layout: Layout,
    from_ns: int = 0,
    to_ns: int | None = None,
    max_events: int = MAX_EVENTS,
    find: str = "",
) -> View:
    """Times count from the capture's first event. `find` leaves out all events of other names."""
    nodes = layout.nodes
    start_ns = nodes.start_ns - layout.origin_ns
    end_ns = start_ns + nodes.dur_ns
    span_ns = int(end_ns.max(initial=0))
    to_ns = span_ns if to_ns is None else min(to_ns, span_ns)
    wanted = (end_ns >= from_ns) & (start_ns <= to_ns)
    rows = np.flatnonzero(wanted & _named(nodes, find) if find else wanted)
    merged = rows[:0]
    if len(rows) > max_events:
        rows = _by_importance(layout, rows, max_events // _NAME_SHARE)
        rows, merged = np.split(rows, [max_events - max_events // _BLOCK_SHARE])
    unlinked = np.bincount(nodes.outcome, minlength=len(nodes.strings)).tolist()
    return {
        "span_ns": span_ns,
        "from_ns": from_ns,
        "to_ns": to_ns,
        "total_events": len(nodes),
        "path": path_strip(nodes, layout.edges, layout.origin_ns, from_ns, to_ns),
        "before_capture": dict(zip(nodes.strings, unlinked, strict=True)).get("before_capture", 0),
        **_shown(layout, rows, merged, max_events // _BLOCK_SHARE),
    }


def view_around(layout: Layout, event: int) -> View:
    """One event, by its `id`, with all that is within two edges of it."""
    edges, near = layout.edges, np.arange(len(layout.nodes)) == event
    for _ in range(2):
        touching = near[edges.source] | near[edges.target]
        near[edges.source[touching]] = near[edges.target[touching]] = True
    rows = np.flatnonzero(near)
    rows = rows[np.argsort(rows != event, kind="stable")[:MAX_EVENTS]]
    return _shown(layout, rows, rows[:0], 0)


def _named(nodes: Nodes, text: str) -> Array:
    """Mark the events as `namesLike` in timeline-model.js does."""
    kernels = set(np.unique(nodes.name[nodes.on_gpu]).tolist())
    names = [
        (s, short_kernel(s), shown_kernel(s)) if i in kernels else (s, short_operator(s))
        for i, s in enumerate(nodes.strings)
    ]
    hits = [text in own for own in names]
    if not any(hits):
        hits = [any(text.lower() in name.lower() for name in own) for own in names]
    named: Array = np.array(hits)[nodes.name]
    return named


def _by_importance(layout: Layout, rows: Array, for_names: int) -> Array:
    """The longest of each name, then the longest of all; each followed by its neighbours."""
    rows = rows[np.argsort(-layout.nodes.dur_ns[rows], kind="stable")]
    names = Groups(layout.nodes.name[rows])
    in_name = np.empty(len(rows), np.int64)
    in_name[names.order] = np.arange(len(rows)) - names.starts.repeat(names.counts)
    rows = rows[np.minimum(in_name, max(for_names // len(names), 1)).argsort(kind="stable")]
    place = np.full(len(layout.nodes), len(rows))
    place[rows] = np.arange(len(rows))
    moved, edges = place.copy(), layout.edges
    np.minimum.at(moved, edges.source, place[edges.target])
    # A graph launch would bring along hundreds of kernels.
    single = edges.kind != EdgeKind.GRAPH_LAUNCH
    np.minimum.at(moved, edges.target[single], place[edges.source[single]])
    return rows[moved[rows].argsort(kind="stable")]


def _shown(layout: Layout, rows: Array, merged: Array, max_blocks: int) -> View:
    nodes, edges = layout.nodes, layout.edges
    rows = rows[np.lexsort((nodes.start_ns[rows], layout.depth[rows], layout.lane[rows]))]
    position = np.full(len(nodes), -1)
    position[rows] = np.arange(len(rows))
    source, target = position[edges.source], position[edges.target]
    kept = (source >= 0) & (target >= 0)
    shown = nodes.take(rows).compact()
    flags = np.append(shown.flags, 0)
    flags[np.maximum(source, target)[~kept]] |= _INCOMPLETE
    depths = np.zeros(len(layout.lanes), np.int64)
    np.maximum.at(depths, layout.lane, layout.depth + 1)
    merged_by_name = np.zeros(len(shown.strings), np.int64)
    merged_by_name[shown.name] = np.bincount(nodes.name[merged], minlength=len(nodes.strings))[
        nodes.name[rows]
    ]
    kernels, named = np.unique(shown.name[shown.on_gpu]).tolist(), enumerate(shown.strings)
    return {
        "kinds": [kind.name.lower() for kind in NodeKind],
        "edge_kinds": [kind.name.lower() for kind in EdgeKind],
        "lanes": [
            lane | {"rows": n} for lane, n in zip(layout.lanes, depths.tolist(), strict=True)
        ],
        "strings": shown.strings,
        "short_names": {str(at): short for at, s in named if (short := short_operator(s)) != s}
        | {str(at): short_kernel(shown.strings[at]) for at in kernels},
        "shown_names": {str(at): shown_kernel(shown.strings[at]) for at in kernels},
        "reasons": {
            s: REASONS[s].help for s in shown.text(np.unique(shown.outcome)) if s in REASONS
        },
        "events": _lists(
            id=rows,
            lane=layout.lane[rows],
            depth=layout.depth[rows],
            start_ns=shown.start_ns - layout.origin_ns,
            flags=flags[:-1],
            **{name: getattr(shown, name) for name in ("dur_ns", "kind", "name", "op", "outcome")},
        ),
        "edges": _lists(
            source=source[kept], target=target[kept], kind=edges.kind[kept], flags=edges.flags[kept]
        ),
        "merged_events": len(merged),
        "merged_by_name": merged_by_name.tolist(),
        "blocks": _blocks(layout, merged, max_blocks),
    }


def _lists(**columns: Array) -> View:
    return {name: column.tolist() for name, column in columns.items()}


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
