"""The strip above a timeline: what the critical path is doing where it is not GPU work."""

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.graph import Edges, Flag, NodeKind, Nodes
from kerneltide.reports.page.fleet_views import View

#: Of each kind, the longest are sent. Several of the rest would fit in one pixel.
_MAX_STRETCHES = 10_000


def path_strip(nodes: Nodes, edges: Edges, origin_ns: int, from_ns: int, to_ns: int) -> View | None:
    """The path's extent, and its launch latency and unexplained waits. The rest is the host's."""
    start_ns = nodes.start_ns - origin_ns
    end_ns, on_gpu = start_ns + nodes.dur_ns, nodes.on_gpu
    on_path = (nodes.flags & int(Flag.CRITICAL) != 0) & (nodes.kind > NodeKind.CALL)
    if not (on_path & on_gpu).any():
        return None
    # The path covers the GPU's whole span, even if the host holds it until the last kernel.
    first_ns, last_ns = int(start_ns[on_gpu].min()), int(end_ns[on_path & on_gpu].max())

    def stretches(since_ns: Array, until_ns: Array) -> View:
        since_ns = np.maximum(since_ns, first_ns)
        rows = np.flatnonzero((until_ns > np.maximum(since_ns, from_ns)) & (since_ns < to_ns))
        rows = np.sort(rows[(since_ns - until_ns)[rows].argsort(kind="stable")[:_MAX_STRETCHES]])
        return {"start_ns": since_ns[rows].tolist(), "dur_ns": (until_ns - since_ns)[rows].tolist()}

    is_anchor = nodes.flags & int(Flag.ANCHORED) != 0
    into_gpu = edges.take(
        (edges.flags & int(Flag.CRITICAL) != 0) & (on_gpu & ~is_anchor)[edges.target]
    )
    # An anchor holds back a GPU event's start or a call's return, from the path's step before.
    anchors = np.flatnonzero(on_path & is_anchor)
    held_ns = np.where(on_gpu[anchors], start_ns[anchors], end_ns[anchors])
    ends_ns = np.append(first_ns, np.sort(end_ns[on_path]))
    free_ns = ends_ns[ends_ns[1:].searchsorted(held_ns + on_gpu[anchors])]
    free_ns = np.where(on_gpu[anchors], free_ns, np.maximum(free_ns, start_ns[anchors]))
    return {
        "from_ns": first_ns,
        "to_ns": last_ns,
        "launch": stretches(end_ns[into_gpu.source], start_ns[into_gpu.target]),
        "unexplained": stretches(free_ns, held_ns),
    }
