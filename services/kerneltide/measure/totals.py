"""A window's totals by kernel signature, and by operator or annotation."""

from typing import Any

import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import sum_by, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.summary import HostOps, HostTotals, KernelTotals
from kerneltide.events.window import Window

#: A span inside another of its name adds no inclusive time, if that is this few levels up.
_RECURSION_LEVELS = 32


def kernel_totals(window: Window) -> KernelTotals:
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
    return KernelTotals(
        strings=strings,
        **columns,
        count=signatures.counts,
        total_ns=signatures.sum(gpu.dur_ns),
        median_ns=signatures.median(gpu.dur_ns),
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


def host_ops(window: Window) -> HostOps:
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


def host_totals(window: Window) -> HostTotals:
    host, gpu = window.host, window.gpu
    is_span = host.kind < int(CpuKind.API)
    if not is_span.any():
        return HostTotals.of()
    # Operators nest in operators, and annotations in annotations.
    parent = host.op.astype(np.intp)
    annotations = where(host.kind == int(CpuKind.ANNOTATION))
    parent[annotations] = host.annotation[annotations]
    parent[where(~is_span)] = -1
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
