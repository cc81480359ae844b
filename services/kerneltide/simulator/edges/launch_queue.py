"""Edges from GPU events to the launches that waited for room in a full queue.

We assume that a stream's queue holds a fixed number of events, and that a launch into a full one
returns when the oldest ends. No trace gives that number, so the longest backlog stands for it, but
only if launches turn slow near that length. A queue that never filled gives no edges.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerneltide.columns.scans import quantile, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.simulator.edges.launches import Launches
from kerneltide.simulator.edges.links import Found, Latency

#: No driver's queue is shorter.
_MIN_DEPTH = 16
#: Queues are limited in bytes rather than in launches, so a full one varies in length.
_FULL_SHARE = 0.75
#: Of the time that launches take at such a length, this much must be waiting.
_WAITING_SHARE = 0.25
#: A launch that waits implies the waits before it, so this many edges per queue length give
#: the host's time to within that share of the queue.
_EDGES_PER_QUEUE = 64


class FullQueue(NamedTuple):
    edges: Found
    #: Rows of the calls that waited, and what a call takes when it does not.
    waited: Array
    cost_ns: int


def full_queues(launches: Launches) -> Iterator[FullQueue]:
    streams = launches.streams
    if len(launches.linked) < _MIN_DEPTH:
        return
    returns = launches.call_end_ns <= launches.threads.horizon_ns
    chosen = where(launches.leads & launches.in_window & ~launches.early & returns)
    events = launches.linked[chosen]
    lanes = streams.lane[events]
    ended = streams.last_ended(lanes, launches.call_end_ns[chosen] + launches.skew_ns)
    deep = np.bincount(lanes[events - ended >= _MIN_DEPTH])
    for lane in where(deep > 0).tolist():
        own = slice(*lanes.searchsorted([lane, lane + 1]).tolist())
        yield from _one_queue(launches, chosen[own], ended[own], int(streams.lane_firsts[lane]))


def _one_queue(launches: Launches, chosen: Array, ended: Array, first: int) -> Iterator[FullQueue]:
    streams, events = launches.streams, launches.linked[chosen]
    start_ns, end_ns = launches.call_start_ns[chosen], launches.call_end_ns[chosen]
    call_ns, backlog = end_ns - start_ns, events - ended
    depth = int(backlog.max())
    full = backlog >= _FULL_SHARE * depth
    cost_ns = quantile(call_ns, 0) if full.all() else quantile(call_ns[~full], 0.5)
    freed = (ended >= first) & (streams.end_ns[ended] - launches.skew_ns > start_ns)
    waited = full & freed & (call_ns > 1.5 * cost_ns)
    if waited.sum() < 3 or (call_ns - cost_ns)[waited].sum() < _WAITING_SHARE * call_ns[full].sum():
        return
    sources = np.where(waited, ended, events - depth)
    needed = np.arange(len(chosen)) % max(depth // _EDGES_PER_QUEUE, 1) == 0
    needed[:-1] |= waited[:-1] & ~waited[1:]
    needed[:-1] |= start_ns[1:] - end_ns[:-1] > depth // _EDGES_PER_QUEUE * cost_ns * 4
    needed[-1] = True
    kept = where(needed & (sources >= first))
    found = Found(
        streams.end_point(sources[kept]),
        launches.threads.end_point[launches.call[chosen[kept]]],
        EdgeKind.LAUNCH_QUEUE,
        Latency.QUEUE_RETURN,
        inferred=True,
    )
    yield FullQueue(found, launches.call[chosen[waited]], cost_ns)
