"""Reads an operator's input types, scalars and strides, and lets only allow-listed ones leave.

Flags and lists of sizes describe the work. A single number may be data, as in `x.fill_(7)` or
`ids == 7`, so it is kept only for operators whose numbers are dimensions, counts or rates.
"""

import re
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array
from kerneltide.events.arguments import Arguments, Value
from kerneltide.events.raw import CpuEvents
from kerneltide.readers import limits
from kerneltide.readers.columns import Columns
from kerneltide.readers.formats.kineto_events import Args
from kerneltide.readers.json.repair import UNDECODABLE


class Kept(IntEnum):
    """How much of an operator's arguments leaves the reader. Each includes those before it."""

    NOTHING = 0
    FLAGS_AND_SIZES = 1
    INTEGERS = 2
    NUMBERS = 3


#: These move no data, and are two thirds of the operators in the corpus.
_VIEWS = frozenset(
    "alias as_strided as_strided_ chunk detach detach_ empty empty_like empty_strided expand "  # noqa: SIM905
    "expand_as flatten is_nonzero is_pinned item lift_fresh narrow new_empty new_empty_strided "
    "permute record_stream reshape _reshape_alias resize_ resolve_conj resolve_neg result_type "
    "select set_ slice split split_with_sizes squeeze squeeze_ t transpose transpose_ unbind "
    "unflatten _unsafe_view unsqueeze unsqueeze_ view view_as".split()
)
_WITH_NUMBERS = re.compile(
    r".*(?:conv|pool|attention|norm|softmax|embedding|dropout|upsample|fft|loss|lstm|gru|rnn).*"
    r"|.*mm|addmv|_addmm_activation|to|_to_copy|cat|stack|sum|mean|prod|a?max|a?min|argm(?:ax|in)"
    r"|var(?:_mean)?|std(?:_mean)?|any|all|(?:arg)?sort|topk|cum(?:sum|prod)|gather|index_select"
    r"|tri[lu]_?|glu|one_hot"
)
_TYPE = re.compile(
    r"(?:c10::\w{1,32}(?:<[\w:]{1,16}>)?|(?:(?:un)?signed |long |short ){0,3}(?:int|char|long)"
    r"|float|double|bool|Scalar|(?:Scalar|Tensor|Generic)List)",
    re.ASCII,
)
_INTEGER = re.compile(r"-?\d{1,18}", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,18}\.?\d{0,24}(?:e[-+]?\d{1,2})?", re.ASCII)
_FLAGS = {"True": True, "False": False}


def kept_of(name: str) -> Kept:
    namespace, _, operator = name.partition("::")
    if namespace != "aten":
        return Kept.INTEGERS
    if operator in _VIEWS:
        return Kept.NOTHING
    return Kept.NUMBERS if _WITH_NUMBERS.fullmatch(operator[:128]) else Kept.FLAGS_AND_SIZES


class ArgumentsColumn:
    """Decodes each distinct set of arguments once."""

    def __init__(self, cpu: Columns[CpuEvents]) -> None:
        strings = cpu.strings
        self._kept = Memo(lambda name: int(kept_of(strings[name])))
        self._texts = cpu.texts(_text)

    def of(self, args: list[Args], names: Array, is_operator: Array) -> Array:
        kept = self._kept.column(names.tolist()) * is_operator
        rows = kept.nonzero()[0]
        column = np.zeros(len(args), np.int32)
        if len(rows):
            fields = [
                field
                for a in map(args.__getitem__, rows.tolist())
                for field in (a.input_types, a.values, a.strides, a.flop, a.gigabytes)
            ]
            # Sound JSON holds no zero byte. This copies the pieces far faster than `bytes` does.
            texts = iter(b"\0".join(fields).split(b"\0"))
            column[rows] = self._texts.column(zip(kept[rows].tolist(), *[texts] * 5, strict=True))
        return column


def _text(key: tuple[int, bytes, bytes, bytes, bytes, bytes]) -> str:
    kept, types, values, strides, flop, gigabytes = key
    return Arguments(
        types=_unless_blank([t if _is(_TYPE, t) else "" for t in _inputs(types)], ""),
        values=_unless_blank([_value(text, kept) for text in _inputs(values)], None),
        strides=_unless_blank([_strides(sizes) for sizes in _inputs(strides)], ()),
        flop=_count(flop, 1),
        size_bytes=_count(gigabytes, 1e9),
    ).to_text()


def _decoded(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text) if 0 < len(text) <= limits.MAX_ARGUMENT_BYTES else None
    except (*UNDECODABLE, RecursionError):
        return None


def _inputs(text: bytes) -> list[Any]:
    inputs = _decoded(text)
    return inputs if isinstance(inputs, list) and len(inputs) <= limits.MAX_INPUTS else []


def _unless_blank(inputs: list[Any], blank: object) -> tuple[Any, ...]:
    return tuple(inputs) if inputs.count(blank) < len(inputs) else ()


def _is(pattern: re.Pattern[str], text: object) -> bool:
    return isinstance(text, str) and pattern.fullmatch(text) is not None


def _value(text: object, kept: int) -> Value:
    if not text or not isinstance(text, str):
        return None
    if text in _FLAGS:
        return _FLAGS[text]
    if text[0] == "[" and text[-1] == "]":
        items = text[1:-1].replace(",", " ").split()
        if len(items) > limits.MAX_DIMENSIONS:
            return None
        if all(map(_INTEGER.fullmatch, items)):
            return tuple(map(int, items))
        return tuple(map(_FLAGS.__getitem__, items)) if _FLAGS.keys() >= set(items) else None
    if kept >= Kept.INTEGERS and _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if kept >= Kept.NUMBERS and _NUMBER.fullmatch(text) else None


def _strides(sizes: object) -> tuple[int, ...]:
    if not sizes or not isinstance(sizes, list) or len(sizes) > limits.MAX_DIMENSIONS:
        return ()
    return tuple(sizes) if all(type(n) is int and abs(n) < 2**62 for n in sizes) else ()


def _count(text: bytes, scale: float) -> int:
    number = _decoded(text.strip(b'"'))
    is_sound = isinstance(number, int | float) and 0 < number < 2**62 / scale
    return round(number * scale) if is_sound else 0
