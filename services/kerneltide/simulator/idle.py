"""Why each GPU was idle, in measured time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from kerneltide.events.graph import EdgeKind
from kerneltide.events.table import Array
from kerneltide.simulator.links import NOTICEABLE_NS
from kerneltide.simulator.model import Model
from kerneltide.simulator.scans import (
    expand_ranges,
    groups,
    lookup,
    run_starts,
    sum_by,
    where,
)

#: Device, cause, annotation, operator, gaps, time.
IdleRow = tuple[int, str, str, str, int, int]
#: Stretches of host time: the gap that each lies in, a host point, and its bounds.
Stretches = tuple[Array, Array, Array, Array]

_BATCH_GAPS = 8192


def idle_causes(model: Model) -> Iterator[IdleRow]:
    """The event that ends a gap explains it: up to its launch, by what the host was doing, and
    from there on by the edge that it waited for.
    """
    streams, launches = model.streams, model.launches
    for gpu, span in enumerate(streams.spans):
        events, begin_ns = streams.gaps(gpu)
        if not len(events):
            continue
        end_ns = streams.start_ns[events]
        place = np.where(streams.launch[events] >= 0, launches.linked.searchsorted(events), -1)
        issue_ns = lookup(launches.issue_ns, place, 0) + launches.skew_ns
        split_ns = np.where(place >= 0, np.clip(issue_ns, begin_ns, end_ns), begin_ns)
        late = where(split_ns > begin_ns)
        if len(late):
            bounds = begin_ns[late] - launches.skew_ns, split_ns[late] - launches.skew_ns
            for row in _host_totals(model, (late, launches.point[place[late]], *bounds)):
                yield span.device, *row
        for cause, chosen in _edge_causes(model, events, end_ns - split_ns):
            waited_ns = (end_ns - split_ns)[chosen]
            if count := int(np.count_nonzero(waited_ns)):
                yield span.device, cause, "", "", count, int(waited_ns.sum())


def _edge_causes(model: Model, events: Array, waited_ns: Array) -> list[tuple[str, Array]]:
    points = model.streams.start_point(events)
    binding = model.binding[points]
    mystery = (binding < 0) | (model.excess_ns[points] > NOTICEABLE_NS)
    mystery &= waited_ns > NOTICEABLE_NS
    kind = lookup(model.links.kind, binding, 0)
    crossed = ~mystery & ((kind == int(EdgeKind.STREAM_WAIT)) | (kind == int(EdgeKind.CONTENTION)))
    return [("unexplained", mystery), ("stream_wait", crossed), ("launch", ~(mystery | crossed))]


def _host_totals(model: Model, wanted: Stretches) -> Iterator[tuple[str, str, str, int, int]]:
    """Take the gaps a batch at a time, to keep the memory down."""
    blocked = np.zeros(len(model.threads.events) + 1, np.bool_)
    blocked[model.blocked] = True
    # A blocking copy waits only after it has issued the copy, which is what ends the gap.
    blocked[model.launches.call[model.launches.blocking]] = False
    counts: Counter[tuple[str, str, str]] = Counter()
    totals_ns: Counter[tuple[str, str, str]] = Counter()
    for first in range(0, len(wanted[0]), _BATCH_GAPS):
        gap, point, begin_ns, end_ns = (column[first : first + _BATCH_GAPS] for column in wanted)
        for key, count, total_ns in _host_causes(model, (gap, point, begin_ns, end_ns), blocked):
            counts[key] += count
            totals_ns[key] += total_ns
    return ((*key, count, totals_ns[key]) for key, count in counts.items())


def _host_causes(
    model: Model, wanted: Stretches, blocked: Array
) -> Iterator[tuple[tuple[str, str, str], int, int]]:
    threads = model.threads
    gap, point, begin_ns, end_ns = _follow_hand_offs(model, _cut(model, wanted))
    owner = threads.owner[point]
    strings = threads.events.strings
    places, place = groups(threads.annotation_name[owner])
    keys, key = groups((place * len(strings) + threads.op_name[owner]) * 2 + blocked[owner])
    pairs = np.sort(gap * len(keys) + key, kind="stable")
    counts = np.bincount(pairs[run_starts(pairs)] % len(keys), minlength=len(keys))
    totals_ns, annotations = sum_by(key, end_ns - begin_ns, len(keys)), places.tolist()
    for code, count, ns in zip(keys.tolist(), counts.tolist(), totals_ns.tolist(), strict=True):
        annotation, op = divmod(code >> 1, len(strings))
        cause = "sync" if code & 1 else "host"
        yield (cause, strings[annotations[annotation]], strings[op]), count, ns


def _cut(model: Model, wanted: Stretches) -> Stretches:
    """Cut stretches at the points of a thread. Each comes with a point on its thread, and each
    piece with the point whose step it lies in.
    """
    threads = model.threads
    gap, point, begin_ns, end_ns = wanted
    lanes = threads.lane(point)
    firsts, lasts = np.empty_like(point), np.empty_like(point)
    for lane in groups(lanes)[0].tolist():
        own, points = lanes == lane, threads.lane_points(lane)
        time_ns = threads.time_ns[points][:-1]
        firsts[own] = points.start + time_ns.searchsorted(begin_ns[own], "right")
        lasts[own] = points.start + time_ns.searchsorted(end_ns[own])
    point, of = expand_ranges(firsts, np.maximum(lasts + 1, firsts))
    from_ns = np.where(point == firsts[of], begin_ns[of], threads.time_ns[point - 1])
    to_ns = np.where(point == lasts[of], end_ns[of], threads.time_ns[point])
    kept = where(to_ns > from_ns)
    return gap[of[kept]], point[kept], from_ns[kept], to_ns[kept]


def _follow_hand_offs(model: Model, pieces: Stretches) -> Stretches:
    """While a thread sleeps, the one that will wake it is to blame."""
    if len(model.threads.lane_firsts) < 2:
        return pieces
    gap, point, begin_ns, end_ns = pieces
    binding, links = model.binding[point], model.links
    asleep = lookup(links.kind, binding, 0) == int(EdgeKind.HAND_OFF)
    if not asleep.any():
        return pieces
    waker = links.source[binding[asleep]]
    released_ns = np.clip(model.threads.time_ns[waker], begin_ns[asleep], end_ns[asleep])
    theirs = _cut(model, (gap[asleep], waker, begin_ns[asleep], released_ns))
    begin_ns = begin_ns.copy()
    begin_ns[asleep] = released_ns
    kept = end_ns > begin_ns
    gap, point, begin_ns, end_ns = (
        np.concatenate([ours[kept], other])
        for ours, other in zip((gap, point, begin_ns, end_ns), theirs, strict=True)
    )
    return gap, point, begin_ns, end_ns
