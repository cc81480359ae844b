"""Hands windows to the simulator, and gathers its answers into one result."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerneltide.agent.rounds import job_of
from kerneltide.analysis.joint import Holder, simulate_together
from kerneltide.analysis.result import CaptureResult, Options, Result, by_capture
from kerneltide.analysis.sources import Input, Loader, Progress
from kerneltide.events.capture import Capture, CaptureInfo
from kerneltide.events.losses import LINKED, REASONS, Notice, notice
from kerneltide.events.simulation import Simulation
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.ranks.rounds import group_rounds
from kerneltide.ranks.stragglers import find_stragglers
from kerneltide.simulator.summary import measure, simulate, summarize


class Simulating:
    """Adds a window's summary to its capture's result, or holds the window for `finish`."""

    def __init__(self, options: Options) -> None:
        self._options, self._holder = options, Holder(options)

    def __call__(self, result: CaptureResult, window: Window) -> None:
        if self._holder.defers(result, window):
            return
        if self._options.keep_graphs:
            graph, summary = simulate(window, self._options.what_if)
            result.graphs.append(graph)
        else:
            summary = summarize(window, self._options.what_if)
        result.summaries.append(summary)


def measuring(result: CaptureResult, window: Window) -> None:
    """In place of `Simulating`, for those who read nothing from the simulation."""
    result.summaries.append(measure(window, Simulation()))


def simulating_alone(result: CaptureResult, window: Window) -> None:
    """In place of `Simulating`: each window by itself, as the simulator service does."""
    result.summaries.append(summarize(window))


def sorted_out(found: Iterable[CaptureResult]) -> tuple[list[CaptureResult], list[Notice]]:
    """The captures that have something to analyse, in order, and what the linker lost."""
    everything = sorted(found, key=_rank_then_time)
    captures = [result for result in everything if not _is_agents_report(result.info)]
    return captures, [loss for result in everything for loss in loss_notices(result)]


def finish(found: Iterable[CaptureResult], notices: Sequence[Notice], options: Options) -> Result:
    """Work out what needs several captures: rounds, their joint simulation and stragglers."""
    captures, losses = sorted_out(found)
    infos, jobs = [c.info for c in captures], [job_of(c.path) for c in captures]
    rounds = [[captures[index] for index in indices] for indices in group_rounds(infos, jobs)]
    in_rounds = {result.info.id for ranks in rounds for result in ranks}
    simulate_together([*rounds, *([c] for c in captures if c.info.id not in in_rounds)], options)
    summaries = [summary for capture in captures for summary in capture.summaries]
    if summaries:
        options.what_if.check_matched(label for s in summaries for label in s.simulation.matched)
    return Result(
        captures=captures,
        rounds=[find_stragglers(s for c in ranks for s in c.summaries) for ranks in rounds],
        notices=[*notices, *losses],
        what_if=options.what_if,
    )


def analyze_sources(
    sources: Sequence[Input | Path],
    options: Options,
    progress: Progress | None = None,
    *,
    or_pulses: bool = False,
) -> Result:
    """Raise `InputError` if nothing at all can be read; else see `Result.failures`."""
    loader = Loader(sources, options, progress)
    loader.tell_jobs_apart()
    captures = loader.captures(Simulating(options), or_pulses=or_pulses)
    return finish(captures, loader.notices, options)


def analyze_captures(captures: Iterable[Capture], options: Options, path: str = "") -> Result:
    notices: list[Notice] = []
    distinct = {capture.info.id: capture for capture in captures}.values()
    windows: Iterable[Window] = (w for capture in distinct for w in link(capture, options.linker))
    if options.graph_captures:
        from kerneltide.linker.graphs.operators import read_templates, with_operators

        templates = read_templates(options.graph_captures, options.linker)
        windows = with_operators(windows, templates, path, notices)
    return finish(by_capture(windows, path, Simulating(options)), notices, options)


def analyze_windows(windows: Iterable[Window], options: Options, path: str = "") -> Result:
    """Windows of different captures may be interleaved."""
    return finish(by_capture(windows, path, Simulating(options)), [], options)


def _rank_then_time(result: CaptureResult) -> tuple[object, ...]:
    info = result.info
    first_device = info.devices[0].index if info.devices else -1
    return info.source.rank, info.start_ns, first_device, info.source, info.content_hash


def _is_agents_report(info: CaptureInfo) -> bool:
    """Step times, drops and an agent's goodbye travel as captures without events."""
    return not (info.events or info.format)


def loss_notices(result: CaptureResult) -> list[Notice]:
    """Report what the linker found. What the reader dropped, the reader has reported."""
    counts = Counter(result.lost_cpu) + Counter(result.lost_gpu)
    if result.info.format:
        counts -= Counter(result.info.dropped)
    for summary in result.summaries:
        for gpu in summary.gpus:
            counts.update({k: n for k, n in gpu.outcomes.items() if k != LINKED})
    return [
        notice(result.path or f"rank {result.info.source.rank}", code, count)
        for code, count in sorted(counts.items())
        if code in REASONS and REASONS[code].severity != "info"
    ]
