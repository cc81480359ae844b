"""FLOPs, bytes and the share of the roofline, by operator and shapes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from kerneltide.columns.scans import sum_by, where
from kerneltide.columns.table import Int, Table, Text
from kerneltide.events.vendors import Work
from kerneltide.events.window import Window
from kerneltide.measure.efficiency.calls import calls_of
from kerneltide.measure.efficiency.cost import roofline_ns
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.operators import HOST_TIMES, own_ns
from kerneltide.measure.scope import Measure, Scope
from kerneltide.measure.section import Column, Count, Duration, Name, Section, Share, share
from kerneltide.measure.totals import totals


class OperatorCosts(Table):
    """Calls that have a formula. `device` is -1 in a capture without GPU events."""

    device: Int
    op: Text
    #: A `Family` in lower case.
    family: Text
    shapes: Text
    dtype: Text
    #: The name of the GPU's row in the table of models, and its peaks for this operator. They
    #: are stored so that a reader needs no configuration. Empty and 0 where they are not known.
    gpu_model: Text
    peak_flops_per_s: Int
    peak_bytes_per_s: Int
    #: Those of one call. Totals could overflow.
    call_flops: Int
    call_bytes: Int
    #: The calls that began in this window.
    calls: Int
    gpu_ns: Int
    #: The part of `gpu_ns` that is computation. The rest is copies within the GPU.
    computation_ns: Int
    host_ns: Int


class _Alike(msgspec.Struct):
    op: str
    family: str
    shapes: str
    dtype: str
    gpu_model: str
    peak_flops_per_s: int
    peak_bytes_per_s: int
    call_flops: int
    call_bytes: int
    gpu_ns: int
    host_ns: int
    computation_ns: int
    calls: int


class Efficiency(msgspec.Struct, frozen=True, kw_only=True):
    """Totals over the calls of one operator with the same shapes. None is not known."""

    op: str
    family: str
    shapes: str
    dtype: str
    calls: int
    gpu_ns: int
    flops: int
    bytes: int
    #: "compute" or "memory": which of the two the GPU needs longer for.
    bound: str | None
    #: `roofline_ns` over the measured time.
    of_peak: float | None
    roofline_ns: float | None
    #: The rates that it achieved, and the peaks that it is held to.
    tflops: float | None
    gb_per_s: float | None
    peak_tflops: float | None
    peak_gb_per_s: float | None
    gpu_model: str
    #: Takes the place of `gpu_ns` in a capture without GPU events.
    host_ns: int


def compute(window: Window) -> OperatorCosts:
    calls = calls_of(window)
    if not len(calls.kind):
        return OperatorCosts.of()
    size, gpu = len(calls.kinds), window.gpu
    used = np.bincount(calls.kind, minlength=size).nonzero()[0]
    kinds = [calls.kinds[at] for at in used.tolist()]
    costs = [kind.cost for kind in kinds if kind.cost]
    computation_ns = (gpu.dur_ns * (gpu.work == int(Work.COMPUTATION)))[calls.rows]
    time = "gpu_ns" if window.capture.gpu_events else "host_ns"
    return OperatorCosts.of(
        ("",),
        device=[kind.device for kind in kinds],
        op=[kind.op for kind in kinds],
        family=[cost.family.name.lower() for cost in costs],
        shapes=[kind.shapes for kind in kinds],
        dtype=[cost.dtype for cost in costs],
        gpu_model=[kind.gpu.name if kind.gpu else "" for kind in kinds],
        peak_flops_per_s=[kind.peak_flops_per_s for kind in kinds],
        peak_bytes_per_s=[kind.peak_bytes_per_s for kind in kinds],
        call_flops=[cost.flops for cost in costs],
        call_bytes=[cost.bytes for cost in costs],
        calls=np.bincount(calls.kind[calls.is_new], minlength=size)[used],
        computation_ns=sum_by(calls.kind[calls.of_row], computation_ns, size)[used],
        **{time: sum_by(calls.kind, calls.time_ns, size)[used]},
    )


def merge(tables: Sequence[OperatorCosts]) -> list[Efficiency]:
    """Calls that differ only in their scalars, such as a causal flag, make one row."""
    rows: dict[tuple[object, ...], list[_Alike]] = defaultdict(list)
    for alike in totals(tables, _Alike, by=_Alike.__struct_fields__[:9]):
        rows[msgspec.structs.astuple(alike)[:7]].append(alike)
    found = map(_added, rows.values())
    return sorted(found, key=lambda r: (-r.gpu_ns - r.host_ns, r.op, r.shapes, r.dtype))


def _added(parts: list[_Alike]) -> Efficiency:
    one = parts[0]
    flops = sum(part.calls * part.call_flops for part in parts)
    moved = sum(part.calls * part.call_bytes for part in parts)
    gpu_ns, host_ns = sum(p.gpu_ns for p in parts), sum(p.host_ns for p in parts)
    compute_ns, memory_ns = roofline_ns(flops, moved, one.peak_flops_per_s, one.peak_bytes_per_s)
    rated = one.peak_bytes_per_s > 0
    return Efficiency(
        op=one.op,
        family=one.family,
        shapes=one.shapes,
        dtype=one.dtype,
        calls=sum(part.calls for part in parts),
        gpu_ns=gpu_ns,
        flops=flops,
        bytes=moved,
        bound=("compute" if compute_ns > memory_ns else "memory") if rated else None,
        of_peak=share(max(compute_ns, memory_ns), gpu_ns) if rated else None,
        roofline_ns=max(compute_ns, memory_ns) if rated else None,
        tflops=share(flops / 1000, gpu_ns + host_ns),
        gb_per_s=share(moved, gpu_ns + host_ns),
        peak_tflops=one.peak_flops_per_s / 1e12 or None,
        peak_gb_per_s=one.peak_bytes_per_s / 1e9 or None,
        gpu_model=one.gpu_model,
        host_ns=host_ns,
    )


def computation_ns(scope: Scope) -> int:
    """The durations of all kernels and memsets that compute, added up."""
    tables = scope.parts(KERNELS.part)
    return sum(int(t.total_ns[t.work == int(Work.COMPUTATION)].sum()) for t in tables)


def family_times(table: OperatorCosts) -> Iterator[tuple[str, int, float]]:
    """Each family's GPU time and roofline time, over the calls whose peaks are known."""
    if not len(rows := where(table.peak_bytes_per_s > 0)):
        return
    peaks, family = table.peak_flops_per_s[rows], table.family[rows]
    compute_s = table.call_flops[rows] / np.where(peaks > 0, peaks, np.inf)
    least_s = np.maximum(compute_s, table.call_bytes[rows] / table.peak_bytes_per_s[rows])
    least_ns = np.bincount(family, least_s * table.calls[rows]) * 1e9
    gpu_ns = sum_by(family, table.gpu_ns[rows], len(least_ns))
    for code in sorted(set(family.tolist())):
        yield table.strings[code], gpu_ns.item(code), least_ns.item(code)


