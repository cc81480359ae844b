"""The Triton kernels that `torch.compile` writes. Each is recorded as an operator."""

import math
from functools import partial
from itertools import pairwise

from kerneltide.measure.efficiency.cost import Cost, Family
from kerneltide.measure.efficiency.families.gemm import product
from kerneltide.measure.efficiency.families.table import Formula
from kerneltide.measure.efficiency.inputs import Inputs, nbytes


def _loops(args: Inputs) -> Cost:
    """Inductor passes a kernel all that it reads and writes, and then the sizes of its loops.

    A kernel may touch only a part of a tensor, as a lookup in an embedding does. So no tensor
    counts for more elements than the loops have turns. Inductor's own estimates come first.
    """
    tensors, told = args.tensors(), args.recorded
    largest = max(tensors, key=lambda tensor: tensor.numel)
    sizes = [value for value in told.values if type(value) is int and value > 0]
    if not (sizes or told.size_bytes or all(tensor.is_float for tensor in tensors)):
        raise ValueError("it may look up rows by an index, and nothing says how many")
    turns = min(math.prod(sizes), largest.numel) if sizes else largest.numel
    moved = sum(min(t.numel // t.repeats, turns) * t.itemsize for t in tensors)
    return Cost(Family.FUSED, largest.dtype, told.flop or turns, told.size_bytes or moved)


def _template(args: Inputs, *, family: Family) -> Cost:
    """A GEMM's operands are the neighbours whose product is as large as a later tensor.

    Other templates have a figure only where Inductor has counted their FLOPs.
    """
    tensors, told = args.tensors(), args.recorded
    moved = told.size_bytes or nbytes(tensors)
    for at, (a, b) in enumerate(pairwise(tensors) if family == Family.GEMM else ()):
        if len(a.shape) == len(b.shape) > 1 and a.shape[-1] == b.shape[-2]:
            size = math.prod(a.shape[:-1]) * b.shape[-1]
            if any(out.numel == size for out in tensors[at + 2 :]):
                return product(a, b)._replace(bytes=moved)
    if not told.flop:
        raise ValueError("its FLOPs are not known")
    return Cost(family, tensors[0].dtype, told.flop, moved)


#: By the word in a template's name; None for a kernel that is no template.
FORMULAS: dict[str | None, Formula] = {
    None: _loops,
    "mm_": partial(_template, family=Family.GEMM),
    "attention": partial(_template, family=Family.ATTENTION),
    "convolution": partial(_template, family=Family.CONVOLUTION),
}
