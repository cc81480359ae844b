"""Matrix products that the fastest kernels cannot take, because of their sizes or their type."""

import re
from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import counted
from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.words import marked
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.hardware import (
    ATTENTION_SHARE,
    GEMM_SHARE,
    compute_ns,
    memory_ns,
    peaks,
)
from kerneltide.measure.advice.rule import Fix, Found, Rule
from kerneltide.measure.advice.rules.attention import attention_of
from kerneltide.measure.efficiency.cost import Family

#: Tensor cores load 16 bytes at a time, so a row must hold a multiple of this many elements.
_MULTIPLE = {"bf16": 8, "fp16": 8, "tf32": 4, "fp8": 16, "int8": 16}
#: Some kernels' names say for which alignment they were compiled.
_NARROW = re.compile(r"align[12](?!\d)|gemm_b?f16\w*align4")
_WIDE = re.compile(r"align(4|8|16)|ldg8|sm(90|100)_xmma|nvjet")
#: Padding a thinner matrix would add as much work as it saves, and a shorter kernel is held up by
#: latency, which alignment does not change.
_LEAST_SIZE, _LEAST_NS = 32, 20_000
#: The roofline flatters awkward shapes, so alignment is credited with no more than this. It is a
#: cautious guess, not a measurement.
_MOST_SPEED_UP = 3
_IN_ATTENTION = " in attention"
_TF32, _HALF = "TF32", "16-bit types"


def misaligned(facts: Facts) -> Fix | None:
    gpu, costs, window = facts.gpu, facts.costs, facts.window
    rows = where((costs.family == int(Family.GEMM)) & (gpu.dur_ns >= _LEAST_NS) & (costs.rated > 0))
    if not len(rows):
        return None
    multiple = np.array([_MULTIPLE.get(dtype, 1) for dtype in costs.strings])[costs.dtype[rows]]
    n, k = costs.gemm_n[rows], costs.gemm_k[rows]
    odd = n % multiple > 0
    # In the gradient of a weight K counts tokens, and is not the length of a row.
    if len(odd_k := where((k % multiple > 0) & facts.eager[rows])):
        odd[odd_k] |= ~facts.in_backward(gpu.launch[rows[odd_k]])
    odd = facts.kernels_named(_NARROW, rows) | (odd & ~facts.kernels_named(_WIDE, rows))
    if not len(rows := rows[odd & (multiple > 1) & (np.minimum(n, k) >= _LEAST_SIZE)]):
        return None
    good_ns = np.maximum(
        compute_ns(window, costs, rows) / GEMM_SHARE, memory_ns(window, costs, rows)
    )
    after_ns = np.maximum(good_ns, gpu.dur_ns[rows] / _MOST_SPEED_UP)
    slow = after_ns < gpu.dur_ns[rows] * GEMM_SHARE
    rows, after_ns = rows[slow], after_ns[slow]
    sizes = (
        costs.gemm_m[rows],
        costs.gemm_n[rows],
        costs.gemm_k[rows],
        attention_of(facts.window)[0][rows] >= 0,
    )
    alike = Groups(*(size.astype(np.int64) for size in sizes))
    names = [
        f"{m}×{n}×{k}{_IN_ATTENTION * inside}"  # noqa: RUF001
        for m, n, k, inside in zip(*(size[alike.first].tolist() for size in sizes), strict=True)
    ]
    return _fix(facts, rows, after_ns, names, alike.of_row())


def misaligned_words(found: Found) -> tuple[str, str]:
    fused = " Fusing attention makes this needless there." * (_IN_ATTENTION in found.subjects[0])
    return (
        f"{counted(found.count, 'GEMM kernel')} work on rows that are not a multiple of 16 bytes"
        f" (M×N×K: {found.named(2)}). {_times(found, 'aligned')}",  # noqa: RUF001
        "Pad those sizes (vocabulary, hidden size or sequence length) to a multiple of 8, or better"
        f" 64, and pass no slices that start at odd offsets.{fused}",
    )


def without_tensor_cores(facts: Facts) -> Fix | None:
    gpu, costs, window = facts.gpu, facts.costs, facts.window
    is_gemm = costs.family == int(Family.GEMM)
    rows = where((is_gemm | (costs.family == int(Family.CONVOLUTION))) & (costs.rated > 0))
    if not len(rows := rows[marked(costs.strings, "fp32".__eq__)[costs.dtype[rows]]]):
        return None
    tf32 = peaks(window, rows, lambda model: model.tflops.get("tf32", 0))
    tflops = np.where(tf32 > 0, tf32, peaks(window, rows, lambda m: m.tflops.get("fp16", 0)))
    tflops *= np.where(is_gemm[rows], GEMM_SHARE, ATTENTION_SHARE)
    # Only the arithmetic gets faster. What a kernel takes beyond that, it still takes.
    dur_ns = gpu.dur_ns[rows]
    rest_ns = np.maximum(dur_ns - compute_ns(window, costs, rows), 0)
    after_ns = np.maximum(
        rest_ns + costs.flops[rows] / tflops / 1e3, memory_ns(window, costs, rows)
    )
    kept = after_ns < dur_ns
    return _fix(facts, rows[kept], after_ns[kept], [_HALF, _TF32], (tf32[kept] > 0).astype(int))


def tensor_core_words(found: Found) -> tuple[str, str]:
    mixed = "run the model under torch.autocast, with a 16-bit type"
    return (
        f"{counted(found.count, 'kernel')} of GEMMs and convolutions compute in fp32, without"
        f" tensor cores. {_times(found, f'with {found.subjects[0]}')}",
        "If the accuracy allows it, "
        + (
            "set torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32 to"
            f" True, or {mixed}."
            if found.subjects[0] == _TF32
            else f"{mixed}."
        ),
    )


def _fix(facts: Facts, rows: Array, after_ns: Array, names: list[str], name: Array) -> Fix | None:
    after_ns = np.ceil(after_ns).astype(np.int64)
    if not len(rows):
        return None
    return Fix(
        partial(gpu_cases, facts, rows, after_ns, names, name),
        rows,
        facts.gpu.dur_ns[rows] - after_ns,
    )


def _times(found: Found, how: str) -> str:
    now, then = format_duration(found.time_ns), format_duration(found.after_ns)
    return f"They take {now}; {how} they would take about {then}."


MISALIGNED = Rule("misaligned_gemm", "Misaligned GEMMs", misaligned, misaligned_words)
FP32 = Rule("fp32_gemm", "fp32 without tensor cores", without_tensor_cores, tensor_core_words)