def section(scope: Scope) -> Section:
    rows, on_gpu = scope[EFFICIENCY], bool(scope.gpus)
    time = "GPU time" if on_gpu else "host time"
    rates = [Column("TFLOP/s", decimals=1 if on_gpu else 3), Column("GB/s", decimals=0)]
    columns = [Duration(time), Share("of roofline"), Column("bound"), *rates, Count("calls")]
    columns += [Column("GFLOP"), Column("MB"), Column("family"), Column("type")]
    columns += [Name("operator"), Name("shapes")]
    rated = ["of roofline", "bound"] * any(row.bound for row in rows)
    return Section(
        "Efficiency"
        + " (of roofline: the least time that the GPU allows, over the time taken)" * bool(rated),
        columns,
        [
            (
                *(r.gpu_ns + r.host_ns, r.of_peak, r.bound, r.tflops, r.gb_per_s, r.calls),
                *(r.flops / 1e9, r.bytes / 1e6, r.family, r.dtype, r.op, spelled_shapes(r.shapes)),
            )
            for r in rows
            if r.gpu_ns or not on_gpu
        ],
        notes=(_gpu_notes(scope) if on_gpu else _host_notes(scope)) if rows else [],
        name=EFFICIENCY.name,
        brief=[time, *rated, "TFLOP/s", "GB/s", "type", "operator", "shapes"],
    )


def spelled_shapes(shapes: str) -> str:
    """Leave out the arguments that have no sizes: "[[8,4],[],[4]]" is "8x4, 4"."""
    parts = (part.strip("[],") for part in shapes.split("],"))
    return ", ".join(part.replace(",", "x") for part in parts if part)


def _gpu_notes(scope: Scope) -> list[str]:
    tables, all_ns = scope.parts(EFFICIENCY.part), computation_ns(scope)
    missing: Counter[str] = Counter()
    for kernels in scope.parts(KERNELS.part):
        ours = kernels.take(kernels.work == int(Work.COMPUTATION))
        for op, total_ns in zip(ours.text(ours.op), ours.total_ns.tolist(), strict=True):
            missing[op] += total_ns
    for table in tables:
        for op, total_ns in zip(table.text(table.op), table.computation_ns.tolist(), strict=True):
            missing[op] -= total_ns
    note = f"Formulas cover {1 - missing.total() / max(all_ns, 1):.1%} of the computation."
    largest = [
        f"{op or 'kernels whose operator is not in the trace'} ({total_ns / all_ns:.1%})"
        for op, total_ns in missing.most_common(3)
        if total_ns >= 0.01 * all_ns > 0
    ]
    unknown = {
        f"{gpu.info.device(gpu.device).model or 'this GPU'}"
        + (f" in {row.dtype}" if row.gpu_model else "")
        for gpu in (scope.gpus if not all(row.bound for row in scope[EFFICIENCY]) else ())
        for row in gpu[EFFICIENCY]
        if not row.bound
    }
    advice = f"No peak is known for {', '.join(sorted(unknown))}; add it under [[efficiency.gpus]]."
    return [note + f" No figure: {', '.join(largest)}." * bool(largest), *[advice] * bool(unknown)]


def _host_notes(scope: Scope) -> list[str]:
    all_ns = sum(int(own_ns(table).sum()) for table in scope.parts(HOST_TIMES.part))
    covered = min(sum(row.host_ns for row in scope[EFFICIENCY]) / max(all_ns, 1), 1)
    return [f"Formulas cover {covered:.1%} of the time in operators. A host has no peaks."]


EFFICIENCY = Measure("efficiency", OperatorCosts, compute, merge, section)
