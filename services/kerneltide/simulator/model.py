"""Builds a window's execution graph: its edges, latencies, anchors and steps."""

from functools import cached_property

import numpy as np

from kerneltide.columns.scans import NEVER, NO_ROWS, covered_rows, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.window import Window
from kerneltide.events.words import Words
from kerneltide.simulator.edges.clock_drift import clock_drift
from kerneltide.simulator.edges.contention import contention_edges, gpu_was_busy
from kerneltide.simulator.edges.hand_offs import hand_off_edges
from kerneltide.simulator.edges.latencies import (
    DEFAULT_GAP_NS,
    DEFAULT_NS,
    expected_latencies,
    fit,
    intolerable,
    usual_ns,
)
from kerneltide.simulator.edges.launch_queue import queue_edges
from kerneltide.simulator.edges.launches import SYNC_ROLES, Launches
from kerneltide.simulator.edges.links import NOTICEABLE_NS, Found, Links
from kerneltide.simulator.edges.stream_waits import stream_wait_edges
from kerneltide.simulator.edges.syncs import sync_edges
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.network import Network, Shape, Timing

#: The longest that a synchronising call takes when it has nothing to wait for.
_IDLE_SYNC_NS = 4 * NOTICEABLE_NS
#: Waits for room on a busy GPU are left out if the replay stays this close without them.
_CONTENTION_ERROR = 0.02


