"""Finds the GPU events that a call or another event may have been waiting for."""

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NEVER
from kerneltide.columns.table import Array
from kerneltide.events.vendors import Role
from kerneltide.simulator.edges.launches import Launches
from kerneltide.simulator.lanes.streams import Streams

#: Inference looks at the busiest streams: this many, or more if there are few questions.
_MIN_STREAMS = 16
_MAX_CELLS = 1 << 20


def recorded_sources(launches: Launches, calls: Array) -> Array:
    """The last event before the record that each call names, or -1."""
    threads, streams = launches.threads, launches.streams
    host = threads.events
    records = threads.calls(Role.EVENT_RECORD)
    records = records[host.correlation[records].argsort(kind="stable")]
    wanted = host.wait_correlation[calls]
    # A profiler may leave the recording calls out. Ids rise with time, so the launch with the
    # next lower id stands in for one.
    ids = np.concatenate([host.correlation[records], host.correlation[launches.call]])
    ranks = np.concatenate([threads.start_rank(records), threads.rank[launches.point]])
    order = ids.argsort(kind="stable")
    rank = lookup(ranks[order], ids[order].searchsorted(wanted, "right") - 1, -1)
    lanes = streams.lane_of(host.device[calls], host.wait_stream[calls])
    events = launches.last_issued(lanes, np.minimum(rank, threads.start_rank(calls)))
    events[(lanes < 0) | (wanted < 0) | (events < streams.lane_firsts[lanes])] = -1
    return events


def record_rank(launches: Launches, calls: Array) -> Array:
    """The latest that the event a call waits for can have been recorded."""
    threads = launches.threads
    rank = threads.start_rank(calls)
    records = threads.start_rank(threads.calls(Role.EVENT_RECORD))
    place = records.searchsorted(rank) - 1
    return np.where(place >= 0, lookup(records, place, 0), rank)


def finished_events(launches: Launches, rank: Array, by_ns: Array) -> tuple[Array, Array]:
    """For each question and stream: the last event issued by `rank` that ended by `by_ns`, or
    -1; and whether it was that stream's last to be issued.
    """
    streams = launches.streams
    busiest = (streams.lane_firsts - streams.lane_lasts).argsort(kind="stable")
    lanes = busiest[: max(_MIN_STREAMS, _MAX_CELLS // max(len(rank), 1))]
    issued = launches.last_issued(lanes, rank[:, None])
    events = np.minimum(issued, streams.last_ended(lanes, by_ns[:, None]))
    events[events < streams.lane_firsts[lanes]] = -1
    return events, events == issued


def latest(streams: Streams, candidates: Array) -> Array:
    """The candidate in each row that ends last, or -1."""
    end_ns = np.where(candidates >= 0, streams.end_ns[candidates], NEVER)
    chosen: Array = candidates[np.arange(len(candidates)), end_ns.argmax(axis=1)]
    return chosen
