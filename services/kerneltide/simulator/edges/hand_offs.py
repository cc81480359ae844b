"""Edges between threads that take turns, as the forward and backward passes do.

No profiler records a hand-off. We assume that two threads which use a GPU are one line of control
if each is silent while the other works. An edge then joins the end of each turn to the start of the
next, and the pause between them is host time.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from kerneltide.columns.scans import NEVER, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.raw import CpuKind
from kerneltide.simulator.edges.launches import SYNC_ROLES, Launches
from kerneltide.simulator.edges.links import NOTICEABLE_NS, Found, Latency
from kerneltide.simulator.lanes.threads import Threads

#: A main thread and a backward thread for each of eight GPUs.
_MAX_THREADS = 9
#: Threads that merely interleave change over after an operator or two.
_MIN_TURN_POINTS = 6
#: Turns this long count even if they change over inside an operator.
_LONG_TURN_POINTS = 32
#: Of each thread's points, this share must lie in turns that are one or the other.
_MIN_SHARE = 0.8


def hand_off_edges(launches: Launches) -> Iterator[Found]:
    threads = launches.threads
    if len(threads.lane_firsts) < 2:
        return
    syncs = [threads.end_point[threads.calls(role)] for role in SYNC_ROLES]
    counts = np.bincount(threads.lane(np.concatenate([launches.point, *syncs])))
    busiest = (-counts).argsort(kind="stable")[:_MAX_THREADS]
    pairs = combinations(sorted(busiest[counts[busiest] > 0].tolist()), 2)
    turns = [turn for pair in pairs if (turn := _turns(threads, *pair))]
    if not turns:
        return
    sources, targets = (np.concatenate(parts) for parts in zip(*turns, strict=True))
    released_ns = np.full(threads.points, NEVER)
    np.maximum.at(released_ns, targets, threads.time_ns[sources])
    think_ns = threads.time_ns[targets] - released_ns[targets]
    yield Found(sources, targets, EdgeKind.HAND_OFF, Latency.NONE, True, think_ns)


def _turns(threads: Threads, one: int, other: int) -> tuple[Array, Array] | None:
    ours, theirs = threads.lane_points(one), threads.lane_points(other)
    changes = _resumptions(threads, ours, theirs), _resumptions(threads, theirs, ours)
    sources, targets, turn = (np.concatenate(parts) for parts in zip(*changes, strict=True))
    # The step after a lane's last point is the next lane's first, which has no owner either.
    owners = threads.owner[np.stack([(sources + 1) % threads.points, targets])]
    within = np.where(owners >= 0, threads.events.kind[owners], int(CpuKind.ANNOTATION))
    clean = (within == int(CpuKind.ANNOTATION)).all(axis=0)
    in_call = within == int(CpuKind.API)
    prompt = threads.time_ns[targets] - threads.time_ns[sources] <= NOTICEABLE_NS
    # Autograd runs host-side nodes on the main thread, briefly alongside the backward thread.
    after_long_turn = (turn >= _LONG_TURN_POINTS) & ~in_call[1] & (prompt | ~in_call[0])
    telling = np.where(clean, turn >= _MIN_TURN_POINTS, after_long_turn)
    for lane in (ours, theirs):
        own = (sources >= lane.start) & (sources < lane.stop)
        if turn[own & telling].sum() + _MIN_TURN_POINTS <= _MIN_SHARE * turn[own].sum():
            return None
    if not telling.any():
        return None
    kept = (clean | after_long_turn) & (threads.time_ns[sources] >= 0)
    return sources[kept], targets[kept]


def _resumptions(threads: Threads, worker: slice, sleeper: slice) -> tuple[Array, Array, Array]:
    """For each of the worker's turns: its last point, the sleeper's next, and its length."""
    passed = threads.rank[worker].searchsorted(threads.rank[sleeper])
    turn = passed - shifted(passed, 0)
    resumed = where(turn > 0)
    return worker.start + passed[resumed] - 1, sleeper.start + resumed, turn[resumed]
