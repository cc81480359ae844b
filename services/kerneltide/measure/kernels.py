"""GPU time by kernel."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.table import Array
from kerneltide.events.summary import KernelTotals
from kerneltide.events.window import Window
from kerneltide.measure.own_time import own_ns
from kerneltide.measure.scope import Released, Scope
from kerneltide.measure.section import Count, Duration, Kernel, Name, Section, Share, share
from kerneltide.measure.totals import totals

#: PyTorch launches every collective from an operator of this name.
_COMM_OPERATOR = "record_param_comms"
_COLLECTIVE_WORDS = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "alltoall": "all-to-all",
    "reducescatter": "reduce-scatter",
    "sendrecv": "send-receive",
}


class _Kind(msgspec.Struct):
    name: str
    dur_ns: int


class GpuTime(msgspec.Struct, frozen=True):
    """Of a kernel, an operator or a graph launch; `count` is of GPU events."""

    name: str
    total_ns: int
    count: int


class Origin(msgspec.Struct, frozen=True):
    """A kernel, and what launched it."""

    name: str
    work: int
    op: str
    graph_launch: str
    total_ns: int


def compute(window: Window) -> KernelTotals:
    gpu, host = window.gpu, window.host
    if not len(gpu):
        return KernelTotals.of()
    bucket = lookup(host.bucket, lookup(host.step, gpu.launch, -1), 0)
    graph_launch = lookup(host.name, np.where(gpu.graph_position >= 0, gpu.launch, -1), 0)
    keys: dict[str, Array] = {
        "device": gpu.device,
        "name": gpu.name,
        "work": gpu.work,
        "op": gpu.op_name,
        "shapes": gpu.op_shapes,
        "grid": gpu.grid,
        "bucket": bucket,
        "graph_launch": graph_launch,
        "graph_position": gpu.graph_position,
    }
    signatures = Groups(*keys.values())
    columns: dict[str, Any] = {name: key[signatures.first] for name, key in keys.items()}
    strings = gpu.strings
    if columns["bucket"].any() or columns["graph_launch"].any():
        strings, (of_gpu, of_host) = merged(gpu.strings, host.strings)
        for name, spec in KernelTotals.columns().items():
            if spec.text:
                codes = of_host if name in ("bucket", "graph_launch") else of_gpu
                columns[name] = codes.take(columns[name])
    total_ns, own = signatures.sum(gpu.dur_ns), own_ns(window)
    return KernelTotals(
        strings=strings,
        **columns,
        count=signatures.counts,
        total_ns=total_ns,
        waited_ns=total_ns - (total_ns if own is gpu.dur_ns else signatures.sum(own)),
        median_ns=signatures.median(own),
        op_calls=operator_calls(window, signatures, bucket),
    ).compact()


def operator_calls(window: Window, signatures: Groups, bucket: Array) -> Array:
    """For each signature, count the calls of its operator, shapes and bucket on its device."""
    gpu, first = window.gpu, signatures.first
    call = lookup(window.host.op, gpu.launch, -1)
    in_graph = gpu.graph_position >= 0
    call = np.where(in_graph & (call < 0), gpu.launch, call)
    keys = (gpu.device, gpu.op_name, gpu.op_shapes, bucket, in_graph & (gpu.op_name == 0))
    family = Groups(*(key[first].astype(np.int64) for key in keys))
    family_of = family.of_row()
    once = Groups(gpu.device, call).first
    once = once[call[once] >= 0]
    calls = np.bincount(family_of[signatures.of_row()[once]], minlength=len(family))
    return calls[family_of]


def merge(tables: Sequence[KernelTotals]) -> list[GpuTime]:
    return totals(tables, GpuTime, by=["name"])


def main_origins(scope: Scope) -> dict[str, Origin]:
    """By kernel, the origin that has most of its time."""
    found = totals(scope.parts(KERNELS.part), Origin, by=["name", "work", "op", "graph_launch"])
    return {origin.name: origin for origin in reversed(found)}


def operator_texts(scope: Scope) -> dict[str, str]:
    """Words for the operators whose names tell a reader nothing."""
    kinds = totals([summary.collectives for summary in scope.summaries], _Kind, by=["name"])
    names = [_COLLECTIVE_WORDS.get(kind.name, kind.name) for kind in kinds if kind.name != "other"]
    listed = " and ".join(names) if len(names) < 3 else f"{', '.join(names[:2])} and more"
    return {"": "(no operator)", _COMM_OPERATOR: f"{listed or 'collectives'} ({_COMM_OPERATOR})"}


def gpu_time_section(scope: Scope, what: Name, times: Sequence[GpuTime]) -> Section:
    all_ns = sum(kernel.total_ns for kernel in scope[KERNELS])
    return Section(
        f"{str(what.head).title()}s",
        [Duration("GPU time"), Share("share"), Count("events"), what],
        [(time.total_ns, share(time.total_ns, all_ns), time.count, time.name) for time in times],
    )


def section(scope: Scope) -> Section:
    return gpu_time_section(scope, Kernel("kernel"), scope[KERNELS])


KERNELS: Released[KernelTotals, list[GpuTime]] = Released(lambda s: s.kernels, merge, section)
