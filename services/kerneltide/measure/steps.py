"""How long steps take, and what the GPU does in them.

A step has two lengths, and every view says which of them it shows:

- Its GPU span runs from the first GPU event that it launched to the end of the last.
- Its step time is the longer of that and its span on the host. The host's span alone would miss
  a GPU that lags behind, and the GPU span alone would miss the wait for a batch.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from kerneltide.base.wording import counted
from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.summary import StepKernels, StepTotals, Summary
from kerneltide.events.vendors import Role, Work
from kerneltide.events.window import LinkedEvents, Window
from kerneltide.measure.own_time import own_ns
from kerneltide.measure.scope import MeasuredCapture, Released, Scope
from kerneltide.measure.section import Cell, Column, Duration, Name, Section, Share, known, share
from kerneltide.measure.timeline import TIME_SHARES, newly_covered_ns, split_ns
from kerneltide.measure.totals import added, totals, typed_rows

# Stopping the profiler closes the step that has just begun. It is told from a real step by
# having less than this share of the usual number of host events.
_STUB_SHARE = 0.5
#: What the rows of a step that straddles windows have in common, and what they add up.
_SAME = ("host_start_ns", "host_dur_ns", "number", "bucket")
_ADDED = ("gpu_events", "partial", "computation_ns", "exposed_comm_ns", "exposed_memcpy_ns")


class HostStep(msgspec.Struct, frozen=True):
    host_dur_ns: int
    number: int
    bucket: str
    partial: int
    host_start_ns: int


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """One step on one GPU; see `StepTotals` and `StepReplays`."""

    host_dur_ns: int
    number: int
    bucket: str
    gpu_events: int
    partial: int
    computation_ns: int
    exposed_comm_ns: int
    exposed_memcpy_ns: int
    measured_ns: int = 0
    baseline_ns: int = 0
    simulated_ns: int = 0
    #: The GPU span.
    total_ns: int
    idle_ns: int
    host_start_ns: int


class _Simulated(msgspec.Struct):
    host_start_ns: int
    measured_ns: int
    baseline_ns: int
    simulated_ns: int


def gpu_span_ns(steps: StepTotals) -> Array:
    return steps.gpu_end_ns - steps.gpu_start_ns


def step_time_ns(steps: StepTotals) -> Array:
    longer_ns: Array = np.maximum(steps.host_dur_ns, gpu_span_ns(steps) - steps.early_ns)
    return longer_ns


def is_whole(summary: Summary, device: int | None = None) -> Array:
    """Mark the steps that count: those not cut short, on one GPU, on the host (-1) or on all.

    Where a capture has GPU events, "all" leaves out the steps that launched none.
    """
    return whole_rows(summary.steps, summary.capture, device)


def whole_rows(steps: StepTotals, capture: CaptureInfo, device: int | None = None) -> Array:
    has_gpu = bool(capture.gpu_events)
    ours = (steps.device >= 0) == has_gpu if device is None else steps.device == device
    whole: Array = ours & (steps.partial == 0)
    return whole


def monitored_ns(summary: Summary, device: int | None = None) -> Array:
    """What metrics, alerts and the page follow: whole steps' GPU spans, or else step times."""
    on_gpu = summary.capture.gpu_events if device is None else device >= 0
    length_ns = gpu_span_ns if on_gpu else step_time_ns
    return length_ns(summary.steps)[is_whole(summary, device)]


