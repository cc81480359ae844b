"""Matrix products: 2·M·N·K FLOPs. A bias adds its bytes and no FLOPs."""

import math

from kerneltide.measure.efficiency.cost import Cost, Family
from kerneltide.measure.efficiency.families.table import Formulas
from kerneltide.measure.efficiency.inputs import ITEM_BYTES, Inputs, Tensor, nbytes

_PLAIN, _BIASED = "self mat2", "self mat1 mat2"
_BATCHED = "self batch1 batch2"
_SCALED = "self mat2 scale_a scale_b"
_SCALED_V2 = "self mat2 scale_a recipe_a swizzle_a scale_b recipe_b swizzle_b"


def _cost(a: Tensor, b: Tensor, count: int, m: int, n: int, other_bytes: int) -> Cost:
    if a.shape[-1] != b.shape[-2 if len(b.shape) > 1 else 0]:
        raise ValueError("the inner sizes differ")
    k = a.shape[-1] * (2 if a.dtype == "fp4" else 1)
    moved = nbytes([a, b]) + other_bytes
    return Cost(Family.GEMM, a.dtype, 2 * count * m * n * k, moved, (m, n, k))


def product(a: Tensor, b: Tensor, out_dtype: str = "", other_bytes: int = 0) -> Cost:
    """Of two matrices or vectors, or of two batches of matrices."""
    if a.shape[:-2] != b.shape[:-2]:
        raise ValueError("the batches differ")
    batch, m = math.prod(a.shape[:-2]), math.prod(a.shape[-2:-1])
    n = b.shape[-1] if len(b.shape) > 1 else 1
    written = batch * m * n * ITEM_BYTES[out_dtype or a.dtype]
    return _cost(a, b, batch, m, n, other_bytes + written)


def _plain(args: Inputs) -> Cost:
    a = args.tensor(0)
    out_dtype = "int32" if a.dtype == "int8" else args.dtype(2, a.dtype)
    return product(a, args.tensor(1), out_dtype)


def _biased(args: Inputs) -> Cost:
    """With a beta of 0, the first argument is not read."""
    read = 0 if args.value("beta") == 0 else nbytes([args.tensor(0)])
    return product(args.tensor(1), args.tensor(2), other_bytes=read)


def _summed(args: Inputs) -> Cost:
    """`addbmm` writes one matrix for the whole batch."""
    a, b = args.tensor(1), args.tensor(2)
    batch, m, n = a.shape[0], a.shape[1], b.shape[2]
    return _cost(a, b, batch, m, n, args.tensor(0).nbytes + m * n * a.itemsize)


def _scaled(args: Inputs) -> Cost:
    a, small = args.tensor(0), [args.optional(name) for name in ("scale_a", "scale_b", "bias")]
    return product(a, args.tensor(1), args.dtype("out_dtype", a.dtype), nbytes(small))


def _grouped(args: Inputs) -> Cost:
    """The offsets split a matrix among the groups. They are taken to cover all of it."""
    a, b = args.tensor(0), args.tensor(1)
    out_dtype = args.dtype("out_dtype", "bf16" if a.itemsize == 1 else a.dtype)
    if len(a.shape) == len(b.shape) == 3:
        return product(a, b, out_dtype)
    # Two matrices are split along K, and each group then has a whole result of its own.
    results = args.tensor("offs").numel if len(a.shape) == len(b.shape) else 1
    m, n = a.shape[-2], b.shape[-1]
    return _cost(a, b, 1, m, n, results * m * n * ITEM_BYTES[out_dtype])


def _packed(args: Inputs) -> Cost:
    """Quantised weights, which are unpacked to the type of the input. Their scales give N."""
    a = args.tensor(0)
    m, k = a.shape
    n = args.tensor("scales").numel if args.has("scales") else args.tensor(3).shape[1]
    moved = nbytes(args.tensors()) + m * n * a.itemsize
    return Cost(Family.GEMM, a.dtype, 2 * m * n * k, moved, (m, n, k))


def _into_first(args: Inputs) -> Cost:
    return product(args.tensor(1), args.tensor(2), args.tensor(0).dtype, nbytes(args.tensors(3)))


FORMULAS: Formulas = {
    **dict.fromkeys(["aten::mm", "aten::bmm", "aten::_int_mm"], (_PLAIN, _plain)),
    "aten::mv": ("self vec", _plain),
    "aten::dot": ("self tensor", _plain),
    "aten::addmm": (f"{_BIASED} beta", _biased),
    "aten::_addmm_activation": (f"{_BIASED} beta", _biased),
    "aten::addmv": ("self mat vec beta", _biased),
    "aten::baddbmm": (f"{_BATCHED} beta", _biased),
    "aten::addbmm": (_BATCHED, _summed),
    "aten::_scaled_mm": (f"{_SCALED} bias scale_result out_dtype", _scaled),
    "aten::_scaled_mm_v2": (f"{_SCALED_V2} bias out_dtype", _scaled),
    "aten::_grouped_mm": (f"{_PLAIN} offs bias out_dtype", _grouped),
    "aten::_scaled_grouped_mm": (f"{_SCALED} offs bias scale_result out_dtype", _grouped),
    "aten::_scaled_grouped_mm_v2": (f"{_SCALED_V2} offs bias out_dtype", _grouped),
    "aten::_weight_int4pack_mm": (f"{_PLAIN} qGroupSize qScaleAndZeros", _packed),
    "aten::_weight_int8pack_mm": (f"{_PLAIN} scales", _packed),
    "_C::cutlass_scaled_mm": ("out a b", _into_first),
}
