"""Packs a table's columns and dictionary into one compressed run of bytes.

The layout lists `name:code` for each column that holds anything but its fill value. A code is
`c` (one value for all rows), `p` (plain), `d` (difference from the row before) or `s` (like
`d`, among the rows that do not hold the fill value; those that do are 0 and the rest are one
up), and then a width in bytes. Integers are zigzag-coded, and written little-endian one byte
plane at a time, which puts the bytes that rarely change side by side for zstd.
"""

import operator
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
# Byte planes have few long matches, so a small table finds them about as well, and faster.
_ZSTD = zstandard.ZstdCompressionParameters.from_level(
    1, hash_log=11, min_match=7, write_checksum=1
)
# A zstd block has entropy tables of its own, which pay for their making from about this size.
_BLOCK_BYTES = 8192

_SIGNED = {1: np.int8, 2: np.int16, 4: np.int32, 8: np.int64}
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
_STORED = {size: np.dtype(f"<u{size}") for size in _UNSIGNED}

_local = threading.local()


def pack(table: Table) -> dict[str, Any]:
    table = table.compact()
    rows, layout = len(table), []
    pieces: list[Any] = []
    for name, spec in table.columns().items() if rows else ():
        if packed := _pack_column(getattr(table, name), spec):
            mode, planes = packed
            layout.append(f"{name}:{mode}{len(planes)}")
            pieces += list(planes) if rows >= _BLOCK_BYTES else [planes.ravel()]
    return {
        "rows": rows,
        "layout": ",".join(layout),
        "strings": len(table.strings) - 1,
        "data": _compress([*pieces, *_pack_strings(table.strings[1:])]) if layout else b"",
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


def _pack_column(column: Array, spec: Column) -> tuple[str, Array] | None:
    """Return the mode and the byte planes, or nothing for a column of its fill value."""
    values = column.view(np.int64) if spec.dtype is np.float64 else column
    first = values.item(0)
    if is_constant(values) or (first == values.item(-1) and not np.count_nonzero(values != first)):
        if first == spec.fill:
            return None
        mode, coded = "c", _zigzag(np.array([first]))
    elif spec.rising:
        mode, coded = _differences(values, spec.fill)
    elif spec.dtype is np.uint8:
        mode, coded = "p", np.add(values, values, dtype=np.uint16)
    elif spec.text:
        mode, coded = "p", values + values
    else:
        mode, coded = "p", _zigzag(values)
    width = max((coded.item(coded.argmax()).bit_length() + 7) // 8, 1)
    if width == 1:
        return mode, coded.astype(np.uint8)[None]
    little_endian = coded.astype(_STORED[coded.itemsize], copy=False)
    return mode, little_endian.view(np.uint8).reshape(len(coded), -1).T[:width].copy()


def _pack_strings(words: tuple[str, ...]) -> tuple[bytes, bytes]:
    text = "".join(words)
    lengths = map(len, words if text.isascii() else map(str.encode, words))
    return np.fromiter(lengths, "<u4", len(words)).tobytes(), text.encode()


def _differences(values: Array, fill: int) -> tuple[str, Array]:
    is_filled = values != fill
    if np.count_nonzero(is_filled) < len(values):
        (filled,) = is_filled.nonzero()
        steps = _zigzag(_steps(values.take(filled)))
        steps += 1
        if np.count_nonzero(steps) == len(steps):
            coded = np.zeros(len(values), steps.dtype)
            coded[filled] = steps
            return "s", coded
    return "d", _zigzag(_steps(values))


def _steps(values: Array) -> Array:
    steps = np.empty(len(values), values.dtype)
    steps[:1] = values[:1]
    np.subtract(values[1:], values[:-1], out=steps[1:])
    return steps


def _zigzag(values: Array) -> Array:
    coded = values + values
    coded ^= values >> 8 * values.itemsize - 1
    return coded.view(_UNSIGNED[values.itemsize])


def _unzigzag(coded: Array) -> Array:
    values = coded >> 1
    values ^= -(coded & 1)
    return values.view(_SIGNED[coded.itemsize])


def _from_planes(planes: Array) -> Array:
    width, rows = planes.shape
    if width == 1:
        return planes[0]  # type: ignore[no-any-return]
    coded = planes[0].astype(_STORED[1 << (width - 1).bit_length()])
    by_row = coded.view(np.uint8).reshape(rows, -1)
    for plane in range(1, width):
        by_row[:, plane] = planes[plane]
    return coded.astype(_UNSIGNED[coded.itemsize], copy=False)  # type: ignore[no-any-return]


def _unpack_column(data: memoryview, code: str, rows: int, spec: Column, words: int) -> Array:
    mode, width = code[0], int(code[1])
    coded = _from_planes(np.frombuffer(data, np.uint8).reshape(width, -1))
    if mode == "s":
        (filled,) = (coded != 0).nonzero()
        kept = _unzigzag(coded.take(filled) - 1).cumsum(dtype=np.int64)
        values: Array = np.full(rows, spec.fill, spec.dtype)
        values[filled] = kept
    else:
        values = kept = _unzigzag(coded).cumsum(dtype=np.int64) if mode == "d" else _unzigzag(coded)
    if spec.dtype is np.float64:
        values = values.astype(np.int64).view(np.float64)
    elif spec.dtype is not np.int64 and len(kept):
        highest = words if spec.text else 255 if spec.dtype is np.uint8 else MAX_ROWS
        if kept.item(kept.argmin()) < spec.fill or kept.item(kept.argmax()) > highest:
            raise WireError("a column holds an index that is out of range")
    if mode == "c":
        return constant(values[0], rows, spec.dtype)
    return values.astype(spec.dtype, copy=False)


def _unpack_strings(data: memoryview, count: int) -> tuple[str, ...]:
    if len(data) < 4 * count:
        raise WireError("the dictionary is cut short")
    ends = np.frombuffer(data, "<u4", count).cumsum(dtype=np.int64)
    text = bytes(data[4 * count :])
    if len(text) != (ends[-1] if count else 0):
        raise WireError("the dictionary's lengths do not add up")
    try:
        strings = _cut(text, ends)
    except UnicodeDecodeError:
        raise WireError("the dictionary is not UTF-8") from None
    if not all(map(operator.lt, strings, strings[1:])):
        raise WireError("the dictionary is not sorted")
    return tuple(strings)


def _cut(text: bytes, ends: Array) -> list[str]:
    """The empty string, then the words that end at `ends`."""
    # Many short words are split faster at a separator than they are sliced one by one.
    if len(ends) < 64 or len(text) > 48 * len(ends) or b"\0" in text:
        stops = ends.tolist()
        return ["", *[text[a:b].decode() for a, b in zip([0, *stops], stops, strict=False)]]
    is_text = np.ones(len(text) + len(ends), np.bool_)
    is_text[0] = is_text[ends[:-1] + np.arange(1, len(ends))] = False
    separated = np.zeros(len(is_text), np.uint8)
    separated[is_text] = np.frombuffer(text, np.uint8)
    return separated.tobytes().decode().split("\0")


def _compress(pieces: list[Any]) -> bytes:
    if not hasattr(_local, "compressor"):
        _local.compressor = zstandard.ZstdCompressor(compression_params=_ZSTD)
    stream = _local.compressor.compressobj(size=sum(map(len, pieces)))
    out, in_block = [], 0
    for piece in pieces:
        out.append(stream.compress(piece))
        in_block += len(piece)
        if in_block >= _BLOCK_BYTES:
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
