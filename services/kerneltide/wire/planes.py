"""Turns one column into byte planes, and back.

A code is `c` (one value for all rows), `p` (plain), `d` (difference from the row before) or `s`
(like `d`, among the rows that do not hold the fill value; those that do are 0 and the rest are
one up), and then a width in bytes. Integers are zigzag-coded, and written little-endian one byte
plane at a time, which puts the bytes that rarely change side by side for zstd.
"""

import numpy as np

from kerneltide.columns.table import Array, Column, Packed, constant, is_constant
from kerneltide.wire.errors import WireError

MAX_ROWS = 200_000_000
CODES = {f"{mode}{width}": (mode, width) for mode in "cpds" for width in range(1, 9)}

_OUT_OF_RANGE = "a column holds an index that is out of range"
_SIGNED = {1: np.int8, 2: np.int16, 4: np.int32, 8: np.int64}
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
_STORED = {size: np.dtype(f"<u{size}") for size in _UNSIGNED}
# NumPy takes as long to convert a Python integer as to work through a small column.
_ONE = {size: np.array(1, dtype) for size, dtype in _UNSIGNED.items()}
_SIGN_SHIFT = {size: np.array(8 * size - 1, dtype) for size, dtype in _SIGNED.items()}


def pack_column(column: Array, spec: Column) -> Packed | None:
    """A column that holds only its fill value packs to nothing."""
    values = column.view(np.int64) if spec.dtype is np.float64 else column
    first = values.item(0)
    if is_constant(values) or (first == values.item(-1) and not np.count_nonzero(values != first)):
        if first == spec.fill:
            return None
        number = first << 1 ^ first >> 63
        width = _width(number)
        return Packed(
            column, f"c{width}", np.frombuffer(number.to_bytes(width, "little"), np.uint8)
        )
    if spec.rising:
        mode, coded = _differences(values, spec.fill)
    elif spec.dtype is np.uint8:
        mode, coded = "p", np.add(values, values, dtype=np.uint16)
    else:
        mode, coded = "p", values + values if spec.text else _zigzag(values)
    width = _width(coded.item(coded.argmax()))
    return Packed(column, f"{mode}{width}", _to_planes(coded, width))


def unpack_column(data: Array, code: str, rows: int, spec: Column, words: int) -> Array:
    mode, width = CODES[code]
    coded = _from_planes(data, width)
    highest = words if spec.text else 255 if spec.dtype is np.uint8 else MAX_ROWS
    if mode == "p" and (spec.text or spec.dtype is np.uint8):
        # Zigzag doubles an index, and makes a negative one odd.
        one = _ONE[coded.itemsize]
        if coded.item(coded.argmax()) > 2 * highest or np.count_nonzero(coded & one):
            raise WireError(_OUT_OF_RANGE)
        return np.asarray(coded >> one, spec.dtype)
    if mode == "s":
        (filled,) = coded.astype(np.bool_).nonzero()
        kept = _sums(_unzigzag(coded.take(filled) - _ONE[coded.itemsize]))
        values: Array = np.full(rows, spec.fill, spec.dtype)
        values[filled] = kept
    else:
        values = kept = _sums(_unzigzag(coded)) if mode == "d" else _unzigzag(coded)
    if spec.dtype is np.float64:
        values = values.astype(np.int64).view(np.float64)
    elif spec.dtype is not np.int64 and not _within(kept, spec.fill, highest):
        raise WireError(_OUT_OF_RANGE)
    if mode == "c":
        return constant(values[0], rows, spec.dtype)
    return values.astype(spec.dtype, copy=False)


def _within(values: Array, lowest: int, highest: int) -> bool:
    if not len(values):
        return True
    return bool(lowest <= values.item(values.argmin()) and values.item(values.argmax()) <= highest)


def _width(number: int) -> int:
    return (number.bit_length() + 7) // 8 or 1


def _differences(values: Array, fill: int) -> tuple[str, Array]:
    is_filled = values != fill
    if np.count_nonzero(is_filled) < len(values):
        (filled,) = is_filled.nonzero()
        steps = _zigzag(_steps(values.take(filled)))
        steps += _ONE[steps.itemsize]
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


def _sums(steps: Array) -> Array:
    return np.add.accumulate(steps.astype(np.int64, copy=False))


def _zigzag(values: Array) -> Array:
    coded = values + values
    coded ^= values >> _SIGN_SHIFT[values.itemsize]
    return coded.view(_UNSIGNED[values.itemsize])


def _unzigzag(coded: Array) -> Array:
    one = _ONE[coded.itemsize]
    values: Array = coded >> one
    values ^= -(coded & one)
    return values.view(_SIGNED[coded.itemsize])


def _to_planes(coded: Array, width: int) -> Array:
    if width == 1:
        return coded.astype(np.uint8)
    little_endian = coded.astype(_STORED[coded.itemsize], copy=False)
    return little_endian.view(np.uint8).reshape(len(coded), -1).T[:width].flatten()


def _from_planes(data: Array, width: int) -> Array:
    if width == 1:
        return data
    rows, size = len(data) // width, 1 << (width - 1).bit_length()
    coded = data[:rows].astype(_STORED[size])
    by_byte = coded.view(np.uint8)
    for plane in range(1, width):
        by_byte[plane::size] = data[plane * rows : (plane + 1) * rows]
    return coded.astype(_UNSIGNED[size], copy=False)
