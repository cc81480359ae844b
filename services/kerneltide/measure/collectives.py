"""Lists a window's collectives, from communication kernels and from host backends."""

import re
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.raw import Collective, CpuKind
from kerneltide.events.summary import Collectives
from kerneltide.events.vendors import BACKEND_ANNOTATION, HOST_BACKENDS, Work, collective_kind
from kerneltide.events.window import HostEvents, Window
from kerneltide.measure.stalls import with_gpu_stalls, with_host_stalls

# The exchanges of a mixture of experts (DeepEP, MoRI). They are among all ranks of a group, even
# where a kernel's name says "send" or "recv".
_EXCHANGES = {
    "dispatch": re.compile(r"EpDispatch|(intra|inter)node(_ll)?::\w*dispatch"),
    "combine": re.compile(r"EpCombine|(intra|inter)node(_ll)?::\w*(combine|cached_notify)"),
}
_BYTES_OF = {
    **dict.fromkeys(("double", "long", "longint", "complexfloat", "int64", "uint64"), 8),
    **dict.fromkeys(("float", "int", "int32", "uint32"), 4),
    **dict.fromkeys(("half", "bfloat16", "short", "shortint", "int16", "uint16"), 2),
    **dict.fromkeys(("byte", "char", "bool", "signedchar", "unsignedchar", "int8", "uint8"), 1),
    "complexdouble": 16,
}


class _Described(NamedTuple):
    name: str
    group: str
    members: str
    group_size: int
    peer: int
    size_bytes: int


def collectives_of(window: Window, *, stalls: bool = True) -> Collectives:
    """`stalls` fills in the columns from `hidden_ns` on, which only `ranks.cost` needs."""
    if not (len(window.host) or len(window.gpu)):
        return Collectives.of()
    on_gpus, on_host = _on_gpus(window), _on_host(window)
    if stalls and window.capture.source.rank >= 0:
        on_gpus = with_gpu_stalls(window, on_gpus) if len(on_gpus) else on_gpus
        on_host = with_host_stalls(window, on_host) if len(on_host) else on_host
    if not (len(on_gpus) and len(on_host)):
        return on_gpus if len(on_gpus) else on_host
    both = Collectives.concat([on_gpus, on_host])
    return both.take(both.start_ns.argsort(kind="stable"))


def _on_gpus(window: Window) -> Collectives:
    host = window.host
    rows = where(window.gpu.work == int(Work.COMM))
    if not len(rows):
        return Collectives.of()
    gpu = window.gpu.take(rows)
    # Older traces describe a collective only on the operator or annotation around its launch.
    op, annotation = (lookup(scope, gpu.launch, -1) for scope in (host.op, host.annotation))
    on_op = lookup(host.collective, op, 0)
    on_host = np.where(on_op != 0, on_op, lookup(host.collective, annotation, 0))
    label = lookup(host.name, annotation, 0)
    groups = Groups(gpu.collective, on_host, label, gpu.name)
    described = [
        _describe(
            gpu.strings[gpu.collective[row]] or host.strings[on_host[row]],
            host.strings[label[row]],
            gpu.strings[gpu.name[row]],
        )
        for row in groups.first.tolist()
    ]
    op_sequence = np.where(on_op != 0, lookup(host.sequence, op, -1), -1)
    return _table(
        described,
        groups,
        start_ns=gpu.start_ns,
        dur_ns=gpu.dur_ns,
        device=gpu.device,
        stream=gpu.stream,
        sequence=np.where(gpu.sequence >= 0, gpu.sequence, op_sequence),
        step=_step_numbers(host, gpu.launch),
        row=rows,
    )


def _on_host(window: Window) -> Collectives:
    host = window.host
    own = window.own_rows
    rows = where(host.kind[own] == int(CpuKind.ANNOTATION)) + own.start
    names = [n for n in set(host.name[rows].tolist()) if host.strings[n].startswith(HOST_BACKENDS)]
    if not names:
        return Collectives.of()
    rows = rows[np.isin(host.name[rows], names)]
    spans = host.take(rows)
    groups = Groups(spans.collective, spans.name)
    described = [
        _describe(host.strings[spans.collective[row]], host.strings[spans.name[row]], "")
        for row in groups.first.tolist()
    ]
    return _table(
        described,
        groups,
        start_ns=spans.start_ns,
        dur_ns=spans.dur_ns,
        sequence=np.where(spans.collective != 0, spans.sequence, -1),
        step=_step_numbers(host, rows),
        row=rows,
    )


def _step_numbers(host: HostEvents, rows: Array) -> Array:
    return lookup(host.step_number, lookup(host.step, rows, -1), -1)


def _table(described: list[_Described], groups: Groups, **columns: Array) -> Collectives:
    fields = dict(zip(_Described._fields, zip(*described, strict=True), strict=True))
    kinds = Collectives.of(**fields).take(groups.of_row())
    return kinds.replace(**{name: column.astype(np.int64) for name, column in columns.items()})


@lru_cache(256)
def _describe(text: str, annotation: str, kernel: str) -> _Described:
    try:
        said = Collective.from_text(text)
    except msgspec.DecodeError:
        said = Collective()
    labelled = BACKEND_ANNOTATION.match(annotation)
    spellings = (said.name, labelled["name"] if labelled else "", kernel)
    exchanges = (name for name, pattern in _EXCHANGES.items() if pattern.search(kernel))
    name = next(exchanges, "") or next(filter(None, map(collective_kind, spellings)), "other")
    dtype = said.dtype.lower().removeprefix("c10::").replace(" ", "")
    element_bytes = 1 if dtype.startswith("float8") else _BYTES_OF.get(dtype, 0)
    size_bytes = max(said.in_elements, said.out_elements, 0) * element_bytes
    numbers = (n if -1 <= n < 2**62 else 0 for n in (said.group_size, said.peer, size_bytes))
    return _Described(name, said.group, said.ranks, *numbers)
