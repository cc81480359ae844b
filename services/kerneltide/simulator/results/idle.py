"""Why each GPU was idle, in measured time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NEVER, expand_ranges, groups, run_starts, sum_by, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.simulation import IdleCauses
from kerneltide.events.words import block
from kerneltide.simulator.edges.links import NOTICEABLE_NS
from kerneltide.simulator.model import Model
from kerneltide.simulator.results.overhead import overhead_within

#: Stretches of host time: the gap that each lies in, a host point, and its bounds.
Stretches = tuple[Array, Array, Array, Array]

_BATCH_GAPS = 8192
_HOST_CAUSES = ("host", "sync", "overhead")


class Gaps(NamedTuple):
    """One GPU's idle stretches. Each is split at two times, which may be its ends."""

    #: The event that ends it.
    event: Array
    begin_ns: Array
    #: Until here the host had not launched that event.
    issued_ns: Array
    #: From here on the GPU may have been busy with work whose records are lost.
    lost_ns: Array
    #: The event's place among the launches, or -1.
    launch: Array


def idle_causes(model: Model) -> IdleCauses:
    """The event that ends a gap explains it: up to its launch, by what the host was doing, and
    from there on by the edge that it waited for.
    """
    streams, parts = model.streams, []
    for gpu, span in enumerate(streams.spans):
        gaps = gaps_of(model, gpu)
        if not len(gaps.event):
            continue
        parts += _total(model, span.device, "lost", streams.start_ns[gaps.event] - gaps.lost_ns)
        parts += _host_totals(model, span.device, gaps)
        waited_ns = gaps.lost_ns - gaps.issued_ns
        for cause, chosen in _edge_causes(model, gaps.event, waited_ns):
            parts += _total(model, span.device, cause, waited_ns[chosen])
    return model.words.ranked(IdleCauses, parts, amounts=2)


def gaps_of(model: Model, gpu: int) -> Gaps:
    streams, launches = model.streams, model.launches
    events, begin_ns = streams.gaps(gpu)
    end_ns = streams.start_ns[events]
    if len(events) and len(lost := where(model.threads.events.lost)):
        end_ns = np.clip(_first_lost_ns(model, gpu, events, lost), begin_ns, end_ns)
    place = np.where(streams.launch[events] >= 0, launches.linked.searchsorted(events), -1)
    issue_ns = lookup(launches.issue_ns, place, 0) + launches.skew_ns
    issued_ns = np.where(place >= 0, np.clip(issue_ns, begin_ns, end_ns), begin_ns)
    return Gaps(events, begin_ns, issued_ns, end_ns, place)


def host_stretches(model: Model, gaps: Gaps) -> Iterator[Stretches]:
    """What the gaps waited for on the host, a batch of gaps at a time to keep the memory down."""
    launches, late = model.launches, where(gaps.issued_ns > gaps.begin_ns)
    for first in range(0, len(late), _BATCH_GAPS):
        gap = late[first : first + _BATCH_GAPS]
        bounds = gaps.begin_ns[gap] - launches.skew_ns, gaps.issued_ns[gap] - launches.skew_ns
        yield _follow_hand_offs(
            model, _cut(model, (gap, launches.point[gaps.launch[gap]], *bounds))
        )


def _total(model: Model, device: int, cause: str, waited_ns: Array) -> list[Array]:
    count, code = int(np.count_nonzero(waited_ns)), model.words.idle_causes[cause]
    return [block(device, code, 0, 0, count, int(waited_ns.sum()))] if count else []


def _first_lost_ns(model: Model, gpu: int, events: Array, lost: Array) -> Array:
    """For each event that ends a gap: when the first call began that was made since the GPU's
    earlier events were issued, and whose work is missing. From then on the GPU may have been busy.
    """
    threads, streams, issued = model.threads, model.streams, model.launches.issued
    own = where(streams.gpu == gpu)
    own = own[streams.start_ns[own].argsort(kind="stable")]
    earlier = streams.start_ns[own].searchsorted(streams.start_ns[events]) - 1
    since = lookup(np.maximum.accumulate(issued[own]), earlier, -1)
    began_ns = np.append(threads.start_ns[lost] + model.launches.skew_ns, -NEVER)
    return began_ns[threads.start_rank(lost).searchsorted(since, "right")]


def _edge_causes(model: Model, events: Array, waited_ns: Array) -> list[tuple[str, Array]]:
    binding = model.binding[model.streams.start_point(events)]
    mystery = (binding < 0) | (model.excess_ns[events] > NOTICEABLE_NS)
    mystery &= waited_ns > NOTICEABLE_NS
    kind = lookup(model.links.kind, binding, 0)
    crossed = ~mystery & ((kind == int(EdgeKind.STREAM_WAIT)) | (kind == int(EdgeKind.CONTENTION)))
    return [("unexplained", mystery), ("stream_wait", crossed), ("launch", ~(mystery | crossed))]


def _host_totals(model: Model, device: int, gaps: Gaps) -> Iterator[Array]:
    if not (gaps.issued_ns > gaps.begin_ns).any():
        return
    blocked = np.zeros(len(model.threads.events) + 1, np.bool_)
    blocked[model.blocked] = True
    # A blocking copy waits only after it has issued the copy, which is what ends the gap.
    blocked[model.launches.call[model.launches.blocking]] = False
    polled = np.zeros(model.threads.points, np.bool_)
    if len(model.polls.end):
        polled[model.polls.points] = True
    for pieces in host_stretches(model, gaps):
        waiting = blocked[model.threads.owner[pieces[1]]] | polled[pieces[1]]
        yield block(device, *_host_causes(model, pieces, waiting))


def _host_causes(model: Model, pieces: Stretches, waiting: Array) -> tuple[Array, ...]:
    """Return columns of cause, annotation, operator, gaps and time."""
    threads, words, strings = model.threads, model.words, model.threads.events.strings
    gap, point, begin_ns, end_ns = pieces
    owner = threads.owner[point]
    length_ns = end_ns - begin_ns
    columns = [gap, waiting, threads.annotation_name[owner], threads.op_name[owner], length_ns]
    if len(threads.overhead):
        piece, name, taken_ns = overhead_within(threads, begin_ns, end_ns)
        np.subtract.at(length_ns, piece, taken_ns)
        taken = block(gap[piece], _HOST_CAUSES.index("overhead"), 0, name, taken_ns)
        columns = list(np.concatenate([block(*columns)[:, length_ns > 0], taken], axis=1))
    gap, cause, annotation, op, length_ns = columns
    places, place = groups(annotation)
    keys, key = groups((place * len(strings) + op) * len(_HOST_CAUSES) + cause)
    pairs = np.sort(gap * len(keys) + key, kind="stable")
    counts = np.bincount(pairs[run_starts(pairs)] % len(keys), minlength=len(keys))
    annotation, op = np.divmod(keys // len(_HOST_CAUSES), len(strings))
    cause = np.array([words.idle_causes[name] for name in _HOST_CAUSES])[keys % len(_HOST_CAUSES)]
    totals_ns = sum_by(key, length_ns, len(keys))
    return cause, words.host[places[annotation]], words.host[op], counts, totals_ns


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
