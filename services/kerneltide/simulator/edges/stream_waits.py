"""Edges between streams: an event recorded on one, and waited for on another.

We assume that work can only wait for work that was issued before it. There are three sources. The
profiler's records name both streams. A wait call without a record holds back its thread's next
launch. An event that started late, just as one ended on another stream, waited for that one.
"""

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NEVER, NO_ROWS, run_starts, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.vendors import Role, Work
from kerneltide.simulator.edges.awaited import (
    finished_events,
    latest,
    record_rank,
    recorded_sources,
)
from kerneltide.simulator.edges.latencies import DEFAULT_NS
from kerneltide.simulator.edges.launches import Launches
from kerneltide.simulator.edges.links import NOTICEABLE_NS, Found, Latency

#: Some traces round times to microseconds, so a cause may seem to end after its effect starts.
_ROUNDING_NS = 1_000
#: How many waits in a row on one stream are passed on to those who wait for that stream.
_MAX_RELAYED = 8


def stream_wait_edges(launches: Launches) -> tuple[Found, Array]:
    """Return the edges, and when each event could have started, given them."""
    streams, threads, gap_ns = launches.streams, launches.threads, launches.gap_ns
    calls = threads.calls(Role.STREAM_WAIT)
    recorded = threads.events.stream[calls] >= 0
    known = _recorded(launches, calls[recorded]) if recorded.any() else (NO_ROWS, NO_ROWS)
    ready_ns = streams.free_ns + gap_ns
    ready_ns[launches.linked] = np.maximum(
        ready_ns[launches.linked], launches.issue_ns + launches.latency_ns
    )
    np.maximum.at(ready_ns, known[1], streams.end_ns[known[0]] + gap_ns)
    hinted = _from_calls(launches, calls[~recorded], with_comm=not recorded.any())
    timed = _from_timing(launches, ready_ns)
    sources, targets = (np.concatenate(parts) for parts in zip(known, hinted, timed, strict=True))
    order = (targets * streams.count + sources).argsort(kind="stable")
    order = order[run_starts(targets[order], sources[order])]
    order = order[(sources[order] >= 0) & (streams.row[targets[order]] >= 0)]
    np.maximum.at(ready_ns, targets[order], streams.end_ns[sources[order]] + gap_ns)
    edges = Found(
        streams.end_point(sources[order]),
        streams.start_point(targets[order]),
        EdgeKind.STREAM_WAIT,
        Latency.STREAM_WAIT,
        inferred=order >= len(known[0]),
    )
    return edges, ready_ns


def _recorded(launches: Launches, calls: Array) -> tuple[Array, Array]:
    host, streams = launches.threads.events, launches.streams
    sources = recorded_sources(launches, calls)
    lanes = streams.lane_of(host.device[calls], host.stream[calls])
    targets = launches.last_issued(lanes, launches.threads.start_rank(calls)) + 1
    sources, waits = _with_relayed(launches, calls, sources, lanes, targets)
    lanes, targets = lanes[waits], targets[waits]
    found = (sources >= 0) & (lanes >= 0) & (targets <= streams.lane_lasts[lanes])
    found &= streams.lane[sources] != lanes
    return sources[found], targets[found]


def _with_relayed(
    launches: Launches, calls: Array, sources: Array, lanes: Array, targets: Array
) -> tuple[Array, Array]:
    """An event recorded on a stream straight after a wait also stands for what was waited for.

    Return all sources, and the position in `calls` of the wait that each belongs to.
    """
    host = launches.threads.events
    waits, ids = np.arange(len(calls)), host.correlation[calls]
    # A wait is pending from its call until its stream's next event.
    slots = np.where(lanes >= 0, targets + lanes, -1)
    order = np.lexsort((ids, slots))
    found, relays = [(sources, waits)], where(sources >= 0)
    wanted = sources[relays] + 1 + launches.streams.lane[sources[relays]]
    place = slots[order].searchsorted(wanted)
    for _ in range(_MAX_RELAYED):
        earlier = lookup(order, np.where(place < len(order), place, -1), -1)
        pending = (earlier >= 0) & (slots[earlier] == wanted)
        pending &= ids[earlier] < host.wait_correlation[calls[relays]]
        if not pending.any():
            break
        relays, wanted, place = relays[pending], wanted[pending], place[pending] + 1
        found.append((sources[earlier[pending]], relays))
    return np.concatenate([s for s, _ in found]), np.concatenate([w for _, w in found])


def _from_calls(launches: Launches, calls: Array, *, with_comm: bool) -> tuple[Array, Array]:
    """Find the waits that cost nothing in the recording but would after a what-if. Collective
    libraries always wait for the caller's stream, even where the profiler omits the call.
    """
    streams = launches.streams
    targets = launches.neighbour(calls, after=True) if len(calls) else NO_ROWS
    rank = record_rank(launches, calls)[targets >= 0] if len(calls) else NO_ROWS
    targets = targets[targets >= 0]
    if with_comm:
        unhinted = streams.work == int(Work.COMM)
        unhinted[targets] = False
        comm = launches.linked[unhinted[launches.linked] & launches.leads]
        targets = np.concatenate([targets, comm])
        rank = np.concatenate([rank, launches.issued[comm] - 1])
    if not len(targets):
        return NO_ROWS, NO_ROWS
    events, was_last = finished_events(launches, rank, streams.start_ns[targets] + _ROUNDING_NS)
    # Collectives are often waited for one by one, long after all of them were issued.
    likely = was_last | (streams.work[events] == int(Work.COMM))
    events[~likely | (streams.lane[events] == streams.lane[targets][:, None])] = -1
    events[streams.gpu[events] != streams.gpu[targets][:, None]] = -1
    # Several waits before one launch are for several streams, so each takes the next latest.
    order = targets.argsort(kind="stable")
    events, was_last, targets = events[order], was_last[order], targets[order]
    sources = latest(streams, events)
    nth = np.arange(len(targets)) - targets.searchsorted(targets)
    more = where((nth > 0) & (nth < events.shape[1]))
    if len(more):
        others = np.where(was_last[more], events[more], -1)
        by_end = np.where(others >= 0, streams.end_ns[others], NEVER).argsort(axis=1, kind="stable")
        rows = np.arange(len(more))
        sources = np.concatenate([sources, others[rows, by_end[rows, -1 - nth[more]]]])
    return sources, np.concatenate([targets, targets[more]])


def _from_timing(launches: Launches, ready_ns: Array) -> tuple[Array, Array]:
    streams = launches.streams
    late = streams.start_ns - (2 * launches.gap_ns + 2 * DEFAULT_NS) > ready_ns
    targets = where(late & ~streams.overlaps)
    if not len(targets):
        return NO_ROWS, NO_ROWS
    start_ns = streams.start_ns[targets]
    events, _ = finished_events(launches, launches.issued[targets], start_ns + _ROUNDING_NS)
    events[streams.lane[events] == streams.lane[targets][:, None]] = -1
    sources = latest(streams, events)
    since_ns = np.maximum(ready_ns[targets], start_ns - NOTICEABLE_NS)
    sources[streams.end_ns[sources] < since_ns] = -1
    return sources, targets
