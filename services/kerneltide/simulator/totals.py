"""A window's totals by kernel signature, and by operator or annotation."""

import numpy as np

from kerneltide.events.groups import Groups, lookup
from kerneltide.events.raw import CpuKind
from kerneltide.events.summary import HostOps, HostTotals, KernelTotals
from kerneltide.events.table import Array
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
    groups = Groups(*keys.values())
    columns = {name: key[groups.first] for name, key in keys.items()}
    host_words: list[str] = []
    for name in ("bucket", "graph_launch"):
        used, renumbered = np.unique(columns[name], return_inverse=True)
        columns[name] = renumbered + (len(gpu.strings) + len(host_words))
        host_words += host.text(used)
    return KernelTotals.of(
        (*gpu.strings, *host_words),
        **columns,
        count=groups.counts,
        total_ns=groups.sum(gpu.dur_ns),
        median_ns=groups.median(gpu.dur_ns),
        op_calls=operator_calls(window, groups, bucket),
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
    is_op = host.kind == CpuKind.OP
    rows = np.flatnonzero(is_op & (host.start_ns >= window.t0_ns) & (host.end_ns <= window.t1_ns))
    if not len(rows):
        return HostOps.of()
    children_ns = _sum_at(np.where(is_op, host.op, -1), host.dur_ns, len(host))
    exclusive_ns = np.maximum(host.dur_ns - children_ns, 0)[rows]
    groups = Groups(host.name[rows], host.shapes[rows])
    return HostOps(
        strings=host.strings,
        op=host.name[rows[groups.first]],
        shapes=host.shapes[rows[groups.first]],
        count=groups.counts,
        total_ns=groups.sum(exclusive_ns),
        median_ns=groups.median(exclusive_ns),
    ).compact()


def host_totals(window: Window) -> HostTotals:
    host, gpu = window.host, window.gpu
    spans = np.flatnonzero(host.kind != CpuKind.API)
    if not len(spans):
        return HostTotals.of()
    own = (host.start_ns >= window.t0_ns) & (host.start_ns < window.t1_ns)
    own_ns = host.dur_ns * own
    # Operators nest in operators, and annotations in annotations.
    parent = np.where(host.kind == CpuKind.OP, host.op, host.annotation)
    parent[host.kind == CpuKind.API] = -1
    launched_ns = sum(
        _sum_at(lookup(scope, gpu.launch, -1), gpu.dur_ns, len(host))
        for scope in (host.op, host.annotation)
    )
    assert isinstance(launched_ns, np.ndarray)
    outermost = ~repeats_an_ancestor(parent, host.name)
    groups = Groups(host.kind[spans], host.name[spans])
    return HostTotals(
        strings=host.strings,
        kind=host.kind[spans[groups.first]],
        name=host.name[spans[groups.first]],
        count=groups.sum(own[spans]),
        inclusive_ns=groups.sum((own_ns * outermost)[spans]),
        exclusive_ns=groups.sum((own_ns - _sum_at(parent, own_ns, len(host)))[spans]),
        gpu_inclusive_ns=groups.sum((subtree_sums(parent, launched_ns) * outermost)[spans]),
        gpu_exclusive_ns=groups.sum(launched_ns[spans]),
    ).compact()


def subtree_sums(parent: Array, values: Array) -> Array:
    """Add to each node the values of all its descendants, doubling the reach each round."""
    sums, above = values.copy(), parent.copy()
    rows = np.flatnonzero(above >= 0)
    while len(rows):
        targets = above[rows]
        np.add.at(sums, targets, sums[rows])
        above[rows] = above[targets]
        rows = rows[above[rows] >= 0]
    return sums


def repeats_an_ancestor(parent: Array, name: Array) -> Array:
    repeats = np.zeros(len(parent), np.bool_)
    rows = np.flatnonzero(parent >= 0)
    above = parent[rows]
    for _ in range(_RECURSION_LEVELS):
        if not len(rows):
            break
        same = name[above] == name[rows]
        repeats[rows[same]] = True
        above = parent[above]
        climbing = ~same & (above >= 0)
        rows, above = rows[climbing], above[climbing]
    return repeats


def _sum_at(rows: Array, values: Array, size: int) -> Array:
    """Sum values by row; those at row -1 are left out."""
    sums = np.zeros(size + 1, np.int64)
    np.add.at(sums, rows, values)
    return sums[:-1]
