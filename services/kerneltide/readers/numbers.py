"""Turns what a trace has for a number into int64, without losing a digit."""

import re
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

#: Stands for a time that is missing or is no number.
NO_TIME = -(2**63)
INT64_MAX = 2**63 - 1

# At most 16 digits, the first of them below 9, cannot overflow when scaled to nanoseconds.
_ORDINARY = re.compile(rb"(?:(?:\d{1,15}+(?!\d)|[0-8]\d{15})(?:\.\d{1,3}+)?+,)*+")
_DECIMAL = re.compile(rb"([-+]?)(\d*)(?:\.(\d*))?(?:[eE]([-+]?\d{1,4}))?")
_NS_PER_LAST_DIGIT = np.array([1000, 100, 10, 1])
_DOUBLES = msgspec.json.Decoder(list[float])
#: A double holds every whole number below this: 104 days, and Kineto's clock restarts after 91.
_EXACT_DOUBLE_NS = 2**53
#: Below this, 101 days, a double tells apart all microseconds with three decimals.
EXACT_DOUBLE_US = 2**43
_THREE_DECIMALS_BYTES = len("9007199254740.992")
#: A spreadsheet or a data frame saves the id 1 as "1.0", or as "1,0".
_POINT_ZERO = re.compile(r"(?<=\d)(?:\.0++|,00?+)\s*+$")
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,18})\)?$")


def microseconds_to_ns(values: Sequence[Any]) -> Ints:
    """Convert the JSON text of numbers, quoted or not. Equals `one_time_ns` on each."""
    for convert in (_through_doubles, _through_digits):
        if (times_ns := convert(values)) is not None:
            return times_ns
    return np.array([one_time_ns(bytes(value)) for value in values], np.int64)


def doubles_to_ns(microseconds: Sequence[float]) -> Ints:
    """For values from 0 to `EXACT_DOUBLE_US`. Scaling a whole one would round it twice."""
    fraction, whole = np.modf(_packed(microseconds, "d"))
    times_ns: Ints = whole.astype(np.int64) * 1000 + (fraction * 1000 + 0.5).astype(np.int64)
    return times_ns


def _through_doubles(values: Sequence[Any]) -> Ints | None:
    """Let the decoder scale each number, which it does before rounding. None if not exact."""
    if not values or abs(one_time_ns(bytes(values[0]))) >= _EXACT_DOUBLE_NS:
        return None
    try:
        doubles = _packed(_DOUBLES.decode(b"[%se3]" % b"e3,".join(values)), "d")
    except msgspec.DecodeError:
        return None
    largest_ns = np.abs(doubles).max()
    # In the top half of the range a double has no fraction left to show a fourth decimal.
    is_coarse = largest_ns >= _EXACT_DOUBLE_NS // 2
    if largest_ns >= _EXACT_DOUBLE_NS or (
        is_coarse and max(map(len, values)) > _THREE_DECIMALS_BYTES
    ):
        return None
    times_ns = doubles.astype(np.int64)
    return times_ns if (times_ns == doubles).all() else None


def _through_digits(values: Sequence[Any]) -> Ints | None:
    """Read each number without its point. None unless all are plain, with up to three decimals."""
    text = (b",".join(values) + b",").replace(b'"', b"")
    codes = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(codes == ord(","))
    if len(ends) != len(values) or not _ORDINARY.fullmatch(text):
        return None
    points = np.flatnonzero(codes == ord("."))
    rows = np.searchsorted(ends, points) if len(points) < len(ends) else slice(None)
    decimals = np.zeros(len(ends), np.intp)
    decimals[rows] = ends[rows] - points - 1
    digits = np.fromstring(text[:-1].replace(b".", b""), np.int64, sep=",")
    scaled: Ints = digits * _NS_PER_LAST_DIGIT[decimals]
    return scaled


def _packed(numbers: Sequence[Any], code: str) -> NDArray[Any]:
    """Faster than `np.array`, and it converts no float or string to an integer."""
    return np.frombuffer(bytearray(struct.pack(f"{len(numbers)}{code}", *numbers)), code)


def one_time_ns(microseconds: bytes) -> int:
    """Round to the nearest nanosecond; what an int64 cannot hold saturates."""
    match = _DECIMAL.fullmatch(microseconds.strip(b'" '))
    if not match or not (match[2] or match[3]):
        return NO_TIME
    sign, whole, fraction, exponent = match.groups(b"")
    digits = (whole + fraction).lstrip(b"0")
    places = len(digits) - len(fraction) + int(exponent or 0) + 3
    if places < 0 or not digits:
        return 0
    tenths = int(digits[:21].ljust(21, b"0")[: places + 1])
    magnitude = min((tenths + 5) // 10, INT64_MAX)
    return -magnitude if sign == b"-" else magnitude


def integers(values: Sequence[Any], missing: int) -> Ints:
    """Equals `integer` on each value."""
    try:
        return _packed(values, "q").view(np.int64)
    except struct.error:
        return np.array([integer(value, missing) for value in values], np.int64)


def integer(value: object, missing: int) -> int:
    """Read an id or count however it is spelled. One too large for int64 is folded into it."""
    if isinstance(value, str):
        try:
            value = int(_POINT_ZERO.sub("", value), 16 if value.lower().startswith("0x") else 10)
        except ValueError:
            return missing
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int):
        return missing
    return int(value) if -INT64_MAX - 1 <= value <= INT64_MAX else value % INT64_MAX + 1


def row_number(label: object) -> int:
    """Give a number to a device or stream that has only a row's label, such as "stream 7"."""
    if not isinstance(label, str):
        return integer(label, 0)
    if (number := integer(label, NO_TIME)) != NO_TIME:
        return number
    match = _LAST_NUMBER.search(label[-32:])
    return int(match[1]) if match else zlib.crc32(label.encode())
