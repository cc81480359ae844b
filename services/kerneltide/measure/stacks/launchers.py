"""Which modules launch each kernel and operator, so that a drift alert can name them."""

import zlib
from collections.abc import Sequence

import numpy as np

from kerneltide.base.names import stem
from kerneltide.base.plain import shortened
from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import groups, where
from kerneltide.columns.table import Array, Int, Table, Text
from kerneltide.events.raw import CpuKind
from kerneltide.events.window import Window
from kerneltide.measure.stacks.owners import owners_of

#: In one summary; the largest are kept.
MAX_ROWS = 1_000
_MAX_CHARACTERS = 80


class Launchers(Table):
    """Names are given as their `checksums`, since the summary has them in full already.

    Without GPU events, a row is an operator's time on the host, and `kernel` is the operator too.
    """

    kernel: Int
    op: Int
    shapes: Int
    #: The innermost module, after its owner if that is another: "Block > Linear".
    module: Text
    total_ns: Int


def checksums(strings: Sequence[str], column: Array) -> Array:
    used, place = groups(column)
    words = (stem(strings[code]).encode(errors="replace") for code in used.tolist())
    return np.fromiter(map(zlib.crc32, words), np.int64, len(used))[place]


def compute(window: Window) -> Launchers:
    events: Table
    if window.capture.gpu_events:
        events, owned = window.gpu, owners_of(window).gpu
        names, dur_ns = (events.name, events.op_name, events.op_shapes), events.dur_ns
    else:
        host, own = window.host, window.own_rows
        rows = own.start + where(host.kind[own] == int(CpuKind.OP))
        events, owned = host.take(rows), owners_of(window).host.take(rows)
        names, dur_ns = (events.name, events.name, events.shapes), events.dur_ns
    if not len(events):
        return Launchers.of()
    alike = Groups(*names, owned.owner, owned.module)
    total_ns = alike.sum(dur_ns)
    largest = (-total_ns).argsort(kind="stable")[:MAX_ROWS]
    first = alike.first[largest]
    modules = [
        " > ".join(shortened(name, _MAX_CHARACTERS) for name in dict.fromkeys(pair)) * bool(pair[1])
        for pair in zip(
            owned.text(owned.owner[first]), owned.text(owned.module[first]), strict=True
        )
    ]
    kernel, op, shapes = (checksums(events.strings, column[first]) for column in names)
    return Launchers.of(
        kernel=kernel, op=op, shapes=shapes, module=modules, total_ns=total_ns[largest]
    )
