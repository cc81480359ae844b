"""Finds a window's operator calls that have a formula, and the time of each.

On a GPU, an event belongs to the innermost operator around its launch, so it is in one call at
most. A capture without GPU events is measured on the host. There the outermost operator with a
formula is the call, since `bmm` or a convolution may do its work through other operators.
"""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar

import numpy as np

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import NO_ROWS, groups, where
from kerneltide.columns.table import Array, Table
from kerneltide.events.vendors import Work
from kerneltide.events.window import Window
from kerneltide.measure.efficiency import settings
from kerneltide.measure.efficiency.cost import MATRIX_FAMILIES, Cost
from kerneltide.measure.efficiency.formulas import cost_of
from kerneltide.measure.efficiency.gpus import GpuModel
from kerneltide.measure.efficiency.kernel_names import CODES, KERNEL_DTYPES, OVER_A_BUS, TF32

_Result = TypeVar("_Result")

#: As from `convolution` through `_convolution` to `cudnn_convolution`, and one to spare.
_WRAPPER_LEVELS = 3


class Kind(NamedTuple):
    """Calls that are alike. Without a figure, `cost` is None; an unknown peak is 0."""

    device: int
    op: str
    shapes: str
    cost: Cost | None
    gpu: GpuModel | None

    @property
    def is_matrix(self) -> bool:
        return self.cost is not None and self.cost.family in MATRIX_FAMILIES

    @property
    def peak_flops_per_s(self) -> int:
        """Outside the matrix units, narrow types are computed in fp32."""
        if not (self.cost and self.gpu):
            return 0
        dtype = self.cost.dtype if self.is_matrix or self.cost.dtype == "fp64" else "fp32"
        return round(self.gpu.tflops.get(dtype, 0) * 1e12)

    @property
    def peak_bytes_per_s(self) -> int:
        """0 where there is no roofline, as for a GEMM in a type whose peak is not known."""
        if not (self.cost and self.gpu) or (self.is_matrix and not self.peak_flops_per_s):
            return 0
        return round(self.gpu.gb_per_s * 1e9)


class Calls(NamedTuple):
    kinds: list[Kind] = []  # noqa: RUF012 - never changed
    #: For each call: its index into `kinds`, its time, and its first row of the window's `gpu`.
    kind: Array = NO_ROWS
    time_ns: Array = NO_ROWS
    first_row: Array = NO_ROWS
    #: False where an earlier window has counted the call's FLOPs and bytes.
    is_new: Array = NO_ROWS
    #: The rows of the window's `gpu` that are in calls, and the call of each.
    rows: Array = NO_ROWS
    of_row: Array = NO_ROWS


def once_per_window(work: Callable[[Window], _Result]) -> Callable[[Window], _Result]:
    """Keep the result on the window's table of GPU events, so that it goes when that does."""

    @wraps(work)
    def remembered(window: Window) -> _Result:
        if not len(window.gpu):
            return work(window)
        key = settings.in_force(), window.host, window.capture
        held = window.gpu.__dict__.get(work.__name__)
        if not held or any(ours is not theirs for ours, theirs in zip(key, held[0], strict=True)):
            held = window.gpu.__dict__[work.__name__] = key, work(window)
        result: _Result = held[1]
        return result

    return remembered


def model_of(window: Window, index: int) -> GpuModel | None:
    found = window.capture.device(index)
    properties = found.capability, found.multiprocessors, found.memory_bytes
    return settings.gpu_model(found.model, *properties) if index >= 0 else None


@once_per_window
def calls_of(window: Window) -> Calls:
    return _on_gpus(window) if window.capture.gpu_events else _on_host(window)


def _on_gpus(window: Window) -> Calls:
    gpu = window.gpu
    rows = where((gpu.op_arguments != 0) & (gpu.work != int(Work.COMM)))
    if not len(rows):
        return Calls()
    names, name_of = groups(gpu.name[rows])
    hint = CODES.column(gpu.text(names))[name_of]
    call, is_new = _call_of(window, rows)
    kept = where((hint != OVER_A_BUS) & (call >= 0))
    if not len(kept):
        return Calls()
    rows, same = rows[kept], Groups(call[kept])
    first, call = rows[same.first], call[kept[same.first]]
    hint, is_new = same.max(hint[kept]), same.max(is_new[kept])
    time_ns = same.sum(gpu.dur_ns[rows])
    keys = gpu.device[first], gpu.op_name[first], gpu.op_shapes[first], gpu.op_arguments[first]

    kinds, kind = _kinds(window, gpu, *keys, hint)
    if (limit_ns := np.array(list(map(_fp32_limit_ns, kinds)))).any():
        # Not every kernel's name tells that it uses TF32, but a speed beyond fp32's does.
        too_fast = (time_ns < limit_ns[kind]) & is_new
        kinds, kind = _kinds(window, gpu, *keys, np.where(too_fast, TF32, hint))
    family = np.array([k.cost.family if k.cost else 0 for k in kinds])[kind]
    sound = (family != 0) & ~_wraps_another(window, call, family)
    if len(window.capture.devices) > 1:
        sound &= same.min(gpu.device[rows]) == same.max(gpu.device[rows])

    of_row = same.of_row()
    in_sound = sound[of_row]
    calls = kind[sound], time_ns[sound], first[sound], is_new[sound]
    return Calls(kinds, *calls, rows[in_sound], (sound.cumsum() - 1)[of_row[in_sound]])


