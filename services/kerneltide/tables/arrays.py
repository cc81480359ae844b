"""Makes Arrow's columns and tables of ours. What we hold as "" or -1 is null there."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kerneltide.columns.table import Array
from kerneltide.events.capture import CaptureInfo
from kerneltide.tables.schema import schema_of

#: pyarrow has no type annotations.
Arrow = Any


def words(strings: Sequence[str], codes: Array) -> Arrow:
    """The dictionary holds only the words that occur, each once."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(strings))).tolist()
    places, distinct = np.zeros(len(strings), np.int32), {"": -1}
    places[used] = [distinct.setdefault(strings[code], len(distinct) - 1) for code in used]
    indices = places.take(codes)
    spelled = pa.array(list(map(_valid, distinct))[1:], pa.string())
    return pa.DictionaryArray.from_arrays(numbers(indices.clip(0), indices >= 0), spelled)


def numbers(values: Array, known: Array | None = None) -> Arrow:
    mask = None if known is None or known.all() else ~known
    return pa.array(np.ascontiguousarray(values), mask=mask)


def ids(values: Array) -> Arrow:
    return numbers(values, values >= 0)


def table_of(name: str, info: CaptureInfo, columns: Mapping[str, Arrow]) -> Arrow:
    """Put the capture's own columns before `columns`, which are arrays or lists."""
    schema = schema_of(name, partitioned=True)
    same = np.zeros(len(next(iter(columns.values()))), np.int64)
    source = {
        "capture_id": words([info.id], same),
        "host": words([info.source.host], same),
        "rank": ids(same + info.source.rank),
    }
    return pa.table({**source, **columns}, schema)


def table_of_rows(name: str, info: CaptureInfo, rows: Sequence[Mapping[str, object]]) -> Arrow:
    """For the few rows of totals. A key that a row lacks is null."""
    own = schema_of(name, partitioned=True).names[3:]
    return table_of(name, info, {key: [_cell(row.get(key)) for row in rows] for key in own})


def _cell(value: object) -> object:
    return _valid(value) or None if isinstance(value, str) else value


def _valid(text: str) -> str:
    """A name that comes from a file's path may not be UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
