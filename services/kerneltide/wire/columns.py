"""Packs a table's columns and dictionary into one compressed run of bytes.

The layout lists `name:code` for each column that holds anything but its fill value.
"""

import threading
from typing import Any, TypeVar

import numpy as np
import zstandard

from kerneltide.columns.table import Array, Packed, Table, constant
from kerneltide.wire.errors import WireError
from kerneltide.wire.planes import CODES, MAX_ROWS, pack_column, unpack_column
from kerneltide.wire.words import pack_words, unpack_words

_Table = TypeVar("_Table", bound=Table)

SCHEMA = {
    "type": "record",
    "name": "Table",
    "fields": [
        {"name": "rows", "type": "long"},
        {"name": "layout", "type": "string"},
        {"name": "strings", "type": "long"},
        {"name": "data", "type": "bytes"},
    ],
}

MAX_DECOMPRESSED_BYTES = 2**31
# Small values compress very well, so the ratio only limits what is large once decoded.
_ANY_RATIO_BYTES = 64 * 2**20
_MAX_RATIO = 20_000
# Byte planes have few long matches, so a small table finds them about as well, and faster.
_ZSTD = zstandard.ZstdCompressionParameters.from_level(
    1, hash_log=11, min_match=7, write_checksum=1
)
# A zstd block has entropy tables of its own, which pay for their making from about this size.
_BLOCK_BYTES = 8192
# A block of a small table holds several planes anyway, so shorter ones would gain little.
_MIXED_BLOCK_BYTES = 32_768

_local = threading.local()


class Unopened:
    """An `AnyTable` as it came off the wire. A stage that does not read it never unpacks it."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.nbytes = len(record["data"])

    def opened_as(self, kind: type[_Table]) -> _Table:
        return unpack(kind, self.record)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Table):
            return self.opened_as(type(other)) == other
        return isinstance(other, Unopened) and self.record == other.record


def pack(table: Table | Unopened) -> dict[str, Any]:
    if isinstance(table, Unopened):
        return table.record
    received = table.received or {}
    # A dictionary that still has all the columns that it came with has no word to spare.
    if not received or any(getattr(table, n) is not p.unpacked for n, p in received.items()):
        table = table.compact()
    rows, layout = len(table), []
    pieces: list[Array] = []
    for name, spec in table.columns().items() if rows else ():
        column, packed = getattr(table, name), received.get(name)
        if not packed or packed.unpacked is not column:
            packed = pack_column(column, spec)
        if packed:
            layout.append(f"{name}:{packed.code}")
            planes = CODES[packed.code][1] if rows >= _BLOCK_BYTES else 0
            pieces += list(packed.data.reshape(planes, -1)) if planes else [packed.data]
    words = received.get("strings")
    text = words.data if words and words.unpacked is table.strings else pack_words(table.strings)
    lengths_bytes = 4 * (len(table.strings) - 1)
    pieces += [text[:lengths_bytes], text[lengths_bytes:]]
    block_bytes = _BLOCK_BYTES if rows >= _BLOCK_BYTES else _MIXED_BLOCK_BYTES
    return {
        "rows": rows,
        "layout": ",".join(layout),
        "strings": len(table.strings) - 1,
        "data": _compress(pieces, block_bytes) if layout or len(text) else b"",
    }


def unpack(kind: type[_Table], record: dict[str, Any], *, to_send_on: bool = False) -> _Table:
    """Check every length and index before use. Columns that `kind` lacks are passed over."""
    rows, words = record["rows"], record["strings"]
    if not (0 <= rows <= MAX_ROWS and words >= 0):
        raise WireError(f"a table of {rows} rows and {words} strings is out of range")
    data = np.frombuffer(_decompress(record["data"], rows), np.uint8)
    specs = kind.columns()
    columns: dict[str, Array] = {}
    received: dict[str, Packed] = {}
    for entry in filter(None, record["layout"].split(",")):
        name, _, code = entry.partition(":")
        if code not in CODES:
            raise WireError(f"column {name[:40]!r} has an unknown encoding")
        mode, width = CODES[code]
        size = width if mode == "c" else rows * width
        if not 0 < size <= len(data):
            raise WireError(f"column {name[:40]!r} is cut short")
        own, data = data[:size], data[size:]
        if spec := specs.get(name):
            columns[name] = unpack_column(own, code, rows, spec, words)
            received[name] = Packed(columns[name], code, own)
    for name in specs.keys() - columns.keys():
        columns[name] = constant(specs[name].fill, rows, specs[name].dtype)
    strings = unpack_words(data, words)
    received["strings"] = Packed(strings, "", data)
    return kind.made(strings, columns, received if to_send_on else None)


def _compress(pieces: list[Array], block_bytes: int) -> bytes:
    if not hasattr(_local, "compressor"):
        _local.compressor = zstandard.ZstdCompressor(compression_params=_ZSTD)
    stream = _local.compressor.compressobj(size=sum(map(len, pieces)))
    out, in_block = [], 0
    for piece in pieces:
        out.append(stream.compress(piece))
        in_block += len(piece)
        if in_block >= block_bytes:
            out.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
            in_block = 0
    return b"".join([*out, stream.flush()])


def _decompress(data: bytes, rows: int) -> bytes:
    allowed = min(max(_ANY_RATIO_BYTES, _MAX_RATIO * len(data)), MAX_DECOMPRESSED_BYTES)
    if rows > allowed:
        raise WireError(f"{len(data)} bytes cannot hold {rows} rows")
    if not data:
        return b""
    if not hasattr(_local, "decompressor"):
        _local.decompressor = zstandard.ZstdDecompressor()
    try:
        size = zstandard.frame_content_size(data)
        if not 0 <= size <= allowed:
            raise WireError(f"{len(data)} bytes claim to decompress to {size}")
        decompressed: bytes = _local.decompressor.decompress(data, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise WireError(f"damaged compressed data: {error}") from None
    return decompressed