def _call_of(window: Window, rows: Array) -> tuple[Array, Array]:
    """For GPU events, a number for their call or -1, and whether that began in this window.

    The number is the operator's host row, or a higher one for a call inside a graph.
    """
    gpu, host = window.gpu, window.host
    call = lookup(host.op, gpu.launch[rows], -1).astype(np.int64)
    is_new = lookup(host.launched_before, call, 0) == 0
    if len(in_graph := where(gpu.op_position[rows] >= 0)):
        nodes = rows[in_graph]
        alike = Groups(
            *(c[nodes] for c in (gpu.launch, gpu.op_name, gpu.op_shapes, gpu.op_arguments))
        )
        is_new[in_graph] = gpu.op_position[nodes] == 0
        begins = is_new[in_graph[alike.order]]
        begins[alike.starts] = True
        call[in_graph[alike.order]] = len(host) + begins.cumsum()
    return call, is_new


def _kinds(
    window: Window,
    table: Table,
    device: Array,
    op: Array,
    shapes: Array,
    arguments: Array,
    hint: Array,
) -> tuple[list[Kind], Array]:
    """The distinct kinds among calls, and each call's index into them."""
    alike, in_force = Groups(device, op, shapes, arguments, hint), settings.in_force()
    devices = device[alike.first].tolist()
    models = {index: model_of(window, index) for index in set(devices)}
    texts = [table.text(column[alike.first]) for column in (op, shapes, arguments)]
    kinds = [
        Kind(
            at, name, sizes, cost_of(in_force, name, sizes, given, KERNEL_DTYPES[code]), models[at]
        )
        for at, name, sizes, given, code in zip(
            devices, *texts, hint[alike.first].tolist(), strict=True
        )
    ]
    return kinds, alike.of_row()


def _fp32_limit_ns(kind: Kind) -> float:
    """The least time of a matrix operator in fp32, on a GPU that could use TF32; else 0."""
    cost, gpu = kind.cost, kind.gpu
    if (
        cost
        and gpu
        and cost.dtype == "fp32"
        and kind.is_matrix
        and {"fp32", "tf32"} <= {*gpu.tflops}
    ):
        return cost.flops / kind.peak_flops_per_s * 1e9
    return 0


def _wraps_another(window: Window, call: Array, family: Array) -> Array:
    """Mark the matrix calls that leave their work to an inner one, and only prepare for it."""
    host = window.host
    is_matrix = (family > 0) & (family <= max(MATRIX_FAMILIES)) & (call < len(host))
    inner = np.zeros(len(host) + 1, family.dtype)
    above, families = call[is_matrix], family[is_matrix]
    for _ in range(_WRAPPER_LEVELS):
        above = lookup(host.op, above, -1)
        inner[above] = families
    wraps: Array = is_matrix & (inner.take(call, mode="clip") == family)
    return wraps


def _on_host(window: Window) -> Calls:
    host = window.host
    if not len(rows := where(host.arguments != 0)):
        return Calls()
    nothing = np.zeros(len(rows), np.int64)
    texts = host.name[rows], host.shapes[rows], host.arguments[rows]
    kinds, kind = _kinds(window, host, nothing - 1, *texts, nothing)
    # One more row stands for "no operator". Each round doubles how far up a row has looked.
    has_cost = np.zeros(len(host) + 1, np.bool_)
    has_cost[rows] = np.array([k.cost is not None for k in kinds])[kind]
    above = np.append(host.op, -1)
    inside = has_cost[above]
    for _ in range(len(host).bit_length()):
        if above.max() < 0:
            break
        inside, above = inside | inside[above], above[above]
    own = window.own_rows
    ours = has_cost[rows] & ~inside[rows] & (rows >= own.start) & (rows < own.stop)
    return Calls(kinds, kind[ours], host.dur_ns[rows[ours]], is_new=ours[ours])
