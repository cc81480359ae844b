"""Convolutions and pooling, in one to three dimensions.

Each weight meets each position of the output once, or of the input if the convolution is
transposed. The gradient of the input and that of the weights each take as many FLOPs again.
"""

import math
from collections.abc import Sequence
from functools import partial

from kerneltide.measure.efficiency.cost import Cost, Family
from kerneltide.measure.efficiency.families.table import each
from kerneltide.measure.efficiency.inputs import Inputs, nbytes


def _for_each(args: Inputs, name: str, axes: int, default: Sequence[int] = ()) -> list[int]:
    """One value may stand for all axes."""
    values = args.integers(name) or list(default)
    if len(values) not in (1, axes):
        raise ValueError(f"{name} was not recorded")
    return values * (axes // len(values))


def _forward(args: Inputs, *, transposed: bool = False) -> Cost:
    x, weight = args.tensor(0), args.tensor("weight")
    batch, _, *sizes = x.shape
    kernel, axes = weight.shape[2:], len(sizes)
    transposed = bool(args.integer("transposed")) if args.has("transposed") else transposed
    along = zip(
        sizes,
        kernel,
        _for_each(args, "stride", axes),
        _for_each(args, "padding", axes),
        _for_each(args, "dilation", axes, [1]),
        _for_each(args, "output_padding", axes, [0]) if transposed else [0] * axes,
        strict=True,
    )
    out_sizes = [
        (size - 1) * stride - 2 * pad + dilation * (k - 1) + extra + 1
        if transposed
        else (size + 2 * pad - dilation * (k - 1) - 1) // stride + 1
        for size, k, stride, pad, dilation, extra in along
    ]
    if min(out_sizes) < 1:
        raise ValueError("the kernel is larger than the input")
    channels = weight.shape[1] * args.integer("groups", 1) if transposed else weight.shape[0]
    flops = 2 * batch * math.prod(sizes if transposed else out_sizes) * weight.numel
    written = batch * channels * math.prod(out_sizes) * x.itemsize
    read = nbytes([x, weight, args.optional("bias"), args.optional("z")])
    return Cost(Family.CONVOLUTION, x.dtype, flops, read + written)


def _backward(args: Inputs) -> Cost:
    grad, x, weight = args.tensor(0), args.tensor(1), args.tensor(2)
    of_input, of_weight, *_ = args.integers("output_mask")
    slides_over = x if args.has("transposed") and args.integer("transposed") else grad
    once = 2 * slides_over.numel // slides_over.shape[1] * weight.numel
    gradients = bool(of_input) + bool(of_weight)
    # Each gradient is a convolution of its own, which reads two of these and writes the third.
    moved = gradients * nbytes([grad, x, weight])
    return Cost(Family.CONVOLUTION, x.dtype, gradients * once, moved)


def _pool(args: Inputs, *, axes: int, index_bytes: int) -> Cost:
    x, kernel = args.tensor(0), _for_each(args, "kernel_size", axes)
    rounded = math.ceil if args.integer("ceil_mode", 0) else math.floor
    along = zip(
        x.shape[-axes:],
        kernel,
        _for_each(args, "stride", axes, kernel),
        _for_each(args, "padding", axes, [0]),
        _for_each(args, "dilation", axes, [1]),
        strict=True,
    )
    out = math.prod(x.shape[:-axes]) * math.prod(
        rounded((size + 2 * pad - dilation * (k - 1) - 1) / stride) + 1
        for size, k, stride, pad, dilation in along
    )
    moved = x.nbytes + out * (x.itemsize + index_bytes)
    return Cost(Family.POOLING, x.dtype, out * math.prod(kernel), moved)


def _resized(args: Inputs, *, index_bytes: int = 0) -> Cost:
    """Adaptive pooling and upsampling, which are told the size of their result."""
    x, sizes = args.tensor(0), args.integers(1)
    if not sizes:
        raise ValueError("the size of the result was not recorded")
    out = math.prod(args.integers("input_size") or [*x.shape[: -len(sizes)], *sizes])
    moved = x.nbytes + out * (x.itemsize + index_bytes)
    return Cost(Family.POOLING, x.dtype, max(x.numel, out), moved)


def _pool_backward(args: Inputs) -> Cost:
    """The input is not read, but its gradient is written, which is as large."""
    x = args.tensor(1)
    indices = [tensor for tensor in args.tensors(2) if tensor.dtype == "int64"]
    return Cost(Family.POOLING, x.dtype, x.numel, nbytes([args.tensor(0), x, *indices]))


_GENERAL = "stride padding dilation transposed output_padding groups"
_TRANSPOSED = partial(_forward, transposed=True)
_SLOW = "self weight kernel_size bias stride padding"
_WINDOWED = "self kernel_size stride padding"

FORMULAS = {
    **each(
        "convolution _convolution convolution_overrideable",
        _forward,
        f"input weight bias {_GENERAL}",
    ),
    **each("cudnn_convolution", _forward, "self weight padding stride dilation groups"),
    **each(
        "miopen_convolution miopen_depthwise_convolution mkldnn_convolution",
        _forward,
        "self weight bias padding stride dilation groups",
    ),
    **each(
        "cudnn_convolution_relu miopen_convolution_relu",
        _forward,
        "self weight bias stride padding dilation groups",
    ),
    **each(
        "cudnn_convolution_add_relu miopen_convolution_add_relu",
        _forward,
        "self weight z alpha bias stride padding dilation groups",
    ),
    **each(
        "_conv_depthwise2d conv_depthwise3d slow_conv_dilated2d slow_conv_dilated3d",
        _forward,
        f"{_SLOW} dilation",
    ),
    **each("_slow_conv2d_forward slow_conv3d_forward", _forward, _SLOW),
    **each(
        "cudnn_convolution_transpose",
        _TRANSPOSED,
        "self weight padding output_padding stride dilation groups",
    ),
    **each(
        "miopen_convolution_transpose",
        _TRANSPOSED,
        "self weight bias padding output_padding stride dilation groups",
    ),
    **each(
        "slow_conv_transpose2d slow_conv_transpose3d",
        _TRANSPOSED,
        f"{_SLOW} output_padding dilation",
    ),
    **each("convolution_backward", _backward, f"_ input weight _ {_GENERAL} output_mask"),
    **each(
        "convolution_backward_overrideable", _backward, f"_ input weight {_GENERAL} output_mask"
    ),
    **each("_slow_conv2d_backward", _backward, "_ self weight _ stride padding output_mask"),
    **each(
        "upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d "
        "upsample_trilinear3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
        _resized,
        "self output_size",
    ),
    **each(
        "upsample_nearest2d_backward upsample_nearest3d_backward upsample_bilinear2d_backward "
        "upsample_bicubic2d_backward upsample_trilinear3d_backward",
        _resized,
        "grad_output output_size input_size",
    ),
}
for _axes in (2, 3):
    FORMULAS |= {
        **each(
            f"max_pool{_axes}d_with_indices",
            partial(_pool, axes=_axes, index_bytes=8),
            f"{_WINDOWED} dilation ceil_mode",
        ),
        **each(
            f"avg_pool{_axes}d", partial(_pool, axes=_axes, index_bytes=0), f"{_WINDOWED} ceil_mode"
        ),
        **each(f"adaptive_max_pool{_axes}d", partial(_resized, index_bytes=8), "self output_size"),
        **each(
            f"max_pool{_axes}d_with_indices_backward avg_pool{_axes}d_backward "
            f"adaptive_max_pool{_axes}d_backward _adaptive_avg_pool{_axes}d_backward",
            _pool_backward,
            "grad_output self",
        ),
    }
