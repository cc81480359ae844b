"""Finds an operator's formula and evaluates it, once for each distinct call. Imports no NumPy."""

import re
from functools import cache, lru_cache

from kerneltide.measure.efficiency.cost import MATRIX_FAMILIES, Cost
from kerneltide.measure.efficiency.families.table import Formula, Formulas
from kerneltide.measure.efficiency.inputs import Inputs
from kerneltide.measure.efficiency.settings import Settings

#: A large model has a few hundred distinct calls, and a simulator serves many models.
MAX_REMEMBERED = 16_384
#: Longer arguments are not remembered, which bounds the cache at about 25 MB.
MAX_REMEMBERED_CHARACTERS = 1024
#: One call with more FLOPs or bytes would keep any GPU busy for many minutes.
_MOST = 2**62
#: Its pointwise, reducing and foreach kernels, and its templates, named after what they fuse.
_INDUCTOR = re.compile(r"triton_(?:poi|red|per|for|tem(?=_\w{0,999}?(mm_|attention|convolution)))")


@cache
def built_in() -> Formulas:
    """Imported late, since a trace without shapes needs none of them."""
    from kerneltide.measure.efficiency.families import (
        attention,
        convolution,
        elementwise,
        gemm,
        movement,
    )

    products = gemm.FORMULAS | {f"{op}_": entry for op, entry in gemm.FORMULAS.items()}
    others = attention.FORMULAS | convolution.FORMULAS | elementwise.FORMULAS | movement.FORMULAS
    return products | others


def formula_of(settings: Settings, op: str) -> tuple[str, Formula] | None:
    if op in settings.formulas:
        return "", settings.formulas[op]
    if found := _INDUCTOR.match(op):
        from kerneltide.measure.efficiency.families import inductor

        return "", inductor.FORMULAS[found[1]]
    return built_in().get(op)


def cost_of(
    settings: Settings, op: str, shapes: str, arguments: str, kernel_dtype: str = ""
) -> Cost | None:
    """None for an unknown operator, and for arguments that are missing, odd or absurdly large.

    `kernel_dtype` is the type that the names of the call's kernels show, if any.
    """
    short = len(op) + len(shapes) + len(arguments) <= MAX_REMEMBERED_CHARACTERS
    return (_remembered if short else _cost)(settings, op, shapes, arguments, kernel_dtype)


def _cost(
    settings: Settings, op: str, shapes: str, arguments: str, kernel_dtype: str
) -> Cost | None:
    if not (found := formula_of(settings, op)):
        return None
    names, formula = found
    try:
        cost = formula(Inputs(shapes, arguments, kernel_dtype, names))
    except (ValueError, IndexError, ArithmeticError, RecursionError):
        return None
    if not (0 <= cost.flops < _MOST and 0 <= cost.bytes < _MOST and cost.flops + cost.bytes >= 1):
        return None
    is_tf32 = (cost.dtype, kernel_dtype) == ("fp32", "tf32") and cost.family in MATRIX_FAMILIES
    dtype = "tf32" if is_tf32 else cost.dtype
    return cost._replace(dtype=dtype, flops=round(cost.flops), bytes=round(cost.bytes))


_remembered = lru_cache(MAX_REMEMBERED)(_cost)
