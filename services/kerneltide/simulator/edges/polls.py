"""Edges from GPU events to a host that polled for them, without any call that blocks.

A thread polls in one of three ways. It queries an event or a stream in a loop. It reads one value
of a pinned tensor in a loop. Or it spins on pinned memory, which the trace shows only as a pause.

We assume that polling ends when the awaited GPU event does, while real work ends at a time that has
nothing to do with the GPU. So a stretch counts as waiting if an event that was issued before it
ended just before it did, if that is unlikely to be chance, and if the same holds for most such
stretches at the same place in the program. Anything else stays host work.
"""

import re
from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NO_ROWS, covered_rows, expand_ranges, groups, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import Role
from kerneltide.events.words import marked
from kerneltide.simulator.edges.awaited import finished_events, latest, recorded_sources
from kerneltide.simulator.edges.launches import Launches
from kerneltide.simulator.edges.links import CLOCK_TOLERANCE_NS, NOTICEABLE_NS, Found, Latency
from kerneltide.simulator.lanes.threads import Threads

#: The operator that reads one value, and those that `while flag[0] != 1` runs around it.
_READ = "aten::_local_scalar_dense"
_READING = (
    "(item|_local_scalar_dense|is_nonzero|select|as_strided|eq|ne|lt|le|gt|ge|any|all"
    "|to|_to_copy|empty_strided|copy_|fill_)$"
)
_PART_OF_READ = re.compile(f"aten::{_READING}")
#: These never poll for a GPU. The allocator's queries of its own events are inside the first.
_REAL_WORK = re.compile(rf"aten::(?!{_READING})|enumerate\(DataLoader\)")
#: Two queries are a check and a later check. Three are a loop.
_MIN_LOOKS = 3
#: Trace times cannot show a closer coincidence than a few microseconds.
_BLUR_NS = 5_000


class _Limits(NamedTuple):
    """The highest probabilities with which real work would end as near to a GPU event.

    They are judgements. Lower ones miss short waits, and higher ones take work for waiting.
    """

    each: float
    #: Of all the stretches at one place in the program together.
    place: float


#: A loop of queries is evidence in itself, so it only has to end after the event.
_QUERIES, _SPINS = _Limits(0.7, 1.0), _Limits(0.02, 0.002)
_MIN_SPIN_NS = round(_BLUR_NS / _SPINS.each)


class Polls(NamedTuple):
    """The host points at which each wait began and ended, and the GPU event that ended it."""

    begin: Array = NO_ROWS
    end: Array = NO_ROWS
    event: Array = NO_ROWS

    @property
    def points(self) -> Array:
        """The host points whose steps were spent waiting."""
        return covered_rows(self.begin + 1, self.end + 1)

    def edges(self, launches: Launches) -> Found:
        ends = launches.streams.end_point(self.event)
        return Found(ends, self.end, EdgeKind.POLL, Latency.POLL_RETURN, inferred=True)


def find_polls(launches: Launches) -> Polls:
    threads, host = launches.threads, launches.threads.events
    if not len(launches.linked):
        return Polls()
    found = [_spins(launches), _loops(launches, threads.calls(Role.EVENT_QUERY), _QUERIES)]
    if _READ in host.strings:
        reads = where(host.name == host.strings.index(_READ))
        if len(reads) * _SPINS.each >= 1:
            found.append(_loops(launches, reads, _SPINS))
    found = [polls for polls in found if len(polls.end)]
    return Polls(*map(np.concatenate, zip(*found, strict=True))) if found else Polls()


def _spins(launches: Launches) -> Polls:
    threads, time_ns = launches.threads, launches.threads.time_ns
    end = where(time_ns[1:] - time_ns[:-1] >= _MIN_SPIN_NS) + 1
    # Time inside an API call has rules of its own.
    rows = threads.row_of(end)
    end = end[(rows != threads.row_of(end - 1)) | (threads.events.kind[rows] < int(CpuKind.API))]
    if not (len(end) and _may_spin(launches, end)):
        return Polls()
    owner = threads.owner[end]
    end = end[(lookup(threads.events.kind, owner, 0) < int(CpuKind.API)) & ~_works(threads, owner)]
    end = end[threads.lane(end) == threads.lane(end - 1)]
    event = _awaited(launches, end - 1, end, np.zeros_like(end), _SPINS)
    return Polls(*(column[event >= 0] for column in (end - 1, end, event)))


