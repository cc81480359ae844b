"""Attention that writes its matrix of scores to memory, where a fused kernel keeps it on the chip.

It is a softmax with a batched GEMM shortly before it that makes a tensor of its size, and one
shortly after it that reads such a tensor. The same holds in the backward pass. Whatever else works
on a tensor of that size nearby (scaling, masking, casts, dropout) belongs to it.
"""

import math
from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import counted
from kerneltide.columns.scans import NO_ROWS, groups, where
from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.hardware import (
    ATTENTION_SHARE,
    Shape,
    compute_ns,
    memory_ns,
    of_families,
    tensors,
)
from kerneltide.measure.advice.rule import Fix, Found, Rule
from kerneltide.measure.efficiency.calls import once_per_window
from kerneltide.measure.efficiency.cost import Family
from kerneltide.measure.efficiency.costs import costs_of

#: How many events on its stream a part may lie from the softmax. Eager models need up to 8.
_NEAR = 12
_PARTS = (Family.SOFTMAX, Family.ELEMENTWISE, Family.COPY)


@once_per_window
def attention_of(window: Window) -> tuple[Array, list[Shape]]:
    """By row of the window's `gpu`, an index into the shapes of scores, or -1; and those shapes."""
    gpu, costs = window.gpu, costs_of(window)
    found, shapes = np.full(len(gpu), -1), list[Shape]()
    if not len(softmaxes := where(costs.family == int(Family.SOFTMAX))):
        return found, shapes
    order = Facts(window).stream_order
    family = costs.family[order]
    is_gemm, is_part = family == int(Family.GEMM), of_families(family, *_PARTS)
    codes, signature = groups(gpu.op_shapes[order])
    inputs = list(map(tensors, gpu.text(codes)))
    firsts = (tensors(text)[:1] for text in gpu.text(groups(gpu.op_shapes[softmaxes])[0]))
    for scores in sorted({shape for first in firsts for shape in first if len(shape) > 2}):
        makes, reads, holds = np.array([_roles(own, scores) for own in inputs]).T[:, signature]
        makers, readers = where(is_gemm & makes), where(is_gemm & reads)
        at = where((family == int(Family.SOFTMAX)) & holds)
        at = at[_any_between(makers, at - _NEAR, at) & _any_between(readers, at, at + _NEAR)]
        members = where((is_gemm & (makes | reads)) | (is_part & holds)) if len(at) else NO_ROWS
        members = members[_any_between(at, members - _NEAR, members + _NEAR)]
        found[order[members]] = len(shapes)
        shapes.append(scores)
    return found, shapes


def _roles(inputs: tuple[Shape, ...], scores: Shape) -> tuple[bool, bool, bool]:
    """Whether a GEMM of these inputs makes the scores, or reads them; whether one input is they."""
    size, keys = math.prod(scores), scores[-1]
    holds = any(math.prod(shape) == size and shape[-1] == keys for shape in inputs)
    if len(inputs) < 2 or not len(inputs[-2]) == len(inputs[-1]) == 3:
        return False, False, holds
    (batch, rows, _), (_, _, columns) = inputs[-2:]
    reads = any(math.prod(shape) == size and keys in shape[1:] for shape in inputs[-2:])
    return batch * rows * columns == size and columns == keys, reads, holds


def _any_between(places: Array, firsts: Array, lasts: Array) -> Array:
    some: Array = places.searchsorted(lasts, "right") > places.searchsorted(firsts)
    return some


def find(facts: Facts) -> Fix | None:
    place, shapes = attention_of(facts.window)
    if not len(rows := where(place >= 0)):
        return None
    window, costs, dur_ns = facts.window, facts.costs, facts.gpu.dur_ns[rows]
    is_gemm = costs.family[rows] == int(Family.GEMM)
    gemms = rows[is_gemm]
    m, n, k = (size[gemms].astype(float) for size in (costs.gemm_m, costs.gemm_n, costs.gemm_k))
    # The scores are taken to be the largest of a GEMM's three matrices. The others still move.
    sizes = np.sort([m * k, k * n, m * n], axis=0)
    moved_ns = memory_ns(window, costs, gemms) * sizes[:2].sum(0) / np.maximum(sizes.sum(0), 1)
    fused_ns = np.maximum(
        compute_ns(window, costs, gemms) / ATTENTION_SHARE, np.minimum(moved_ns, dur_ns[is_gemm])
    )
    after_ns = np.zeros(len(rows), np.int64)
    # On an unknown GPU, the fused kernel is taken to be as slow as its GEMMs are now.
    after_ns[is_gemm] = np.where(np.isnan(fused_ns), dur_ns[is_gemm], fused_ns)
    names = ["×".join(map(str, shape)) for shape in shapes]  # noqa: RUF001
    cases = partial(gpu_cases, facts, rows, after_ns, names, place[rows])
    return Fix(cases, rows, dur_ns - after_ns, fused=rows[~is_gemm & facts.eager[rows]])


def words(found: Found) -> tuple[str, str]:
    return (
        f"Attention runs as separate GEMMs and softmaxes, which write and read scores of"
        f" {found.named(2)}. Its {counted(found.count, 'kernel')} take"
        f" {format_duration(found.time_ns)}; fused ones would take about"
        f" {format_duration(found.after_ns)}.",
        "Call torch.nn.functional.scaled_dot_product_attention (in Transformers,"
        ' attn_implementation="sdpa") with a type and mask that its fused kernels accept.',
    )


ATTENTION = Rule("unfused_attention", "Unfused attention", find, words)
