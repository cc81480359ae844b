"""The arithmetic in which users write an operator's FLOPs and bytes. Imports no NumPy.

Python's parser reads it, and only the nodes below are turned into functions. Nothing is run by
`eval`. Values are floats, so no result takes long to compute.
"""

import ast
import math
import operator
from collections.abc import Callable

from kerneltide.measure.efficiency.inputs import Inputs

Expression = Callable[[Inputs], float]

MAX_CHARACTERS = 500
_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
}
#: By name: how it is called, the numbers of parameters that it takes, and what it gives.
_OF_ARGUMENTS: dict[str, tuple[str, tuple[int, ...], Callable[..., int]]] = {
    "dim": ("dim(0, -1)", (2,), lambda args, at, axis: args.tensor(at).shape[axis]),
    "numel": ("numel(0)", (1,), lambda args, at: args.tensor(at).numel),
    "nbytes": ("nbytes(0)", (1,), lambda args, at: args.tensor(at).nbytes),
    "itemsize": ("itemsize(0)", (1,), lambda args, at: args.tensor(at).itemsize),
    "value": ("value(2) or value(2, 0)", (1, 2), lambda args, at, i=0: args.integers(at)[i]),
}
_ALLOWED = f"numbers, + - * / // **, min, max, {', '.join(_OF_ARGUMENTS)}"


def parse(text: str) -> Expression:
    """Raise `ValueError` with a sentence for the user."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_CHARACTERS} characters")
    try:
        return _compiled(ast.parse(" ".join(text.split()), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"it is not an expression: {error.msg}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise ValueError("it is nested too deeply, or holds too large a number") from None


def _compiled(node: ast.expr) -> Expression:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            number = float(value)
            return lambda _: number
        case ast.UnaryOp(op=ast.USub()):
            negated = _compiled(node.operand)
            return lambda args: -negated(args)
        case ast.BinOp() if apply := _OPERATORS.get(type(node.op)):
            left, right = _compiled(node.left), _compiled(node.right)
            return lambda args: apply(left(args), right(args))
        case ast.Call(func=ast.Name(id="min" | "max" as name), keywords=[]) if node.args:
            choose, options = min if name == "min" else max, list(map(_compiled, node.args))
            return lambda args: choose(option(args) for option in options)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _OF_ARGUMENTS:
            example, counts, read = _OF_ARGUMENTS[name]
            given = list(map(ast.unparse, node.args))
            whole = all(text.removeprefix("-").isdecimal() for text in given)
            if len(given) not in counts or not whole or given[0].startswith("-"):
                raise ValueError(f"{ast.unparse(node)} should be written like {example}")
            numbers = list(map(int, given))
            return lambda args: float(read(args, *numbers))
    raise ValueError(f"{ast.unparse(node)!r} is not allowed; use {_ALLOWED}")
