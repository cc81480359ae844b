"""The operators and kernels of the simulated model: a stack of transformer layers."""

import json
from typing import NamedTuple

from kerneltide.events.arguments import Arguments, Value

TOKENS, WIDTH, WIDE = 8192, 2048, 8192
LAYER_PARAMETERS = 4 * WIDTH * WIDTH + 2 * WIDTH * WIDE


class Kernel(NamedTuple):
    name: str
    grid: str
    dur_us: float


class Op(NamedTuple):
    """Nested operators, outermost first, of which the innermost launches `kernels`."""

    names: tuple[str, ...]
    shapes: str
    arguments: str
    kernels: tuple[Kernel, ...]


class Block(NamedTuple):
    forward: Op
    autograd_node: str
    backward: tuple[Op, ...]


#: The shape of a bf16 tensor, a list of shapes, a scalar, or None for what is not given.
_Input = list[int] | list[list[int]] | Value


def _op(names: str, inputs: list[_Input], *kernels: Kernel) -> Op:
    shapes = [given if isinstance(given, list) else [] for given in inputs]
    values = tuple(None if isinstance(given, list) else given for given in inputs)
    arguments = Arguments(tuple(map(_type_of, inputs)), values if any(values) else ())
    text = json.dumps(shapes, separators=(",", ":"))
    return Op(tuple(names.split()), text, arguments.to_text(), kernels)


def _type_of(given: _Input) -> str:
    if isinstance(given, list):
        return "TensorList" if isinstance(given[0], list) else "c10::BFloat16"
    return "" if given is None else "Scalar"


def _gemm(names: str, layout: str, m: int, k: int, n: int) -> Op:
    name = f"sm90_xmma_gemm_bf16bf16_bf16f32_f32_{layout}_n_tilesize128x128x64_kernel"
    kernel = Kernel(name, f"{m // 128}x{n // 128}x1/384x1x1", 2 * m * k * n / 6e8)
    bias: list[_Input] = [[n]] if names.endswith("addmm") else []
    return _op(names, [*bias, [m, k], [k, n]], kernel)


def _elementwise(names: str, functor: str, width: int, dur_us: float, operands: int = 2) -> Op:
    name = f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}>(int)"
    kernel = Kernel(name, f"{TOKENS * width // 512}x1x1/128x1x1", dur_us)
    return _op(names, [[TOKENS, width] for _ in range(operands)], kernel)


def _rowwise(names: str, kernel: str, dur_us: float) -> Op:
    name = f"void at::native::{kernel}<c10::BFloat16, float>(int, float)"
    return _op(names, [[TOKENS, WIDTH]], Kernel(name, f"{TOKENS}x1x1/32x4x1", dur_us))


def _attention(names: str, kernel: str, dur_us: float) -> Op:
    name = f"void pytorch_flash::{kernel}<Flash_kernel_traits<128, 128, 64>>(Flash_params)"
    # The backward pass also takes the result, its gradient and the softmax's sums.
    tensors: list[_Input] = [[4, 2048, 16, 128] for _ in range(3 if "fwd" in kernel else 5)]
    others = [None] * (5 if "fwd" in kernel else 6)
    causal = True
    return _op(names, [*tensors, *others, causal], Kernel(name, "16x4x16/128x1x1", dur_us))


def _linear(inputs: int, outputs: int) -> Block:
    return Block(
        _gemm("aten::linear aten::addmm", "tn", TOKENS, inputs, outputs),
        "AddmmBackward0",
        (
            _gemm("aten::mm", "nn", TOKENS, outputs, inputs),
            _gemm("aten::mm", "nt", outputs, TOKENS, inputs),
        ),
    )


_NORM = Block(
    _rowwise("aten::layer_norm aten::native_layer_norm", "vectorized_layer_norm_kernel", 52),
    "NativeLayerNormBackward0",
    (_rowwise("aten::native_layer_norm_backward", "layer_norm_grad_input_kernel", 96),),
)
_ATTENTION = Block(
    _attention(
        "aten::scaled_dot_product_attention aten::_flash_attention_forward", "flash_fwd_kernel", 410
    ),
    "ScaledDotProductFlashAttentionBackward0",
    (_attention("aten::_flash_attention_backward", "flash_bwd_kernel", 1080),),
)
_GELU = Block(
    _elementwise("aten::gelu", "GeluCUDAKernelImpl", WIDE, 98, operands=1),
    "GeluBackward0",
    (_elementwise("aten::gelu_backward", "GeluBackwardCUDAKernelImpl", WIDE, 142),),
)
_RESIDUAL = Block(
    _elementwise("aten::add", "CUDAFunctor_add<c10::BFloat16>", WIDTH, 36),
    "AddBackward0",
    (_elementwise("aten::add_", "CUDAFunctor_add<c10::BFloat16>", WIDTH, 36),),
)

LAYER = (
    *(_NORM, _linear(WIDTH, 3 * WIDTH), _ATTENTION, _linear(WIDTH, WIDTH), _RESIDUAL),
    *(_NORM, _linear(WIDTH, WIDE), _GELU, _linear(WIDE, WIDTH), _RESIDUAL),
)
LOSS = Block(
    _rowwise("aten::cross_entropy_loss aten::_log_softmax", "cunn_SoftMaxForward", 310),
    "LogSoftmaxBackward0",
    (_rowwise("aten::_log_softmax_backward_data", "cunn_SoftMaxBackward", 380),),
)
#: One of these per layer.
OPTIMIZER = _op(
    "aten::_fused_adamw_",
    [[[LAYER_PARAMETERS]] for _ in ("parameters", "gradients", "means", "squares")],
    Kernel(
        "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor<float, 4>>(float)",
        "320x1x1/512x1x1",
        470,
    ),
)
ALL_REDUCE = Kernel(
    "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
    "24x1x1/544x1x1",
    900,
)