def _may_spin(launches: Launches, end: Array) -> bool:
    """A quick test that spares most windows the full one: few of their pauses end with an event."""
    threads, streams = launches.threads, launches.streams
    at_ns, began_ns = (threads.time_ns[points] + launches.skew_ns for points in (end, end - 1))
    reach_ns = np.minimum((at_ns - began_ns) // (_MIN_SPIN_NS // _BLUR_NS), NOTICEABLE_NS)
    by_end = streams.end_ns.argsort(kind="stable")
    ends_ns = streams.end_ns[by_end]
    first, stop = ends_ns.searchsorted(at_ns - reach_ns), ends_ns.searchsorted(at_ns + reach_ns + 1)
    if not len(near := where(first < stop)):
        return False
    events, pause = expand_ranges(first[near], stop[near])
    events, pause = by_end[events], near[pause]
    lanes, length_ns = streams.lane[events], (at_ns - began_ns)[pause]
    last = launches.last_issued(lanes, threads.rank[end[pause] - 1])
    rivals = np.where(events == last, 1, events - streams.last_ended(lanes, began_ns[pause]))
    chance = rivals * _BLUR_NS / length_ns
    return bool(chance[(events <= last) & (chance <= _SPINS.each)].prod() <= _SPINS.place)


def _loops(launches: Launches, looks: Array, limits: _Limits) -> Polls:
    """Find the waits among runs of `looks`: rows that ask whether the GPU is done."""
    threads, host = launches.threads, launches.threads.events
    if len(looks) >= _MIN_LOOKS:
        looks = looks[_launching(launches, threads.start_point[looks])]
    if (
        len(looks) < _MIN_LOOKS
        or len(looks := looks[~_works(threads, host.op[looks])]) < _MIN_LOOKS
    ):
        return Polls()
    looks = looks[threads.start_point[looks].argsort(kind="stable")]
    # A runtime call may hold the driver's call of the same kind.
    looks = looks[threads.start_point[looks] > shifted(threads.end_point[looks], -1)]
    passive = (host.kind >= int(CpuKind.API)) & (
        (host.role == int(Role.OTHER)) | (host.role == int(Role.EVENT_QUERY))
    )
    if limits is _SPINS:
        passive |= marked(host.strings, _PART_OF_READ.match)[host.name]
    points, at_ns = threads.start_point[looks], threads.start_ns[looks]
    worked = (~passive)[threads.row_of(slice(None))].cumsum()[points] + threads.lane(points)
    follows = worked == shifted(worked, -1)
    # A pause far longer than those around it is work between two loops, or a lost time slice.
    pause_ns = (at_ns - shifted(at_ns, 0)) * follows
    around_ns = np.maximum(shifted(pause_ns, 0), np.append(pause_ns[1:], 0))
    first = where(~follows | (pause_ns > 4 * around_ns + NOTICEABLE_NS))
    last = np.append(first[1:], len(looks)) - 1
    first, last = (ends[last - first + 1 >= _MIN_LOOKS] for ends in (first, last))
    if not len(first):
        return Polls()
    end = threads.end_point[looks[last]]
    period_ns = threads.time_ns[end] - at_ns[last - 1]
    resumes = follows[first] & (shifted(last, -2) + 1 == first)
    event = _awaited(launches, points[first], end, period_ns, limits, np.append(resumes[1:], False))
    # It was a lost time slice if the loop before it had not got what it was waiting for.
    first = np.maximum.accumulate(first * ~(resumes & (shifted(event, 0) < 0)))
    return Polls(*(column[event >= 0] for column in (points[first], end, event)))


def _awaited(
    launches: Launches,
    begin: Array,
    end: Array,
    period_ns: Array,
    limits: _Limits,
    resumed: Array | bool = False,
) -> Array:
    """The event that each stretch waited for, or -1.

    `period_ns` is from one look to the next. A stretch that is `resumed` by the next is not over,
    so it is no evidence against waiting.
    """
    threads, streams = launches.threads, launches.streams
    if not len(end):
        return NO_ROWS
    began_ns, ended_ns = np.maximum(threads.time_ns[begin], 0), threads.time_ns[end]
    length_ns = np.maximum(ended_ns - began_ns, 1)
    if length_ns.max() <= NOTICEABLE_NS:
        return np.full(len(end), -1)
    began_ns, ended_ns = began_ns + launches.skew_ns, ended_ns + launches.skew_ns
    since_ns = np.maximum(ended_ns - period_ns - NOTICEABLE_NS, began_ns)
    rank, by_ns = threads.rank[begin], ended_ns + CLOCK_TOLERANCE_NS
    finished, drained = finished_events(launches, rank, by_ns)
    # Any of the events that ended meanwhile could be a match by chance, but for the two that a
    # program has reason to wait for: a stream's last, and one that it has recorded an event after.
    event = latest(streams, finished)
    lanes = streams.lane[event]
    rivals = event - streams.last_ended(lanes, began_ns)
    awaitable = [latest(streams, np.where(drained, finished, -1))]
    if limits is _QUERIES:
        rivals[period_ns <= NOTICEABLE_NS] = 1
        awaitable.insert(0, _recorded(launches, by_ns))
    for likely in awaitable:
        fits = (likely >= 0) & (streams.end_ns[likely] >= since_ns)
        fits &= launches.issued[likely] <= rank
        event[fits], rivals[fits] = likely[fits], 1
    apart_ns = np.maximum(abs(ended_ns - streams.end_ns[event]), np.maximum(period_ns, _BLUR_NS))
    chance = apart_ns / length_ns * np.maximum(rivals, 1)
    hit = (event >= 0) & (streams.end_ns[event] >= since_ns) & (chance <= limits.each)
    hit &= (length_ns > NOTICEABLE_NS) & (threads.time_ns[end] <= threads.horizon_ns)
    if not hit.any():
        return np.full(len(end), -1)
    hit &= _launching(launches, end)
    before, after = (threads.scope_name(threads.row_of(points)) for points in (begin, end))
    _, place = groups(before.astype(np.int64) * len(threads.events.strings) + after)
    mostly = 2 * np.bincount(place, hit) > np.bincount(place, hit | np.logical_not(resumed))
    unlikely = np.bincount(place, np.log(chance) * hit) <= np.log(limits.place)
    return np.where(hit & (mostly & unlikely)[place], event, -1)


def _recorded(launches: Launches, by_ns: Array) -> Array:
    """Of the GPU events that the program recorded an event after, the last to end by each time."""
    threads, end_ns = launches.threads, launches.streams.end_ns
    queries = threads.calls(Role.EVENT_QUERY)
    named = recorded_sources(launches, queries[threads.events.wait_stream[queries] >= 0])
    events = np.append(named, launches.neighbour(threads.calls(Role.EVENT_RECORD), after=False))
    events = events[events >= 0]
    events = events[end_ns[events].argsort(kind="stable")]
    return lookup(events, end_ns[events].searchsorted(by_ns, "right") - 1, -1)


def _launching(launches: Launches, points: Array) -> Array:
    """A thread that launches nothing, such as a watchdog, holds no GPU back."""
    threads = launches.threads
    counts = np.bincount(threads.lane(launches.point), minlength=len(threads.lane_firsts))
    return counts[threads.lane(points)] > 0


def _works(threads: Threads, rows: Array) -> Array:
    names, name = groups(threads.scope_name(rows))
    works: Array = marked(threads.events.text(names), _REAL_WORK.match)[name]
    return works
