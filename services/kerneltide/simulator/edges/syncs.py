"""Edges from GPU events to the calls that waited for them.

We assume that a call waits only for work that was issued before it began. Where the profiler names
the stream or event, the call waits for that. Otherwise it waits for its thread's current stream, if
that had drained when it returned, and for whatever ended just before it returned.
"""

from collections.abc import Iterator

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NEVER, groups, run_ends, unique, where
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
from kerneltide.simulator.edges.links import NOTICEABLE_NS, PAUSE_NS, Found, Latency


def sync_edges(launches: Launches) -> Iterator[Found]:
    threads = launches.threads
    if len(calls := threads.waits(Role.STREAM_SYNC)):
        yield from _stream_syncs(launches, calls)
    if len(calls := threads.waits(Role.EVENT_SYNC)):
        yield from _event_syncs(launches, calls)
    if len(calls := threads.waits(Role.DEVICE_SYNC)):
        events, calls = _drained(launches, calls)
        guessed = (threads.events.device[calls] < 0) & (len(launches.streams.spans) > 1)
        yield _edges(launches, events, calls, EdgeKind.DEVICE_SYNC, guessed)
    if len(calls := threads.waits(Role.IMPLICIT_SYNC)):
        yield _implicit_syncs(launches, calls)


def _edges(
    launches: Launches, events: Array, calls: Array, kind: EdgeKind, inferred: Array | bool
) -> Found:
    """`events` is -1 where a call waited for none."""
    found = events >= 0
    return Found(
        launches.streams.end_point(events[found]),
        launches.threads.end_point[calls[found]],
        kind,
        Latency.SYNC_RETURN,
        inferred,
    )


def _stream_syncs(launches: Launches, calls: Array) -> Iterator[Found]:
    host, streams = launches.threads.events, launches.streams
    rank, recorded = launches.threads.start_rank(calls), host.stream[calls] >= 0
    if recorded.any():
        known = calls[recorded]
        lanes = streams.lane_of(host.device[known], host.stream[known])
        events = launches.last_issued(lanes, rank[recorded])
        events[(lanes < 0) | (events < streams.lane_firsts[lanes])] = -1
        yield _edges(launches, events, known, EdgeKind.STREAM_SYNC, False)
    if not recorded.all():
        yield from _guessed(launches, calls[~recorded], rank[~recorded], EdgeKind.STREAM_SYNC)


def _event_syncs(launches: Launches, calls: Array) -> Iterator[Found]:
    recorded = launches.threads.events.wait_stream[calls] >= 0
    if recorded.any():
        known = calls[recorded]
        yield _edges(launches, recorded_sources(launches, known), known, EdgeKind.EVENT_SYNC, False)
    if not recorded.all():
        calls = calls[~recorded]
        yield from _guessed(launches, calls, record_rank(launches, calls), EdgeKind.EVENT_SYNC)


def _guessed(launches: Launches, calls: Array, rank: Array, kind: EdgeKind) -> Iterator[Found]:
    threads, streams = launches.threads, launches.streams
    end_ns = threads.end_ns[calls]
    recent = launches.neighbour(calls, after=False, among=streams.work != int(Work.COMM))
    lanes = streams.lane[recent]
    current = launches.last_issued(lanes, rank)
    drained = streams.end_ns[current] <= end_ns + launches.tolerance_ns
    current[(recent < 0) | (current < streams.lane_firsts[lanes]) | ~drained] = -1
    yield _edges(launches, current, calls, kind, len(streams.lane_firsts) > 1)

    current_ns = lookup(streams.end_ns, current, NEVER) - launches.skew_ns
    open_ = where(current_ns < end_ns - PAUSE_NS)
    open_ = open_[threads.events.dur_ns[calls[open_]] > PAUSE_NS]
    if len(open_):
        calls, end_ns = calls[open_], end_ns[open_] + launches.skew_ns
        candidates, _ = finished_events(launches, rank[open_], end_ns + DEFAULT_NS)
        events = latest(streams, candidates)
        since_ns = np.maximum(end_ns - NOTICEABLE_NS, end_ns - threads.events.dur_ns[calls])
        events[(streams.end_ns[events] < since_ns) | (events == current[open_])] = -1
        yield _edges(launches, events, calls, kind, True)


def _drained(launches: Launches, calls: Array) -> tuple[Array, Array]:
    """Pair device-wide waits with each stream's last event, unless an earlier wait covers it.

    A wait that returned before an event ended was for another device.
    """
    threads, streams = launches.threads, launches.streams
    devices = threads.events.device[calls]
    gpus = np.full(len(calls), len(streams.spans))
    for device in unique(devices[devices >= 0]).tolist():
        gpus[devices == device] = streams.gpu_of_device(device)
    calls, gpus = calls[gpus >= 0], gpus[gpus >= 0]
    waiters = threads.lane(threads.start_point[calls]) * (len(streams.spans) + 1) + gpus
    pairs = [(calls[:0], calls[:0])]
    for waiter in groups(waiters)[0].tolist():
        own, gpu = calls[waiters == waiter], waiter % (len(streams.spans) + 1)
        rank = threads.start_rank(own)
        returned_ns = np.maximum.accumulate(threads.end_ns[own]) + launches.tolerance_ns
        first = np.maximum(
            rank.searchsorted(launches.issued), returned_ns.searchsorted(streams.end_ns)
        )
        events = where(run_ends(streams.lane, first) & (first < len(own)))
        last = launches.last_issued(streams.lane[events], rank[first[events]]) == events
        events = events[last & ((streams.gpu[events] == gpu) | (gpu == len(streams.spans)))]
        pairs.append((events, own[first[events]]))
    return np.concatenate([p[0] for p in pairs]), np.concatenate([p[1] for p in pairs])


def _implicit_syncs(launches: Launches, calls: Array) -> Found:
    """Such a call drains the device, and then does its own work."""
    threads, streams = launches.threads, launches.streams
    events, calls = _drained(launches, calls)
    began_ns = threads.start_ns.copy()
    np.maximum.at(began_ns, calls, streams.end_ns[events] - launches.skew_ns)
    work_ns = np.maximum(threads.end_ns[calls] - began_ns[calls] - DEFAULT_NS, 0)
    return _edges(launches, events, calls, EdgeKind.DEVICE_SYNC, True)._replace(think_ns=work_ns)
