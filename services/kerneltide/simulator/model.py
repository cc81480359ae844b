"""A window's model, made in three steps: build the graph, fit its times, and solve it.

Measured times decide which edges exist and what each kind's latency is. A simulation then sees
only `timing`, and the recorded times of the points in `network.shape.held`.
"""

from functools import cached_property

import numpy as np
from msgspec.structs import asdict

from kerneltide.columns.scans import NO_ROWS, unique
from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.events.words import Words
from kerneltide.simulator.build import build
from kerneltide.simulator.edges.contention import gpu_was_busy
from kerneltide.simulator.fit import Fitted, fit
from kerneltide.simulator.network import Network, Shape, Solution

#: Waits for room on a busy GPU are left out if the simulation stays this close without them.
_CONTENTION_ERROR = 0.02


class Model(Fitted, frozen=True, dict=True):
    network: Network
    #: The simulation with no change.
    baseline: Solution

    @cached_property
    def words(self) -> Words:
        return Words(self.window)

    @cached_property
    def anchors(self) -> tuple[Array, Array]:
        """The window's own GPU events and host rows that are held at their recorded times.

        The thread that starts first is the simulation's origin, and one that launches nothing
        has no part in it, so neither counts.
        """
        threads, held = self.threads, self.network.shape.held
        events = self.streams.event_of(held[held >= threads.points])
        points, rows = held[held < threads.points], NO_ROWS
        if len(points) > 1 and len(self.launches.point):
            launching = np.zeros(len(threads.lane_firsts), np.bool_)
            launching[threads.lane(self.launches.point)] = True
            origin_ns = max(int(threads.time_ns[threads.lane_firsts[launching]].min()), 0)
            counted = launching[threads.lane(points)] & (threads.time_ns[points] > origin_ns)
            rows = unique(threads.row_of(points[counted]))
        return events[self.streams.row[events] >= 0], rows


def model_of(window: Window) -> Model:
    built, order = build(window)
    return solve(fit(built), order)


def solve(fitted: Fitted, order: Array) -> Model:
    """Anchor the unexplained waits, and simulate the window as it was recorded.

    A wait while other streams kept the GPU busy has a cause, though not one that an edge can stand
    for. An anchor there would hide every saving before it, so the first try does without.
    """
    streams, unexplained = fitted.streams, fitted.unexplained
    crowded = np.zeros(len(unexplained), np.bool_)
    if len(streams.lane_firsts) > 1 and len(unexplained):
        on_gpu = unexplained >= fitted.threads.points
        events = streams.event_of(unexplained[on_gpu])
        crowded[on_gpu] = gpu_was_busy(streams, events, fitted.excess_ns[events])
    model = _anchored(fitted, unexplained[~crowded], order)
    if crowded.any():
        from_ns, to_ns = streams.spans_at(model.baseline.time_ns)
        span_ns = streams.to_ns - streams.from_ns
        if (abs(to_ns - from_ns - span_ns) > _CONTENTION_ERROR * span_ns).any():
            return _anchored(fitted, unexplained, order)
    return model


def _anchored(fitted: Fitted, anchors: Array, order: Array) -> Model:
    threads, streams, time_ns = fitted.threads, fitted.streams, fitted.measured_ns
    firsts = np.concatenate([threads.lane_firsts, streams.start_point(streams.lane_firsts)])
    held = np.concatenate([firsts[fitted.binding[firsts] < 0], anchors])
    source, target = fitted.links.source[fitted.crossing], fitted.links.target[fitted.crossing]
    shape = Shape(len(time_ns), firsts, source, target, held, time_ns[held], target)
    network = Network(shape, order)
    return Model(**asdict(fitted), network=network, baseline=network.solve(fitted.timing))
