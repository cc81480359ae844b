"""What captures say of a step. The fleet's snapshot stores this type as it is."""

import re
from collections import Counter
from typing import Self

import msgspec
import numpy as np

from kerneltide.base.names import stem
from kerneltide.columns.table import Array, Table
from kerneltide.events.raw import CpuKind
from kerneltide.events.summary import StepKernels, Summary
from kerneltide.events.vendors import HOST_BACKENDS, Work
from kerneltide.events.words import marked
from kerneltide.measure.operators import STEP_PREFIX
from kerneltide.measure.steps import is_whole, step_time_ns

#: A limit on the names in each table. The smallest are added up under `OTHERS`.
MAX_NAMES, OTHERS = 128, "\0others"
#: The kind of `Cause` for each `Work`, and for each kind of time on the critical path.
GPU_KINDS = {Work.COMPUTATION: "kernel", Work.COMM: "communication", Work.MEMCPY: "copy"}
_PATH_KINDS = {
    "host": "host",
    "launch": "kernel",
    "computation": "kernel",
    "comm": "communication",
    "memcpy": "copy",
}
_READS_BACK = re.compile("DtoH|DEVICE_TO_HOST|D2H")
_COMM_OPERATOR = re.compile(r"c10d|gloo|record_param_comms|wait_tensor")


class Captured(msgspec.Struct):
    """Totals over `steps`. A capture without steps counts as one."""

    steps: int = 0
    step_ns: int = 0
    #: The critical path by kind of `Cause`, and its "host" by operator or annotation.
    path: dict[str, int] = {}
    host: dict[str, int] = {}
    #: Own time of GPU events, on the path or not, by kind of `Cause` and name.
    gpu: dict[str, dict[str, int]] = {}
    #: Host time by innermost annotation, waiting included.
    annotations: dict[str, int] = {}
    #: How often the host waited for the GPU, by operator.
    syncs: dict[str, int] = {}

    def add(self, other: Self) -> None:
        self.steps += other.steps
        self.step_ns += other.step_ns
        for name in ("path", "host", "annotations", "syncs"):
            _add_names(getattr(self, name), getattr(other, name))
        for kind, times_ns in other.gpu.items():
            _add_names(self.gpu.setdefault(kind, {}), times_ns)


