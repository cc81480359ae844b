"""A table's dictionary as bytes: each word's length in four bytes, then all words in UTF-8."""

import operator

import numpy as np

from kerneltide.columns.dictionaries import remembering
from kerneltide.columns.table import Array
from kerneltide.wire.errors import WireError

_LONG_WORD_BYTES = 48


@remembering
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
    # Short words hold threads and step numbers, so their dictionaries do not come again.
    unpack = _unpack_long_words if len(data) > _LONG_WORD_BYTES * count else _unpack
    return unpack(data[: 4 * count].tobytes(), data[4 * count :].tobytes())


def _unpack(lengths: bytes, text: bytes) -> tuple[str, ...]:
    ends = np.add.accumulate(np.frombuffer(lengths, "<u4").astype(np.int64))
    if len(text) != (ends.item(-1) if lengths else 0):
        raise WireError("the dictionary's lengths do not add up")
    try:
        strings = _cut(text, ends)
    except UnicodeDecodeError:
        raise WireError("the dictionary is not UTF-8") from None
    if not all(map(operator.lt, strings, strings[1:])):
        raise WireError("the dictionary is not sorted")
    return tuple(strings)


_unpack_long_words = remembering(_unpack)


def _cut(text: bytes, ends: Array) -> list[str]:
    """The empty string, then the words that end at `ends`."""
    # Many short words are split faster at a separator than they are sliced one by one.
    if len(ends) < 64 or len(text) > _LONG_WORD_BYTES * len(ends) or b"\0" in text:
        stops = ends.tolist()
        return ["", *[text[a:b].decode() for a, b in zip([0, *stops], stops, strict=False)]]
    is_text = np.ones(len(text) + len(ends), np.bool_)
    is_text[0] = is_text[ends[:-1] + np.arange(1, len(ends))] = False
    separated = np.zeros(len(is_text), np.uint8)
    separated[is_text] = np.frombuffer(text, np.uint8)
    return separated.tobytes().decode().split("\0")
