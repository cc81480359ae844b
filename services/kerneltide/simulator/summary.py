"""Turns a window into its summary and its execution graph."""

from kerneltide.events.graph import Graph
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import HostOps, Summary
from kerneltide.events.window import Window
from kerneltide.measure import kernels, operators, steps, timeline
from kerneltide.measure.collectives import collectives_of
from kerneltide.measure.registry import named_measures
from kerneltide.simulator.run import run_window, simulate_window
from kerneltide.simulator.what_if import WhatIf


def simulate(window: Window, what_if: WhatIf | None = None) -> tuple[Graph, Summary]:
    graph, simulation = run_window(window, what_if)
    return graph, measure(window, simulation)


def summarize(window: Window, what_if: WhatIf | None = None) -> Summary:
    return measure(window, simulate_window(window, what_if))


def measure(window: Window, simulation: Simulation) -> Summary:
    """Add to a replay everything that follows from the recorded times alone."""
    step_totals, step_kernels = steps.compute(window)
    # An agent's report of step times is a capture without events.
    named = named_measures() if window.capture.events else []
    return Summary(
        **window.header(),
        lost_cpu=window.lost_cpu,
        lost_gpu=window.lost_gpu,
        gpus=timeline.compute(window),
        kernels=kernels.compute(window),
        host=operators.compute(window),
        steps=step_totals,
        step_kernels=step_kernels,
        collectives=collectives_of(window),
        simulation=simulation,
        host_ops=HostOps.of() if window.capture.gpu_events else operators.by_shapes(window),
        measures={one.name: one.compute(window) for one in named},
    )
