"""Carries a value that is too large for one message as several."""

import hashlib
from dataclasses import dataclass, field

import msgspec

from kerneltide.wire.codec import codec_for, decode_as, encode
from kerneltide.wire.errors import WireError

#: Leaves room for the key and framing under a default broker's limit of 1 MiB.
MAX_MESSAGE_BYTES = 1_000_000
PART_BYTES = MAX_MESSAGE_BYTES - 100
MAX_PARTS = 4_096


class Part(msgspec.Struct, frozen=True):
    #: A hash of the whole value, so the parts of a value that is sent again fit together.
    id: bytes
    index: int
    count: int
    data: bytes


def split(value: bytes) -> list[bytes]:
    if len(value) <= MAX_MESSAGE_BYTES:
        return [value]
    value_id, starts = _hash(value), range(0, len(value), PART_BYTES)
    return [
        encode(Part(value_id, index, len(starts), value[at : at + PART_BYTES]))
        for index, at in enumerate(starts)
    ]


@dataclass
class _Incomplete:
    first_offset: int
    count: int
    parts: dict[int, bytes] = field(default_factory=dict)


class Assembler:
    """Puts together the values of one partition, whose parts may be interleaved or repeated.

    A writer that dies in mid-value is followed by one that sends the value again. What a
    repeat leaves over is given up once `patience` later messages have not completed it.
    """

    def __init__(self, max_bytes: int = 2**32, patience: int = 10_000) -> None:
        self._max_bytes = max_bytes
        self._patience = patience
        self._incomplete: dict[bytes, _Incomplete] = {}
        self.nbytes = 0
        self.abandoned = 0

    @property
    def oldest_offset(self) -> int | None:
        """Where to resume reading so as to miss no incomplete value."""
        return next((value.first_offset for value in self._incomplete.values()), None)

    def add(self, data: bytes, offset: int) -> bytes | None:
        """Return the value that this message is or completes."""
        self._abandon_stale(offset)
        if not data.startswith(codec_for(Part).header):
            return data
        part = decode_as(data, Part)
        if not 0 <= part.index < part.count <= MAX_PARTS:
            raise WireError(f"part {part.index} of {part.count} is out of range")
        if part.id not in self._incomplete:
            if part.index > 0:
                # Parts are sent in order: this is the tail of a value that was completed already.
                return None
            self._incomplete[part.id] = _Incomplete(offset, part.count)
        value = self._incomplete[part.id]
        if part.count != value.count:
            raise WireError("parts of one value disagree on their number")
        if part.index not in value.parts:
            value.parts[part.index] = part.data
            self.nbytes += len(part.data)
        if len(value.parts) < value.count:
            return None
        self._forget(part.id)
        whole = b"".join(value.parts[index] for index in range(value.count))
        if _hash(whole) != part.id:
            raise WireError("the parts of a value do not match its hash")
        return whole

    def _abandon_stale(self, offset: int) -> None:
        while self._incomplete:
            value_id, value = next(iter(self._incomplete.items()))
            fresh = offset - value.first_offset <= self._patience + value.count
            if fresh and self.nbytes <= self._max_bytes:
                return
            self._forget(value_id)
            self.abandoned += 1

    def _forget(self, value_id: bytes) -> None:
        self.nbytes -= sum(map(len, self._incomplete.pop(value_id).parts.values()))


def _hash(value: bytes) -> bytes:
    return hashlib.sha256(value).digest()[:16]
