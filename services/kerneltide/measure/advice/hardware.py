"""How fast a good kernel is, and the tensors that a kernel works on.

A fix is not credited with the roofline itself, which no real kernel reaches, but with the share of
it that the best kernels of its sort reach in real traces.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import msgspec
import numpy as np

from kerneltide.columns.groups import distinct
from kerneltide.columns.scans import among_rows
from kerneltide.columns.table import Array
from kerneltide.events.window import Window
from kerneltide.measure.efficiency.calls import model_of
from kerneltide.measure.efficiency.cost import Family
from kerneltide.measure.efficiency.costs import EventCosts
from kerneltide.measure.efficiency.gpus import GpuModel

#: Of the peak. A Qwen model's large GEMMs reach 600 to 680 of an H100's 989 TFLOP/s.
GEMM_SHARE = 2 / 3
#: Fused attention reaches about this in the same trace. Convolutions are given the same.
ATTENTION_SHARE = 1 / 3
#: Of the memory's bandwidth. A plain copy reaches 90% on an H100.
BANDWIDTH_SHARE = 0.8

Shape = tuple[int, ...]


def peaks(window: Window, rows: Array, peak: Callable[[GpuModel], float]) -> Array:
    """A figure of the GPU that ran each row of the window's `gpu`; NaN where it is not known."""
    devices, found = window.gpu.device[rows], np.full(len(rows), np.nan)
    for device in distinct(devices):
        if model := model_of(window, device):
            found[devices == device] = peak(model) or np.nan
    return found


def compute_ns(window: Window, costs: EventCosts, rows: Array) -> Array:
    """The least time for each row's FLOPs in its own type; NaN where that is not known."""
    least_ns = np.full(len(rows), np.nan)
    for code in distinct(costs.dtype[rows]):
        own, dtype = costs.dtype[rows] == code, costs.strings[code]
        tflops = peaks(window, rows[own], lambda gpu, dtype=dtype: gpu.tflops.get(dtype, 0))  # type: ignore[misc]
        least_ns[own] = costs.flops[rows[own]] / tflops / 1e3
    return least_ns


def memory_ns(window: Window, costs: EventCosts, rows: Array) -> Array:
    """The time in which a good kernel moves each row's bytes; NaN where that is not known."""
    time_ns: Array = costs.bytes[rows] / peaks(window, rows, lambda gpu: gpu.gb_per_s)
    return time_ns / BANDWIDTH_SHARE


@lru_cache(4096)
def tensors(shapes: str) -> tuple[Shape, ...]:
    """The shapes of an operator's tensors, those in lists included. A scalar has none."""
    try:
        given = msgspec.json.decode(shapes, type=list[list[int | list[int]]])
    except msgspec.DecodeError:
        return ()
    found: list[Shape] = []
    for entry in given:
        found += [tuple(shape) for shape in entry if isinstance(shape, list)]
        found.append(tuple(size for size in entry if isinstance(size, int)))
    return tuple(shape for shape in found if shape and 0 < math.prod(shape) < 2**62)


def of_families(family: Array, *wanted: Family) -> Array:
    """Mark the entries of a column `family` that are one of those wanted."""
    return among_rows(family, np.array(wanted), len(Family))
