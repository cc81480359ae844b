"""The protobuf messages of an XPlane file, with only the fields that we read."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from kerneltide.base.protobuf import message_classes
from kerneltide.readers import limits
from kerneltide.readers.content import Chunks
from kerneltide.readers.limits import Refused
from kerneltide.readers.reading import Tally

#: Fields of the file's outermost message, XSpace.
PLANE, HOST_NAME = 1, 4
_LENGTH_DELIMITED, _MAX_VARINT_BYTES = 2, 10

# Text is declared as bytes, since profilers write names that are not UTF-8. A plane's lines stay
# packed until each is read.
_MESSAGES = {
    "Title": [("name", 2, "bytes")],
    "Plane": [
        ("lines", 3, "*bytes"),
        ("event_kinds", 4, "*Entry"),
        ("stat_kinds", 5, "*Entry"),
        ("stats", 6, "*Stat"),
    ],
    "Entry": [("key", 1, "int64"), ("value", 2, "Kind")],
    "Kind": [("name", 2, "bytes"), ("stats", 5, "*Stat")],
    "Line": [("id", 1, "int64"), ("name", 2, "bytes"), ("start_ns", 3, "int64")],
    "Events": [("events", 4, "*Event")],
    "Event": [
        ("kind", 1, "int64"),
        ("offset_ps", 2, "int64"),
        ("duration_ps", 3, "int64"),
        ("stats", 4, "*Stat"),
    ],
    "Stat": [
        ("kind", 1, "int64"),
        ("unsigned", 3, "uint64"),
        ("signed", 4, "int64"),
        ("text", 5, "bytes"),
        # The key of a kind of stat whose name is the value.
        ("shared_text", 7, "uint64"),
    ],
}

Stats = dict[str, Any]


@cache
def _classes() -> Any:
    return message_classes("xplane", _MESSAGES)


def parsed(message: str, data: bytes) -> Any:
    try:
        return _classes()[f"xplane.{message}"].FromString(data)
    except DecodeError:
        raise Refused("the XPlane file is damaged") from None


def text_of(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def fields(chunks: Chunks, tally: Tally) -> Iterator[tuple[int, bytes]]:
    """Yield the outermost fields one by one, so that those before a cut are kept."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) > 1 and (extent := _extent(held)) and extent[1] <= len(held):
            yield held[0] >> 3, bytes(memoryview(held)[slice(*extent)])
            del held[: extent[1]]
    if held:
        tally.stopped_early()


def _extent(held: bytearray) -> tuple[int, int] | None:
    """Where the first field's content starts and ends; None until its length has come."""
    if held[0] & 0x87 != _LENGTH_DELIMITED:
        raise Refused("the XPlane file is damaged")
    size_bytes = 0
    for at, byte in enumerate(held[1 : 1 + _MAX_VARINT_BYTES]):
        size_bytes |= (byte & 0x7F) << 7 * at
        limits.check_plane_bytes(size_bytes)
        if byte < 0x80:
            return at + 2, at + 2 + size_bytes
    if len(held) > _MAX_VARINT_BYTES:
        raise Refused("the XPlane file is damaged")
    return None


class Plane:
    """A device or the host. Events and stats give their names as keys into its tables."""

    def __init__(self, data: bytes, wanted: frozenset[str]) -> None:
        """Only the stats that are named in `wanted` are ever decoded."""
        message = parsed("Plane", data)
        self._lines = message.lines
        self._texts = {entry.key: text_of(entry.value.name) for entry in message.stat_kinds}
        self._wanted = {key: name for key, name in self._texts.items() if name in wanted}
        self._kinds = {
            entry.key: (text_of(entry.value.name), self._decoded(entry.value.stats))
            for entry in message.event_kinds
        }
        self.stats = self._decoded(message.stats)

    def lines(self) -> Iterator[tuple[Any, bytes]]:
        """Yield each thread or stream, and what `events` takes."""
        return ((parsed("Line", data), data) for data in self._lines)

    def events(self, start_ns: int, data: bytes) -> Iterator[tuple[str, int, int, Stats]]:
        """Yield each event's name, start, end and stats."""
        for event in parsed("Events", data).events:
            name, shared = self._kinds.get(event.kind) or (f"event {event.kind}", {})
            from_ns = start_ns + (event.offset_ps + 500) // 1000
            to_ns = from_ns + (event.duration_ps + 500) // 1000
            yield name, from_ns, to_ns, shared | self._decoded(event.stats)

    def _decoded(self, stats: Any) -> Stats:
        found: Stats = {}
        for stat in stats:
            if name := self._wanted.get(stat.kind):
                if stat.HasField("shared_text"):
                    found[name] = self._texts.get(stat.shared_text, "")
                elif stat.HasField("text"):
                    found[name] = text_of(stat.text)
                else:
                    found[name] = stat.unsigned or stat.signed
        return found
