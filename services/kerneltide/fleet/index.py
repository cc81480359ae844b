"""A workload's latest captures, so that the page finds each rank's without reading the log."""

import msgspec

from kerneltide.events.summary import Summary
from kerneltide.fleet import stored
from kerneltide.fleet.listing import ListedCapture

CAPTURES_PER_SOURCE = 60
#: A large job keeps fewer for each source. Two show a whole round while the next is arriving.
CAPTURES_PER_WORKLOAD, _LEAST_PER_SOURCE = 4_000, 2

_decode = msgspec.msgpack.Decoder(stored.ListedCapture).decode


class Index(msgspec.Struct):
    #: By host and rank, the longest silent first. Encoded, as objects take six times the memory.
    by_source: dict[tuple[str, int], list[bytes]] = {}
    #: If not 0, there are captures up to this log time from before there was an index.
    earlier_ms: int = 0

    def add(self, summary: Summary, now_ms: int) -> None:
        info = summary.capture
        key, name = (info.source.host, info.source.rank), info.id.encode()
        own = self.by_source[key] = self.by_source.pop(key, [])
        at = next((at for at, row in enumerate(own) if name in row), len(own))
        capture = _unpacked(own[at]) if own[at:] else ListedCapture.of(info, logged_ms=now_ms)
        capture.add(summary)
        row = msgspec.convert(capture, stored.ListedCapture, from_attributes=True)
        own[at : at + 1] = [msgspec.msgpack.encode(row)]
        if len(self.by_source) > max(CAPTURES_PER_WORKLOAD, info.world_size):
            del self.by_source[next(iter(self.by_source))]
        del own[: -kept_of_each(max(len(self.by_source), info.world_size))]

    def rows(self) -> list[bytes]:
        return [row for own in self.by_source.values() for row in own]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.rows()))


def kept_of_each(sources: int) -> int:
    return max(min(CAPTURES_PER_SOURCE, CAPTURES_PER_WORKLOAD // sources), _LEAST_PER_SOURCE)


def captures_of(rows: list[bytes]) -> list[ListedCapture]:
    return list(map(_unpacked, rows))


def _unpacked(row: bytes) -> ListedCapture:
    return msgspec.convert(_decode(row), ListedCapture, from_attributes=True)
