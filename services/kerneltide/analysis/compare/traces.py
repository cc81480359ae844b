"""Reduces an analysed capture to one piece for each of its GPUs."""

from dataclasses import replace

import msgspec
import numpy as np

from kerneltide.analysis.compare.model import (
    TYPES,
    Key,
    Moment,
    Piece,
    Samples,
    Unit,
    kernel_key,
    storable,
    whole_capture,
)
from kerneltide.analysis.result import CaptureResult
from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array
from kerneltide.events.summary import StepKernels
from kerneltide.events.vendors import Work
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.scope import Gpu
from kerneltide.measure.steps import step_time_ns, whole_steps
from kerneltide.measure.timeline import TIMELINE
from kerneltide.measure.totals import totals

_NS_PER_MS = 1e6


class _Shaped(msgspec.Struct):
    name: str
    op: str
    shapes: str
    total_ns: int
    waited_ns: int
    count: int


def pieces_of(capture: CaptureResult) -> list[Piece]:
    info, source = capture.info, capture.info.source
    common = Piece(
        path=capture.path,
        identity=info.id,
        rank=source.rank,
        gpu=(source.host,),
        world_size=info.world_size,
        simulated=info.simulated,
        labels={**info.labels, "workload": source.workload, "host": source.host},
        capture=capture,
    )
    if not capture.devices:
        return [replace(common, samples={Unit.STEP: _steps(capture, -1)})]
    return [_on_gpu(common, capture, device) for device in capture.devices]


def _on_gpu(common: Piece, capture: CaptureResult, device: int) -> Piece:
    gpu = Gpu(capture, device)
    timeline_ns = msgspec.structs.astuple(gpu[TIMELINE])
    times = {name: ns / _NS_PER_MS for name, ns in zip(TYPES, timeline_ns, strict=True)}
    work: dict[Key, tuple[float, float]] = {}
    for row in totals(gpu.parts(KERNELS.part), _Shaped, by=["name", "op", "shapes"]):
        key = kernel_key(row.name, row.op, row.shapes)
        time_ms, events = work.get(key, (0, 0))
        work[key] = time_ms + (row.total_ns - row.waited_ns) / _NS_PER_MS, events + row.count
    model = storable(capture.info.device(device).model)
    return replace(
        common,
        identity=f"{common.identity}/{device}",
        gpu=(*common.gpu, device),
        models=(model,) if model else (),
        labels={"gpu": model, **common.labels},
        times=times,
        samples={Unit.CAPTURE: whole_capture(times, work), Unit.STEP: _steps(capture, device)},
    )


def _steps(capture: CaptureResult, device: int) -> Samples:
    steps, kernels = whole_steps(capture, device)
    if not len(steps):
        return Samples()
    loads = zip(steps.number.tolist(), steps.text(steps.bucket), strict=True)
    keys, column = _keys(kernels)
    spent_ms = (kernels.total_ns - kernels.waited_ns) / _NS_PER_MS
    time_ms = np.zeros((len(steps), len(keys)))
    np.add.at(time_ms, (kernels.step, column), spent_ms)
    computing_ms = spent_ms * (kernels.work == Work.COMPUTATION)
    return Samples(
        moments=[Moment(0, number, storable(bucket)) for number, bucket in loads],
        length_ms=step_time_ns(steps) / _NS_PER_MS,
        computation_ms=np.bincount(kernels.step, computing_ms, len(steps)),
        keys=keys,
        time_ms=time_ms,
        events=np.bincount(column, kernels.count, len(keys)) / len(steps),
    )


def _keys(kernels: StepKernels) -> tuple[list[Key], Array]:
    """Return the distinct keys, and each row's place among them."""
    parts = (kernels.name, kernels.op, kernels.shapes)
    groups = Groups(*parts)
    places: dict[Key, int] = {}
    named = zip(*(kernels.text(part[groups.first]) for part in parts), strict=True)
    column = [places.setdefault(kernel_key(*names), len(places)) for names in named]
    return list(places), np.array(column, np.intp)[groups.of_row()]
