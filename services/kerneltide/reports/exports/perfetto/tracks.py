"""Lays spans out on tracks, on each of which they must nest."""

import heapq
from dataclasses import dataclass, field

#: So many tracks are tried in turn. Of the rest, only the one that is free first is tried.
SEARCHED_TRACKS = 32


@dataclass
class _Track:
    latest_start_ns: int
    open_ends_ns: list[int] = field(default_factory=list)

    def take(self, start_ns: int, end_ns: int, nest: bool) -> bool:
        if start_ns < self.latest_start_ns:
            return False
        ends_ns = self.open_ends_ns
        depth = len(ends_ns)
        while depth and ends_ns[depth - 1] <= start_ns:
            depth -= 1
        if depth and not (nest and end_ns <= ends_ns[depth - 1]):
            return False
        ends_ns[depth:] = [end_ns]
        self.latest_start_ns = start_ns
        return True


class Lane:
    """A thread or a stream. Perfetto drops a span that only partly overlaps another on its track,
    as asynchronous operators and overlapping kernels do, so such a span moves to a further one.
    """

    def __init__(self, nest: bool) -> None:
        self._nest = nest
        self._tracks: list[_Track] = []
        #: A heap of the tracks that are not searched: when each is free, and its number.
        self._further: list[tuple[int, int]] = []

    def place(self, start_ns: int, end_ns: int) -> int:
        """Return the number of the span's track. Give spans by start, and the longest first."""
        for number, track in enumerate(self._tracks[:SEARCHED_TRACKS]):
            if track.take(start_ns, end_ns, self._nest):
                return number
        if self._further and self._tracks[self._further[0][1]].take(start_ns, end_ns, self._nest):
            number = heapq.heappop(self._further)[1]
        else:
            number = len(self._tracks)
            self._tracks.append(_Track(start_ns, [end_ns]))
        if number >= SEARCHED_TRACKS:
            heapq.heappush(self._further, (self._tracks[number].open_ends_ns[0], number))
        return number
