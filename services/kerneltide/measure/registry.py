"""The list of measures. docs/extending.md says how to add one."""

from typing import Any

from kerneltide.measure import kernels, operators, savings, simulation, steps, timeline
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.efficiency.operators import EFFICIENCY
from kerneltide.measure.efficiency.utilization import STEP_FLOPS
from kerneltide.measure.inference import INFERENCE
from kerneltide.measure.memory.use import MEMORY
from kerneltide.measure.scope import AnyMeasure, Measure
from kerneltide.measure.stacks import tables as owners

#: In the order of a report. Collectives follow these; `ranks` adds them up, by matching them.
MEASURES: list[AnyMeasure] = [
    ADVICE,
    timeline.TIMELINE,
    simulation.IDLE,
    simulation.PATH,
    *owners.MEASURES,
    operators.OPERATORS,
    kernels.KERNELS,
    EFFICIENCY,
    savings.SAVINGS,
    steps.STEPS,
    INFERENCE,
    STEP_FLOPS,
    operators.HOST_TIMES,
    MEMORY,
]


def named_measures() -> list[Measure[Any, Any]]:
    """Those that summaries carry, and that every output shows, under their own names."""
    return [measure for measure in MEASURES if isinstance(measure, Measure)]
