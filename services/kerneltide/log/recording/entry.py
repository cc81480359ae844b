"""A message of the raw topics with its tables still packed, which is how recordings hold it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from kerneltide.base.wording import utc_text
from kerneltide.events.batch import Batch, EndMarker
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.delivery import Origin
from kerneltide.events.losses import Notice, notice
from kerneltide.log.protocol import Record
from kerneltide.log.recording.selection import Selection
from kerneltide.wire.codec import WireError, codec_for, decode, peek

_FIELDS: dict[type, str] = {Batch: "batch", EndMarker: "marker"}
_NAMES_SHOWN = 8

#: Called with how much has been read, and of how much.
Progress = Callable[[int, int], None] | None


class RecordedMessage(msgspec.Struct, frozen=True):
    """Gives a recording its Avro schema. Each row has one of the three kinds of content."""

    origin: Origin
    batch: Batch | None
    marker: EndMarker | None
    undecodable: bytes | None
    #: Marks the file's last row. Avro alone cannot tell that a file was cut between blocks.
    last: bool


class Entry(NamedTuple):
    origin: Origin
    #: None if the message cannot be decoded.
    capture: CaptureInfo | None
    #: The field of `RecordedMessage` that holds `content`.
    field: str
    content: Any

    @classmethod
    def from_record(cls, record: Record) -> "Entry":
        origin = Origin(*record.partition, record.offset, record.time_ms)
        try:
            kind, content = peek(record.value)
            if kind not in _FIELDS:
                raise WireError("not a raw message")
            codec: Any = codec_for(kind)
            if not record.value.startswith(codec.header):
                content = codec.to_record(codec.from_record(content))
            return cls(origin, _capture_of(content), _FIELDS[kind], content)
        except WireError:
            return cls(origin, None, "undecodable", record.value)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Entry":
        origin = codec_for(Origin).from_record(row.get("origin", {}))
        for field in _FIELDS.values():
            if content := row.get(field):
                return cls(origin, _capture_of(content), field, content)
        return cls(origin, None, "undecodable", row.get("undecodable") or b"")

    def row(self, last: bool) -> dict[str, Any]:
        empty = dict.fromkeys([*_FIELDS.values(), "undecodable"])
        origin = msgspec.structs.asdict(self.origin)
        return {"origin": origin, **empty, self.field: self.content, "last": last}

    def unpack(self) -> Batch | EndMarker:
        """Raises `WireError`."""
        if self.field == "batch":
            return codec_for(Batch).from_record(self.content)
        if self.field == "marker":
            return codec_for(EndMarker).from_record(self.content)
        message = decode(self.content)
        if not isinstance(message, Batch | EndMarker):
            raise WireError(f"a {type(message).__name__} does not belong on a raw topic")
        return message


def _capture_of(content: dict[str, Any]) -> CaptureInfo:
    if "capture" not in content:
        raise WireError("the message names no capture")
    return codec_for(CaptureInfo).from_record(content["capture"])


def select(
    entries: Iterable[Entry], selection: Selection, where: str, notices: list[Notice]
) -> Iterator[Entry]:
    """Keep the selected captures' messages, and say what there was if that is none.

    Nobody knows whose an undecodable message is, so it is kept if it was appended in the range.
    """
    seen, selected = _Seen(), False
    for entry in entries:
        if entry.capture is None:
            appended_ns = entry.origin.time_ms * 1_000_000
            if selection.overlaps(appended_ns, appended_ns):
                yield entry
        elif selection.admits(entry.capture):
            selected = True
            yield entry
        elif not selected:
            seen.add(entry.capture)
    if not selected:
        notices.append(notice(where, "nothing_selected", 1, seen.describe()))


class _Seen:
    def __init__(self) -> None:
        self._workloads: set[str] = set()
        self._start_ns, self._end_ns = 2**63, -(2**63)

    def add(self, capture: CaptureInfo) -> None:
        if len(self._workloads) < _NAMES_SHOWN:
            self._workloads.add(capture.source.workload)
        self._start_ns = min(self._start_ns, capture.start_ns)
        self._end_ns = max(self._end_ns, capture.end_ns)

    def describe(self) -> str:
        if not self._workloads:
            return ""
        names = ", ".join(repr(name[:80]) for name in sorted(self._workloads))
        return (
            f"There are others from {utc_text(self._start_ns)} to {utc_text(self._end_ns)}, "
            f"of workloads such as {names}."
        )
