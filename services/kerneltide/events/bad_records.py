"""Finds the records of a capture that its other records prove wrong or missing.

Profilers lose buffers, read the GPU's clock badly and miss a kernel's end. Real traces also hold
half-minute pauses, kernels that overlap, and launches that never run. So each rule here asks for a
contradiction, and a record that is only unusual is believed. Tables are in time order.
"""

import re

import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import (
    NEVER,
    NO_ROWS,
    among,
    run_starts,
    running_max,
    shifted,
    unique,
    where,
)
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuEvents, GpuEvents, GpuKind
from kerneltide.events.vendors import Role, VendorTable, Work

#: The linker's default bound on how far the host's clock and a GPU's can disagree.
_SKEW_NS = 10**9
#: Judgements. A shorter gap does little harm to a report; no capture pauses for a day.
_SHORTEST_GAP_NS, _IMPOSSIBLE_GAP_NS = 10**8, 86_400 * 10**9
#: An idle GPU starts a kernel within microseconds. The margin is for the disagreeing clocks.
_START_LATENCY_NS = 10**6
#: The GPU's recording may stop before the host's: by up to 2% of the length of our real traces.
_LAST_SHARE = 0.1
#: A few kernels of one stream do overlap. In our real traces at most one lies inside another.
_OVERTAKERS = 5
#: So many of the next launches are looked at, in case some of them have wrong ends too.
_LOOK_AHEAD = 8
_GRAPH_CAPTURE = re.compile("Stream(Begin|End)Capture")


def strays(cpu: CpuEvents, gpu: GpuEvents) -> tuple[Array, Array]:
    """Return the host rows and the GPU rows whose timestamps are far off."""
    starts_ns = [ns for side in (cpu, gpu) if len(side) for ns in side.start_ns[[0, -1]].tolist()]
    if not starts_ns or (span_ns := max(starts_ns) - min(starts_ns)) < _SHORTEST_GAP_NS:
        return NO_ROWS, NO_ROWS
    host_rows, gpu_rows = _outside_the_capture(cpu, gpu)
    if span_ns > _SKEW_NS and len(gpu):
        late_calls, early_work = _before_their_launch(cpu, gpu, host_rows)
        if len(late_calls) <= _few(len(cpu)):
            host_rows = unique(np.append(host_rows, late_calls))
        for found in (early_work, _out_of_turn(gpu)):
            if len(found) <= _few(len(gpu)):
                gpu_rows = unique(np.append(gpu_rows, found))
    return host_rows, gpu_rows


