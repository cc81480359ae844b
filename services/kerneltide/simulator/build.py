"""The first step of a model: a window's points, and the edges that the rules find between them."""

import msgspec
import numpy as np

from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.window import Window
from kerneltide.simulator.edges.clock_drift import clock_drift
from kerneltide.simulator.edges.contention import contention_edges
from kerneltide.simulator.edges.hand_offs import hand_off_edges
from kerneltide.simulator.edges.launch_queue import FullQueue, full_queues
from kerneltide.simulator.edges.launches import Launches
from kerneltide.simulator.edges.links import NOTICEABLE_NS, Links
from kerneltide.simulator.edges.polls import Polls, find_polls
from kerneltide.simulator.edges.stream_waits import stream_wait_edges
from kerneltide.simulator.edges.syncs import sync_edges
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads


class Built(msgspec.Struct, frozen=True):
    """Host points come first, then GPU points. Times count from the window's t0."""

    window: Window
    threads: Threads
    streams: Streams
    launches: Launches
    queues: list[FullQueue]
    polls: Polls
    #: By point.
    measured_ns: Array
    #: Every edge but thread order.
    links: Links
    #: The rows of `links` that lead from a GPU to the host.
    returns: Array
    #: The rows of `links` that are the network's edges; stream order is in its steps.
    crossing: Array


def build(window: Window) -> tuple[Built, Array]:
    """Return the graph, and a rank for each point that rises along every lane and edge."""
    threads = Threads(window, clock_drift(window))
    streams = Streams(window, threads.points)
    measured_ns = _interleaved(threads.time_ns, streams.start_ns, streams.end_ns)
    # As a view it takes no memory of its own.
    threads.time_ns = measured_ns[: threads.points]
    launches = Launches(threads, streams)
    found = [launches.launch_edges(), launches.stream_edges(), *sync_edges(launches)]
    if len(launches.blocking):
        found.append(launches.copy_edges())
    if len(streams.lane_firsts) > 1:
        waits, ready_ns = stream_wait_edges(launches)
        found += [waits, contention_edges(launches, ready_ns)]
    if len((polls := find_polls(launches)).end):
        found.append(polls.edges(launches))
    queues = list(full_queues(launches))
    links = Links.join([*found, *(queue.edges for queue in queues), *hand_off_edges(launches)])
    order = _point_order(launches, links)
    forward = order[links.source] < order[links.target]
    links = links if forward.all() else links.take(where(forward))
    returns = where((links.target < threads.points) & (links.source >= threads.points))
    crossing = where(links.kind != int(EdgeKind.STREAM))
    return Built(
        window, threads, streams, launches, queues, polls, measured_ns, links, returns, crossing
    ), order


def _point_order(launches: Launches, links: Links) -> Array:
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


def _interleaved(host: Array, starts: Array, ends: Array) -> Array:
    """Lay out one value for each point."""
    values = np.empty(len(host) + 2 * len(ends), np.int64)
    values[: len(host)] = host
    values[len(host) :: 2], values[len(host) + 1 :: 2] = starts, ends
    return values
