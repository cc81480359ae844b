"""Collects the captures that ranks took together, until all are in or the grace is over."""

import msgspec
import numpy as np

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.summary import Collectives, Summary

MAX_OPEN_ROUNDS = 64
#: Of one rank in one round; more add nothing to the evidence.
MAX_COLLECTIVES = 20_000
#: Host clocks may differ by this much where captures are joined by time.
_SKEW_NS = 5 * 10**9


class Piece(msgspec.Struct):
    """One window's collectives, by column name, so that a column added later does no harm."""

    strings: tuple[str, ...]
    columns: dict[str, np.ndarray]

    def table(self) -> Collectives:
        if self.columns.keys() == Collectives.columns().keys():
            return Collectives(strings=self.strings, **self.columns)
        known = {k: v for k, v in self.columns.items() if k in Collectives.columns()}
        return Collectives.of(self.strings, **known)


class Attendee(msgspec.Struct):
    info: CaptureInfo
    #: The position of its latest window among its source's, and when its series would go.
    window: int = 0
    until_ms: int = 0
    pieces: dict[int, Piece] = {}
    #: 0 until the last window has come.
    windows: int = 0

    @property
    def complete(self) -> bool:
        return len(self.pieces) == self.windows

    def collectives(self) -> Collectives:
        return Collectives.concat([self.pieces[index].table() for index in sorted(self.pieces)])


class OpenRound(msgspec.Struct):
    round_id: str
    world_size: int
    start_ns: int
    end_ns: int
    last_ms: int = 0
    attendees: dict[int, Attendee] = {}
    complete: int = 0


class Rounds(msgspec.Struct):
    #: Oldest first.
    open: list[OpenRound] = []

    def add(self, summary: Summary, window: int, until_ms: int, now_ms: int) -> list[OpenRound]:
        """Return the rounds that this closes."""
        info = summary.capture
        held = self._find(info)
        if held is None:
            held = OpenRound(info.round_id, info.world_size, info.start_ns, info.end_ns)
            self.open.append(held)
        attendee = held.attendees.setdefault(info.source.rank, Attendee(info))
        attendee.window, attendee.until_ms, held.last_ms = window, until_ms, now_ms
        rows = sum(len(piece.columns["row"]) for piece in attendee.pieces.values())
        table = summary.collectives
        if rows + len(table) > MAX_COLLECTIVES:
            table = table.take(slice(0, MAX_COLLECTIVES - rows))
        attendee.pieces[summary.index] = Piece(table.strings, table.arrays())
        attendee.windows = summary.index + 1 if summary.last else attendee.windows
        held.complete += attendee.complete
        closed = [held] if held.complete == held.world_size > 0 else []
        if not closed and len(self.open) > MAX_OPEN_ROUNDS:
            closed = self.open[:1]
        return self._without(closed)

    def overdue(self, before_ms: int) -> list[OpenRound]:
        """Close the rounds that no rank has added to since `before_ms`."""
        return self._without([held for held in self.open if held.last_ms < before_ms])

    def _without(self, closed: list[OpenRound]) -> list[OpenRound]:
        if closed:
            self.open = [held for held in self.open if not any(held is c for c in closed)]
        return closed

    def _find(self, info: CaptureInfo) -> OpenRound | None:
        fitting = []
        for held in self.open:
            if (held.round_id, held.world_size) != (info.round_id, info.world_size):
                continue
            if attendee := held.attendees.get(info.source.rank):
                if attendee.info == info:
                    return held
            elif info.round_id or (
                info.start_ns <= held.end_ns + _SKEW_NS and held.start_ns <= info.end_ns + _SKEW_NS
            ):
                fitting.append(held)
        return min(fitting, key=lambda held: abs(held.start_ns - info.start_ns), default=None)