def compute(window: Window) -> tuple[StepTotals, StepKernels]:
    host = window.host
    step_rows = where(host.step == np.arange(len(host), dtype=np.int32))
    if not len(step_rows):
        return StepTotals.of(), StepKernels.of()
    gpu, own = window.gpu, own_ns(window)
    step = lookup(host.step, gpu.launch, -1)
    if len(in_step := where(step >= 0)) < len(step):
        gpu, step, own = gpu.take(in_step), step[in_step], own[in_step]
    groups = Groups(step, gpu.device)
    start_ns = host.start_ns[step_rows]
    is_idle = (start_ns >= window.t0_ns) & (start_ns < window.t1_ns)
    is_idle[step_rows.searchsorted(step[groups.first])] = False
    without_gpu = step_rows[is_idle]
    rows = np.concatenate([step[groups.first], without_gpu])
    order = np.argsort(rows, kind="stable")
    rows = rows[order]

    def per_step(measured: Array, missing: int = 0) -> Array:
        return np.concatenate([measured, np.full(len(without_gpu), missing)], dtype=np.int64)[order]

    computation_ns, with_comm_ns, busy_ns = _unions_ns(gpu, groups)
    steps = StepTotals(
        strings=host.strings,
        host_start_ns=host.start_ns[rows],
        host_dur_ns=host.dur_ns[rows],
        number=host.step_number[rows],
        bucket=host.bucket[rows],
        device=per_step(gpu.device[groups.first], -1),
        partial=_partial(window, step_rows)[rows].astype(np.uint8),
        gpu_events=per_step(groups.counts),
        gpu_start_ns=per_step(groups.min(gpu.start_ns)),
        gpu_end_ns=per_step(groups.max(gpu.end_ns)),
        early_ns=per_step(groups.min(gpu.end_ns - own) - groups.min(gpu.start_ns)),
        computation_ns=per_step(computation_ns),
        exposed_comm_ns=per_step(with_comm_ns - computation_ns),
        exposed_memcpy_ns=per_step(busy_ns - with_comm_ns),
    )
    return steps.compact(), _step_kernels(gpu, own, np.argsort(order)[groups.of_row()])


def _unions_ns(gpu: LinkedEvents, groups: Groups) -> list[Array]:
    """Per group: the union of computation, of that with communication, and of everything."""
    first_ns = groups.min(gpu.start_ns)
    length_ns = groups.max(gpu.end_ns) - first_ns
    # Laying the groups end to end lets one running maximum serve them all.
    shift_ns = np.repeat(np.cumsum(length_ns) - length_ns - first_ns, groups.counts)
    start_ns = gpu.start_ns[groups.order] + shift_ns
    dur_ns, work = gpu.dur_ns[groups.order], gpu.work[groups.order]
    return [
        np.add.reduceat(newly_covered_ns(start_ns, start_ns + dur_ns * chosen), groups.starts)
        for chosen in (work == int(Work.COMPUTATION), work != int(Work.MEMCPY), True)
    ]


