"""Operators that treat each element alone, on tensors or on lists of them.

Memory bounds them all, so one FLOP is counted for each element of the result.
"""

from functools import partial
from itertools import zip_longest

from kerneltide.measure.efficiency.cost import Cost, Family
from kerneltide.measure.efficiency.families.table import Formulas, each
from kerneltide.measure.efficiency.inputs import Inputs, Tensor, nbytes


def broadcast(tensors: list[Tensor]) -> tuple[int, ...]:
    shape = []
    for sizes in zip_longest(*(reversed(tensor.shape) for tensor in tensors), fillvalue=1):
        (size,) = set(sizes) - {1} or {1}
        shape.append(size)
    return tuple(reversed(shape))


def promoted(tensors: list[Tensor]) -> str:
    """PyTorch's rule: floats win, then tensors that have dimensions, then the wider type."""
    winner = max(tensors, key=lambda t: (t.is_float, bool(t.shape), t.itemsize))
    # A Python float is recorded as a double without dimensions. With integers it gives fp32.
    return "fp32" if winner == Tensor((), "fp64") and len(tensors) > 1 else winner.dtype


def _mapped(args: Inputs, *, operands: int, in_place: bool = False, gives: str = "") -> Cost:
    """A tensor after the operands is `out=`, which may not have been given its size yet."""
    inputs = args.tensors(0, operands)
    dtype = promoted(inputs)
    outs = inputs[:1] if in_place else args.tensors(operands)
    out = Tensor(broadcast(inputs), outs[0].dtype if outs else gives or dtype)
    return Cost(Family.ELEMENTWISE, dtype, out.numel, nbytes([*inputs, out]))


def _filled(args: Inputs) -> Cost:
    out = args.tensor(0)
    return Cost(Family.ELEMENTWISE, out.dtype, 0, out.nbytes)


def _dropout(args: Inputs) -> Cost:
    """It also writes a mask, of one byte for each element."""
    x = args.tensor(0)
    return Cost(Family.ELEMENTWISE, x.dtype, x.numel, 2 * x.nbytes + x.numel)


def _gated(args: Inputs) -> Cost:
    x = args.tensor(0)
    return Cost(Family.ELEMENTWISE, x.dtype, x.numel // 2, x.nbytes * 3 // 2)


def _given_result(args: Inputs) -> Cost:
    out = args.tensor(0)
    return Cost(Family.ELEMENTWISE, out.dtype, out.numel, nbytes(args.tensors()))


def _lists(args: Inputs) -> list[list[Tensor]]:
    lists = [args.listed(at) for at in range(len(args))]
    if not lists[0]:
        raise ValueError("the tensors were not recorded")
    return lists


def _foreach(args: Inputs, *, reads_first: bool = True, writes: bool = True) -> Cost:
    first, *others = _lists(args)
    moved = (reads_first + writes) * nbytes(first) + sum(map(nbytes, others))
    return Cost(Family.OPTIMIZER, first[0].dtype, sum(tensor.numel for tensor in first), moved)


def _fused_step(args: Inputs, *, flops_each: int) -> Cost:
    """Gradients are read. Parameters and every list of state are read and written."""
    parameters, gradients, *states = _lists(args)
    moved = nbytes(gradients) + 2 * sum(map(nbytes, [parameters, *states]))
    flops = flops_each * sum(tensor.numel for tensor in parameters)
    return Cost(Family.OPTIMIZER, parameters[0].dtype, flops, moved)


#: By the number of operands.
_ARITHMETIC = {
    1: "abs neg sign sgn reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma sigmoid logit "
    "floor ceil round trunc frac relu gelu silu mish elu celu leaky_relu softplus hardtanh "
    "hardsigmoid hardswish hardshrink softshrink threshold nan_to_num bitwise_not tril triu",
    2: "add sub rsub mul div floor_divide remainder fmod pow atan2 hypot maximum minimum fmax fmin "
    "clamp_min clamp_max copysign xlogy logaddexp bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift _prelu_kernel mse_loss smooth_l1_loss huber_loss "
    "threshold_backward gelu_backward silu_backward mish_backward sigmoid_backward tanh_backward "
    "leaky_relu_backward softplus_backward hardtanh_backward hardsigmoid_backward "
    "hardswish_backward logit_backward native_dropout_backward _masked_scale",
    3: "where clamp lerp addcmul addcdiv masked_fill binary_cross_entropy mse_loss_backward "
    "smooth_l1_loss_backward huber_loss_backward",
    4: "binary_cross_entropy_backward",
    6: "elu_backward",
}
_TESTS = {
    1: "isnan signbit logical_not",
    2: "eq ne lt le gt ge logical_and logical_or logical_xor",
}
_ON_LISTS = (
    "add sub mul div neg abs sign sqrt rsqrt reciprocal exp log pow lerp addcmul addcdiv maximum "
    "minimum clamp_min clamp_max"
)

FORMULAS: Formulas = {
    **each("fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_", _filled),
    **each("native_dropout _fused_dropout", _dropout),
    **each("glu", _gated),
    **each("_C::silu_and_mul _C::gelu_and_mul _C::gelu_tanh_and_mul", _given_result),
    **each(" ".join(f"_foreach_{op} _foreach_{op}_" for op in _ON_LISTS.split()), _foreach),
    **each("_amp_foreach_non_finite_check_and_unscale_", _foreach),
    **each("_foreach_copy_ _foreach_zero_", partial(_foreach, reads_first=False)),
    **each("_foreach_norm _foreach_max", partial(_foreach, writes=False)),
    # About the number of arithmetic operations in each update rule.
    **each("_fused_adam_ _fused_adamw_", partial(_fused_step, flops_each=14)),
    **each("_fused_adagrad_", partial(_fused_step, flops_each=7)),
    **each("_fused_sgd_", partial(_fused_step, flops_each=4)),
}
for _gives, _table in (("", _ARITHMETIC), ("bool", _TESTS)):
    for _operands, _names in _table.items():
        FORMULAS |= each(_names, partial(_mapped, operands=_operands, gives=_gives))
        _in_place = partial(_mapped, operands=_operands, in_place=True)
        FORMULAS |= each(f"{_names} ".replace(" ", "_ "), _in_place)
