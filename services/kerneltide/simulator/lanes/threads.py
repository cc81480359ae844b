"""The host as lanes: a point for each start and end of a host event, thread by thread."""

from functools import cached_property

import numpy as np

from kerneltide.columns.scans import NEVER, NO_ROWS, order_by_code, run_starts, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import Role
from kerneltide.events.window import Window


class Threads:
    """Times count from the window's t0, at the rate of the GPU's clock if that has a `drift`.

    The step *before* a point belongs to that point.
    """

    def __init__(self, window: Window, drift: float = 0.0) -> None:
        self.window, self._drift = window, drift
        host = self.events = window.host
        self.start_ns = host.start_ns - window.t0_ns
        self.end_ns = self.start_ns + host.dur_ns
        width_ns = window.t1_ns - window.t0_ns
        self.own_rows = window.own_rows
        if drift:
            self.start_ns += np.floor(self.start_ns * drift).astype(np.int64)
            self.end_ns += np.floor(self.end_ns * drift).astype(np.int64)
            width_ns += int(width_ns * drift)
        #: What ends after this may have waited for work of a later window.
        self.horizon_ns = -NEVER if window.last else width_ns
        self.points = 2 * len(host)
        rank, self._bound, self.time_ns, self.lane_firsts = self._sorted_bounds()
        #: Each point's place in time over all threads. It orders the whole graph, since the
        #: host's clock, unlike a GPU's, cannot disagree with itself.
        self.rank = rank
        point = np.empty(self.points, np.int64)
        point[self._bound] = np.arange(self.points)
        self.start_point, self.end_point = point[0::2], point[1::2]
        #: Rows that record module loading or the profiler's own work.
        self.overhead = where(host.kind == int(CpuKind.OVERHEAD))
        self._apis = where(host.role != int(Role.OTHER))
        self._roles = host.role[self._apis]
        self._present = set(where(np.bincount(self._roles) > 0).tolist())

    def _sorted_bounds(self) -> tuple[Array, Array, Array, Array]:
        """Return by point its rank, its bound and its time; and each lane's first point.

        A row's start is the bound 2 * row, and its end the next.
        """
        times_ns = np.empty(self.points, np.int64)
        times_ns[0::2], times_ns[1::2] = self.start_ns, self.end_ns
        order, times_ns = _time_order(times_ns)
        thread = self.events.thread
        if not np.count_nonzero(thread != thread[:1]):
            return np.arange(self.points), order, times_ns, np.zeros(min(self.points, 1), np.intp)
        thread = thread.take(order >> 1)
        rank = order_by_code(thread, len(self.events.strings))
        return rank, order[rank], times_ns[rank], where(run_starts(thread[rank]))

    def recorded_ns(self, time_ns: Array) -> Array:
        """Turn times back into those of the host's events."""
        if self._drift:
            time_ns = time_ns - np.floor(time_ns * (self._drift / (1 + self._drift))).astype(
                np.int64
            )
        return time_ns + self.window.t0_ns

    def calls(self, role: Role) -> Array:
        """Rows of the calls in one role, in time order."""
        return self._apis[self._roles == int(role)] if role in self._present else NO_ROWS

    def waits(self, role: Role) -> Array:
        """The calls in one role that return within the window."""
        rows = self.calls(role)
        if not len(rows):
            return rows
        end_ns = self.end_ns[rows]
        return rows[(end_ns > 0) & (end_ns <= self.horizon_ns)]

    def start_rank(self, rows: Array) -> Array:
        return self.rank[self.start_point[rows]]

    def lane(self, points: Array) -> Array:
        return self.lane_firsts.searchsorted(points, "right") - 1

    def rank_at(self, time_ns: Array) -> Array:
        """The rank of the last point before each time, or -1."""
        return np.sort(self.time_ns, kind="stable").searchsorted(time_ns) - 1

    def row_of(self, points: Array | slice) -> Array:
        return self._bound[points] >> 1

    def lane_points(self, lane: int) -> slice:
        firsts = self.lane_firsts
        return slice(firsts[lane], firsts[lane + 1] if lane + 1 < len(firsts) else self.points)

    @cached_property
    def parent(self) -> Array:
        """Of two spans around a row, the later is the inner."""
        return np.maximum(self.events.op, self.events.annotation)

    @cached_property
    def owner(self) -> Array:
        """The innermost row that is open during each point's step, or -1."""
        after = np.empty(self.points, np.int32)
        after[0::2], after[1::2] = np.arange(len(self.events), dtype=np.int32), self.parent
        owner = shifted(after.take(self._bound), -1)
        owner[self.lane_firsts] = -1
        # A row of no length may lie at the very end of its parent.
        since_ns = self.time_ns[:-1]
        stale = where((self.time_ns[1:] > since_ns) & (self.end_ns.take(owner[1:]) <= since_ns)) + 1
        stale = stale[owner[stale] >= 0]
        while len(stale):
            outer = owner[stale] = self.parent[owner[stale]]
            stale = stale[(outer >= 0) & (self.end_ns[outer] <= since_ns[stale - 1])]
        return owner

    @cached_property
    def op_name(self) -> Array:
        """By row: its own name if it is an operator, else its operator's. Row -1 has none."""
        return self._innermost(CpuKind.OP, self.events.op, self.events.name)

    @cached_property
    def annotation_name(self) -> Array:
        """Likewise for annotations. A step has none: its number would set it apart."""
        host = self.events
        names = host.name * (host.step != np.arange(len(host), dtype=np.int32))
        return self._innermost(CpuKind.ANNOTATION, host.annotation, names)

    def scope_name(self, rows: Array) -> Array:
        """Each row's `op_name` or, outside every operator, its `annotation_name`."""
        names = self.op_name.take(rows)
        outside = where(names == 0)
        names[outside] = self.annotation_name.take(rows[outside])
        return names

    def _innermost(self, kind: CpuKind, enclosing: Array, names: Array) -> Array:
        result = np.zeros(len(names) + 1, np.int32)
        result[:-1] = names
        outer = result.take(enclosing)
        # `np.where` branches on each row, and takes several times as long.
        result[:-1] = outer + (names - outer) * (self.events.kind == int(kind))
        return result


def _time_order(times_ns: Array) -> tuple[Array, Array]:
    """Sort alternating starts and ends; return their order and their times. At one instant, rows
    end from the inside out, and only then do others start.
    """
    order = times_ns.argsort(kind="stable")
    sorted_ns = times_ns[order]
    first = run_starts(sorted_ns)
    alone = first.copy()
    alone[:-1] &= first[1:]
    tied = where(~alone)
    if len(tied):
        bounds = order[tied]
        closes = sorted_ns[tied] > times_ns[bounds & ~1]
        keys = first[tied].cumsum() * 2 * len(order) + np.where(closes, -bounds, bounds)
        order[tied] = bounds[keys.argsort(kind="stable")]
    return order, sorted_ns
