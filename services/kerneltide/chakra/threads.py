"""Cuts a thread's time into a chain of pieces, one for each Chakra node.

A Chakra node runs without a break and can only follow whole nodes. An operator that calls
another, launches a kernel and then waits for it must therefore be several nodes.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from kerneltide.chakra.execution_trace import Wait

#: A piece that ends this soon after a launch is left whole, which keeps most operators one node.
SIGNAL_SLACK_NS = 10_000


class Span(NamedTuple):
    start_ns: int
    end_ns: int
    node: int


@dataclass(slots=True)
class Piece:
    """An operator up to its first interruption, or a stretch of host time after that."""

    start_ns: int
    end_ns: int
    #: The operator that starts here, if one does.
    node: int | None = None
    #: The innermost operator that is open at the end of a piece that starts none.
    within: int | None = None
    #: What had to end before this piece could start.
    waits: list[Wait] = field(default_factory=list)
    id: int = -1


class Chain:
    """One thread's pieces, in order. The time for which it was blocked is in none of them."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces
        self._ends_ns = [piece.end_ns for piece in pieces]

    def reaching(self, time_ns: int) -> Piece:
        """The piece whose end shows that the thread got as far as `time_ns`."""
        at = min(bisect_left(self._ends_ns, time_ns), len(self.pieces) - 1)
        return self.pieces[at - 1 if at and self.pieces[at].start_ns >= time_ns else at]


class _Cut(IntEnum):
    """Cuts at the same instant take effect in this order."""

    WAIT_ENDS = 0
    OPERATOR = 1
    WAIT_BEGINS = 2


def cut_thread(
    origin_ns: int, spans: Sequence[Span], waits: Sequence[Wait], signals_ns: Iterable[int]
) -> Chain:
    """Cut at operators, waits and signals: the moments that a GPU or another thread follows.

    Spans that start together keep their order. The first piece is an empty one at the origin.
    """
    signals = sorted(signals_ns)
    cuts = [(span.start_ns, _Cut.OPERATOR, i) for i, span in enumerate(spans)]
    cuts += [(wait.to_ns, _Cut.WAIT_ENDS, i) for i, wait in enumerate(waits)]
    cuts += [(w.from_ns, _Cut.WAIT_BEGINS, i) for i, w in enumerate(waits) if w.from_ns < w.to_ns]
    cutter = _Cutter(origin_ns)
    for time_ns, cut, i in sorted(cuts):
        cutter.advance(time_ns)
        if cut is _Cut.OPERATOR:
            cutter.begin(spans[i])
        elif cut is _Cut.WAIT_BEGINS:
            cutter.blockers += 1
        else:
            cutter.blockers -= waits[i].from_ns < waits[i].to_ns
            cutter.ended.append(waits[i])
    cutter.advance(max([origin_ns, *signals[-1:], *(span.end_ns for span in spans)]))
    return Chain([part for piece in cutter.finish() for part in _split(piece, signals)])


def _split(piece: Piece, signals_ns: list[int]) -> Iterator[Piece]:
    first, last = (bisect_left(signals_ns, t) for t in (piece.start_ns + 1, piece.end_ns))
    within = piece.within if piece.node is None else piece.node
    rest = []
    for signal_ns in reversed(signals_ns[first:last]):
        if piece.end_ns - signal_ns > SIGNAL_SLACK_NS:
            rest.append(Piece(signal_ns, piece.end_ns, within=within))
            piece.end_ns = signal_ns
    yield piece
    yield from reversed(rest)


class _Cutter:
    def __init__(self, origin_ns: int) -> None:
        self.blockers = 0
        #: Waits that have ended, for the next piece to depend on.
        self.ended: list[Wait] = []
        self._now_ns = origin_ns
        self._pieces = [Piece(origin_ns, origin_ns)]
        self._open: list[Span] = []
        #: How far the last piece may still grow, if it is an operator that has just begun.
        self._limit_ns = origin_ns

    def begin(self, span: Span) -> None:
        self._add(Piece(self._now_ns, self._now_ns, node=span.node))
        self._open.append(span)
        self._limit_ns = span.end_ns

    def advance(self, time_ns: int) -> None:
        if time_ns <= self._now_ns:
            return
        while self._open and self._open[-1].end_ns < time_ns:
            self._open.pop()
        if not self.blockers:
            if self._limit_ns > self._now_ns:
                self._now_ns = self._pieces[-1].end_ns = min(time_ns, self._limit_ns)
            if time_ns > self._now_ns:
                within = self._open[-1].node if self._open else None
                self._add(Piece(self._now_ns, time_ns, within=within))
        self._now_ns = self._limit_ns = time_ns

    def finish(self) -> list[Piece]:
        if self.ended:
            self._add(Piece(self._now_ns, self._now_ns))
        return self._pieces

    def _add(self, piece: Piece) -> None:
        piece.waits, self.ended = self.ended, []
        self._pieces.append(piece)
