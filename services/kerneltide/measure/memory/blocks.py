"""What a summary keeps of its window's memory events.

A block is live from the event that allocates its address to the next event at that address. One
that is live at a window's peak may come from an earlier window. So where a capture has several
windows, each also lists the blocks that outlive it, and the older blocks that it frees.
"""

from enum import IntEnum

import numpy as np

from kerneltide.columns.forests import nearest
from kerneltide.columns.groups import Groups, distinct, lookup
from kerneltide.columns.scans import groups, where
from kerneltide.columns.table import Array, Code, Id, Int, Rising, Table, Text
from kerneltide.events.details import MemoryEvents
from kerneltide.events.stacks import FrameKind
from kerneltide.events.window import Window
from kerneltide.measure.stacks.owners import owners_of

#: For each device. A curve keeps the highest and the lowest point of each of so many stretches,
#: which is about one point for every three pixels of a chart.
STRETCHES = 150
#: For each device and window, the largest ones: blocks that outlive it, and older ones freed.
MAX_BLOCKS = 2_000
_ENGINE = "autograd::engine::evaluate_function: "


class Part(IntEnum):
    #: `size_bytes` is all that is allocated. The first of the highest points is the peak.
    POINT = 0
    #: Blocks of this window that are live at its peak, summed by owner.
    HELD = 1
    OUTLIVES = 2
    #: A block of an earlier window that is freed: up to this one's peak, or after it.
    FREED_EARLY = 3
    FREED_LATE = 4
    #: Blocks of up to `size_bytes` are missing from the three lists above.
    CUT = 5


class Blocks(Table):
    #: A `Part`.
    part: Code
    capture: Text
    rank: Id
    window: Int
    #: A GPU's number, or -1 for the host.
    place: Id
    #: Since the capture began.
    offset_ns: Rising
    size_bytes: Int
    reserved_bytes: Int
    count: Int
    address: Int
    module: Text
    op: Text


def compute(window: Window) -> Blocks:
    memory = window.memory
    if not len(memory):
        return Blocks.of()
    place = np.where(memory.on_gpu, np.maximum(memory.device, 0), -1)
    parts = []
    for own in distinct(place):
        rows = where(place == own)
        whose = {"capture": window.capture.id, "rank": window.capture.source.rank, "place": own}
        parts += [
            Blocks.of(("",), **whose, window=window.index, **columns)
            for columns in _parts(window, memory.take(rows), rows)
        ]
    return Blocks.concat(parts).compact()


def _parts(window: Window, events: MemoryEvents, rows: Array) -> list[dict[str, object]]:
    # One more point shows what was allocated before the first event.
    allocated = np.append(events.allocated_bytes[0] - events.size_bytes[0], events.allocated_bytes)
    reserved = np.append(events.reserved_bytes[0], events.reserved_bytes)
    offset_ns = np.append(events.start_ns[0], events.start_ns) - window.capture.start_ns
    kept, peak = outline(offset_ns, allocated, reserved), int(allocated.argmax())
    curve = {"offset_ns": offset_ns[kept], "reserved_bytes": reserved[kept]}
    parts: list[dict[str, object]] = [
        {"part": Part.POINT, "size_bytes": np.maximum(allocated[kept], 0), **curve}
    ]
    size, address = events.size_bytes, events.address
    if len(live := _live(events.take(slice(peak)))):
        alike = Groups(window.stacks.memory[rows[live]])
        sums = {"size_bytes": alike.sum(size[live]), "count": alike.counts}
        parts.append({"part": Part.HELD, **sums, **_owners(window, rows[live[alike.first]])})

    def largest(blocks: Array) -> Array:
        order = (-abs(size[blocks])).argsort(kind="stable")
        if len(order) > MAX_BLOCKS:
            parts.append({"part": Part.CUT, "size_bytes": abs(size[blocks[order[[MAX_BLOCKS]]]])})
        return blocks[np.sort(order[:MAX_BLOCKS])]

    if not window.last and len(live := largest(_live(events))):
        blocks = {"size_bytes": size[live], "address": address[live], "count": 1}
        parts.append({"part": Part.OUTLIVES, **blocks, **_owners(window, rows[live])})
    firsts = Groups(address).first
    if window.index and len(freed := largest(firsts[size[firsts] < 0])):
        when = np.where(freed < peak, Part.FREED_EARLY, Part.FREED_LATE)
        parts.append({"part": when, "address": address[freed]})
    return parts


def outline(offset_ns: Array, allocated: Array, reserved: Array) -> Array:
    """The rows of a curve that keep its look: both ends, and the extremes of each stretch."""
    if len(offset_ns) <= 2 * STRETCHES:
        return np.arange(len(offset_ns))
    since_ns = offset_ns - offset_ns.min()
    stretch = (since_ns * (STRETCHES / (int(since_ns.max()) + 1))).astype(np.int64)
    alike = Groups(stretch)
    kept, group = [np.array([0, len(offset_ns) - 1, reserved.argmax()])], alike.of_row()
    for extremes in (alike.max(allocated), alike.min(allocated)):
        rows = where(allocated == extremes[group])
        kept.append(rows[Groups(group[rows]).first])
    return groups(np.concatenate(kept))[0]


def _live(events: MemoryEvents) -> Array:
    """The allocations that no later event has freed."""
    same = Groups(events.address)
    last = same.order[same.starts + same.counts - 1]
    live: Array = last[events.size_bytes[last] > 0]
    return live


def _owners(window: Window, rows: Array) -> dict[str, list[str]]:
    """The module and the operator of memory events. The operator is the one that the program
    called, such as aten::linear, and not the aten::empty inside it.
    """
    table, stack = window.stacks.table, window.stacks.memory[rows]
    is_operator = table.kind == int(FrameKind.OPERATOR)
    is_called = is_operator & ~lookup(is_operator, table.parent, False)
    called = lookup(nearest(table.parent, is_called), stack, -1)
    ops = table.text(lookup(table.frame, called, 0) * lookup(is_operator, stack, False))
    owned = owners_of(window).by_stack.take(stack)
    pairs = zip(owned.text(owned.owner), owned.text(owned.module), strict=True)
    return {
        "module": [" > ".join(filter(None, dict.fromkeys(pair))) for pair in pairs],
        "op": [op.removeprefix(_ENGINE) for op in ops],
    }
