"""Simulates one window of one process."""

from kerneltide.events.graph import Graph
from kerneltide.events.simulation import Simulation
from kerneltide.events.window import Window
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.model import model_of
from kerneltide.simulator.results.critical_path import critical_paths
from kerneltide.simulator.results.drawing import graph_as_measured, graph_of
from kerneltide.simulator.results.findings import findings
from kerneltide.simulator.results.savings import savings
from kerneltide.simulator.scaling import Outcome, factors_of, scaled_timing
from kerneltide.simulator.what_if import WhatIf

_NOTHING = Simulation()


def run_window(
    window: Window, what_if: WhatIf | None = None, outcome: Outcome | None = None
) -> tuple[Graph, Simulation]:
    """Give `outcome` if the window is simulated already, as it is together with other ranks."""
    if not can_simulate(window):
        return graph_as_measured(window), simulate_window(window, what_if)
    outcome = outcome or outcome_of(window, what_if)
    paths = critical_paths(outcome.model, outcome.simulated)
    return graph_of(outcome, paths), findings(outcome, paths)


def simulate_window(
    window: Window, what_if: WhatIf | None = None, outcome: Outcome | None = None
) -> Simulation:
    """`run_window` for callers that have no use for the graph."""
    if can_simulate(window):
        outcome = outcome or outcome_of(window, what_if)
        return findings(outcome, critical_paths(outcome.model, outcome.simulated))
    if not what_if:
        return _NOTHING
    # A rule that finds something here is no mistake, though there is nothing to predict.
    threads = Threads(window)
    return Simulation(matched=factors_of(what_if, threads, Streams(window, threads.points)).matched)


def can_simulate(window: Window) -> bool:
    return window.capture.timed and bool(window.spans)


def outcome_of(window: Window, what_if: WhatIf | None = None) -> Outcome:
    model = model_of(window)
    factors, simulated = None, model.baseline
    if what_if:
        factors = factors_of(what_if, model.threads, model.streams)
        simulated = model.network.solve(scaled_timing(model, model.timing, factors))
    (saved,) = savings([model], [simulated], model.network, simulated.timing)
    return Outcome(model, model.baseline, simulated, factors, saved)
