"""Collects the captures that ranks took together, until all are in or the grace is over."""

import msgspec

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.summary import Collectives, Summary
from kerneltide.fleet.stored import Columns

#: Limits on a workload's state: open rounds, and collectives of one rank in one round.
MAX_OPEN_ROUNDS, MAX_COLLECTIVES = 64, 20_000
#: Host clocks may differ by this much where captures have no round id and are joined by time.
_SKEW_NS = 5 * 10**9


class RankCapture(msgspec.Struct):
    info: CaptureInfo
    #: The position of its latest window among its source's, and when the source counts as gone.
    position: int = 0
    until_ms: int = 0
    #: The collectives of each window that has come, and how many windows there are; 0 if unknown.
    tables: dict[int, Columns] = {}
    windows: int = 0

    @property
    def complete(self) -> bool:
        return len(self.tables) == self.windows

    def collectives(self) -> Collectives:
        return Collectives.concat([_table(self.tables[index]) for index in sorted(self.tables)])


class OpenRound(msgspec.Struct):
    round_id: str
    world_size: int
    start_ns: int
    end_ns: int
    last_ms: int = 0
    ranks: dict[int, RankCapture] = {}
    #: The number of ranks whose windows have all come.
    complete: int = 0


class Rounds(msgspec.Struct):
    #: Oldest first.
    open: list[OpenRound] = []

    def add(self, summary: Summary, position: int, until_ms: int, now_ms: int) -> list[OpenRound]:
        """Return the rounds that this closes."""
        info = summary.capture
        held = self._find(info)
        if held is None:
            held = OpenRound(info.round_id, info.world_size, info.start_ns, info.end_ns)
            self.open.append(held)
        capture = held.ranks.setdefault(info.source.rank, RankCapture(info))
        capture.position, capture.until_ms, held.last_ms = position, until_ms, now_ms
        rows = sum(len(table.columns["row"]) for table in capture.tables.values())
        table = summary.collectives
        if rows + len(table) > MAX_COLLECTIVES:
            table = table.take(slice(0, MAX_COLLECTIVES - rows))
        capture.tables[summary.index] = Columns(table.strings, table.arrays())
        capture.windows = summary.index + 1 if summary.last else capture.windows
        held.complete += capture.complete
        if held.complete == held.world_size > 0:
            return self._close([held])
        return self._close(self.open[:1]) if len(self.open) > MAX_OPEN_ROUNDS else []

    def overdue(self, before_ms: int) -> list[OpenRound]:
        """Close the rounds that no rank has added to since `before_ms`."""
        return self._close([held for held in self.open if held.last_ms < before_ms])

    def _close(self, closed: list[OpenRound]) -> list[OpenRound]:
        self.open = [held for held in self.open if not any(held is other for other in closed)]
        return closed

    def _find(self, info: CaptureInfo) -> OpenRound | None:
        fitting = []
        for held in self.open:
            if (held.round_id, held.world_size) != (info.round_id, info.world_size):
                continue
            if capture := held.ranks.get(info.source.rank):
                if capture.info == info:
                    return held
            elif info.round_id or (
                info.start_ns <= held.end_ns + _SKEW_NS and held.start_ns <= info.end_ns + _SKEW_NS
            ):
                fitting.append(held)
        return min(fitting, key=lambda held: abs(held.start_ns - info.start_ns), default=None)


def _table(stored: Columns) -> Collectives:
    if stored.columns.keys() == Collectives.columns().keys():
        return Collectives(strings=stored.strings, **stored.columns)
    known = {name: rows for name, rows in stored.columns.items() if name in Collectives.columns()}
    return Collectives.of(stored.strings, **known)
