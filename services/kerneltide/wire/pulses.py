"""Reads whose a pulse is from its first bytes, so that stages pass it on without decoding it."""

import io
from typing import Any

import fastavro

from kerneltide.events.capture import Source
from kerneltide.events.pulse import Pulse
from kerneltide.wire.codec import HEADER_BYTES, WireError, type_of
from kerneltide.wire.errors import raise_if_out_of_memory

#: Every version of a pulse begins with these fields.
_HEAD = fastavro.parse_schema(
    {
        "type": "record",
        "name": "Head",
        "fields": [{"name": name, "type": "string"} for name in ("workload", "host")],
    }
)


def is_pulse(data: bytes) -> bool:
    try:
        return type_of(data) is Pulse
    except WireError:
        return False


def node_of(data: bytes) -> Source:
    """The workload and host of an encoded pulse."""
    stream = io.BytesIO(data)
    stream.seek(HEADER_BYTES)
    try:
        head: Any = fastavro.schemaless_reader(stream, _HEAD, None)
    except (EOFError, ValueError, LookupError, OverflowError, MemoryError) as error:
        raise_if_out_of_memory(error)
        raise WireError(f"damaged Pulse: {type(error).__name__}") from None
    return Source(**head)
