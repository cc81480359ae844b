"""Turns the fixes that rules of advice propose into timings of a window's model."""

from functools import cached_property

import numpy as np

from kerneltide.columns.scans import among_rows, covered_rows, quantile, spread, where
from kerneltide.columns.table import Array
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Fix
from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Timing

#: The share of the host's time between launches that is taken as the profiler's own, without and
#: with Python stacks. It measured 17 to 29% on a small CPU model. On tensors so small that calling
#: operators is all the work, it measured 52 to 66%, and 65 to 74% with stacks. A GPU job lies
#: between the two, as its launches cost time with or without a profiler.
PROFILER_SHARE = {False: 1 / 3, True: 1 / 2}
#: A longer stretch between two launches is other work, such as loading data, which no graph or
#: fusion removes. Eager PyTorch takes 10 to 100 us for each in the real traces, Python included.
_LONGEST_DISPATCH_NS = 300_000
#: An edge with this delay holds nothing back.
_NO_WAIT_NS = -(2**55)


def span_ns(model: Model, time_ns: Array) -> int:
    from_ns, to_ns = model.streams.spans_at(time_ns)
    return int((to_ns - from_ns).sum())


class Trial:
    """A thread is cut into *stretches*, each of which ends with a launch or with the thread."""

    def __init__(self, model: Model, timing: Timing) -> None:
        self.model, self.timing, self.facts = model, timing, Facts(model.window)
        self.span_ns = span_ns(model, model.baseline.time_ns)

    def bound_ns(self, fix: Fix) -> int:
        """Shorter GPU events gain no more than they shrink, and less time on the host gains no
        more than the busiest stream of each GPU was free.
        """
        on_host_ns = self.free_ns * bool(len(fix.unlaunched) + len(fix.unblocked) + len(fix.fused))
        skipped_ns = int(self.model.window.host.dur_ns[fix.skipped].sum())
        if len(fix.fused) or len(fix.unlaunched):
            on_host_ns = min(on_host_ns, self.launching_ns(fix) + len(fix.fused) * self._gap_ns)
        return int(fix.cut_ns.sum()) + on_host_ns + min(skipped_ns, self.free_ns)

    @property
    def _gap_ns(self) -> int:
        return max(self.model.launches.gap_ns, 0)

    @cached_property
    def free_ns(self) -> int:
        streams = self.model.streams
        busy_ns = np.add.reduceat(streams.end_ns - streams.start_ns, streams.lane_firsts)
        most_ns = np.zeros(len(streams.spans), np.int64)
        np.maximum.at(most_ns, streams.gpu[streams.lane_firsts], busy_ns)
        return max(self.span_ns - int(most_ns.sum()), 0)

    @cached_property
    def _host_ns(self) -> Array:
        """By host point: the part of its step that a fix can change.

        What comes before the first kernel would only move the whole span.
        """
        model, threads = self.model, self.model.threads
        own_ns = self.timing.step_ns[: threads.points] - model.past_ns
        since_ns = np.maximum(threads.time_ns - model.streams.from_ns.min(), 0)
        changeable_ns: Array = np.minimum(own_ns, since_ns)
        return changeable_ns

    @cached_property
    def _stretches(self) -> tuple[Array, Array, Array]:
        """Each stretch's first point, its time, and the part of that which its launch costs."""
        threads = self.model.threads
        launched = np.zeros(threads.points + 1, np.bool_)
        launched[threads.end_point[self.model.launches.call] + 1] = True
        begins = launched[:-1].copy()
        begins[threads.lane_firsts] = True
        firsts = where(begins)
        time_ns = np.add.reduceat(self._host_ns, firsts)
        dispatch_ns = time_ns * launched[np.append(firsts[1:], threads.points)]
        is_long = dispatch_ns > _LONGEST_DISPATCH_NS
        usual_ns = dispatch_ns[~is_long & (dispatch_ns > 0)]
        dispatch_ns[is_long] = quantile(usual_ns, 0.5) if len(usual_ns) else 0
        return firsts, time_ns, dispatch_ns

    @property
    def _profiler_share(self) -> float:
        info = self.model.window.capture
        return 0 if info.simulated else PROFILER_SHARE[info.with_stacks]

    def _removed(self, fix: Fix | None) -> Array:
        """Marks the stretches whose launch the fix does away with."""
        firsts, removed = self._stretches[0], np.zeros(len(self._stretches[0]), np.bool_)
        if fix:
            calls = self.model.window.gpu.launch[np.concatenate([fix.unlaunched, fix.fused])]
            ends = self.model.threads.end_point[calls[calls >= 0]]
            removed[firsts.searchsorted(ends, "right") - 1] = True
        return removed

    def launching_ns(self, fix: Fix) -> int:
        if not len(self.model.launches.call):
            return 0
        return int(self._stretches[2][self._removed(fix)].sum() * (1 - self._profiler_share))

    def _steps_ns(self, fix: Fix | None) -> Array:
        step_ns, points = self.timing.step_ns.copy(), self.model.threads.points
        if len(self.model.launches.call):
            firsts, time_ns, dispatch_ns = self._stretches
            gone = np.where(self._removed(fix), 1, self._profiler_share)
            share = spread(gone * dispatch_ns / np.maximum(time_ns, 1), firsts, points)
            step_ns[:points] -= (self._host_ns * share).astype(np.int64)
        return step_ns

    @cached_property
    def unprofiled(self) -> Timing:
        return Timing(self._steps_ns(None), self.timing.delay_ns)

    @cached_property
    def _event_of_row(self) -> Array:
        return self.model.streams.of_row()

    def fixed(self, fix: Fix | None) -> Timing:
        if not fix:
            return self.unprofiled
        threads, streams = self.model.threads, self.model.streams
        fewer = len(fix.unlaunched) or len(fix.fused)
        step_ns = self._steps_ns(fix) if fewer else self.unprofiled.step_ns.copy()
        ends = streams.end_point(self._event_of_row[fix.shortened])
        step_ns[ends] = np.maximum(step_ns[ends] - fix.cut_ns, 0)
        step_ns[streams.start_point(self._event_of_row[fix.fused])] = 0
        if len(rows := fix.skipped):
            points = covered_rows(threads.start_point[rows] + 1, threads.end_point[rows] + 1)
            step_ns[points] = self.timing.step_ns[points] - self._host_ns[points]
        return Timing(step_ns, self._delays_ns(fix.unblocked))

    def _delays_ns(self, unblocked: Array) -> Array:
        """A wait goes only if the next launch is on the stream that it waited for.
        Otherwise the wait may be all that keeps the two streams in order.
        """
        model, threads, streams = self.model, self.model.threads, self.model.streams
        if not len(unblocked):
            return self.timing.delay_ns
        source, target = model.network.shape.source, model.network.shape.target
        ends = threads.end_point[unblocked]
        edges = where((source >= threads.points) & among_rows(target, ends, len(model.measured_ns)))
        issued = threads.rank[model.launches.point]
        order = issued.argsort(kind="stable")
        lanes = np.append(streams.lane[model.launches.linked[order]], -1)
        following = lanes[issued[order].searchsorted(threads.rank[target[edges]], "right")]
        same = following == streams.lane[streams.event_of(source[edges])]
        delay_ns = self.timing.delay_ns.copy()
        delay_ns[edges[same]] = _NO_WAIT_NS
        return delay_ns
