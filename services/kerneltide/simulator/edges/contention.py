"""Edges for waits for room on a GPU that another stream's kernels are using.

No trace records such a wait. We assume one where an event started noticeably late, just as an event
that was running on another stream of its GPU ended, even if that one was issued later.
"""

import numpy as np

from kerneltide.columns.scans import groups, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.simulator.edges.awaited import finished_events, latest
from kerneltide.simulator.edges.launches import Launches
from kerneltide.simulator.edges.links import NOTICEABLE_NS, Found, Latency
from kerneltide.simulator.lanes.streams import Streams

#: A kernel frees the GPU block by block, so the next may start a little before it ends.
_DRAIN_NS = 25_000


def contention_edges(launches: Launches, ready_ns: Array) -> Found:
    streams = launches.streams
    targets = where((streams.start_ns - NOTICEABLE_NS > ready_ns) & (streams.row >= 0))
    sources = targets
    if len(targets):
        start_ns = streams.start_ns[targets]
        any_rank = np.full(len(targets), launches.threads.points)
        events, _ = finished_events(launches, any_rank, start_ns + _DRAIN_NS)
        events[streams.gpu[events] != streams.gpu[targets][:, None]] = -1
        events[streams.start_ns[events] >= start_ns[:, None] - _DRAIN_NS] = -1
        events[streams.lane[events] == streams.lane[targets][:, None]] = -1
        sources = latest(streams, events)
        found = (sources >= 0) & (streams.end_ns[sources] >= start_ns - _DRAIN_NS)
        sources, targets = sources[found], targets[found]
    return Found(
        streams.end_point(sources),
        streams.start_point(targets),
        EdgeKind.CONTENTION,
        Latency.CONTENTION,
        inferred=True,
    )


def gpu_was_busy(streams: Streams, events: Array, waited_ns: Array) -> Array:
    """Tell which events' GPUs were busy for most of the time that they waited."""
    busy = np.zeros(len(events), np.bool_)
    for gpu in groups(streams.gpu[events])[0].tolist():
        own = streams.gpu[events] == gpu
        enders, begin_ns = streams.gaps(gpu)
        end_ns, until_ns = streams.start_ns[enders], streams.start_ns[events[own]]
        since_ns = until_ns - waited_ns[own]
        idle_ns = _idle_by(begin_ns, end_ns, until_ns) - _idle_by(begin_ns, end_ns, since_ns)
        busy[own] = (2 * idle_ns < waited_ns[own]) & (since_ns >= streams.from_ns[gpu])
    return busy


def _idle_by(begin_ns: Array, end_ns: Array, time_ns: Array) -> Array:
    """How much of the gaps lies before each time."""
    over = end_ns.searchsorted(time_ns)
    whole_ns = np.append(0, (end_ns - begin_ns).cumsum())[over]
    idle_ns: Array = whole_ns + np.maximum(time_ns - np.append(begin_ns, time_ns.max())[over], 0)
    return idle_ns
