"""Keeps the windows in which a job's ranks meet, and replays them together."""

from collections.abc import Sequence

import msgspec

from kerneltide.analysis.result import CaptureResult, Options
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.vendors import Work
from kerneltide.events.window import Window
from kerneltide.ranks.matching import matched_gpu_ns
from kerneltide.ranks.stragglers import by_rank
from kerneltide.simulator.summary import measure

#: Without a what-if only the ranked savings gain from a joint replay, which takes some 500 bytes
#: for each event. So it is left out for captures with more events than this in all.
MAX_UNASKED_EVENTS = 500_000
#: A forecast must be this many times over that limit, since a wrong one costs a second reading.
_FORECAST_MARGIN = 2


class JointReplay:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._held: dict[str, list[Window]] = {}
        self._events = 0
        #: How many captures like the next are expected in all; 0 for no forecast.
        self.expected_captures = 0.0

    @property
    def misjudged(self) -> bool:
        """True if windows were let go on a forecast, and turn out to be needed."""
        return self._events <= MAX_UNASKED_EVENTS and not all(self._held.values())

    def defers(self, window: Window) -> bool:
        """Keep the window if it is needed, and tell whether its summary must wait for `run`."""
        if window.capture.source.rank < 0 or not (window.gpu.work == Work.COMM).any():
            return False
        self._hold(window.capture, [window])
        return bool(self._options.what_if)

    def absorb(self, other: "JointReplay", info: CaptureInfo) -> None:
        if info.id in other._held:
            self._hold(info, other._held[info.id])

    def run(self, ranks: Sequence[CaptureResult]) -> None:
        """Replay one round, and let go of its windows."""
        windows = [self._held.pop(result.info.id, []) for result in ranks]
        if self._options.what_if:
            self._answer(ranks, windows)
        elif sum(map(bool, windows)) > 1:
            self._revise_savings(ranks, windows)
        else:
            return
        collectives = [by_rank(result.summaries)[0] for result in ranks]
        for result, time_ns in zip(ranks, matched_gpu_ns(collectives), strict=True):
            result.joined_comm_ns = time_ns

    def _hold(self, info: CaptureInfo, windows: list[Window]) -> None:
        events = info.events
        if info.id not in self._held:
            self._events += events
        own = self._held.setdefault(info.id, [])
        if self._options.what_if:
            own += windows
        elif self._events > MAX_UNASKED_EVENTS:
            for held in self._held.values():
                held.clear()
        elif events * self.expected_captures <= _FORECAST_MARGIN * MAX_UNASKED_EVENTS:
            own += windows

    def _answer(self, ranks: Sequence[CaptureResult], windows: list[list[Window]]) -> None:
        from kerneltide.simulator.job import run_job, simulate_job

        what_if = self._options.what_if
        if self._options.keep_graphs:
            runs = run_job(windows, what_if)
            simulations = [[simulation for _, simulation in own] for own in runs]
            for result, own in zip(ranks, runs, strict=True):
                result.graphs += [graph for graph, _ in own]
                result.graphs.sort(key=lambda graph: graph.index)
        else:
            simulations = simulate_job(windows, what_if)
        for result, held, found in zip(ranks, windows, simulations, strict=True):
            result.summaries += map(measure, held, found)
            result.summaries.sort(key=lambda summary: summary.index)

    def _revise_savings(self, ranks: Sequence[CaptureResult], windows: list[list[Window]]) -> None:
        from kerneltide.simulator.job import job_savings

        replace = msgspec.structs.replace
        for result, held, found in zip(ranks, windows, job_savings(windows), strict=True):
            saved = {window.index: rows for window, rows in zip(held, found, strict=True)}
            result.summaries = [
                s if rows is None else replace(s, simulation=replace(s.simulation, savings=rows))
                for s in result.summaries
                for rows in [saved.get(s.index)]
            ]
