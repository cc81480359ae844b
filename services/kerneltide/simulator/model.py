"""Builds a window's execution graph: its edges, latencies, anchors and steps."""

import numpy as np

from kerneltide.events.graph import EdgeKind
from kerneltide.events.table import Array
from kerneltide.events.window import Window
from kerneltide.simulator.hand_offs import hand_off_edges
from kerneltide.simulator.latencies import (
    DEFAULT_NS,
    expected_latencies,
    fit,
    intolerable,
    usual_ns,
)
from kerneltide.simulator.launch_queue import queue_edges
from kerneltide.simulator.launches import Launches
from kerneltide.simulator.links import NOTICEABLE_NS, Found, Links
from kerneltide.simulator.network import Network, Shape, Timing
from kerneltide.simulator.scans import NEVER, NO_ROWS, expand_ranges, shifted, where
from kerneltide.simulator.stream_waits import stream_wait_edges
from kerneltide.simulator.streams import Streams
from kerneltide.simulator.syncs import SYNC_ROLES, sync_edges
from kerneltide.simulator.threads import Threads


class Model:
    """Host points come first, then GPU points. Times count from the window's t0.

    Measured times decide which edges exist and what each kind's latency is. A replay then sees
    only `timing`, and the recorded times of the points in `shape.held`.
    """

    def __init__(self, window: Window) -> None:
        self.window = window
        threads = self.threads = Threads(window)
        streams = self.streams = Streams(window, threads.points)
        self.launches = Launches(threads, streams)
        self.measured_ns = _interleaved(threads.time_ns, streams.start_ns, streams.end_ns)
        order = self._order()
        gap_ns = self._usual_gap()
        self._queued: list[tuple[Array, int]] = []
        links = Links.join(self._find_edges(gap_ns))
        forward = order[links.source] < order[links.target]
        #: Every edge but thread order.
        self.links = links if forward.all() else links.take(where(forward))
        self._fit(gap_ns)
        in_lane = self.links.kind == int(EdgeKind.STREAM)
        #: The rows of `links` that are the network's edges; stream order is in its steps.
        self.crossing = where(~in_lane)
        self.timing = self._timing(where(in_lane))
        self.shape = self._shape()
        self.network = Network(self.shape, order)

    def _order(self) -> Array:
        """Rank the points: a GPU event comes straight after the host point that issued it.

        Work can only wait for work that was issued earlier, so edges that run against this order
        are mistakes, and without them there is no cycle, whatever the GPU's clock says.
        """
        room = 2 * self.streams.count + 1
        starts = self.launches.issued * room + 2 * self.streams.rank + 1
        return _interleaved(self.threads.rank * room, starts, starts + 1)

    def _usual_gap(self) -> int:
        streams, launches = self.streams, self.launches
        queued = ~streams.first & ~streams.overlaps
        ready_ns = launches.issue_ns + launches.latency_ns
        queued[launches.linked] &= ready_ns < streams.free_ns[launches.linked]
        gaps_ns = streams.start_ns[queued] - streams.free_ns[queued]
        return usual_ns(gaps_ns, min(max(launches.latency_ns, 0), DEFAULT_NS), NOTICEABLE_NS)

    def _find_edges(self, gap_ns: int) -> list[Found]:
        launches = self.launches
        found = [launches.launch_edges(), launches.stream_edges()]
        if len(launches.blocking):
            found.append(launches.copy_edges())
        found += [*sync_edges(launches), *stream_wait_edges(launches, gap_ns)]
        for edges, calls, cost_ns in queue_edges(launches):
            found.append(edges)
            self._queued.append((calls, cost_ns))
        return [*found, *hand_off_edges(launches)]

    def _fit(self, gap_ns: int) -> None:
        threads, links, launches = self.threads, self.links, self.launches
        returns = where((links.target < threads.points) & (links.source >= threads.points))
        call_ns = np.full(len(links.target), -NEVER)
        call_ns[returns] = threads.events.dur_ns[threads.row_of(links.target[returns])]
        # A call that does work after its wait has waited only if there is time left over.
        call_ns[returns] -= links.think_ns[returns] + 1
        call_ns[links.kind == int(EdgeKind.BLOCKING_COPY)] = -NEVER
        expected = expected_latencies(launches.latency_ns, gap_ns, launches.skew_ns)
        self.latency_ns, binding, excess_ns = fit(links, self.measured_ns, call_ns, expected)
        #: By point: the edge that let it go in the recording, or -1; and its wait beyond that.
        self.binding = np.full(len(self.measured_ns), -1)
        self.excess_ns = np.zeros(len(self.measured_ns), np.int64)
        self.binding[links.target[binding]] = binding
        self.excess_ns[links.target[binding]] = excess_ns
        syncs = np.concatenate([threads.waits(role) for role in SYNC_ROLES])
        idle = syncs[self.binding[threads.end_point[syncs]] < 0]
        self._sync_ns = usual_ns(threads.events.dur_ns[idle], DEFAULT_NS, 4 * NOTICEABLE_NS)
        self.excess_ns[threads.end_point[idle]] = threads.events.dur_ns[idle] - self._sync_ns
        judged = np.concatenate(
            [threads.end_point[syncs], self.streams.start_point(np.arange(self.streams.count))]
        )
        span_ns = int((self.streams.to_ns - self.streams.from_ns).min())
        self._unexplained = judged[intolerable(self.excess_ns[judged], span_ns)]
        bound = binding[(links.kind[binding] != int(EdgeKind.LAUNCH_QUEUE))]
        bound = bound[
            (links.target[bound] < threads.points) & (links.source[bound] >= threads.points)
        ]
        stalled = self._unexplained[self._unexplained < threads.points]
        #: Rows of the calls whose time was spent waiting for a GPU, a full queue apart.
        self.blocked = threads.row_of(np.concatenate([links.target[bound], stalled]))

    def _timing(self, in_lane: Array) -> Timing:
        threads, streams, links = self.threads, self.streams, self.links
        delay_ns = self.latency_ns[links.latency] + links.think_ns
        since_ns = shifted(threads.time_ns, 0)
        since_ns[threads.lane_firsts] = threads.time_ns[threads.lane_firsts]
        #: What a step holds of the time before t0, which is another window's and never changes.
        self.past_ns = np.minimum(threads.time_ns, 0) - np.minimum(since_ns, 0)
        host_ns = threads.time_ns - since_ns - self.past_ns
        for calls, cost_ns in [(self.blocked, self._sync_ns), *self._queued]:
            if len(calls):
                ends = threads.end_point[calls]
                host_ns[expand_ranges(threads.start_point[calls] + 1, ends + 1)[0]] = 0
                own_ns = threads.end_ns[calls] - np.maximum(threads.start_ns[calls], 0)
                host_ns[ends] = np.minimum(own_ns, cost_ns)
        host_ns[links.target[links.kind == int(EdgeKind.HAND_OFF)]] = 0
        step_ns = _interleaved(host_ns + self.past_ns, 0, streams.end_ns - streams.start_ns)
        step_ns[links.target[in_lane]] = np.maximum(delay_ns[in_lane], 0)
        return Timing(step_ns, delay_ns[self.crossing])

    def _shape(self) -> Shape:
        threads, streams = self.threads, self.streams
        firsts = np.concatenate([threads.lane_firsts, streams.start_point(streams.lane_firsts)])
        held = np.concatenate([firsts[self.binding[firsts] < 0], self._unexplained])
        source, target = self.links.source[self.crossing], self.links.target[self.crossing]
        points = len(self.measured_ns)
        return Shape(points, firsts, source, target, held, self.measured_ns[held], target)

    def anchors(self) -> tuple[Array, Array]:
        """The window's own GPU events and host rows that are held at their recorded times.

        The thread that starts first is the replay's origin, and one that launches nothing has
        no part in it, so neither counts.
        """
        threads, held = self.threads, self.shape.held
        events = self.streams.event_of(held[held >= threads.points])
        points = held[held < threads.points]
        if len(points) > len(self._unexplained[self._unexplained < threads.points]):
            launching = np.zeros(len(threads.lane_firsts), np.bool_)
            launching[threads.lane[self.launches.point]] = True
            firsts = threads.lane_firsts[launching]
            origin_ns = max(int(threads.time_ns[firsts].min()), 0) if len(firsts) else 0
            points = points[launching[threads.lane[points]] & (threads.time_ns[points] > origin_ns)]
        rows = threads.row_of(points) if len(points) else NO_ROWS
        return events[self.streams.row[events] >= 0], rows


def _interleaved(host: Array, starts: Array | int, ends: Array) -> Array:
    """Lay out one value for each point."""
    values = np.empty(len(host) + 2 * len(ends), np.int64)
    values[: len(host)] = host
    values[len(host) :: 2], values[len(host) + 1 :: 2] = starts, ends
    return values
