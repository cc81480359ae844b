"""The critical path and the idle time of a window, by the stack that each part belongs to.

Host time goes to the stack that was running. The rest goes to the stack that launched the GPU
event which ran then, or which the GPU was waiting for.
"""

from collections.abc import Iterator

import numpy as np

from kerneltide.columns.scans import run_starts, shifted, sum_by, where
from kerneltide.columns.table import Array, constant
from kerneltide.measure.stacks.spent import Spent
from kerneltide.simulator.model import Model
from kerneltide.simulator.results.critical_path import Path, critical_paths
from kerneltide.simulator.results.idle import gaps_of, host_stretches
from kerneltide.simulator.scaling import Outcome


def by_stack(outcome: Outcome) -> Iterator[Spent]:
    model, paths = outcome.model, critical_paths(outcome.model, outcome.simulated)
    window, streams = model.window, model.streams
    stack = streams.column(window.stacks.gpu, -1)
    for gpu, (span, path) in enumerate(zip(streams.spans, paths, strict=True)):
        for part in (*_on_path(model, path, stack), *_idle(model, gpu, stack)):
            yield part.replace(device=constant(span.device, len(part), np.int64))


def _on_path(model: Model, path: Path, stack: Array) -> Iterator[Spent]:
    threads, streams = model.threads, model.streams
    yield Spent.of(critical_path_ns=[path.lead_ns])
    on_host, counts = path.points < threads.points, path.piece_ns > 0
    rows = where(counts & ~on_host)
    events, is_end = streams.event_of(path.points[rows]), (path.points[rows] - threads.points) & 1
    yield Spent.of(
        streams.events.strings,
        stack=stack[events],
        kernel=streams.name[events] * is_end,
        critical_path_ns=path.piece_ns[rows],
    )
    rows = where(counts & on_host)
    points, piece_ns = path.points[rows], path.piece_ns[rows]
    end_ns, before_ns = threads.time_ns[points], threads.time_ns[points - 1]
    # Where the path comes from another lane, only the end of the step lies on it.
    begin_ns = np.where(path.edges[rows] == -1, before_ns, np.maximum(end_ns - piece_ns, before_ns))
    first = np.isin(points, threads.lane_firsts)
    begin_ns[first] = end_ns[first] - piece_ns[first]
    running, time_ns = _running(model, points, begin_ns, end_ns, piece_ns)
    yield Spent.of(stack=running, critical_path_ns=time_ns)


def _idle(model: Model, gpu: int, stack: Array) -> Iterator[Spent]:
    gaps = gaps_of(model, gpu)
    rest_ns = model.streams.start_ns[gaps.event] - gaps.begin_ns
    for gap, point, begin_ns, end_ns in host_stretches(model, gaps):
        running, time_ns = _running(model, point, begin_ns, end_ns, end_ns - begin_ns)
        rest_ns -= sum_by(gap, end_ns - begin_ns, len(rest_ns))
        yield Spent.of(stack=running, idle_ns=time_ns)
    yield Spent.of(stack=stack[gaps.event], idle_ns=rest_ns)


def _running(
    model: Model, points: Array, begin_ns: Array, end_ns: Array, amount_ns: Array
) -> tuple[Array, Array]:
    """Share out each amount among the stacks that ran in a stretch of a point's thread.

    Return stacks and their times, which add up to the amounts exactly.
    """
    threads, stacks = model.threads, model.window.stacks
    if not len(points):
        return points, points
    thread = threads.events.thread[threads.row_of(points)]
    to_ns = threads.recorded_ns(end_ns)
    from_ns = np.minimum(threads.recorded_ns(begin_ns), to_ns - 1)
    stretch, stack, dur_ns = stacks.split(thread, from_ns, to_ns)
    if not np.array_equal(to_ns - from_ns, amount_ns):
        order = stretch.argsort(kind="stable")
        stretch, stack, dur_ns = stretch[order], stack[order], dur_ns[order]
        length_ns = to_ns - from_ns
        done_ns = dur_ns.cumsum() - (length_ns.cumsum() - length_ns)[stretch]
        reached_ns = np.rint(done_ns / length_ns[stretch] * amount_ns[stretch]).astype(np.int64)
        dur_ns = reached_ns - shifted(reached_ns, 0) * ~run_starts(stretch)
    sums_ns = sum_by(stack, dur_ns, len(stacks.table) + 1)
    used = where(sums_ns > 0)
    return np.where(used < len(stacks.table), used, -1), sums_ns[used]
