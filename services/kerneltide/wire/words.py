"""A table's dictionary as bytes: each word's length in four bytes, then all words in UTF-8."""

import operator

import numpy as np

from kerneltide.events.table import Array
from kerneltide.wire.errors import WireError


def pack_words(strings: tuple[str, ...]) -> Array:
    """The empty string, with which every dictionary starts, is left out."""
    words = strings[1:]
    text = "".join(words)
    lengths = map(len, words if text.isascii() else map(str.encode, words))
    return np.frombuffer(
        np.fromiter(lengths, "<u4", len(words)).tobytes() + text.encode(), np.uint8
    )


def unpack_words(data: Array, count: int) -> tuple[str, ...]:
    if len(data) < 4 * count:
        raise WireError("the dictionary is cut short")
    ends = np.add.accumulate(data[: 4 * count].view("<u4").astype(np.int64))
    text = data[4 * count :]
    if len(text) != (ends.item(-1) if count else 0):
        raise WireError("the dictionary's lengths do not add up")
    try:
        strings = _cut(text, ends)
    except UnicodeDecodeError:
        raise WireError("the dictionary is not UTF-8") from None
    if not all(map(operator.lt, strings, strings[1:])):
        raise WireError("the dictionary is not sorted")
    return tuple(strings)


def _cut(text: Array, ends: Array) -> list[str]:
    """The empty string, then the words that end at `ends`."""
    # Many short words are split faster at a separator than they are sliced one by one.
    if len(ends) >= 64 and len(text) <= 48 * len(ends) and np.count_nonzero(text) == len(text):
        is_text = np.ones(len(text) + len(ends), np.bool_)
        is_text[0] = is_text[ends[:-1] + np.arange(1, len(ends))] = False
        separated = np.zeros(len(is_text), np.uint8)
        separated[is_text] = text
        return str(separated.data, "utf-8").split("\0")
    whole, stops = str(text.data, "utf-8"), [0, *ends.tolist()]
    bounds = zip([0, *stops], stops, strict=False)
    if whole.isascii():
        return [whole[start:stop] for start, stop in bounds]
    return [str(text.data[start:stop], "utf-8") for start, stop in bounds]