def _few(events: int) -> int:
    """How many can be strays. More than this are a second clock, or a second burst of work."""
    return min(max(2, events // 100), events // 3)


def _outside_the_capture(cpu: CpuEvents, gpu: GpuEvents) -> tuple[Array, Array]:
    """Find the few events that lie further from all others than those others last.

    Such an event is a stray if its correlation id says that it happened among the others, or if it
    is GPU work from long before the first host event whose launch we do not have.
    """
    few = _few(len(cpu) + len(gpu))
    firsts_ns = np.sort(np.concatenate([side.start_ns[: few + 1] for side in (cpu, gpu)]))
    lasts_ns = np.sort(np.concatenate([side.start_ns[-few - 1 :] for side in (cpu, gpu)]))
    low_ns, high_ns = firsts_ns.item(few), lasts_ns.item(-few - 1)
    gap_ns = max(high_ns - low_ns, _SHORTEST_GAP_NS)
    if max(low_ns - firsts_ns.item(0), lasts_ns.item(-1) - high_ns) <= gap_ns:
        return NO_ROWS, NO_ROWS

    order = np.concatenate([cpu.start_ns, gpu.start_ns]).argsort(kind="stable")
    start_ns, end_ns, ids = (
        np.concatenate([getattr(cpu, name), getattr(gpu, name)])[order]
        for name in ("start_ns", "end_ns", "correlation")
    )
    end_ns = np.maximum.accumulate(end_ns)
    cuts = where(start_ns[1:] - end_ns[:-1] > gap_ns) + 1
    first, stop = cuts[cuts <= few].max(initial=0), cuts[cuts > few].min(initial=len(order))
    outside = np.r_[:first, stop : len(order)]
    away_ns = np.maximum(start_ns[first] - end_ns[outside], start_ns[outside] - end_ns[stop - 1])
    is_stray = away_ns > _IMPOSSIBLE_GAP_NS
    if len(among := ids[first:stop][ids[first:stop] != 0]):
        is_stray |= (among.min() <= ids[outside]) & (ids[outside] <= among.max())
    if len(cpu):
        is_early = (end_ns[outside] < cpu.start_ns[0] - _SKEW_NS) & (ids[outside] != 0)
        is_stray |= is_early & ~np.isin(ids[outside], cpu.correlation[cpu.correlation != 0])
    rows = np.sort(order[outside[is_stray]])
    host_rows, gpu_rows = rows[rows < len(cpu)], rows[rows >= len(cpu)] - len(cpu)
    return host_rows, gpu_rows if len(gpu_rows) <= _few(len(gpu)) else NO_ROWS


def _before_their_launch(cpu: CpuEvents, gpu: GpuEvents, dropped: Array) -> tuple[Array, Array]:
    """Find work that starts long before its launch. Return the launches and the work at fault.

    It is the launch if the call with the next id also comes long before it.
    """
    calls = np.setdiff1d(where(cpu.correlation != 0), dropped, assume_unique=True)
    if not len(calls):
        return NO_ROWS, NO_ROWS
    calls = calls[cpu.correlation[calls].argsort(kind="stable")]
    place = cpu.correlation[calls].searchsorted(gpu.correlation)
    launch = calls.take(place, mode="clip")
    limit_ns = cpu.start_ns[launch] - _SKEW_NS
    rows = where((cpu.correlation[launch] == gpu.correlation) & (gpu.start_ns < limit_ns))
    is_late = cpu.start_ns[calls.take(place[rows] + 1, mode="clip")] < limit_ns[rows]
    return unique(launch[rows[is_late]]), rows[~is_late]


def _out_of_turn(gpu: GpuEvents) -> Array:
    """A stream runs its work in the order of the launches. Find what is far from its neighbours.

    Stream 0 is left out, since profilers also give that number to work whose stream is unknown.
    """
    rows = where((gpu.stream != 0) & (gpu.correlation != 0))
    rows = rows[np.lexsort((gpu.correlation[rows], gpu.stream[rows], gpu.device[rows]))]
    start_ns, is_first = gpu.start_ns[rows], run_starts(gpu.device[rows], gpu.stream[rows])
    before_ns, own_ns, after_ns = start_ns[:-2], start_ns[1:-1], start_ns[2:]
    off_ns = np.maximum(own_ns - after_ns, before_ns - own_ns)
    is_between = ~is_first[1:-1] & ~is_first[2:] & (before_ns <= after_ns)
    found: Array = rows[1:-1][is_between & (off_ns > _SKEW_NS)]
    return found


def wrong_ends(gpu: GpuEvents, vendors: VendorTable) -> tuple[Array, Array]:
    """Find the kernels inside which five later launches of their stream start and end.

    Return their rows and likely durations: that of the kernel's other calls, if it has any, and no
    longer than until the stream's next launch starts. A graph's branches share a launch, and may
    overlap as they like.
    """
    end_ns = gpu.end_ns
    if not np.count_nonzero(gpu.start_ns[_OVERTAKERS:] < end_ns[:-_OVERTAKERS]):
        return NO_ROWS, NO_ROWS
    is_known = (gpu.stream != 0) | (gpu.correlation != 0)
    rows = where((gpu.kind == int(GpuKind.KERNEL)) & is_known)
    streams = Groups(gpu.device[rows], gpu.stream[rows])
    rows = rows[streams.order]
    start_ns, end_ns = gpu.start_ns[rows], end_ns[rows]
    stream = np.arange(len(streams)).repeat(streams.counts)
    at = where(
        (start_ns[_OVERTAKERS:] < end_ns[:-_OVERTAKERS])
        & (stream[_OVERTAKERS:] == stream[:-_OVERTAKERS])
    )
    if not len(at):
        return NO_ROWS, NO_ROWS

    ids = gpu.correlation[rows] if gpu.correlation.any() else np.arange(len(rows))
    launches = where(run_starts(stream, running_max(ids, streams.starts)))
    places = launches.searchsorted(at, "right")[:, None] + np.arange(_LOOK_AHEAD)
    later = launches.take(places, mode="clip")
    inside = (places < len(launches)) & (stream[later] == stream[at, None])
    inside &= end_ns[later] <= end_ns[at, None]
    is_wrong = inside.sum(axis=1) >= _OVERTAKERS
    # On stream 0, a collective that everything overtakes may well be on a stream of its own.
    for name in unique(gpu.name[rows[at[is_wrong]]]).tolist():
        if vendors.work(gpu.strings[name]) == Work.COMM:
            is_wrong &= (gpu.name[rows[at]] != name) | (gpu.stream[rows[at]] != 0)
    at, following = at[is_wrong], later[is_wrong, 0]
    return rows[at], np.minimum(start_ns[following] - start_ns[at], _usual_ns(gpu, rows[at]))


def _usual_ns(gpu: GpuEvents, rows: Array) -> Array:
    """The median duration of the other kernels with each row's name and grid, or else its own."""
    key = gpu.name.astype(np.int64) * len(gpu.strings) + gpu.grid
    others = np.setdiff1d(where(np.isin(key, key[rows])), rows)
    if not len(others):
        return gpu.dur_ns[rows]
    alike = Groups(key[others])
    keys = key[others[alike.first]]
    place = keys.searchsorted(key[rows]).clip(max=len(keys) - 1)
    median_ns = alike.median(gpu.dur_ns[others])[place]
    return np.where(keys[place] == key[rows], median_ns, gpu.dur_ns[rows])


def lost_launches(cpu: CpuEvents, gpu: GpuEvents, vendors: VendorTable) -> Array:
    """Return the rows of the launches whose work must have run, but has no record."""
    calls = where(cpu.correlation != 0)
    if not len(calls):
        return NO_ROWS
    names = cpu.name[calls]
    is_launch = np.zeros(len(cpu.strings), np.bool_)
    marks: dict[int, bool] = {}
    for name in where(np.bincount(names) > 0).tolist():
        is_launch[name] = vendors.role(cpu.strings[name]) in (Role.LAUNCH, Role.GRAPH_LAUNCH)
        if match := _GRAPH_CAPTURE.search(cpu.strings[name]):
            marks[name] = match[1] == "Begin"
    rows = calls[is_launch[names]]
    missing = ~among(cpu.correlation[rows], gpu.correlation)
    if not missing.any():
        return NO_ROWS

    # Launches that are captured into a graph do not run. A trace may begin during a capture.
    if len(edges := calls[np.isin(names, list(marks))]):
        depth = np.where(np.isin(cpu.name[edges], [n for n in marks if marks[n]]), 1, -1).cumsum()
        depth = np.append(0, depth)
        runs = (depth == depth.min())[edges.searchsorted(rows)]
        rows, missing = rows[runs], missing[runs]
    rows, missing = _outermost(cpu, rows, missing)
    lost: Array = rows[missing & ~_after_recording(cpu, gpu, rows, missing, calls.item(-1))]
    return lost


def _after_recording(
    cpu: CpuEvents, gpu: GpuEvents, rows: Array, missing: Array, last_call: int
) -> Array:
    """Mark the launches whose work may not have ended when the GPU's recording stopped.

    They are in the last stretch of mostly missing launches. Either that stretch is short, or the
    GPU was busy from their launch to the end.
    """
    surplus = np.append(np.where(missing, 1, -1)[::-1].cumsum()[::-1], 0)
    is_last = np.arange(len(rows)) >= (first := surplus.argmax())
    until_ns = cpu.start_ns.item(last_call)
    short_ns = _LAST_SHARE * (until_ns - cpu.start_ns.item(0))
    if first == len(rows) or until_ns - cpu.start_ns[rows[first]] <= short_ns:
        return is_last
    next_ns = np.append(gpu.start_ns, until_ns)
    busy_until_ns = np.append(NEVER, np.maximum.accumulate(gpu.end_ns))
    idle_until_ns = next_ns[next_ns - busy_until_ns > _START_LATENCY_NS].max(initial=NEVER)
    queued: Array = is_last & (cpu.end_ns[rows] > idle_until_ns - _START_LATENCY_NS)
    return queued


def _outermost(cpu: CpuEvents, rows: Array, missing: Array) -> tuple[Array, Array]:
    """A runtime call and the driver call inside it are one launch, whichever has the GPU's id."""
    if not len(rows):
        return rows, missing
    threads = Groups(cpu.thread[rows])
    rows, missing = rows[threads.order], missing[threads.order]
    is_outer = cpu.start_ns[rows] >= shifted(running_max(cpu.end_ns[rows], threads.starts), 0)
    is_outer[threads.starts] = True
    rows, missing = rows[is_outer], np.logical_and.reduceat(missing, where(is_outer))
    order = rows.argsort()
    return rows[order], missing[order]
