"""Replays one window of one process."""

from kerneltide.events.graph import Graph
from kerneltide.events.simulation import Simulation
from kerneltide.events.window import Window
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.model import Model
from kerneltide.simulator.results.critical_path import Path, critical_paths
from kerneltide.simulator.results.drawing import graph_as_measured, graph_of
from kerneltide.simulator.results.findings import findings
from kerneltide.simulator.results.outcome import Outcome
from kerneltide.simulator.results.savings import savings
from kerneltide.simulator.scaling import factors_of, scaled_timing
from kerneltide.simulator.what_if import WhatIf

_NO_REPLAY = Simulation()


def run_window(window: Window, what_if: WhatIf | None = None) -> tuple[Graph, Simulation]:
    if not has_replay(window):
        return graph_as_measured(window), without_replay(window, what_if)
    outcome = replay(Model(window), what_if)
    paths = paths_of(outcome)
    return graph_of(outcome, paths), _findings(outcome, paths)


def simulate_window(window: Window, what_if: WhatIf | None = None) -> Simulation:
    """`run_window` for callers that have no use for the graph."""
    if not has_replay(window):
        return without_replay(window, what_if)
    outcome = replay(Model(window), what_if)
    return _findings(outcome, paths_of(outcome))


def has_replay(window: Window) -> bool:
    return window.capture.timed and bool(window.spans)


def without_replay(window: Window, what_if: WhatIf | None) -> Simulation:
    """A rule that finds something here is no mistake, though there is nothing to predict."""
    if not what_if:
        return _NO_REPLAY
    threads = Threads(window)
    matched = factors_of(what_if, threads, Streams(window, threads.points)).matched
    return Simulation(matched=matched)


def replay(model: Model, what_if: WhatIf | None) -> Outcome:
    baseline = model.baseline
    if not what_if:
        return Outcome(model, baseline, baseline, None)
    factors = factors_of(what_if, model.threads, model.streams)
    simulated = model.network.solve(scaled_timing(model, model.timing, factors))
    return Outcome(model, baseline, simulated, factors)


def paths_of(outcome: Outcome) -> list[Path]:
    from_ns, _ = outcome.model.streams.spans_at(outcome.simulated.time_ns)
    return critical_paths(outcome.model, outcome.simulated, from_ns)


def _findings(outcome: Outcome, paths: list[Path]) -> Simulation:
    (saved,) = savings([outcome], outcome.model.network, outcome.simulated.timing)
    return findings(outcome, paths, saved)
