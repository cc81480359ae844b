"""Keeps the windows in which a job's ranks meet, and simulates them together."""

import io
import pickle
from collections.abc import Sequence

import msgspec
from isal import igzip, isal_zlib

from kerneltide.analysis.result import CaptureResult, Options
from kerneltide.events.summary import Summary
from kerneltide.events.vendors import Work
from kerneltide.events.window import Window
from kerneltide.measure.advice.items import ADVICE
from kerneltide.ranks.matching import matched_gpu_ns
from kerneltide.ranks.stragglers import by_rank
from kerneltide.simulator.scaling import Outcome
from kerneltide.simulator.summary import simulate, summarize

#: Without a what-if only the savings and the advice gain from a joint simulation, which takes some
#: 500 bytes for each event. So it is left out for captures with more events than this in all.
MAX_UNASKED_EVENTS = 500_000
_GZIP = 31


class Holder:
    """Each process that reads has its own, which lets go once it alone is over the limit.

    Windows wait compressed, so that holding them in vain costs little.
    """

    def __init__(self, options: Options) -> None:
        self._asked = bool(options.what_if)
        self._held: dict[str, list[bytes]] = {}
        self._events = 0

    def defers(self, result: CaptureResult, window: Window) -> bool:
        """Keep the window if it may be needed, and tell whether its summary must wait."""
        info = window.capture
        if info.source.rank < 0 or not (window.gpu.work == Work.COMM).any():
            return False
        if info.id not in self._held:
            self._events += info.events
        if result.held is None:
            result.held = self._held[info.id] = []
        if self._asked or self._events <= MAX_UNASKED_EVENTS:
            result.held.append(_packed(window))
        else:
            for held in self._held.values():
                held.clear()
        return self._asked


def _packed(window: Window) -> bytes:
    with igzip.open(packed := io.BytesIO(), "wb", 1) as stream:  # type: ignore[no-untyped-call]
        pickle.dump(window, stream, pickle.HIGHEST_PROTOCOL)
    return packed.getvalue()


def simulate_together(rounds: Sequence[Sequence[CaptureResult]], options: Options) -> None:
    """Simulate one round at a time, and let go of its windows."""
    events = sum(c.info.events for ranks in rounds for c in ranks if c.held is not None)
    for ranks in rounds:
        meeting = sum(bool(result.held) for result in ranks)
        if options.what_if or (meeting > 1 and events <= MAX_UNASKED_EVENTS):
            windows = [
                [pickle.loads(isal_zlib.decompress(packed, _GZIP)) for packed in result.held or ()]
                for result in ranks
            ]
            if options.what_if:
                _answer(ranks, windows, options)
            else:
                _revise(ranks, windows)
            collectives = [by_rank(result.summaries)[0] for result in ranks]
            for result, time_ns in zip(ranks, matched_gpu_ns(collectives), strict=True):
                result.joined_comm_ns = time_ns
        for result in ranks:
            result.held = None


def _answer(ranks: Sequence[CaptureResult], windows: list[list[Window]], options: Options) -> None:
    from kerneltide.simulator.job import joint_outcomes

    for result, own in zip(ranks, joint_outcomes(windows, options.what_if), strict=True):
        for window, outcome in own:
            if options.keep_graphs:
                graph, summary = simulate(window, options.what_if, outcome)
                result.graphs.append(graph)
            else:
                summary = summarize(window, options.what_if, outcome)
            result.summaries.append(summary)
        result.graphs.sort(key=lambda graph: graph.index)
        result.summaries.sort(key=lambda summary: summary.index)


def _revise(ranks: Sequence[CaptureResult], windows: list[list[Window]]) -> None:
    from kerneltide.simulator.job import joint_outcomes

    for result, own in zip(ranks, joint_outcomes(windows, None), strict=True):
        outcomes = {window.index: outcome for window, outcome in own}
        result.alone = result.summaries
        result.summaries = [_revised(s, outcomes.get(s.index)) for s in result.summaries]


def _revised(summary: Summary, joint: Outcome | None) -> Summary:
    if joint is None or joint.advice is None:
        return summary
    return msgspec.structs.replace(
        summary,
        simulation=msgspec.structs.replace(summary.simulation, savings=joint.saved),
        measures={**summary.measures, ADVICE.name: joint.advice},
    )
