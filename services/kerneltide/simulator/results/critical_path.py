"""The chain of work and waits that decided when a GPU finished.

The path is found backwards from the GPU's last event, along whatever let each point go. Nothing in
the graph lets an anchor go. There the path goes on from the work that the GPU was last busy with,
so only the pause before the anchor is unexplained, and not all the time before it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NEVER, NO_ROWS, expand_ranges, groups, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.simulation import PATH_KINDS
from kerneltide.events.words import block
from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Solution, Timing
from kerneltide.simulator.results.overhead import overhead_within

_HOST, _LAUNCH, _FIRST_WORK, _UNEXPLAINED = map(
    PATH_KINDS.index, ("host", "launch", "computation", "unexplained")
)
_STRETCH_POINTS = 1 << 16


class Path(NamedTuple):
    #: In time order.
    points: Array
    #: The network's edge that leads to each point, -1 for the step along its lane, or -2 for
    #: an anchor that follows other work.
    edges: Array
    #: Time on the way to each point, within the GPU's span. They sum to the span, less `lead_ns`.
    piece_ns: Array
    #: Time from the span's beginning to the anchor at which the path begins.
    lead_ns: int


def critical_paths(model: Model, solution: Solution) -> list[Path]:
    """Walk back from each GPU's last event. The walk jumps a lane's whole stretch at a time."""
    shape, streams, time_ns = model.network.shape, model.streams, solution.time_ns
    via = np.full(shape.points, -1, np.int32)
    via[shape.target[solution.deciding]] = solution.deciding
    anchors, busy = _work_before_anchors(model, solution, via)
    via[anchors] = -2
    is_stop = via != -1
    is_stop[shape.lane_firsts] = True
    stops = where(is_stop)
    sources = np.append(shape.source, (-1, -1))[via[stops]]
    sources[stops.searchsorted(anchors)] = busy
    earlier = (stops.searchsorted(sources, "right") - 1).tolist()
    lasts, lane_gpu = streams.end_point(streams.lane_lasts), streams.gpu[streams.lane_lasts]
    paths = []
    for gpu, begin_ns in enumerate(streams.spans_at(time_ns)[0].tolist()):
        own = lasts[lane_gpu == gpu]
        last = own[time_ns[own].argmax()]
        visited: dict[int, None] = {}
        stop = int(stops.searchsorted(last, "right")) - 1
        # Only skewed clocks can lead from an anchor back to itself.
        while stop >= 0 and stop not in visited:
            visited[stop] = None
            stop = earlier[stop]
        chain = np.array(list(reversed(visited)))
        points, _ = expand_ranges(stops[chain], np.append(sources[chain[1:]], last) + 1)
        # With skewed clocks an effect can come before its cause; time still only goes forward.
        reached_ns = np.maximum(np.minimum.accumulate(time_ns[points][::-1])[::-1], begin_ns)
        piece_ns = reached_ns - shifted(reached_ns, reached_ns[0])
        inside = slice(max(int(reached_ns.searchsorted(begin_ns, "right")) - 1, 0), None)
        lead_ns = int(reached_ns[0]) - begin_ns
        paths.append(Path(points[inside], via[points[inside]], piece_ns[inside], lead_ns))
    return paths


def _work_before_anchors(model: Model, solution: Solution, via: Array) -> tuple[Array, Array]:
    """The anchors whose GPU was busy later than their edges reach, and that work's end points."""
    shape, streams, time_ns = model.network.shape, model.streams, solution.time_ns
    events, rows = model.anchors
    if not (len(rows) or (len(events) and len(streams.lane_firsts) > 1)):
        return NO_ROWS, NO_ROWS
    held = shape.held[
        (time_ns[shape.held] == shape.held_ns) & (shape.held_ns > streams.from_ns.min())
    ]
    if not len(held):
        return held, held
    ready_ns = time_ns[held - 1] + solution.timing.step_ns[held]
    ready_ns[np.isin(held, shape.lane_firsts)] = NEVER
    edges = via[held][via[held] >= 0]
    ready_ns[via[held] >= 0] = time_ns[shape.source[edges]] + solution.timing.delay_ns[edges]
    # A host thread serves no GPU in particular, unless there is only one.
    gpus = lookup(streams.gpu, np.maximum(streams.event_of(held), -1), -(len(streams.spans) > 1))
    busy = np.full(len(held), -1)
    for gpu in range(len(streams.spans)):
        starts = streams.start_point(where(streams.gpu == gpu))
        starts = starts[time_ns[starts].argsort(kind="stable")]
        ends = starts[time_ns[starts + 1] == np.maximum.accumulate(time_ns[starts + 1])] + 1
        started = time_ns[ends - 1].searchsorted(time_ns[held[gpus == gpu]])
        busy[gpus == gpu] = lookup(ends, started - 1, -1)
    later = (busy >= 0) & (np.minimum(time_ns[busy], time_ns[held]) > ready_ns)
    return held[later], busy[later]


