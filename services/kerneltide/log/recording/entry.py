"""A message of the raw topics with its tables still packed, which is how recordings hold it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from kerneltide.base.wording import utc_text
from kerneltide.events.batch import Batch, EndMarker
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.events.delivery import Origin
from kerneltide.events.losses import Notice, notice
from kerneltide.events.pulse import Pulse
from kerneltide.log.protocol import Record
from kerneltide.log.recording.selection import Selection
from kerneltide.wire.codec import WireError, codec_for, decode, peek

_FIELDS: dict[type, str] = {Batch: "batch", EndMarker: "marker", Pulse: "pulse"}
_NAMES_SHOWN = 8

#: Called with how much has been read, and of how much.
Progress = Callable[[int, int], None] | None


class RecordedMessage(msgspec.Struct, frozen=True):
    """Gives a recording its Avro schema. Each row has one of the four kinds of content."""

    origin: Origin
    batch: Batch | None
    marker: EndMarker | None
    pulse: Pulse | None
    undecodable: bytes | None
    #: Marks the file's last row. Avro alone cannot tell that a file was cut between blocks.
    last: bool


class Entry(NamedTuple):
    origin: Origin
    #: None for a pulse, and if the message cannot be decoded.
    capture: CaptureInfo | None
    #: The field of `RecordedMessage` that holds `content`.
    field: str
    content: Any
    #: The workload and host of a pulse.
    node: Source | None = None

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
            return cls._of(origin, _FIELDS[kind], content)
        except WireError:
            return cls(origin, None, "undecodable", record.value)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Entry":
        origin = codec_for(Origin).from_record(row.get("origin", {}))
        for field in _FIELDS.values():
            if content := row.get(field):
                return cls._of(origin, field, content)
        return cls(origin, None, "undecodable", row.get("undecodable") or b"")

    @classmethod
    def _of(cls, origin: Origin, field: str, content: dict[str, Any]) -> "Entry":
        if field != "pulse":
            return cls(origin, _capture_of(content), field, content)
        if not content.keys() >= {"workload", "host", "time_ns", "ranks"}:
            raise WireError("the pulse lacks its workload, host, time or ranks")
        return cls(origin, None, field, content, Source(content["workload"], content["host"]))

    @property
    def span_ns(self) -> tuple[int, int]:
        """The event time that it covers. Where that is unknown, when it was appended."""
        if self.capture:
            return self.capture.start_ns, self.capture.end_ns
        if self.node:
            end_ns = self.content["time_ns"]
            starts_ns = (own.get("start_ns", end_ns) for own in self.content["ranks"])
            return min(starts_ns, default=end_ns), end_ns
        return self.origin.time_ms * 1_000_000, self.origin.time_ms * 1_000_000

    def row(self, last: bool) -> dict[str, Any]:
        empty = dict.fromkeys([*_FIELDS.values(), "undecodable"])
        origin = msgspec.structs.asdict(self.origin)
        return {"origin": origin, **empty, self.field: self.content, "last": last}

    def unpack(self) -> Batch | EndMarker | Pulse:
        """Raises `WireError`."""
        if self.field == "batch":
            return codec_for(Batch).from_record(self.content)
        if self.field == "marker":
            return codec_for(EndMarker).from_record(self.content)
        if self.field == "pulse":
            return codec_for(Pulse).from_record(self.content)
        message = decode(self.content)
        if not isinstance(message, Batch | EndMarker | Pulse):
            raise WireError(f"a {type(message).__name__} does not belong on a raw topic")
        return message


def _capture_of(content: dict[str, Any]) -> CaptureInfo:
    if "capture" not in content:
        raise WireError("the message names no capture")
    return codec_for(CaptureInfo).from_record(content["capture"])


def select(
    entries: Iterable[Entry], selection: Selection, where: str, notices: list[Notice]
) -> Iterator[Entry]:
    """Keep the selected captures' messages and pulses, and say what there was if that is none.

    Nobody knows whose an undecodable message is, so it is kept if it was appended in the range.
    """
    seen, selected = _Seen(), False
    for entry in entries:
        source = entry.capture.source if entry.capture else entry.node
        if source is None:
            if selection.overlaps(*entry.span_ns):
                yield entry
        elif kept := _selected(entry, source, selection):
            selected = True
            yield kept
        elif not selected:
            seen.add(source.workload, *entry.span_ns)
    if not selected:
        notices.append(notice(where, "nothing_selected", 1, seen.describe()))


def _selected(entry: Entry, source: Source, selection: Selection) -> Entry | None:
    """A pulse is cut down to the selected processes."""
    if entry.capture:
        return entry if selection.admits(entry.capture) else None
    if not (selection.admits_node(source) and selection.overlaps(*entry.span_ns)):
        return None
    if selection.rank is None and not selection.labels:
        return entry
    try:
        pulse = codec_for(Pulse).from_record(entry.content)
    except WireError:
        return entry
    own = [at for at, r in enumerate(pulse.ranks) if selection.admits_process(r.source, r.labels)]
    return entry._replace(content=codec_for(Pulse).to_record(pulse.only(own))) if own else None


class _Seen:
    def __init__(self) -> None:
        self._workloads: set[str] = set()
        self._start_ns, self._end_ns = 2**63, -(2**63)

    def add(self, workload: str, start_ns: int, end_ns: int) -> None:
        if len(self._workloads) < _NAMES_SHOWN:
            self._workloads.add(workload)
        self._start_ns = min(self._start_ns, start_ns)
        self._end_ns = max(self._end_ns, end_ns)

    def describe(self) -> str:
        if not self._workloads:
            return ""
        names = ", ".join(repr(name[:80]) for name in sorted(self._workloads))
        return (
            f"There are others from {utc_text(self._start_ns)} to {utc_text(self._end_ns)}, "
            f"of workloads such as {names}."
        )
