"""Runs real PyTorch under its profiler and its FLOP counter: python torch_runs.py FOLDER.

It writes a trace for each case, and prints the counter's FLOPs by family and the operators'
argument names. Operators that need a GPU run on meta tensors, which the profiler records alike.
"""

import json
import sys

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import flop_counter

aten = torch.ops.aten


def trained(model, x, backend=SDPBackend.FLASH_ATTENTION):
    def run():
        with sdpa_kernel(backend):
            model(x).square().mean().backward()

    return run


def transformer(backend):
    layer = nn.TransformerEncoderLayer(64, 4, 160, dropout=0.0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(100, 64), encoder, nn.Linear(64, 100))
    return trained(model, torch.randint(100, (3, 24)), backend)


def convolutional():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 7, stride=2, padding=3),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 24, (3, 1), stride=(1, 2), padding=2, dilation=2, bias=False),
        nn.Conv2d(24, 24, 1).requires_grad_(False),
        nn.ConvTranspose2d(24, 8, 3, stride=2, padding=1, output_padding=1),
        nn.Flatten(2),
        nn.Conv1d(8, 6, 5, stride=3),
        nn.Unflatten(2, (1, 1, -1)),
        nn.Conv3d(6, 4, 3, padding=1),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(4, 10),
    )
    return trained(model, torch.randn(4, 3, 33, 40))


def grouped_forward():
    layers = nn.Conv2d(8, 16, 3, groups=4), nn.ConvTranspose2d(16, 6, 2, 2, groups=2)
    return lambda: nn.Sequential(*layers)(torch.randn(2, 8, 9, 9))


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(*shape, dtype=dtype, device="meta", requires_grad=dtype == torch.bfloat16)


def gpu_attention(name, heads=4):
    def run():
        q, k, v = meta(2, heads, 96, 32), meta(2, 4, 160, 32), meta(2, 4, 160, 32)
        extra = () if name == "flash" else (None, True)
        op = getattr(aten, f"_scaled_dot_product_{name}_attention")
        op(q, k, v, *extra)[0].sum().backward()

    return run


def inner_attention():
    q, k, v = meta(2, 96, 4, 32), meta(2, 160, 4, 32), meta(2, 160, 4, 32)
    out = aten._flash_attention_forward(q, k, v, None, None, 96, 160, 0.0, False, False)[0]
    out.sum().backward()
    out = aten._efficient_attention_forward(q, k, v, None, None, None, 96, 160, 0.0, 0, True)[0]
    out.sum().backward()


def products():
    a, b = (meta(rows, 64, dtype=torch.float8_e4m3fn) for rows in (32, 48))
    scale = meta((), dtype=torch.float32)
    torch._scaled_mm(a, b.t(), scale, scale, out_dtype=torch.bfloat16)
    torch.baddbmm(torch.randn(5, 1, 7), torch.randn(5, 3, 4), torch.randn(5, 4, 7))
    torch.einsum("bij,bjk->bik", torch.randn(2, 30, 40), torch.randn(2, 40, 50))


def heads_first(count, tensors):
    return lambda *shapes, **_: count(*((b, h, n, d) for b, n, h, d in shapes[:tensors]))


# The counter has no formula for the CPU's fused attention, and takes the inner operators' tensors
# to have their heads first. For both it is given its own formulas for the outer operators.
ATTENTION = {
    aten._flash_attention_forward: heads_first(flop_counter.sdpa_flop_count, 3),
    aten._flash_attention_backward: heads_first(flop_counter.sdpa_backward_flop_count, 4),
    aten._efficient_attention_forward: heads_first(flop_counter.sdpa_flop_count, 3),
    aten._efficient_attention_backward: heads_first(flop_counter.sdpa_backward_flop_count, 4),
    aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda *shapes, **_: flop_counter.sdpa_flop_count(*shapes[:3])
    ),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda *shapes, **_: flop_counter.sdpa_backward_flop_count(*shapes[:4])
    ),
}
CASES = {
    "transformer": transformer(SDPBackend.FLASH_ATTENTION),
    "transformer with unfused attention": transformer(SDPBackend.MATH),
    "convolutional network": convolutional(),
    "grouped convolutions": grouped_forward(),
    "flash attention with grouped queries": gpu_attention("flash", heads=8),
    "efficient attention": gpu_attention("efficient"),
    "cudnn attention": gpu_attention("cudnn"),
    "inner attention operators": inner_attention,
    "scaled and batched products": products,
}


def family_of(op):
    return next((word for word in ("attention", "convolution") if word in str(op)), "gemm")


counted = {}
for name, run in CASES.items():
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    profile.export_chrome_trace(f"{sys.argv[1]}/{name}.json")
    with flop_counter.FlopCounterMode(display=False, custom_mapping=ATTENTION) as counter:
        run()
    own = counted[name] = {}
    for op, flops in counter.get_flop_counts()["Global"].items():
        own[family_of(op)] = own.get(family_of(op), 0) + flops

schemas = {}
for schema in torch._C._jit_get_all_schemas():
    schemas.setdefault(schema.name, []).append([argument.name for argument in schema.arguments])
print(json.dumps({"flops": counted, "schemas": schemas}))