def path_times(model: Model, solution: Solution, path: Path) -> Array:
    """A path's time as a block of kind (a position in `PATH_KINDS`), operator and time.

    It is summed a stretch at a time to keep the memory down, so a pair may come more than once.
    """
    parts = [block(_UNEXPLAINED, 0, path.lead_ns)]
    for first in range(0, len(path.points), _STRETCH_POINTS):
        rows = slice(first, first + _STRETCH_POINTS)
        stretch = Path(path.points[rows], path.edges[rows], path.piece_ns[rows], 0)
        parts += _stretch_times(model, solution.timing, stretch)
    times = np.concatenate(parts, axis=1)
    return times.take(where(times[-1] > 0), 1)


def _stretch_times(model: Model, timing: Timing, path: Path) -> Iterator[Array]:
    threads, streams = model.threads, model.streams
    explained_ns = timing.step_ns[path.points]
    think_ns = np.zeros(len(path.points), np.int64)
    jumps = where(path.edges >= 0)
    links = model.crossing[path.edges[jumps]]
    explained_ns[jumps] = timing.delay_ns[path.edges[jumps]]
    think_ns[jumps] = explained_ns[jumps] - model.latency_ns[model.links.latency[links]]
    known_ns = np.minimum(np.maximum(explained_ns, 0), path.piece_ns)
    rest_ns = path.piece_ns - known_ns
    on_host = path.points < threads.points

    if len(host := where(on_host)):
        points, host_ns = path.points[host], known_ns[host]
        if len(threads.overhead):
            until_ns = threads.time_ns[points]
            yield _overhead(model, np.maximum(threads.time_ns[points - 1], 0), until_ns, host_ns)
        names = threads.scope_name(threads.owner[points])
        yield _summed(model.words.host, names, [(_HOST, host_ns), (_UNEXPLAINED, rest_ns[host])])

    gpu = where(~on_host)
    events = streams.event_of(path.points[gpu])
    is_end = (path.points[gpu] - threads.points) & 1
    kinds = np.where(is_end, _FIRST_WORK + streams.work[events], _LAUNCH)
    staging_ns = np.minimum(think_ns[gpu], known_ns[gpu])
    own_ns = known_ns[gpu] - staging_ns
    if len(threads.overhead) and len(staged := where(staging_ns > 0)):
        calls, calls_ns = streams.launch[events[staged]], staging_ns[staged]
        yield _overhead(model, threads.start_ns[calls], threads.end_ns[calls], calls_ns)
        staging_ns[staged] = calls_ns
    yield _summed(
        model.words.gpu,
        streams.op_name[events],
        [(kinds, own_ns), (_HOST, staging_ns), (_UNEXPLAINED, rest_ns[gpu])],
    )


def _overhead(model: Model, begin_ns: Array, end_ns: Array, host_ns: Array) -> Array:
    """Take out of `host_ns` the share of each measured stretch that was overhead, and name it."""
    stretch, names, length_ns = overhead_within(model.threads, begin_ns, end_ns)
    taken_ns = (host_ns[stretch] * (length_ns / (end_ns - begin_ns)[stretch])).astype(np.int64)
    np.subtract.at(host_ns, stretch, taken_ns)
    return block(_HOST, model.words.host[names], taken_ns)


def _summed(codes: Array, names: Array, parts: Sequence[tuple[Array | int, Array]]) -> Array:
    used, name = groups(names)
    cells, size = name * len(PATH_KINDS), len(used) * len(PATH_KINDS)
    sums = np.zeros(size, np.int64)
    for kinds, time_ns in parts:
        np.add.at(sums, cells + kinds, time_ns)
    filled = where(sums > 0)
    label, kind = np.divmod(filled, len(PATH_KINDS))
    return block(kind, codes[used[label]], sums[filled])
