"""Each device's memory over a whole capture, put together from its windows."""

from collections.abc import Sequence

import msgspec
import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import format_bytes
from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import where
from kerneltide.measure.memory.blocks import Blocks, Part, compute, outline
from kerneltide.measure.scope import Measure, Scope
from kerneltide.measure.section import (
    Bytes,
    Column,
    Count,
    Duration,
    Name,
    Section,
    Share,
    known,
    share,
)
from kerneltide.measure.totals import totals, typed_rows

BEFORE_CAPTURE = "(allocated before the capture)"
#: Stands in for it where a window had too many blocks to list.
_BEFORE_OR_SMALL = "(allocated before the capture, or in small blocks long before the peak)"
_PEAKS_TOLD = 2
#: A device with a lower peak is left out. The host of a GPU job often holds just a few scalars.
_LEAST_BYTES = 1024


class Holder(msgspec.Struct, frozen=True):
    """Who allocated some of the blocks that are live at the peak."""

    module: str
    op: str
    size_bytes: int
    #: Of blocks; 0 where they are not known.
    count: int


class Point(msgspec.Struct, frozen=True):
    offset_ns: int
    allocated_bytes: int
    reserved_bytes: int


class MemoryUse(msgspec.Struct, frozen=True):
    rank: int | None
    #: "GPU 0" or "host".
    device: str
    peak_bytes: int
    peak_offset_ns: int
    #: 0 on the host, where nothing is reserved.
    peak_reserved_bytes: int
    #: Largest first. They add up to the peak.
    holders: list[Holder]
    points: list[Point]

    @property
    def name(self) -> str:
        return self.device + f" of rank {self.rank}" * (self.rank is not None)


def merge(tables: Sequence[Blocks]) -> list[MemoryUse]:
    """One for each device of each capture: GPUs first, and then the highest peak first."""
    table = Blocks.concat(tables)
    table = table.take(table.window.argsort(kind="stable"))
    devices = Groups(table.rank, table.place, table.capture)
    uses = [_use(table.take(rows)) for rows in np.split(devices.order, devices.starts)[1:]]
    found = [use for use in uses if use.peak_bytes >= _LEAST_BYTES]
    return sorted(found, key=lambda use: (use.device == "host", -use.peak_bytes))


def _use(own: Blocks) -> MemoryUse:
    curve = own.take(own.part == Part.POINT)
    peak = int(curve.size_bytes.argmax())
    peak_bytes, place = int(curve.size_bytes[peak]), int(own.place[0])
    shown = curve.take(outline(curve.offset_ns, curve.size_bytes, curve.reserved_bytes))
    return MemoryUse(
        rank=known(int(own.rank[0])),
        device="host" if place < 0 else f"GPU {place}",
        peak_bytes=peak_bytes,
        peak_offset_ns=int(curve.offset_ns[peak]),
        peak_reserved_bytes=int(curve.reserved_bytes.max()),
        holders=_holders(own.take(own.window <= curve.window[peak]), peak_bytes),
        points=typed_rows(shown, Point, allocated_bytes=shown.size_bytes),
    )


def _holders(own: Blocks, peak_bytes: int) -> list[Holder]:
    """`own` ends with the window of the peak."""
    earlier, is_freed = own.window < own.window[-1], own.part == Part.FREED_EARLY
    is_freed |= earlier & (own.part == Part.FREED_LATE)
    # A block that is smaller than one which a list left out may have been freed unseen.
    cut_bytes = own.size_bytes[own.part == Part.CUT].max(initial=0) * earlier.any()
    lasting = earlier & (own.part == Part.OUTLIVES) & (own.size_bytes > cut_bytes)
    # Within a window, an older block is freed before its address is used again.
    rows = np.concatenate([where(is_freed), where(lasting)])
    rows = rows[own.window[rows].argsort(kind="stable")]
    same = Groups(own.address[rows])
    last = rows[same.order[same.starts + same.counts - 1]]
    live = np.concatenate([last[lasting[last]], where(~earlier & (own.part == Part.HELD))])
    holders = totals([own.take(live)], Holder, by=["module", "op"])
    if (rest_bytes := peak_bytes - sum(holder.size_bytes for holder in holders)) > 0:
        holders.append(Holder(_BEFORE_OR_SMALL if cut_bytes else BEFORE_CAPTURE, "", rest_bytes, 0))
    return sorted(holders, key=lambda holder: -holder.size_bytes)


def section(scope: Scope) -> Section:
    uses = scope[MEMORY]
    rows = [
        (
            *(use.rank, use.device, use.peak_bytes, use.peak_reserved_bytes or None),
            *(one.size_bytes, share(one.size_bytes, use.peak_bytes), one.count or None),
            *(one.module, one.op or "(no operator)" * (not one.module)),
        )
        for use in uses
        for one in use.holders
    ]
    where_ = [Column("rank"), Column("device"), Bytes("peak"), Bytes("most reserved")]
    held = [Bytes("held"), Share("of peak"), Count("blocks"), Name("module"), Name("operator")]
    brief = ["rank"] * (len(scope.captures) > 1) + ["device", *(str(c.head) for c in held)]
    notes = list(map(peak_text, uses[:_PEAKS_TOLD]))
    return Section("Memory at its peak", [*where_, *held], rows, notes=notes, brief=brief)


def peak_text(use: MemoryUse) -> str:
    peak = f"{format_bytes(use.peak_bytes)}, {format_duration(max(use.peak_offset_ns, 0))}"
    text = f"The peak on {'the ' * (use.device == 'host')}{use.name} is {peak} into the capture."
    if use.device == "host":
        return f"{text} There PyTorch counts only tensors that were made while a profiler ran."
    return f"{text} PyTorch reserved up to {format_bytes(use.peak_reserved_bytes)}."


def curves(scope: Scope) -> Section:
    """The points of the charts, for a workbook."""
    columns = [Column("rank"), Column("device"), Duration("time"), Bytes("allocated")]
    rows = [
        (use.rank, use.device, *msgspec.structs.astuple(point))
        for use in scope[MEMORY]
        for point in use.points
    ]
    return Section("", [*columns, Bytes("reserved")], rows, ranked=False)


MEMORY = Measure("memory", Blocks, compute, merge, section)
