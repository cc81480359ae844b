"""How a module of formulas lists them."""

from collections.abc import Callable

from kerneltide.measure.efficiency.cost import Cost
from kerneltide.measure.efficiency.inputs import Inputs

Formula = Callable[[Inputs], Cost]
#: By operator: the names of its first arguments, and its formula. "_" is one that is passed over.
#: A test compares the names with PyTorch's own schemas.
Formulas = dict[str, tuple[str, Formula]]


def each(operators: str, formula: Formula, arguments: str = "") -> Formulas:
    """Operators have spaces between them, and are in `aten` unless they name a namespace."""
    return {op if "::" in op else f"aten::{op}": (arguments, formula) for op in operators.split()}