def _add_names(total: dict[str, int], more: dict[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    if len(total) > MAX_NAMES:
        ranked = sorted(total.keys() - {OTHERS}, key=lambda name: (-total[name], name))
        rest = sum(total.pop(name) for name in ranked[MAX_NAMES - 1 :])
        total[OTHERS] = total.get(OTHERS, 0) + rest


def waiting_ns(summary: Summary) -> int:
    """How long communication held up each step. The rank with the least sets a job's pace."""
    whole = is_whole(summary)
    if summary.capture.gpu_events and whole.any():
        return int(summary.steps.exposed_comm_ns[whole].mean())
    if summary.capture.gpu_events:
        return max((gpu.timeline.exposed_comm_ns for gpu in summary.gpus), default=0)
    stood_ns = summary.collectives.dur_ns - summary.collectives.hidden_ns
    return int(stood_ns.sum()) // max(len(summary.steps), 1)


def captured_of(summary: Summary, bucket: str | None = None) -> Captured:
    """A window's whole steps, or those of one load bucket, on the GPU where they took longest."""
    steps, info = summary.steps, summary.capture
    chosen, lengths_ns = is_whole(summary), step_time_ns(steps)
    is_mixed = len(set(steps.bucket[chosen].tolist())) > 1
    if bucket is not None:
        chosen &= marked(steps.strings, bucket.__eq__)[steps.bucket]
    window_ns = min(summary.t1_ns, info.end_ns) - max(summary.t0_ns, info.start_ns)
    if chosen.any():
        device = int(np.bincount(steps.device[chosen] + 1, lengths_ns[chosen]).argmax()) - 1
        chosen &= steps.device == device
        found = Captured(int(chosen.sum()), int(lengths_ns[chosen].sum()))
        kernels = summary.step_kernels.take(chosen[summary.step_kernels.step])
    elif len(steps) or not info.events:
        return Captured()
    else:
        spans = ((gpu.timeline.total_ns, gpu.device) for gpu in summary.gpus)
        span_ns, device = max(spans, default=(window_ns, -1))
        found = Captured(int(summary.index == 0), span_ns)
        own = summary.kernels.take(summary.kernels.device == device)
        columns = StepKernels.columns().keys() - {"step"}
        kernels = StepKernels.of(own.strings, **{name: getattr(own, name) for name in columns})
    # Some tables cover the whole window, which may hold more than these steps.
    scale = min(found.step_ns / max(window_ns, 1), 1)
    host = summary.host
    spans_ns = _by_name(host, host.name, host.exclusive_ns * (host.kind == CpuKind.ANNOTATION))
    skipped = (STEP_PREFIX, *HOST_BACKENDS)
    named = {n: round(ns * scale) for n, ns in spans_ns.items() if not n.startswith(skipped)}
    _add_names(found.annotations, named)
    if device < 0:
        _add_host_path(found, summary, scale)
    else:
        _add_gpu_work(found, summary, kernels, device, scale)
        if (is_mixed and bucket is not None) or not _add_critical_path(found, summary, device):
            _add_timeline(found, summary, chosen, device)
    # What is left lies outside every operator, or outside the span of the GPU's work.
    rest_ns = max(found.step_ns - sum(found.path.values()), 0)
    _add_names(found.path, {"host": rest_ns})
    _add_names(found.host, {"": rest_ns})
    return found


def _by_name(table: Table, names: Array, amounts: Array) -> dict[str, int]:
    sums = np.bincount(names, amounts)
    return {table.strings[at]: int(sums[at]) for at in np.flatnonzero(sums > 0).tolist()}


def _add_host_path(found: Captured, summary: Summary, scale: float) -> None:
    host = summary.host
    is_work = (host.kind == CpuKind.OP) & ~marked(host.strings, _COMM_OPERATOR.search)[host.name]
    waited_ns = min(waiting_ns(summary) * found.steps, found.step_ns)
    work_ns = host.exclusive_ns * is_work
    # Operators of several threads can add up to more than the steps took.
    scale = min(scale, (found.step_ns - waited_ns) / max(int(work_ns.sum()), 1))
    _add_names(found.host, _by_name(host, host.name, work_ns * scale))
    found.path = {"host": sum(found.host.values()), "communication": waited_ns}


def _add_gpu_work(
    found: Captured, summary: Summary, kernels: StepKernels, device: int, scale: float
) -> None:
    for work, kind in GPU_KINDS.items():
        own_ns = (kernels.total_ns - kernels.waited_ns) * (kernels.work == work)
        times_ns: Counter[str] = Counter()
        for name, time_ns in _by_name(kernels, kernels.name, own_ns).items():
            times_ns[stem(name)] += time_ns
        _add_names(found.gpu.setdefault(kind, {}), times_ns)
    reads_back = marked(kernels.strings, _READS_BACK.search)[kernels.name]
    copies = _by_name(kernels, kernels.op, kernels.count * reads_back)
    idle = summary.simulation.idle
    drained = marked(idle.strings, "sync".__eq__)[idle.cause] & (idle.device == device)
    gaps = _by_name(idle, idle.op, np.round(idle.count * drained * scale))
    _add_names(found.syncs, Counter(copies) | Counter(gaps))


def _add_critical_path(found: Captured, summary: Summary, device: int) -> bool:
    path = summary.simulation.path
    path = path.take(path.device == device)
    if not len(path):
        return False
    times_ns = path.total_ns * min(found.step_ns / max(int(path.total_ns.sum()), 1), 1)
    for kind, time_ns in _by_name(path, path.kind, times_ns).items():
        _add_names(found.path, {_PATH_KINDS.get(kind, "unexplained"): time_ns})
    on_host = marked(path.strings, "host".__eq__)[path.kind]
    for name, time_ns in _by_name(path, path.op, times_ns * on_host).items():
        _add_names(found.host, {"" if name.startswith(STEP_PREFIX) else name: time_ns})
    return True


def _add_timeline(found: Captured, summary: Summary, chosen: Array, device: int) -> None:
    """Where a path is missing, or runs through steps of several loads, idle time is the host's."""
    whole = [gpu.timeline for gpu in summary.gpus if gpu.device == device]
    fields = ("computation_ns", "exposed_comm_ns", "exposed_memcpy_ns")
    for kind, field in zip(GPU_KINDS.values(), fields, strict=True):
        times_ns = getattr(summary.steps, field)[chosen] if chosen.any() else None
        found.path[kind] = getattr(whole[0], field) if times_ns is None else int(times_ns.sum())
