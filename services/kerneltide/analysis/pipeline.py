"""Hands windows to the simulator, and gathers its answers into one result."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from kerneltide.agent.rounds import job_of
from kerneltide.analysis.joint import JointReplay
from kerneltide.analysis.result import CaptureResult, Options, Result
from kerneltide.events.capture import Capture, CaptureInfo
from kerneltide.events.losses import LINKED, REASONS, Notice, notice
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.ranks.rounds import group_rounds
from kerneltide.ranks.stragglers import find_stragglers
from kerneltide.simulator.summary import simulate, summarize


class Analysis:
    """Memory follows the summaries, but for the windows that `JointReplay` holds."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._captures: dict[str, CaptureResult] = {}
        self.joint = JointReplay(options)
        self.notices: list[Notice] = []
        #: Files in which the job captured graphs, noted by whoever reads them.
        self.graph_captures: list[str] = []
        self._graph_operators = None
        if options.graph_captures:
            from kerneltide.analysis.graph_operators import GraphOperators

            self._graph_operators = GraphOperators(options)

    def fresh(self) -> "Analysis":
        """An empty analysis with the same settings, to fill elsewhere and `absorb`."""
        other = Analysis(replace(self._options, graph_captures=()))
        other._graph_operators = self._graph_operators
        return other

    def add_capture(self, capture: Capture, path: str) -> None:
        if not self._is_repeat(capture.info, path):
            for window in link(capture, self._options.linker):
                self.add_window(window, path)

    def add_window(self, window: Window, path: str) -> None:
        if self._graph_operators is None:
            self._add_attributed(window, path)
            return
        windows, notices = self._graph_operators.add(window, path)
        self.notices += notices
        for attributed in windows:
            self._add_attributed(attributed, path)

    def _add_attributed(self, window: Window, path: str) -> None:
        info = window.capture
        result = self._captures.setdefault(info.id, CaptureResult(info, path))
        if self.joint.defers(window):
            return
        if self._options.keep_graphs:
            graph, summary = simulate(window, self._options.what_if)
            result.graphs.append(graph)
        else:
            summary = summarize(window, self._options.what_if)
        result.summaries.append(summary)

    def absorb(self, other: "Analysis") -> None:
        """Take over what another process has worked out."""
        self.notices += other.notices
        self.graph_captures += other.graph_captures
        for capture_id, result in other._captures.items():
            if not self._is_repeat(result.info, result.path):
                self._captures[capture_id] = result
                self.joint.absorb(other.joint, result.info)

    def finish(self) -> Result:
        everything = sorted(self._captures.values(), key=_rank_then_time)
        captures = [result for result in everything if not _is_agents_report(result.info)]
        infos, jobs = [c.info for c in captures], [job_of(c.path) for c in captures]
        rounds = [[captures[index] for index in indices] for indices in group_rounds(infos, jobs)]
        in_rounds = {result.info.id for ranks in rounds for result in ranks}
        for ranks in [*rounds, *([c] for c in captures if c.info.id not in in_rounds)]:
            self.joint.run(ranks)
        summaries = [summary for capture in captures for summary in capture.summaries]
        if summaries:
            matched = (label for summary in summaries for label in summary.simulation.matched)
            self._options.what_if.check_matched(matched)
        return Result(
            captures=captures,
            rounds=[find_stragglers(s for c in ranks for s in c.summaries) for ranks in rounds],
            notices=[*self.notices, *(found for c in everything for found in _loss_notices(c))],
            what_if=self._options.what_if,
        )

    def _is_repeat(self, info: CaptureInfo, path: str) -> bool:
        if first := self._captures.get(info.id):
            self.notices.append(notice(path, "duplicate_capture", detail=f"It is {first.path}."))
        return first is not None


def analyze_captures(captures: Iterable[Capture], options: Options, path: str = "") -> Result:
    analysis = Analysis(options)
    for capture in captures:
        analysis.add_capture(capture, path)
    return analysis.finish()


def analyze_windows(windows: Iterable[Window], options: Options, path: str = "") -> Result:
    """Windows of different captures may be interleaved."""
    analysis = Analysis(options)
    for window in windows:
        analysis.add_window(window, path)
    return analysis.finish()


def _rank_then_time(result: CaptureResult) -> tuple[object, ...]:
    info = result.info
    first_device = info.devices[0].index if info.devices else -1
    return info.source.rank, info.start_ns, first_device, info.source, info.content_hash


def _is_agents_report(info: CaptureInfo) -> bool:
    """Step times, drops and an agent's goodbye travel as captures without events."""
    return not (info.events or info.format)


def _loss_notices(result: CaptureResult) -> list[Notice]:
    """Report what the linker found. What the reader dropped, the reader has reported."""
    counts = Counter(result.lost_cpu) + Counter(result.lost_gpu)
    if result.info.format:
        counts -= Counter(result.info.dropped)
    for summary in result.summaries:
        for gpu in summary.gpus:
            counts.update({k: n for k, n in gpu.outcomes.items() if k != LINKED})
    return [
        notice(result.path, code, count)
        for code, count in sorted(counts.items())
        if code in REASONS and REASONS[code].severity != "info"
    ]
