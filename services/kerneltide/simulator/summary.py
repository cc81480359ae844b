"""Turns a window into its summary and its execution graph."""

from collections.abc import Callable

from kerneltide.columns.table import AnyTable, Table
from kerneltide.events.graph import Graph
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import HostOps, Summary
from kerneltide.events.window import Window
from kerneltide.measure import kernels, operators, steps, timeline
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.collectives import collectives_of
from kerneltide.measure.registry import named_measures
from kerneltide.measure.stacks.stored import stack_tables
from kerneltide.simulator.results.advice import advice_of
from kerneltide.simulator.results.by_stack import by_stack
from kerneltide.simulator.run import can_simulate, outcome_of, run_window, simulate_window
from kerneltide.simulator.scaling import Outcome
from kerneltide.simulator.what_if import WhatIf

#: By name, what makes the tables of the measures that need the execution graph. A window that
#: cannot be simulated, such as one without GPU events, has no outcome.
SIMULATED: dict[str, Callable[[Window, Outcome | None], Table]] = {
    ADVICE.name: advice_of,
}


def simulate(
    window: Window, what_if: WhatIf | None = None, outcome: Outcome | None = None
) -> tuple[Graph, Summary]:
    """Give `outcome` if the window is simulated already, as it is together with other ranks."""
    outcome = outcome or _alone(window, what_if)
    graph, simulation = run_window(window, what_if, outcome)
    return graph, measure(window, simulation, outcome)


def summarize(
    window: Window, what_if: WhatIf | None = None, outcome: Outcome | None = None
) -> Summary:
    outcome = outcome or _alone(window, what_if)
    return measure(window, simulate_window(window, what_if, outcome), outcome)


def _alone(window: Window, what_if: WhatIf | None) -> Outcome | None:
    return outcome_of(window, what_if) if can_simulate(window) else None


def measure(window: Window, simulation: Simulation, outcome: Outcome | None = None) -> Summary:
    """Add to a simulation all else that a summary holds."""
    step_totals, step_kernels = steps.compute(window)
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
        measures=_named(window, outcome),
    )


def _named(window: Window, outcome: Outcome | None) -> dict[str, AnyTable]:
    """A caller that skips the simulation also goes without the measures that need it."""
    tables: dict[str, AnyTable] = {}
    # An agent's report of step times is a capture without events.
    for one in named_measures() if window.capture.events else []:
        if one.compute:
            tables[one.name] = one.compute(window)
        elif not one.needs_stacks and (outcome or not can_simulate(window)):
            tables[one.name] = SIMULATED[one.name](window, outcome)
    if window.capture.with_stacks:
        tables |= stack_tables(window, by_stack(outcome) if outcome else [])
    return tables
