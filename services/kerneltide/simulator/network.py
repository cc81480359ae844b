"""Earliest times in a network of lanes: the max-plus core of the simulation.

A lane is a run of points, each a fixed step after the one before at the earliest. An edge holds
its target back until some time after its source; a held point waits for a fixed time.

Were nothing to hold it back, a lane's times would be the prefix sums of its steps. What is left
to find is each point's *shift* from those sums, which only rises along a lane, and only at
targets. A stretch in which no source comes before a target is contracted to one vertex, as
nothing reads it until all its edges are in. Only the vertices, a few for each wait, are visited
one at a time; every launch and kernel between two waits is covered by array operations.
"""

from heapq import heappop, heappush

import msgspec
import numpy as np

from kerneltide.columns.scans import (
    NEVER,
    run_ends,
    run_starts,
    running_max,
    shifted,
    spread,
    where,
)
from kerneltide.columns.table import Array

#: How many edge weights to hold at once when trying several changes.
_BATCH_CELLS = 1 << 18


class Shape(msgspec.Struct, frozen=True):
    """What no what-if changes. The first point of each lane must be held or a target."""

    points: int
    lane_firsts: Array
    source: Array
    target: Array
    held: Array
    held_ns: Array
    #: The point whose time an edge bounds. An earlier one than `target` adds the steps between.
    bounded: Array


class Timing(msgspec.Struct, frozen=True):
    #: Before each point.
    step_ns: Array
    #: Along each edge.
    delay_ns: Array


class Solution(msgspec.Struct, frozen=True):
    timing: Timing
    time_ns: Array
    #: The edges that decided their target's time, or would have but for its being held.
    deciding: Array


