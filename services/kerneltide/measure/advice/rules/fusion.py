"""Memory-bound kernels in a row, each of which writes a tensor for the next one to read.

A trace does not say which tensors flow where. A kernel is taken to feed the next on its stream if
that one has an input of the size of its output. Fusing the two saves a launch, and writing that
tensor and reading it again. Other inputs are still read.
"""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import groups, run_starts, shifted, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import GpuKind
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.hardware import BANDWIDTH_SHARE, of_families, tensors
from kerneltide.measure.advice.rule import Fix, Found, Rule
from kerneltide.measure.advice.rules.attention import attention_of
from kerneltide.measure.efficiency.cost import Family

#: These are tuned kernels already. Their neighbours can join them, but they get no faster.
_TUNED = (Family.NORMALIZATION, Family.SOFTMAX)
_FUSABLE = (Family.ELEMENTWISE, Family.COPY, Family.REDUCTION, *_TUNED)


def find(facts: Facts) -> Fix | None:
    gpu, costs = facts.gpu, facts.costs
    fusable = of_families(costs.family, *_FUSABLE) & (gpu.kind == int(GpuKind.KERNEL))
    if fusable.sum() < 2:
        return None
    # Other rules speak of these.
    fusable &= (facts.optimizer_step < 0) & (attention_of(facts.window)[0] < 0)
    at = where(fusable[facts.stream_order])
    if len(rows := facts.stream_order[at]) < 2:
        return None
    dur_ns, is_tuned = gpu.dur_ns[rows], of_families(costs.family[rows], *_TUNED)
    good_ns = np.minimum(costs.roofline_ns[rows] / BANDWIDTH_SHARE, dur_ns)
    good_ns[is_tuned] = dur_ns[is_tuned]
    follows = ~run_starts(at - np.arange(len(at)), gpu.device[rows], gpu.stream[rows])
    is_fed, spared_ns = _handed_over(facts, rows, good_ns)
    is_fed &= follows & ~(is_tuned & shifted(is_tuned, False))
    begins = ~is_fed & run_starts(costs.call[rows])
    firsts, chain = where(begins), begins.cumsum() - 1
    if not len(kept := where(np.logical_or.reduceat(is_fed, firsts)[chain])):
        return None

    # A fused kernel is no faster than its slowest part could be, or than its quickest part is.
    fused_ns = np.maximum(
        np.add.reduceat(good_ns - spared_ns * is_fed, firsts),
        np.maximum(np.maximum.reduceat(good_ns, firsts), np.minimum.reduceat(dur_ns, firsts)),
    )
    left = fused_ns / np.maximum(np.add.reduceat(dur_ns, firsts), 1)
    gone = rows[is_fed & ~is_tuned & facts.eager[rows]]
    rows, after_ns = rows[kept], np.ceil(dur_ns * left[chain])[kept].astype(np.int64)
    cases = partial(gpu_cases, facts, rows, after_ns, gpu.strings, gpu.op_name[rows])
    return Fix(cases, rows, gpu.dur_ns[rows] - after_ns, fused=gone)


class _Tensors(NamedTuple):
    """The elements of a call's inputs, of its output, and of all that it reads and writes."""

    inputs: tuple[int, ...]
    #: 0 for a reduction, whose output is small and of a size that the trace may not give.
    output: int
    moved: int

    def feeds(self, other: "_Tensors") -> bool:
        if self.output:
            return self.output in other.inputs
        return min(other.inputs) < max(self.inputs)


def _handed_over(facts: Facts, rows: Array, good_ns: Array) -> tuple[Array, Array]:
    """For each kernel: whether the one before feeds it, and the time to write and read that."""
    gpu, family = facts.gpu, facts.costs.family
    alike = Groups(gpu.op_name[rows], gpu.op_shapes[rows], family[rows])
    first, kind = rows[alike.first], alike.of_row()
    ops, shapes = gpu.text(gpu.op_name[first]), gpu.text(gpu.op_shapes[first])
    calls = list(map(_tensors, ops, shapes, family[first].tolist()))
    pairs, pair = groups(kind[:-1] * len(calls) + kind[1:])
    # The same call twice in a row works on two tensors, as in copies of queries and of keys.
    feeds = [
        before != after and calls[before].feeds(calls[after])
        for before, after in (divmod(both, len(calls)) for both in pairs.tolist())
    ]
    output, moved = np.array([call[1:] for call in calls], float).T[:, kind]
    element_ns = good_ns / np.maximum(moved, 1)
    spared_ns = 2 * output[:-1] * np.minimum(element_ns[:-1], element_ns[1:])
    return np.append(False, np.array(feeds)[pair]), np.append(0, spared_ns)


@lru_cache(4096)
def _tensors(op: str, shapes: str, family: int) -> _Tensors:
    sizes = tuple(map(math.prod, tensors(shapes))) or (1,)
    largest, read = max(sizes), sum(sizes)
    if op == "aten::copy_":
        return _Tensors(sizes, largest, 2 * largest)
    output = 0 if family == Family.REDUCTION else read if op == "aten::cat" else largest
    return _Tensors(sizes, output, read + output)


def words(found: Found) -> tuple[str, str]:
    host = f", and spare the host {format_duration(found.host_ns)} of launches" * bool(
        found.host_ns
    )
    return (
        f"{found.count:,} memory-bound kernels ({found.named()}) run in chains, and pass their"
        f" results on through memory. They take {format_duration(found.time_ns)}; fused ones would"
        f" take about {format_duration(found.after_ns)}{host}.",
        "Apply torch.compile to this code, or call a fused kernel for it.",
    )


FUSION = Rule("fusion", "Small kernels that could be fused", find, words)