class Model:
    """Host points come first, then GPU points. Times count from the window's t0.

    Measured times decide which edges exist and what each kind's latency is. A replay then sees
    only `timing`, and the recorded times of the points in `shape.held`.
    """

    def __init__(self, window: Window) -> None:
        self.window = window
        threads = self.threads = Threads(window, clock_drift(window))
        streams = self.streams = Streams(window, threads.points)
        self.measured_ns = _interleaved(threads.time_ns, streams.start_ns, streams.end_ns)
        # As a view it takes no memory of its own.
        threads.time_ns = self.measured_ns[: threads.points]
        self.launches = Launches(threads, streams)
        gap_ns = self._usual_gap()
        self._queued: list[tuple[Array, int]] = []
        links = Links.join(self._find_edges(gap_ns))
        order = point_order(self.launches, links)
        forward = order[links.source] < order[links.target]
        #: Every edge but thread order.
        self.links = links = links if forward.all() else links.take(where(forward))
        #: The rows of `links` that lead from a GPU to the host.
        self.returns = where((links.target < threads.points) & (links.source >= threads.points))
        in_lane = links.kind == int(EdgeKind.STREAM)
        #: The rows of `links` that are the network's edges; stream order is in its steps.
        self.crossing = where(~in_lane)
        unexplained = self._judge_waits(self._fit(gap_ns))
        self.timing = self._timing(where(in_lane))
        self._anchor(unexplained, order)

    def _usual_gap(self) -> int:
        streams, launches = self.streams, self.launches
        queued = ~streams.first & ~streams.overlaps
        ready_ns = launches.issue_ns + launches.latency_ns
        queued[launches.linked] &= ready_ns < streams.free_ns[launches.linked]
        gaps_ns = streams.start_ns[queued] - streams.free_ns[queued]
        return usual_ns(gaps_ns, DEFAULT_GAP_NS)

    def _find_edges(self, gap_ns: int) -> list[Found]:
        launches, streams = self.launches, self.streams
        found = [launches.launch_edges(), launches.stream_edges(), *sync_edges(launches)]
        if len(launches.blocking):
            found.append(launches.copy_edges())
        if len(streams.lane_firsts) > 1:
            waits, ready_ns = stream_wait_edges(launches, gap_ns)
            found += [waits, contention_edges(launches, ready_ns)]
        for edges, calls, cost_ns in queue_edges(launches):
            found.append(edges)
            self._queued.append((calls, cost_ns))
        return [*found, *hand_off_edges(launches)]

    def _fit(self, gap_ns: int) -> Array:
        """Set the latencies, and return by point the wait that its binding edge leaves over."""
        threads, links, launches = self.threads, self.links, self.launches
        call_ns = np.full(len(links.target), -NEVER)
        syncs = self.returns[links.kind[self.returns] != int(EdgeKind.BLOCKING_COPY)]
        # A call that does work after its wait has waited only if there is time left over.
        call_ns[syncs] = threads.events.dur_ns[threads.row_of(links.target[syncs])]
        call_ns[syncs] -= links.think_ns[syncs] + DEFAULT_NS * (links.think_ns[syncs] > 0)
        expected = expected_latencies(launches.latency_ns, gap_ns, launches.skew_ns)
        self.latency_ns, binding, excess_ns = fit(links, self.measured_ns, call_ns, expected)
        #: By point: the edge that let it go in the recording, or -1.
        self.binding = np.full(len(self.measured_ns), -1, np.int32)
        by_point_ns, targets = np.zeros(len(self.measured_ns), np.int64), links.target[binding]
        self.binding[targets], by_point_ns[targets] = binding, excess_ns
        return by_point_ns

    def _judge_waits(self, excess_ns: Array) -> Array:
        """Find the calls that were blocked; return the points whose wait has no explanation."""
        threads, streams, links = self.threads, self.streams, self.links
        judged = streams.start_point(np.arange(streams.count))
        #: By GPU event: how much later it started than its binding edge allowed.
        self.excess_ns = excess_ns[judged]
        self._sync_ns = DEFAULT_NS
        if len(syncs := np.concatenate([threads.waits(role) for role in SYNC_ROLES])):
            idle = syncs[self.binding[threads.end_point[syncs]] < 0]
            idle_ns = threads.events.dur_ns[idle]
            self._sync_ns = usual_ns(idle_ns, DEFAULT_NS, _IDLE_SYNC_NS)
            excess_ns[threads.end_point[idle]] = idle_ns * (idle_ns > _IDLE_SYNC_NS)
            judged = np.concatenate([threads.end_point[syncs], judged])
        span_ns = int((streams.to_ns - streams.from_ns).min())
        unexplained: Array = judged[intolerable(excess_ns[judged], span_ns)]
        waits = self.returns[links.kind[self.returns] != int(EdgeKind.LAUNCH_QUEUE)]
        ends = links.target[waits][self.binding[links.target[waits]] == waits]
        stalled = unexplained[unexplained < threads.points]
        #: Rows of the calls whose time was spent waiting for a GPU, a full queue apart.
        self.blocked = threads.row_of(np.concatenate([ends, stalled]))
        return unexplained

    def _timing(self, in_lane: Array) -> Timing:
        threads, streams, links = self.threads, self.streams, self.links
        delay_ns = self.latency_ns[links.latency] + links.think_ns
        step_ns = np.empty_like(self.measured_ns)
        host_ns = _lane_steps(threads.time_ns, threads.lane_firsts, step_ns[: threads.points])
        #: What a step holds of the time before t0, which is another window's and never changes.
        self.past_ns: Array | int = 0
        if threads.own_rows.start:
            before_ns = np.minimum(threads.time_ns, 0)
            self.past_ns = _lane_steps(before_ns, threads.lane_firsts, np.empty_like(before_ns))
            host_ns -= self.past_ns
        for calls, cost_ns in [(self.blocked, self._sync_ns), *self._queued]:
            if len(calls):
                ends = threads.end_point[calls]
                host_ns[covered_rows(threads.start_point[calls] + 1, ends + 1)] = 0
                own_ns = threads.end_ns[calls] - np.maximum(threads.start_ns[calls], 0)
                host_ns[ends] = np.minimum(own_ns, cost_ns)
        # What a call does after its wait, it also does when there is nothing to wait for.
        waits = self.returns[self.binding[links.target[self.returns]] == self.returns]
        host_ns[links.target[waits]] += links.think_ns[waits]
        host_ns[links.target[links.kind == int(EdgeKind.HAND_OFF)]] = 0
        host_ns += self.past_ns
        step_ns[threads.points :: 2] = 0
        step_ns[threads.points + 1 :: 2] = streams.end_ns - streams.start_ns
        step_ns[links.target[in_lane]] = np.maximum(delay_ns[in_lane], 0)
        return Timing(step_ns, delay_ns[self.crossing])

    def _anchor(self, unexplained: Array, order: Array) -> None:
        """A wait while other streams kept the GPU busy has a cause, though not one that an edge
        can stand for. An anchor there would hide every saving before it, so first do without.
        """
        streams = self.streams
        crowded = np.zeros(len(unexplained), np.bool_)
        if len(streams.lane_firsts) > 1 and len(unexplained):
            on_gpu = unexplained >= self.threads.points
            events = streams.event_of(unexplained[on_gpu])
            crowded[on_gpu] = gpu_was_busy(streams, events, self.excess_ns[events])
        self._solve(unexplained[~crowded], order)
        if crowded.any():
            from_ns, to_ns = streams.spans_at(self.baseline.time_ns)
            span_ns = streams.to_ns - streams.from_ns
            if (abs(to_ns - from_ns - span_ns) > _CONTENTION_ERROR * span_ns).any():
                self._solve(unexplained, order)

    def _solve(self, anchors: Array, order: Array) -> None:
        threads, streams = self.threads, self.streams
        firsts = np.concatenate([threads.lane_firsts, streams.start_point(streams.lane_firsts)])
        held = np.concatenate([firsts[self.binding[firsts] < 0], anchors])
        source, target = self.links.source[self.crossing], self.links.target[self.crossing]
        points = len(self.measured_ns)
        self.shape = Shape(points, firsts, source, target, held, self.measured_ns[held], target)
        self.network = Network(self.shape, order)
        self.baseline = self.network.solve(self.timing)

    @cached_property
    def words(self) -> Words:
        return Words(self.window)

    @cached_property
    def anchors(self) -> tuple[Array, Array]:
        """The window's own GPU events and host rows that are held at their recorded times.

        The thread that starts first is the replay's origin, and one that launches nothing has
        no part in it, so neither counts.
        """
        threads, held = self.threads, self.shape.held
        events = self.streams.event_of(held[held >= threads.points])
        points, rows = held[held < threads.points], NO_ROWS
        if len(points) > 1 and len(self.launches.point):
            launching = np.zeros(len(threads.lane_firsts), np.bool_)
            launching[threads.lane(self.launches.point)] = True
            origin_ns = max(int(threads.time_ns[threads.lane_firsts[launching]].min()), 0)
            counted = launching[threads.lane(points)] & (threads.time_ns[points] > origin_ns)
            rows = np.unique(threads.row_of(points[counted]))
        return events[self.streams.row[events] >= 0], rows