def _partial(window: Window, step_rows: Array) -> Array:
    """Mark, by host row, the steps of which this window does not hold all, or not as it was."""
    host = window.host
    partial: Array = (host.start_ns < window.t0_ns) | (host.start_ns >= window.t1_ns)
    if not window.last:
        partial |= host.end_ns > window.t1_ns
    if window.capture.gpu_events:
        launches = where((host.role == int(Role.LAUNCH)) | (host.role == int(Role.GRAPH_LAUNCH)))
        answered = np.zeros(len(host) + 1, np.bool_)
        answered[window.gpu.launch] = True
        unanswered = launches[~answered[launches]]
        if len(unanswered):
            # A driver call shares its id with the runtime call that has the link.
            ids = host.correlation[unanswered]
            unanswered = unanswered[~np.isin(ids, window.gpu.correlation)]
        if window.capture.mended:
            unanswered = np.append(unanswered, window.gpu.launch[window.gpu.estimated != 0])
        steps = lookup(host.step, unanswered, -1)
        partial[steps[steps >= 0]] = True
    final = step_rows[-1]
    alike = step_rows[:-1][host.bucket[step_rows[:-1]] == host.bucket[final]]
    if window.last and len(alike):
        sizes = np.bincount(host.step[host.step >= 0], minlength=len(host))
        partial[final] |= sizes[final] < _STUB_SHARE * np.sort(sizes[alike])[(len(alike) - 1) // 2]
    return partial


def _step_kernels(gpu: LinkedEvents, own: Array, step: Array) -> StepKernels:
    groups = Groups(step, gpu.name, gpu.work, gpu.op_name, gpu.op_shapes)
    return StepKernels(
        strings=gpu.strings,
        step=step[groups.first],
        name=gpu.name[groups.first],
        work=gpu.work[groups.first],
        op=gpu.op_name[groups.first],
        shapes=gpu.op_shapes[groups.first],
        count=groups.counts,
        total_ns=groups.sum(gpu.dur_ns),
        waited_ns=groups.sum(gpu.dur_ns - own),
    ).compact()


def merge(tables: Sequence[StepTotals]) -> list[Step]:
    """Join the windows of one capture, into a row for each step and GPU. See `gpu_steps`."""
    parts = StepTotals.concat(tables)
    same = Groups(*(getattr(parts, name) for name in _SAME), parts.device)
    steps = parts.take(same.first).replace(
        gpu_start_ns=same.min(parts.gpu_start_ns),
        gpu_end_ns=same.max(parts.gpu_end_ns),
        **{name: same.sum(getattr(parts, name)) for name in _ADDED},
    )
    span_ns = gpu_span_ns(steps)
    busy_ns = steps.computation_ns + steps.exposed_comm_ns + steps.exposed_memcpy_ns
    return typed_rows(steps, Step, total_ns=span_ns, idle_ns=np.maximum(span_ns - busy_ns, 0))


def gpu_steps(scope: Scope) -> list[Step]:
    """The steps of any number of captures: each GPU's in time order, with their simulation."""
    found = []
    for gpu in scope.gpus:
        spans = totals(gpu.parts(lambda s: s.simulation.steps), _Simulated, by=["host_start_ns"])
        at = {span.host_start_ns: asdict(span) for span in spans}
        found += [replace(step, **at.get(step.host_start_ns, {})) for step in gpu[STEPS]]
    return found


def host_steps(capture: MeasuredCapture) -> list[HostStep]:
    """A capture's steps as the host saw them, whether or not they used a GPU."""
    steps = totals([summary.steps for summary in capture.summaries], HostStep, by=_SAME)
    return sorted(steps, key=lambda step: step.host_start_ns)


def whole_steps(capture: MeasuredCapture, device: int) -> tuple[StepTotals, StepKernels]:
    """The whole steps of one GPU, or of the host (-1), and the kernels of those rows."""
    steps, kernels, earlier = [], [], 0
    for summary in capture.summaries:
        rows = where(is_whole(summary, device))
        own = summary.step_kernels.take(np.isin(summary.step_kernels.step, rows))
        kernels.append(own.replace(step=earlier + rows.searchsorted(own.step)))
        steps.append(summary.steps.take(rows))
        earlier += len(rows)
    return StepTotals.concat(steps), StepKernels.concat(kernels)


def section(scope: Scope) -> Section:
    if not scope.gpus:
        return _host_section(scope)
    steps = gpu_steps(scope)
    whole = [step for step in steps if not step.partial]
    alike: dict[tuple[int, str], list[Step]] = defaultdict(list)
    for step in whole:
        alike[step.number, step.bucket].append(step)
    spans, left_out = [Duration("host span"), Duration("GPU span")], len(steps) - len(whole)
    return Section(
        "Steps" if len(whole) == len(alike) else "Steps (means)",
        [*spans, *TIME_SHARES, Share("simulation error"), Name("step")],
        [_mean_row(same) for same in alike.values()],
        notes=[f"Left out as recorded only in part: {counted(left_out, 'step')}."] * bool(left_out),
    )


def _mean_row(steps: list[Step]) -> list[Cell]:
    number, bucket = steps[0].number, steps[0].bucket
    span_ns = sum(step.total_ns for step in steps)
    return [
        sum(step.host_dur_ns for step in steps) / len(steps),
        span_ns / len(steps),
        *(share(part_ns, span_ns) for part_ns in added(*map(split_ns, steps)).values()),
        share(sum(abs(step.baseline_ns - step.measured_ns) for step in steps), span_ns),
        f"{number if number >= 0 else ''} {bucket}".strip(),
    ]


def _host_section(scope: Scope) -> Section:
    rows = [
        (step.host_dur_ns, known(capture.info.source.rank), step.number)
        for capture in scope.captures
        for step in host_steps(capture)
        if not step.partial
    ]
    return Section("Steps", [Duration("step time"), Column("rank"), Column("step")], rows)


STEPS: Released[StepTotals, list[Step]] = Released(lambda s: s.steps, merge, section)
