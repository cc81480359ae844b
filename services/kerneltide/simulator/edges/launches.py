"""When each GPU event was handed to its stream, and the edges that follow from that.

We assume that a stream runs its events in order, and that a call hands over its work as it returns,
unless the work began well before that. The delay from a launch to its event on a free stream gives
the launch latency, and shows whether the GPU's clock is offset from the host's.
"""

from functools import cached_property

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NO_ROWS, quantile, run_starts, running_max, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.raw import GpuKind
from kerneltide.events.vendors import PAGEABLE_COPY, Role, Work
from kerneltide.simulator.edges.latencies import DEFAULT_GAP_NS, DEFAULT_NS, usual_ns
from kerneltide.simulator.edges.links import (
    CLOCK_TOLERANCE_NS,
    NOTICEABLE_NS,
    PAUSE_NS,
    Found,
    Latency,
)
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads

#: Calls that do nothing but wait.
SYNC_ROLES = (Role.STREAM_SYNC, Role.EVENT_SYNC, Role.DEVICE_SYNC)


class Launches:
    """Columns are by position in `linked`, but for `issued` and `before_capture`: by event."""

    def __init__(self, threads: Threads, streams: Streams) -> None:
        self.threads, self.streams = threads, streams
        self.linked = where(streams.launch >= 0)
        self.call = streams.launch[self.linked]
        self.role = threads.events.role[self.call]
        self.call_start_ns = threads.start_ns[self.call]
        self.call_end_ns = threads.end_ns[self.call]
        self.in_window = (self.call >= threads.own_rows.start) & (self.call < threads.own_rows.stop)
        #: The first of a call's events on its stream; the rest follow that one.
        self.leads = run_starts(streams.launch, streams.lane)[self.linked]
        self._start_ns = streams.start_ns[self.linked]
        self._stream_was_idle = self._start_ns - NOTICEABLE_NS > streams.free_ns[self.linked]
        self.latency_ns = self._usual_latency()
        #: How far the GPU's clock is ahead, where it is plainly off.
        self.skew_ns = self._skew() if abs(self.latency_ns) > NOTICEABLE_NS else 0
        #: How long after a wait's end the work that it waited for may seem to end.
        self.tolerance_ns = CLOCK_TOLERANCE_NS + (
            self.skew_ns or min(max(self.latency_ns, 0), NOTICEABLE_NS)
        )
        self.blocking = self._blocking_copies()
        self._set_issue_points()
        #: The rank of the host point by which an event was issued. It rises along a stream.
        self.issued = self._issue_ranks()
        self.gap_ns = self._usual_gap()

    def _usual_latency(self) -> int:
        """From a call's return to its event's start on a free stream, clock skew included.

        No event starts sooner than that, so the quickest ones show where to look.
        """
        lag_ns = self._start_ns - self.call_end_ns
        brief = self.leads & (self.call_end_ns - self.call_start_ns <= NOTICEABLE_NS)
        near = brief & (abs(lag_ns) <= NOTICEABLE_NS)
        idle = self._start_ns - PAUSE_NS > self.streams.free_ns[self.linked]
        if brief.any() and abs(least_ns := int(lag_ns[brief].min())) > NOTICEABLE_NS:
            quickest = lag_ns[brief & idle & (lag_ns <= least_ns + NOTICEABLE_NS)]
            # A lone late start may have waited for anything, but an early one has no excuse.
            if len(quickest) + (least_ns < 0) > max((near & idle).sum(), least_ns > 0):
                usual = quantile(quickest, 0.5) if len(quickest) else least_ns
                return min(usual, int((self._start_ns - self.call_start_ns).min()) + NOTICEABLE_NS)
        free = idle | (self.call_start_ns > self.streams.free_ns[self.linked])
        return usual_ns(lag_ns[near & free], DEFAULT_NS)

    def _usual_gap(self) -> int:
        """Between two events on a stream, where the second was queued before the first ended."""
        streams = self.streams
        queued = ~streams.first & ~streams.overlaps
        queued[self.linked] &= self.issue_ns + self.latency_ns < streams.free_ns[self.linked]
        return usual_ns(streams.start_ns[queued] - streams.free_ns[queued], DEFAULT_GAP_NS)

    def _skew(self) -> int:
        """Slow launches look like a GPU clock that is ahead, but only with such a clock do waits
        seem to return before their work has ended.
        """
        threads = self.threads
        waits = np.concatenate([threads.waits(role) for role in (*SYNC_ROLES, Role.BLOCKING_COPY)])
        by_call = self.call.argsort(kind="stable")
        place = self.call[by_call].searchsorted(waits, "right") - 1
        early_ns = self.streams.end_ns[self.linked[by_call[place]]] - threads.end_ns[waits]
        early_ns = early_ns[(place >= 0) & (early_ns > -NOTICEABLE_NS)]
        early_ns = early_ns[early_ns < self.latency_ns + CLOCK_TOLERANCE_NS]
        if self.latency_ns < 0 or not len(early_ns):
            return self.latency_ns
        return max(int(early_ns.max()) + DEFAULT_NS, 0)

    def _blocking_copies(self) -> Array:
        """Positions of the copies that their calls waited for."""
        streams = self.streams
        copies = where(streams.work[self.linked] == int(Work.MEMCPY))
        if not len(copies):
            return NO_ROWS
        events, role, end_ns = self.linked[copies], self.role[copies], self.call_end_ns[copies]
        names = streams.name[events]
        pageable = np.zeros(len(streams.events.strings), np.bool_)
        for name in where(np.bincount(names) > 0).tolist():
            pageable[name] = PAGEABLE_COPY.search(streams.events.strings[name]) is not None
        slow = end_ns - self.call_start_ns[copies] > NOTICEABLE_NS
        may_block = (role == int(Role.BLOCKING_COPY)) | (
            (role == int(Role.COPY)) & (slow | pageable[names])
        )
        began = streams.start_ns[events] < end_ns + (self.skew_ns + self.latency_ns) // 2
        ended = streams.end_ns[events] <= end_ns + self.skew_ns + NOTICEABLE_NS
        waited: Array = copies[may_block & began & ended]
        return waited

    def _set_issue_points(self) -> None:
        began_ns = self._start_ns - self.latency_ns
        self.early = self.leads & (began_ns < self.call_end_ns - NOTICEABLE_NS)
        self.early[self.blocking] = True
        if not self.leads.all():
            self.early = self.early[np.maximum.accumulate(self.leads * np.arange(len(self.leads)))]
        #: Host time within the call before it issued the work.
        self.staging_ns = np.zeros(len(self.linked), np.int64)
        self.point = self.threads.end_point[self.call]
        early = where(self.early)
        if len(early):
            self.point[early] = self.threads.start_point[self.call[early]]
            spent_ns = np.minimum(began_ns, self.call_end_ns)[early] - self.call_start_ns[early]
            staged = (self._stream_was_idle & self.leads)[early] & (spent_ns > NOTICEABLE_NS)
            self.staging_ns[early] = spent_ns * staged
        self.issue_ns = self.threads.time_ns[self.point] + self.staging_ns

    @cached_property
    def before_capture(self) -> Array:
        gpu = self.streams.events
        code = gpu.strings.index("before_capture") if "before_capture" in gpu.strings else -1
        marked: Array = self.streams.column(gpu.outcome, 0) == code
        return marked

    def _issue_ranks(self) -> Array:
        streams, threads = self.streams, self.threads
        issued = np.full(streams.count, -1)
        issued[self.linked] = threads.rank[self.point]
        if len(self.linked) < len(streams.events):
            # An event whose launch is lost was issued before it ran, and before the next was.
            lost = where((streams.launch < 0) & (streams.row >= 0) & ~self.before_capture)
            issued[lost] = threads.rank_at(streams.start_ns[lost])
            from_end = streams.count - 1 - streams.lane_lasts[::-1]
            issued[lost] = -running_max(-issued[::-1], from_end)[::-1][lost]
        return running_max(issued, streams.lane_firsts)

    def last_issued(self, lanes: Array, rank: Array) -> Array:
        """Each lane's last event issued by the rank; before the lane's first if none was."""
        wanted: Array = lanes * (self.threads.points + 2) + rank
        return self._issue_keys.searchsorted(wanted, "right") - 1

    @cached_property
    def _issue_keys(self) -> Array:
        keys: Array = self.streams.lane * (self.threads.points + 2) + self.issued
        return keys

    def neighbour(self, calls: Array, *, after: bool, among: Array | None = None) -> Array:
        """The event that each call's thread launched next, or last; -1 if there is none."""
        chosen = np.arange(len(self.linked)) if among is None else where(among[self.linked])
        chosen = chosen[self.point[chosen].argsort(kind="stable")]
        points, at = self.point[chosen], self.threads.start_point[calls]
        place = points.searchsorted(at) - (0 if after else 1)
        place[place == len(points)] = -1
        same_thread = lookup(self.threads.lane(points), place, -1) == self.threads.lane(at)
        return lookup(self.linked[chosen], np.where(same_thread, place, -1), -1)

    def launch_edges(self) -> Found:
        chosen = where(self.leads & self.in_window)
        graph = self.role[chosen] == int(Role.GRAPH_LAUNCH)
        plain = np.where(self.early[chosen], int(Latency.COPY_LAUNCH), int(Latency.LAUNCH))
        return Found(
            self.point[chosen],
            self.streams.start_point(self.linked[chosen]),
            np.where(graph, int(EdgeKind.GRAPH_LAUNCH), int(EdgeKind.LAUNCH)),
            np.where(graph, int(Latency.GRAPH_LAUNCH), plain),
            think_ns=self.staging_ns[chosen],
        )

    def stream_edges(self) -> Found:
        streams = self.streams
        is_kernel = streams.column(streams.events.kind, 0) == int(GpuKind.KERNEL)
        latency = np.where(
            is_kernel & shifted(is_kernel, False), int(Latency.KERNEL_GAP), int(Latency.COPY_GAP)
        )
        in_graph = (self.role == int(Role.GRAPH_LAUNCH)) & ~self.leads
        latency[self.linked[in_graph]] = Latency.GRAPH_GAP
        latency[streams.overlaps | (streams.row < 0)] = Latency.NONE
        events = where(~streams.first)
        starts = streams.start_point(events)
        return Found(starts - 1, starts, EdgeKind.STREAM, latency[events])

    def copy_edges(self) -> Found:
        end_ns = self.call_end_ns[self.blocking]
        chosen = self.blocking[(end_ns > 0) & (end_ns <= self.threads.horizon_ns)]
        events = self.linked[chosen]
        after_ns = self.call_end_ns[chosen] - self.streams.end_ns[events] + self.skew_ns
        last = np.ones(len(chosen), np.bool_)
        last[:-1] = self.call[chosen[1:]] != self.call[chosen[:-1]]
        return Found(
            self.streams.end_point(events),
            self.threads.end_point[self.call[chosen]],
            EdgeKind.BLOCKING_COPY,
            Latency.COPY_RETURN,
            inferred=self.role[chosen] != int(Role.BLOCKING_COPY),
            think_ns=np.where(last & (after_ns > NOTICEABLE_NS), after_ns - DEFAULT_NS, 0),
        )