class Network:
    """Solves one shape for any timing.

    `order` ranks the points so that lanes and edges run upwards. Without it an order is searched
    for, and edges that close a cycle are ignored.
    """

    def __init__(self, shape: Shape, order: Array | None) -> None:
        self.shape = shape
        is_target = np.zeros(shape.points, np.bool_)
        is_target[shape.target] = is_target[shape.held] = True
        # A slot is a target with the points up to the next one, which share its shift.
        targets = self._slot_firsts = where(is_target)
        slot = spread(np.arange(len(targets)), targets, shape.points)
        self._lane_slots, self._held_slot = slot[shape.lane_firsts], slot[shape.held]
        self._target_slot, source_slot = slot[shape.target], slot[shape.source]
        opens = np.zeros(len(targets) + 1, np.bool_)
        opens[source_slot + 1] = opens[self._lane_slots] = True
        self._vertex = opens[:-1].cumsum() - 1
        self._vertices = int(self._vertex[-1]) + 1
        self._from = self._vertex[source_slot]
        self._contract(None if order is None else order[targets[run_ends(self._vertex)]])

    def _contract(self, rank: Array | None) -> None:
        """Merge parallel edges, join each vertex to the next, and put all in order."""
        to = self._vertex[self._target_slot]
        self._bundles = where(run_starts(self._from, to))
        follows = np.ones(self._vertices, np.bool_)
        follows[self._vertex[self._lane_slots]] = False
        chained = where(follows)
        sources = np.concatenate([self._from[self._bundles], chained - 1])
        targets = np.concatenate([to[self._bundles], chained])
        if rank is None:
            rank = topological_rank(self._vertices, sources, targets, follows)
        self._ignored = where(rank[self._from] >= rank[to])
        forward = where(rank[sources] < rank[targets])
        self._arcs = forward[rank[targets[forward]].argsort(kind="stable")]
        self._arc_count = len(sources)
        self._arc_ends = sources[self._arcs].tolist(), targets[self._arcs].tolist()

    def solve(self, timing: Timing) -> Solution:
        time_ns, weights, floors = self._unshifted(timing)
        offers = self._relax(weights[None], floors[None])[0][self._from] + weights
        offers[self._ignored] = NEVER
        best = np.full(len(self._vertex), NEVER)
        np.maximum.at(best, self._target_slot, offers)
        shift = best.copy()
        np.maximum.at(shift, self._held_slot, floors)
        shift = running_max(shift, self._lane_slots)
        before = shifted(shift, NEVER)
        before[self._lane_slots] = NEVER
        slots = self._target_slot
        deciding = where((offers == best[slots]) & (offers > before[slots]))
        time_ns += spread(shift, self._slot_firsts, len(time_ns))
        return Solution(timing, time_ns, deciding)

    def times_if_halved(self, timing: Timing, label: Array, count: int, lasts: Array) -> Array:
        """For each label below `count`: the times of `lasts`, were its points' steps halved.

        `label` is -1 on other points. Each of `lasts` must end its lane.
        """
        shape = self.shape
        free_ns, weights, floors = self._unshifted(timing)
        free_ns, labelled = free_ns[lasts], where(label >= 0)
        labels, halves = label[labelled], timing.step_ns[labelled] // 2
        passed = spread(np.arange(len(labelled) + 1), np.append(0, labelled), shape.points)
        source, bounded, held, last = (
            passed[points] for points in (shape.source, shape.bounded, shape.held, lasts)
        )
        last_vertex = self._vertex[self._slot_firsts.searchsorted(lasts, "right") - 1]
        batch = max(1, _BATCH_CELLS // (len(weights) + len(labels) + 1))
        times = []
        for first in range(0, count, batch):
            chosen = np.arange(first, min(first + batch, count), dtype=label.dtype)[:, None]
            cut = np.zeros((len(chosen), len(labels) + 1), np.int64)
            ((labels == chosen) * halves).cumsum(axis=1, out=cut[:, 1:])
            shifts = self._relax(
                weights - cut.take(source, 1) + cut.take(bounded, 1), floors + cut.take(held, 1)
            )
            times.append(shifts.take(last_vertex, 1) + free_ns - cut.take(last, 1))
        return np.concatenate(times)

    def _unshifted(self, timing: Timing) -> tuple[Array, Array, Array]:
        """The prefix sums; what each edge adds to its source's shift; each held point's shift."""
        shape, free_ns = self.shape, timing.step_ns.cumsum()
        weights = free_ns[shape.source] + timing.delay_ns - free_ns[shape.bounded]
        return free_ns, weights, shape.held_ns - free_ns[shape.held]

    def _relax(self, weights: Array, floors: Array) -> Array:
        """Return each vertex's shift, for each row of edge weights and held shifts."""
        arcs = np.zeros((len(weights), self._arc_count), np.int64)
        if len(self._bundles):
            arcs[:, : len(self._bundles)] = np.maximum.reduceat(weights, self._bundles, axis=1)
        initial = np.full((len(weights), self._vertices), NEVER)
        np.maximum.at(initial.T, self._vertex[self._held_slot], floors.T)
        rows = initial.tolist()
        for shifts, lengths in zip(rows, arcs.take(self._arcs, 1).tolist(), strict=True):
            for source, target, length in zip(*self._arc_ends, lengths, strict=True):
                offer = shifts[source] + length
                if offer > shifts[target]:
                    shifts[target] = offer
        return np.array(rows, np.int64)


def topological_rank(count: int, sources: Array, targets: Array, follows: Array) -> Array:
    """Rank vertices after their sources, and otherwise by number.

    A cycle is broken at a vertex that has a ranked source and `follows` no other on a lane. If
    there is none, it is broken at the lowest number left.
    """
    by_source = sources.argsort(kind="stable")
    bounds = sources[by_source].searchsorted(np.arange(count + 1)).tolist()
    successors = targets[by_source].tolist()
    inputs = np.bincount(targets, minlength=count)
    ready, missing, mid_lane = where(inputs == 0).tolist(), inputs.tolist(), follows.tolist()
    breakable = list(reversed(range(count)))
    rank = [count] * count
    done = 0
    while done < count:
        vertex = heappop(ready) if ready else breakable.pop()
        if rank[vertex] < count:
            continue
        rank[vertex], done = done, done + 1
        for successor in successors[bounds[vertex] : bounds[vertex + 1]]:
            missing[successor] -= 1
            if not missing[successor]:
                heappush(ready, successor)
            elif not mid_lane[successor]:
                breakable.append(successor)
    return np.array(rank, np.int64)
