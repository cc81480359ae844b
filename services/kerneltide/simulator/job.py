"""Simulates the ranks of a job together, so that a change on one is felt by the others.

A collective's transfer takes as long as its shortest member, and begins when its last member
arrives. Its members end together, which relates their clocks; no host's clock is trusted. Ranks
may be missing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.columns.scans import NEVER, groups, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import Graph
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import Collectives
from kerneltide.events.window import Window
from kerneltide.measure.collectives import collectives_of
from kerneltide.ranks.matching import match_collectives
from kerneltide.simulator.model import Model, model_of
from kerneltide.simulator.network import Network, Shape, Solution, Timing
from kerneltide.simulator.results.advice import advice
from kerneltide.simulator.results.savings import savings
from kerneltide.simulator.run import can_simulate, run_window
from kerneltide.simulator.scaling import Factors, Outcome, factors_of, scaled_timing
from kerneltide.simulator.what_if import WhatIf


class _Members(NamedTuple):
    group: Array
    #: A member's start, among the points of all models.
    point: Array
    end_ns: Array
    #: The part of its time that was not spent waiting for another member.
    transfer_ns: Array


def run_job(
    ranks: Sequence[Sequence[Window]], what_if: WhatIf | None = None
) -> list[list[tuple[Graph, Simulation]]]:
    """`run_window` on each window of each rank's capture, with the ranks simulated together."""
    found = joint_outcomes(ranks, what_if)
    return [[run_window(w, what_if, joint) for w, joint in own] for own in found]


def joint_outcomes(
    ranks: Sequence[Sequence[Window]], what_if: WhatIf | None
) -> list[list[tuple[Window, Outcome | None]]]:
    """Each window, with its outcome if it meets another rank in a collective."""
    windows = [window for own in ranks for window in own]
    matched = _matched([own for own in ranks if own])
    meeting = np.unique(matched[1]).tolist()
    models = {i: model_of(windows[i]) for i in meeting if can_simulate(windows[i])}
    job = _Job(models, matched)
    outcomes = dict(zip(models, job.run(what_if), strict=True)) if job.joins else {}
    results = ((window, outcomes.get(i)) for i, window in enumerate(windows))
    return [[next(results) for _ in own] for own in ranks]


def _matched(ranks: Sequence[Sequence[Window]]) -> Array:
    """A column for each member of a collective on a GPU: the collective's number, the position
    of its window among all, and its row of that window's `gpu`.
    """
    parts = [[collectives_of(window, stalls=False) for window in own] for own in ranks]
    tables = [Collectives.concat(own) for own in parts]
    firsts = np.cumsum([0, *map(len, parts)])
    window_of = [
        first + np.arange(len(own)).repeat([len(part) for part in own])
        for first, own in zip(firsts, parts, strict=False)
    ]
    members, count = [np.zeros((3, 0), np.int64)], 0
    infos = [own[0].capture for own in ranks]
    for matched in match_collectives(list(zip(infos, tables, strict=True))):
        for rank, rows, met in zip(matched.ranks, matched.rows.T, matched.met.T, strict=True):
            held = where(met & (tables[rank].device[rows] >= 0))
            own = rows[held]
            members.append(np.stack([count + held, window_of[rank][own], tables[rank].row[own]]))
        count += len(matched.rows)
    return np.concatenate(members, axis=1)


class _Job:
    def __init__(self, models: dict[int, Model], matched: Array) -> None:
        self.models = list(models.values())
        self.offsets = np.cumsum([0, *(len(model.measured_ns) for model in self.models)])
        self.members = _members(models, dict(zip(models, self.offsets, strict=False)), matched)
        self.joins = int(self.members.group.max(initial=-1)) + 1

    def run(self, what_if: WhatIf | None) -> list[Outcome]:
        network = Network(self._shape(), None)
        steps = self._joined([model.timing for model in self.models]).step_ns
        steps[self.members.point + 1] = self.members.transfer_ns
        timings = [
            Timing(own, model.timing.delay_ns)
            for model, own in zip(self.models, self._split(steps), strict=True)
        ]
        baseline = simulated = self._solve(network, timings)
        advised = advice(
            self.models, timings, lambda own: self._split(network.solve(self._joined(own)).time_ns)
        )
        factors: Sequence[Factors | None] = [None] * len(self.models)
        if what_if:
            factors = found = [factors_of(what_if, m.threads, m.streams) for m in self.models]
            timings = list(map(scaled_timing, self.models, timings, found))
            simulated = self._solve(network, timings)
        saved = savings(self.models, simulated, network, self._joined(timings))
        return list(map(Outcome, self.models, baseline, simulated, factors, saved, advised))

    def _shape(self) -> Shape:
        """Add a point for each collective, between its members' starts and their ends."""
        members, total = self.members, int(self.offsets[-1])
        join = total + members.group
        shapes = [model.network.shape for model in self.models]

        def points(name: str, *more: Array) -> Array:
            own = (getattr(s, name) + at for s, at in zip(shapes, self.offsets, strict=False))
            return np.concatenate([*own, *more])

        return Shape(
            points=total + self.joins,
            lane_firsts=points("lane_firsts", total + np.arange(self.joins)),
            source=points("source", members.point, join),
            target=points("target", join, members.point + 1),
            held=points("held"),
            held_ns=np.concatenate([shape.held_ns for shape in shapes]),
            bounded=points("bounded", join, members.point),
        )

    def _joined(self, timings: list[Timing]) -> Timing:
        end_ns = self.members.end_ns
        return Timing(
            np.concatenate([*(t.step_ns for t in timings), np.zeros(self.joins, np.int64)]),
            np.concatenate([*(t.delay_ns for t in timings), -end_ns, end_ns]),
        )

    def _split(self, by_point: Array) -> list[Array]:
        return np.split(by_point, self.offsets[1:])[:-1]

    def _solve(self, network: Network, timings: list[Timing]) -> list[Solution]:
        """Solve all ranks at once, then each alone with its collectives as long as they came out.

        That keeps each rank's critical path within the rank, with waiting counted as `comm`.
        """
        whole = network.solve(self._joined(timings))
        starts, step_ns = self.members.point, whole.timing.step_ns.copy()
        step_ns[starts + 1] = whole.time_ns[starts + 1] - whole.time_ns[starts]
        return [
            model.network.solve(Timing(own, timing.delay_ns))
            for model, timing, own in zip(self.models, timings, self._split(step_ns), strict=True)
        ]


def _members(models: dict[int, Model], offsets: dict[int, int], matched: Array) -> _Members:
    group, owner, row = matched
    point, end_ns, dur_ns, lead_ns = np.zeros((4, len(group)), np.int64)
    whole = np.zeros(len(group), np.bool_)
    for i, model in models.items():
        streams, own = model.streams, owner == i
        events = streams.of_row()[row[own]]
        point[own] = offsets[i] + streams.start_point(events)
        end_ns[own], dur_ns[own] = streams.end_ns[events], streams.dur_ns[events]
        lead_ns[own] = dur_ns[own] - (end_ns[own] - streams.start_ns[events])
        # One that the window's end cuts short keeps its measured time.
        recorded_ns = streams.events.start_ns[row[own]] - model.window.t0_ns + dur_ns[own]
        whole[own] = recorded_ns == end_ns[own]
    whole &= np.bincount(group[whole], minlength=int(group.max(initial=0)) + 1)[group] > 1
    keys, group = groups(group[whole])
    transfer_ns = np.full(len(keys), -NEVER)
    np.minimum.at(transfer_ns, group, (dur_ns - lead_ns)[whole])
    return _Members(group, point[whole], end_ns[whole], transfer_ns[group])
