"""Tells whether captured steps do the same work as a load's did.

A new batch size changes the inputs of many operators, and leaves their number of calls as it
was. New code does the opposite. Where shapes always vary, as with padding to the longest
sequence, an operator's mean size must leave the range that it had.
"""

import math
import re
from collections import defaultdict
from functools import lru_cache

import numpy as np

from kerneltide.events.summary import Summary
from kerneltide.fleet.stored_steps import OperatorSize
from kerneltide.measure.steps import is_whole

Shapes = dict[str, OperatorSize]

#: A limit on state: the operators with most calls.
_MAX_OPERATORS = 64
#: The work differs if this share of the operators has other sizes. Optimizers' never have.
_CHANGED_SHARE = 0.2
#: It is called once for each parameter in each backward pass, so it counts accumulated batches.
_ACCUMULATES = "torch::autograd::AccumulateGrad"
_DIMENSIONS = re.compile(r"\d+(?:[,x] ?\d+)*")


@lru_cache(16_384)
def _size(shapes: str) -> float:
    tensors = [map(int, re.findall(r"\d{1,12}", one)) for one in _DIMENSIONS.findall(shapes)]
    return sum(math.log(max(n, 1)) for tensor in tensors for n in tensor) / max(len(tensors), 1)


def shapes_of(summary: Summary) -> Shapes:
    """Without recorded shapes, kernels' grids stand in for them."""
    whole, spans_ns = is_whole(summary), summary.steps.host_dur_ns
    if not whole.any():
        return {}
    # Tables of the whole window also hold partial steps, but a profiler's last one is empty.
    steps = len(set(summary.steps.host_start_ns[spans_ns >= spans_ns[whole].min() / 4].tolist()))
    launched, kernels = summary.step_kernels.take(whole[summary.step_kernels.step]), summary.kernels
    if launched.shapes.any():
        texts = launched.text(launched.op), launched.text(launched.shapes)
        calls = launched.count / np.count_nonzero(whole)
    elif len(kernels):
        texts, calls = (
            (kernels.text(kernels.name), kernels.text(kernels.grid)),
            kernels.count / steps,
        )
    else:
        ops = summary.host_ops
        texts, calls = (ops.text(ops.op), ops.text(ops.shapes)), ops.count / steps
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for name, shapes, count in zip(*texts, calls.tolist(), strict=True):
        if size := _size(shapes):
            sums[name][0] += count
            sums[name][1] += count * size
    kept = sorted(sums, key=lambda name: (-sums[name][0], name))[:_MAX_OPERATORS]
    found = {name: OperatorSize(sums[name][0], sums[name][1] / sums[name][0]) for name in kept}
    host = summary.host
    if _ACCUMULATES in host.strings:
        passes = int(host.count[host.name == host.strings.index(_ACCUMULATES)].sum())
        found[_ACCUMULATES] = OperatorSize(passes / steps, 0.0)
    return found


def is_same_work(known: Shapes, seen: Shapes) -> bool:
    """True also where nothing can be compared."""
    pairs = {name: (known[name], size) for name, size in seen.items() if name in known}
    if (passes := pairs.pop(_ACCUMULATES, None)) and not _called_as_often(*passes):
        return False
    changed = [
        abs(new.size - old.size) > 0.005 + 4 * math.sqrt(old.squares / max(old.captures - 1, 1))
        for old, new in pairs.values()
        if _called_as_often(old, new)
    ]
    return sum(changed) <= _CHANGED_SHARE * len(changed)


def _called_as_often(old: OperatorSize, new: OperatorSize) -> bool:
    return abs(new.calls - old.calls) <= 0.15 * old.calls


def learn(known: Shapes, seen: Shapes) -> None:
    for name, new in seen.items():
        if old := known.get(name):
            old.captures += 1
            deviation = new.size - old.size
            old.calls += (new.calls - old.calls) / old.captures
            old.size += deviation / old.captures
            old.squares += deviation * (new.size - old.size)
        elif len(known) < 2 * _MAX_OPERATORS:
            known[name] = OperatorSize(new.calls, new.size)
