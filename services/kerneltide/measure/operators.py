"""Time by operator: on the GPU for what it launched, and on the host."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import sum_by, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.summary import HostOps, HostTotals, KernelTotals
from kerneltide.events.window import Window
from kerneltide.measure import kernels
from kerneltide.measure.kernels import KERNELS, GpuTime
from kerneltide.measure.scope import Released, Scope
from kerneltide.measure.section import Column, Count, Duration, Name, Section
from kerneltide.measure.totals import totals

#: A span inside another of its name adds no inclusive time, if that is this few levels up.
_RECURSION_LEVELS = 32
STEP_PREFIX = "ProfilerStep#"


class HostTime(msgspec.Struct, frozen=True):
    """Of an operator or an annotation; see `HostTotals`."""

    kind: int
    name: str
    inclusive_ns: int = 0
    exclusive_ns: int = 0
    gpu_inclusive_ns: int = 0
    gpu_exclusive_ns: int = 0
    count: int = 0


def by_shapes(window: Window) -> HostOps:
    """What the detector follows in place of kernels, in a job without GPUs."""
    host = window.host
    is_op = host.kind == int(CpuKind.OP)
    rows = where(is_op & (host.start_ns >= window.t0_ns) & (host.end_ns <= window.t1_ns))
    if not len(rows):
        return HostOps.of()
    children_ns = _sum_at(np.where(is_op, host.op, -1), host.dur_ns, len(host))
    exclusive_ns = np.maximum(host.dur_ns - children_ns, 0)[rows]
    alike = Groups(host.name[rows], host.shapes[rows])
    return HostOps(
        strings=host.strings,
        op=host.name[rows[alike.first]],
        shapes=host.shapes[rows[alike.first]],
        count=alike.counts,
        total_ns=alike.sum(exclusive_ns),
        median_ns=alike.median(exclusive_ns),
    ).compact()


def compute(window: Window) -> HostTotals:
    host, gpu = window.host, window.gpu
    is_span = host.kind < int(CpuKind.API)
    if not is_span.any():
        return HostTotals.of()
    # Operators nest in operators, and annotations in annotations.
    parent = host.op.astype(np.intp)
    annotations = where(host.kind == int(CpuKind.ANNOTATION))
    parent[annotations] = host.annotation[annotations]
    # Overhead keeps its parent, and so is no part of that operator's own time.
    parent[where(~is_span & (host.kind != int(CpuKind.OVERHEAD)))] = -1
    # Each row adds to the cell of its kind and name. Row -1, which is no span, has a spare one.
    size, own = len(CpuKind) * len(host.strings), window.own_rows
    # The wire lets any code through, and one that is unknown is no span either.
    kinds = np.minimum(host.kind, int(CpuKind.API))
    cell = np.append(kinds * np.intp(len(host.strings)) + host.name, size)
    used = np.zeros(size + 1, np.bool_)
    used[cell] = True
    kept = where(used[: int(CpuKind.API) * len(host.strings)])

    def total(rows: Array | slice, values: Array) -> Array:
        return sum_by(cell[rows], values, size + 1)[kept]

    launchers = np.concatenate([lookup(s, gpu.launch, -1) for s in (host.op, host.annotation)])
    gpu_ns = np.concatenate([gpu.dur_ns, gpu.dur_ns])
    below_ns = subtree_sums(parent, _sum_at(launchers, gpu_ns, len(host)))
    inner = where(repeats_an_ancestor(parent, host.name))
    own_inner = inner[slice(*inner.searchsorted([own.start, own.stop]))]
    own_ns = total(own, host.dur_ns[own])
    kind, name = np.divmod(kept, len(host.strings))
    return HostTotals(
        strings=host.strings,
        kind=kind.astype(np.uint8),
        name=name.astype(np.int32),
        count=np.bincount(cell[own], minlength=size)[kept],
        inclusive_ns=own_ns - total(own_inner, host.dur_ns[own_inner]),
        exclusive_ns=own_ns - total(parent[own], host.dur_ns[own]),
        gpu_inclusive_ns=total(slice(-1), below_ns) - total(inner, below_ns[inner]),
        gpu_exclusive_ns=total(launchers, gpu_ns),
    ).compact()


def subtree_sums(parent: Array, values: Array) -> Array:
    """Add to each node the values of all its descendants, doubling the reach each round."""
    sums, above = values.copy(), parent.copy()
    rows = where(above >= 0)
    while len(rows):
        targets = above[rows]
        np.add.at(sums, targets, sums[rows])
        above[rows] = targets = above[targets]
        rows = rows[where(targets >= 0)]
    return sums


def repeats_an_ancestor(parent: Array, name: Array) -> Array:
    repeats = np.zeros(len(parent), np.bool_)
    rows = where(parent >= 0)
    above, wanted = parent[rows], name[rows]
    for _ in range(_RECURSION_LEVELS):
        if not len(rows):
            break
        same = name[above] == wanted
        repeats[rows[same]] = True
        above = parent[above]
        climbing = where(~same & (above >= 0))
        rows, above, wanted = rows[climbing], above[climbing], wanted[climbing]
    return repeats


def _sum_at(rows: Array, values: Array, size: int) -> Array:
    """Sum values by row; those at row -1 are left out."""
    return sum_by(rows, values, size + 1)[:-1]


def own_ns(table: HostTotals) -> Array:
    """Each operator's exclusive host time, and 0 for annotations, which would count it again."""
    exclusive_ns: Array = table.exclusive_ns * (table.kind == CpuKind.OP)
    return exclusive_ns


