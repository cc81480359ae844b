"""Avro single-object encoding: a marker, the schema's fingerprint, then the record."""

import io
from functools import cache
from typing import Any, Generic, TypeVar

import fastavro
import msgspec

from kerneltide.wire import schemas
from kerneltide.wire.errors import WireError, raise_if_out_of_memory
from kerneltide.wire.messages import message_types
from kerneltide.wire.records import shape_of

__all__ = ["Codec", "WireError", "codec_for", "decode", "decode_as", "encode", "peek", "type_of"]

_Message = TypeVar("_Message")

HEADER_BYTES = 10
# What fastavro and the constructors raise for bytes that do not follow the schema.
_MALFORMED = (EOFError, ValueError, LookupError, TypeError, OverflowError, MemoryError)


class Codec(Generic[_Message]):
    """Writes one type of message, and reads it in any version that has a schema file."""

    def __init__(self, kind: type[_Message]) -> None:
        self.kind = kind
        self.schema, to_record, from_record, _ = shape_of(kind)
        assert to_record and from_record
        self.to_record, self._from_record = to_record, from_record
        self._parsed = fastavro.parse_schema(self.schema)
        self.header = schemas.header_of(self.schema)

    def encode(self, message: _Message) -> bytes:
        out = io.BytesIO()
        out.write(self.header)
        fastavro.schemaless_writer(out, self._parsed, self.to_record(message))
        return out.getvalue()

    def decode(self, data: bytes) -> _Message:
        return self.from_record(self.read_record(data))

    def read_record(self, data: bytes) -> dict[str, Any]:
        """Read the Avro record, leaving its tables packed."""
        schema = self._parsed
        if not data.startswith(self.header):
            name, schema = schemas.stored(data[:HEADER_BYTES])
            if name != self.kind.__name__:
                raise WireError(f"expected a {self.kind.__name__}, found a {name}")
        stream = io.BytesIO(data)
        stream.seek(HEADER_BYTES)
        try:
            record: Any = fastavro.schemaless_reader(stream, schema, None)
        except _MALFORMED as error:
            raise_if_out_of_memory(error)
            raise WireError(f"damaged {self.kind.__name__}: {type(error).__name__}") from None
        if stream.tell() != len(data):
            raise WireError(f"bytes follow the end of a {self.kind.__name__}")
        return dict(record)

    def from_record(self, record: dict[str, Any]) -> _Message:
        try:
            message: _Message = self._from_record(record)
        except WireError:
            raise
        except (*_MALFORMED, AttributeError, msgspec.ValidationError) as error:
            raise_if_out_of_memory(error)
            raise WireError(f"invalid {self.kind.__name__}: {error}") from None
        return message


_codecs: dict[type, Codec[Any]] = {}


def codec_for(kind: type[_Message]) -> Codec[_Message]:
    if kind not in _codecs:
        _codecs[kind] = Codec(kind)
    return _codecs[kind]


@cache
def _types_by_header() -> dict[bytes, type]:
    return {codec_for(kind).header: kind for kind in message_types()}


def type_of(data: bytes) -> type:
    """Name a message's type from its first bytes."""
    header = bytes(data[:HEADER_BYTES])
    if kind := _types_by_header().get(header):
        return kind
    name, _ = schemas.stored(header)
    for kind in message_types():
        if kind.__name__ == name:
            return kind
    raise WireError(f"a {name} does not belong here")


def encode(message: object) -> bytes:
    return codec_for(type(message)).encode(message)


def decode(data: bytes) -> Any:
    return codec_for(type_of(data)).decode(data)


def decode_as(data: bytes, kind: type[_Message]) -> _Message:
    return codec_for(kind).decode(data)


def peek(data: bytes) -> tuple[type, dict[str, Any]]:
    """Return a message's type and its Avro record, without the cost of unpacking tables."""
    kind = type_of(data)
    return kind, codec_for(kind).read_record(data)
