"""Packs a table's columns and dictionary into one compressed run of bytes.

The layout lists `name:code` for each column that holds anything but its fill value. A code is
`c` (one value for all rows), `p` (plain), `d` (difference from the row before) or `s` (like
`d`, among the rows that do not hold the fill value; those that do are 0 and the rest are one
up), and then a width in bytes. Integers are zigzag-coded, and written little-endian one byte
plane at a time, which puts the bytes that rarely change side by side for zstd.
"""

import threading
from typing import Any, TypeVar

import numpy as np
import zstandard

from kerneltide.events.table import Array, Column, Table, constant, is_constant
from kerneltide.wire.errors import WireError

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

MAX_ROWS = 200_000_000
MAX_DECOMPRESSED_BYTES = 2**31
# Small values compress very well, so the ratio only limits what is large once decoded.
_ANY_RATIO_BYTES = 64 * 2**20
_MAX_RATIO = 20_000
_LEVEL = 1

_local = threading.local()


def pack(table: Table) -> dict[str, Any]:
    table = table.compact()
    layout, pieces = [], []
    for name, spec in table.columns().items():
        if packed := _pack_column(getattr(table, name), spec):
            layout.append(f"{name}:{packed[0]}")
            pieces += packed[1]
    words = [word.encode() for word in table.strings[1:]]
    pieces += [np.fromiter(map(len, words), "<u4", len(words)).tobytes(), b"".join(words)]
    return {
        "rows": len(table),
        "layout": ",".join(layout),
        "strings": len(words),
        "data": _compress(pieces) if layout else b"",
    }


def unpack(kind: type[_Table], record: dict[str, Any]) -> _Table:
    """Check every length and index before use. Columns that `kind` lacks are passed over."""
    rows, words = record["rows"], record["strings"]
    if not (0 <= rows <= MAX_ROWS and words >= 0):
        raise WireError(f"a table of {rows} rows and {words} strings is out of range")
    data = memoryview(_decompress(record["data"], rows))
    specs = kind.columns()
    columns: dict[str, Any] = {}
    for entry in filter(None, record["layout"].split(",")):
        name, _, code = entry.partition(":")
        if len(code) != 2 or code[0] not in "cpds" or code[1] not in "12345678":
            raise WireError(f"column {name[:40]!r} has an unknown encoding")
        size = (1 if code[0] == "c" else rows) * int(code[1])
        if not 0 < size <= len(data):
            raise WireError(f"column {name[:40]!r} is cut short")
        if spec := specs.get(name):
            columns[name] = _unpack_column(data[:size], code, rows, spec, words)
        data = data[size:]
    for name in specs.keys() - columns.keys():
        columns[name] = constant(specs[name].fill, rows, specs[name].dtype)
    return kind(strings=_unpack_strings(data, words), **columns)


def _pack_column(column: Array, spec: Column) -> tuple[str, list[bytes]] | None:
    if not len(column):
        return None
    sample = column[:1] if is_constant(column) else column
    values = sample.view(np.int64) if spec.dtype is np.float64 else sample
    if values[0] == values[-1] and values.min() == values.max():
        if values[0] == spec.fill:
            return None
        mode, coded = "c", _zigzag(values[:1])
    elif not spec.rising:
        mode, coded = "p", _zigzag(values)
    else:
        mode, coded = _differences(values, spec.fill)
    width = max((int(coded.max()).bit_length() + 7) // 8, 1)
    planes = coded.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8)
    return f"{mode}{width}", [planes[:, plane].tobytes() for plane in range(width)]


def _differences(values: Array, fill: int) -> tuple[str, Array]:
    filled = np.flatnonzero(values != fill)
    if len(filled) < len(values):
        steps = _zigzag(_steps(values.take(filled))) + np.uint64(1)
        if steps.all():
            coded = np.zeros(len(values), np.uint64)
            coded[filled] = steps
            return "s", coded
    return "d", _zigzag(_steps(values))


def _steps(values: Array) -> Array:
    steps = values.astype(np.int64)
    steps[1:] -= values[:-1]
    return steps


def _zigzag(values: Array) -> Array:
    wide = values.astype(np.int64, copy=False)
    return ((wide << 1) ^ (wide >> 63)).view(np.uint64)


def _unzigzag(coded: Array) -> Array:
    signed = np.dtype(f"i{coded.itemsize}")
    values: Array = (coded >> 1).view(signed) ^ -(coded & 1).view(signed)
    return values


def _unpack_column(data: memoryview, code: str, rows: int, spec: Column, words: int) -> Array:
    mode, width = code[0], int(code[1])
    planes = np.frombuffer(data, np.uint8).reshape(width, -1)
    if width == 1:
        coded = planes[0]
    else:
        size = 1 << (width - 1).bit_length()
        joined = np.zeros((planes.shape[1], size), np.uint8)
        for plane in range(width):
            joined[:, plane] = planes[plane]
        coded = joined.view(f"<u{size}").ravel()
    if mode == "s":
        filled = np.flatnonzero(coded != 0)
        values: Array = np.full(rows, spec.fill, np.int64)
        values[filled] = np.cumsum(_unzigzag(coded.take(filled) - 1), dtype=np.int64)
    else:
        values = _unzigzag(coded)
        if mode == "d":
            values = np.cumsum(values, dtype=np.int64)
    if spec.dtype is np.float64:
        values = values.astype(np.int64).view(np.float64)
    elif spec.dtype is not np.int64:
        highest = words if spec.text else 255 if spec.dtype is np.uint8 else MAX_ROWS
        if int(values.min()) < spec.fill or int(values.max()) > highest:
            raise WireError("a column holds an index that is out of range")
    if mode == "c":
        return constant(values[0], rows, spec.dtype)
    return values.astype(spec.dtype, copy=False)


def _unpack_strings(data: memoryview, count: int) -> tuple[str, ...]:
    if len(data) < 4 * count:
        raise WireError("the dictionary is cut short")
    ends = np.frombuffer(data, "<u4", count).cumsum(dtype=np.int64).tolist()
    text = bytes(data[4 * count :])
    if len(text) != (ends[-1] if ends else 0):
        raise WireError("the dictionary's lengths do not add up")
    try:
        strings = ["", *(text[a:b].decode() for a, b in zip([0, *ends], ends, strict=False))]
    except UnicodeDecodeError:
        raise WireError("the dictionary is not UTF-8") from None
    if not all(map(str.__lt__, strings, strings[1:])):
        raise WireError("the dictionary is not sorted")
    return tuple(strings)


def _compress(pieces: list[bytes]) -> bytes:
    """Give each large piece a zstd block of its own, and so its own entropy tables."""
    if not hasattr(_local, "compressor"):
        _local.compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
    stream = _local.compressor.compressobj(size=sum(map(len, pieces)))
    out = []
    for piece in pieces:
        out.append(stream.compress(piece))
        if len(piece) >= 1024:
            out.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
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
