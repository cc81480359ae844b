"""A model's replays, before and after a what-if."""

from typing import NamedTuple

from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Solution
from kerneltide.simulator.scaling import Factors


class Outcome(NamedTuple):
    model: Model
    baseline: Solution
    #: The same as `baseline` without a what-if.
    simulated: Solution
    factors: Factors | None