def merge(tables: Sequence[HostTotals]) -> list[HostTime]:
    return totals(tables, HostTime, by=["kind", "name"])


def merge_on_gpu(tables: Sequence[KernelTotals]) -> list[GpuTime]:
    """GPU time goes to the innermost operator alone."""
    return kernels.merge([table.replace(name=table.op).take(table.op != 0) for table in tables])


def graph_launches(scope: Scope) -> list[GpuTime]:
    """GPU time of graph launches that no operator accounts for."""
    tables = [t.take((t.graph_launch != 0) & (t.op == 0)) for t in scope.parts(KERNELS.part)]
    return kernels.merge([table.replace(name=table.graph_launch) for table in tables])


def gpu_section(scope: Scope) -> Section:
    texts = kernels.operator_texts(scope)
    times = [replace(time, name=texts.get(time.name, time.name)) for time in scope[OPERATORS]]
    times += [replace(t, name=f"(inside graphs, from {t.name})") for t in graph_launches(scope)]
    return kernels.gpu_time_section(
        scope, Name("operator"), sorted(times, key=lambda time: -time.total_ns)
    )


def busiest_on_host(scope: Scope) -> list[HostTime]:
    """Operators, by their own time. Without a GPU, where idle time cannot show that a job waits
    for its data or its peers, also the annotations that are no steps.
    """
    return [
        time
        for time in sorted(scope[HOST_TIMES], key=lambda time: -time.exclusive_ns)
        if (time.kind == CpuKind.OP or not scope.gpus) and not time.name.startswith(STEP_PREFIX)
    ]


def host_section(scope: Scope) -> Section:
    times = busiest_on_host(scope)
    heads = ["host own", "host total", "GPU own", "GPU total", "calls", "kind", "operator"]
    columns = [*map(Duration, heads[:4]), Count(heads[4]), Column(heads[5]), Name(heads[6])]
    rows = [
        (
            *(t.exclusive_ns, t.inclusive_ns, t.gpu_exclusive_ns, t.gpu_inclusive_ns, t.count),
            "operator" if t.kind == CpuKind.OP else "annotation",
            t.name,
        )
        for t in times
    ]
    annotated = any(time.kind != CpuKind.OP for time in times)
    hidden = ["kind"] * (not annotated) + ["GPU own", "GPU total"] * (not scope.gpus)
    return Section(
        "Operators by host time (own: without the operators that it calls)",
        columns,
        rows,
        notes=["An annotation's own time leaves out only the annotations within it."] * annotated,
        brief=[head for head in heads if head not in hidden],
    )


OPERATORS: Released[KernelTotals, list[GpuTime]] = Released(KERNELS.part, merge_on_gpu, gpu_section)
HOST_TIMES: Released[HostTotals, list[HostTime]] = Released(lambda s: s.host, merge, host_section)
