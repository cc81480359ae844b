"""The captures that a partition has finished, so that one published again counts once."""

from collections import deque
from collections.abc import Iterable
from itertools import chain

import msgspec

_SEGMENT_IDS = 256


class Closed(msgspec.Struct, frozen=True, array_like=True, gc=False):
    capture_id: str
    #: Append time of the last message seen of it.
    time_ms: int
    #: Where each side ended. Events from there on are late.
    cpu_position: int
    gpu_position: int


_DECODER = msgspec.msgpack.Decoder(list[Closed])


class _Segment:
    def __init__(self, entries: list[Closed]) -> None:
        self.entries = entries
        self.newest_ms = max(entry.time_ms for entry in entries)
        self.data = msgspec.msgpack.encode(entries)


class ClosedCaptures:
    """A bounded set kept in segments that never change, so a checkpoint writes each only once."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._segment_ids = max(1, min(_SEGMENT_IDS, limit // 8))
        self._by_id: dict[str, Closed] = {}
        self._segments: deque[_Segment] = deque()
        self._sealed_ids = 0
        #: The newest entries, too few to fill a segment.
        self.tail: list[Closed] = []

    def __len__(self) -> int:
        return len(self._by_id)

    def get(self, capture_id: str) -> Closed | None:
        return self._by_id.get(capture_id)

    def add(self, entry: Closed) -> None:
        self._by_id[entry.capture_id] = entry
        self.tail.append(entry)
        if len(self.tail) >= self._segment_ids:
            self._segments.append(_Segment(self.tail))
            self._sealed_ids += len(self.tail)
            self.tail = []
        while self._sealed_ids + len(self.tail) > self._limit:
            self._drop_oldest_segment()

    def forget_older(self, now_ms: int, age_ms: int) -> None:
        """Ids that a wrong clock stamped far ahead go with the first after them that is old."""
        times_ms = chain((s.newest_ms for s in self._segments), (e.time_ms for e in self.tail))
        old = 0
        for count, time_ms in enumerate(times_ms, 1):
            if time_ms < now_ms - age_ms:
                old = count
            elif time_ms <= now_ms + age_ms or not now_ms:
                break
        for _ in range(old):
            if self._segments:
                self._drop_oldest_segment()
            else:
                self._forget(self.tail.pop(0))

    def segments(self) -> list[bytes]:
        return [segment.data for segment in self._segments]

    def restore(self, segments: Iterable[bytes], tail: Iterable[Closed]) -> None:
        for entries in (*map(_DECODER.decode, segments), tail):
            for entry in entries:
                self.add(entry)

    def _drop_oldest_segment(self) -> None:
        segment = self._segments.popleft()
        self._sealed_ids -= len(segment.entries)
        for entry in segment.entries:
            self._forget(entry)

    def _forget(self, entry: Closed) -> None:
        # A capture seen again has a newer entry, which stays.
        if self._by_id.get(entry.capture_id) is entry:
            del self._by_id[entry.capture_id]
