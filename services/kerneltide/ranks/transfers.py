"""Sums matched collectives by process group and kind: their sizes, transfer and waiting."""

from collections.abc import Sequence

import msgspec
import numpy as np

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.summary import Collectives
from kerneltide.ranks.matching import Matched, RankCollectives


class Transfer(msgspec.Struct, kw_only=True):
    """All matched collectives of one kind in one process group."""

    group: str
    name: str
    count: int = 0
    size_bytes: int = 0
    transfer_ns: int = 0
    #: The transfer time of those whose size is known.
    sized_transfer_ns: int = 0
    #: Bytes that cross each link, as in the bus bandwidth of nccl-tests.
    bus_bytes: int = 0
    wait_ns: int = 0

    def gb_per_s(self, *, bus: bool) -> float | None:
        size_bytes = self.bus_bytes if bus else self.size_bytes
        return size_bytes / self.sized_transfer_ns if self.sized_transfer_ns else None


def transfers_of(ranks: Sequence[RankCollectives], matches: list[Matched]) -> tuple[Transfer, ...]:
    totals: dict[tuple[str, str], Transfer] = {}
    for matched in matches:
        transfer_ns, wait_ns = matched.transfer_ns, matched.wait_ns.sum(1)
        # Take each collective's description from the rank that knows most about it.
        sizes = [ranks[i][1].size_bytes[matched.rows[:, c]] for c, i in enumerate(matched.ranks)]
        speaker = np.where(matched.rows >= 0, np.column_stack(sizes), -1).argmax(1)
        for column in np.unique(speaker).tolist():
            info, table = ranks[matched.ranks[column]]
            spoken = np.flatnonzero(speaker == column)
            table = table.take(matched.rows[spoken, column])
            for code in np.unique(table.name).tolist():
                name = "send" if matched.point_to_point else table.strings[code]
                key, rows = (matched.group, name), table.name == code
                total = totals.setdefault(key, Transfer(group=matched.group, name=name))
                size_bytes = int(table.size_bytes[rows].sum())
                total.count += int(rows.sum())
                total.size_bytes += size_bytes
                total.bus_bytes += round(size_bytes * _bus_factor(name, table, info))
                total.transfer_ns += int(transfer_ns[spoken[rows]].sum())
                total.sized_transfer_ns += int(
                    transfer_ns[spoken[rows & (table.size_bytes > 0)]].sum()
                )
                total.wait_ns += int(wait_ns[spoken[rows]].sum())
    return tuple(sorted(totals.values(), key=lambda t: (-t.transfer_ns, t.group, t.name)))


def _bus_factor(name: str, table: Collectives, info: CaptureInfo) -> float:
    size = int(table.group_size.max()) or info.world_size
    if size < 2 or name not in ("allreduce", "allgather", "reducescatter", "alltoall"):
        return 1
    return (2 if name == "allreduce" else 1) * (size - 1) / size