def point_order(launches: Launches, links: Links) -> Array:
    """Rank the points: a GPU event comes straight after the host point that issued it.

    Work can only wait for work that was issued earlier, so edges that run against this order
    are mistakes, and without them there is no cycle, whatever the GPU's clock says.
    """
    threads, streams, after = launches.threads, launches.streams, launches.issued
    if (links.kind == int(EdgeKind.CONTENTION)).any():
        # Later work can be in the way, though, so go by when each event ran.
        ran_ns = streams.start_ns - launches.tolerance_ns - NOTICEABLE_NS
        after = np.maximum(after, threads.rank_at(ran_ns))
    room = 2 * streams.count + 1
    starts = after * room + 2 * streams.rank + 1
    order = _interleaved(threads.rank, starts, starts + 1)
    order[: threads.points] *= room
    return order


def _lane_steps(time_ns: Array, lane_firsts: Array, out: Array) -> Array:
    """The time since the point before, on the same lane."""
    np.subtract(time_ns[1:], time_ns[:-1], out=out[1:])
    out[lane_firsts] = 0
    return out


def _interleaved(host: Array, starts: Array, ends: Array) -> Array:
    """Lay out one value for each point."""
    values = np.empty(len(host) + 2 * len(ends), np.int64)
    values[: len(host)] = host
    values[len(host) :: 2], values[len(host) + 1 :: 2] = starts, ends
    return values
