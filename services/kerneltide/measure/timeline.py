"""Splits a GPU's time into computation, exposed communication, exposed copies and idle."""

from collections.abc import Sequence

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.losses import LINKED
from kerneltide.events.summary import GpuSummary, Timeline
from kerneltide.events.vendors import Work
from kerneltide.events.window import DeviceSpan, Window
from kerneltide.measure.scope import Gpu, Released, Scope
from kerneltide.measure.section import (
    Cell,
    Column,
    Count,
    Duration,
    Name,
    Section,
    Share,
    known,
    share,
)
from kerneltide.measure.totals import added

TIME_KINDS = ("computation", "exposed_comm", "exposed_memcpy", "idle")
TIME_SHARES = [Share("compute"), Share("comm"), Share("copy"), Share("idle")]
#: Below this share of the elapsed time, a report has nothing to say about something.
WORTH_SAYING = 0.05
_MAX_GPU_ROWS = 64


def compute(window: Window) -> tuple[GpuSummary, ...]:
    return tuple(_gpu_summary(window, span) for span in window.spans)


def _gpu_summary(window: Window, span: DeviceSpan) -> GpuSummary:
    gpu = window.gpu
    counts = np.bincount(gpu.outcome[gpu.device == span.device])
    outcomes = np.flatnonzero(counts)
    return GpuSummary(
        device=span.device,
        outcomes=dict(zip(gpu.text(outcomes), counts[outcomes].tolist(), strict=True)),
        timeline=timeline(window, span) if window.capture.timed else Timeline(),
    )


def timeline(window: Window, span: DeviceSpan) -> Timeline:
    running, gpu = window.running, window.gpu
    ours = np.concatenate([running.device, gpu.device]) == span.device
    start_ns = np.maximum(np.concatenate([running.start_ns, gpu.start_ns])[ours], span.from_ns)
    end_ns = np.minimum(np.concatenate([running.end_ns, gpu.end_ns])[ours], span.to_ns)
    work = np.concatenate([running.work, gpu.work])[ours]

    def union_ns(chosen: Array | slice) -> int:
        return int(newly_covered_ns(start_ns[chosen], end_ns[chosen]).sum())

    computation_ns = union_ns(work == int(Work.COMPUTATION))
    with_comm_ns = union_ns(work != int(Work.MEMCPY))
    busy_ns = union_ns(slice(None))
    return Timeline(
        computation_ns=computation_ns,
        exposed_comm_ns=with_comm_ns - computation_ns,
        exposed_memcpy_ns=busy_ns - with_comm_ns,
        busy_ns=busy_ns,
        idle_ns=span.to_ns - span.from_ns - busy_ns,
        total_ns=span.to_ns - span.from_ns,
        total_comm_ns=union_ns(work == int(Work.COMM)),
        total_memcpy_ns=union_ns(work == int(Work.MEMCPY)),
    )


def newly_covered_ns(start_ns: Array, end_ns: Array) -> Array:
    """For intervals in order of start, how much of each no earlier one covers."""
    if not len(start_ns):
        return start_ns
    uncovered_from_ns = start_ns.copy()
    np.maximum(start_ns[1:], np.maximum.accumulate(end_ns[:-1]), out=uncovered_from_ns[1:])
    covered: Array = np.maximum(end_ns - uncovered_from_ns, 0)
    return covered


def merge(windows: Sequence[Sequence[GpuSummary]]) -> Timeline:
    return added(Timeline(), *(gpu.timeline for gpus in windows for gpu in gpus))


def split_ns(times: object) -> dict[str, int]:
    """The four parts that make up a timeline or a step's GPU span, by `TIME_KINDS`."""
    return {kind: getattr(times, f"{kind}_ns") for kind in TIME_KINDS}


def link_counts(scope: Scope) -> tuple[int, dict[str, int]]:
    """The number of GPU events that are linked, and of the others by reason."""
    windows = scope.parts(TIMELINE.part)
    counts = added({LINKED: 0}, *(gpu.outcomes for gpus in windows for gpu in gpus))
    return counts.pop(LINKED), counts


def event_count(scope: Scope) -> int:
    linked, unlinked = link_counts(scope)
    return linked + sum(unlinked.values())


def section(scope: Scope) -> Section:
    where = [Column("rank"), Column("GPU")]
    return Section(
        "GPU timeline (comm and copy: the part that computation does not hide)",
        [*where, Count("events"), Duration("elapsed"), *TIME_SHARES, Name("model, host")],
        [_row(gpu) for gpu in scope.gpus[:_MAX_GPU_ROWS]],
        ranked=False,
        notes=_notes(scope) if scope.gpus else [],
    )


def _row(gpu: Gpu) -> list[Cell]:
    source, total_ns = gpu.info.source, gpu[TIMELINE].total_ns
    shares = [share(part_ns, total_ns) for part_ns in split_ns(gpu[TIMELINE]).values()]
    about = ", ".join(filter(None, [gpu.info.device(gpu.device).model, source.host]))
    return [known(source.rank), gpu.device, event_count(gpu), total_ns, *shares, about]


def _notes(scope: Scope) -> list[str]:
    notes, count = [], len(scope.gpus)
    if count > _MAX_GPU_ROWS:
        notes.append(f"and {count - _MAX_GPU_ROWS:,} more; --format json has all")
    if count > 1:
        notes.append(f"Times below are sums over these {count:,} GPUs.")
    return notes


TIMELINE: Released[Sequence[GpuSummary], Timeline] = Released(lambda s: s.gpus, merge, section)
