"""Frozen tables of NumPy columns that share one dictionary of strings."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import compress
from typing import (
    Annotated,
    Any,
    NamedTuple,
    Protocol,
    Self,
    TypeVar,
    cast,
    dataclass_transform,
    get_type_hints,
)

import msgspec
import numpy as np
from numpy.typing import NDArray

from kerneltide.columns.dictionaries import merged


class Column(NamedTuple):
    """How a column is held. `fill` stands in where a producer has no value."""

    dtype: type[np.generic]
    fill: int = 0
    rising: bool = False
    text: bool = False


Int = Annotated[NDArray[np.int64], Column(np.int64)]
#: Values that mostly grow from row to row; the wire stores their differences.
Rising = Annotated[NDArray[np.int64], Column(np.int64, rising=True)]
#: An identifier, or -1 where there is none.
Id = Annotated[NDArray[np.int64], Column(np.int64, fill=-1)]
#: A row of some table, or -1 where there is none.
Row = Annotated[NDArray[np.int32], Column(np.int32, fill=-1, rising=True)]
Code = Annotated[NDArray[np.uint8], Column(np.uint8)]
Float = Annotated[NDArray[np.float64], Column(np.float64)]
#: An index into the table's `strings`; 0 is the empty string.
Text = Annotated[NDArray[np.int32], Column(np.int32, text=True)]

Array = NDArray[Any]

_Table = TypeVar("_Table", bound="Table")
_SCALARS = (int, float, str, np.generic)


class Packed(msgspec.Struct, frozen=True, gc=False):
    """A column, or a dictionary, with the code and the bytes that it had on the wire."""

    unpacked: object
    code: str
    data: Array


def constant(value: Any, rows: int, dtype: Any) -> Array:
    """Return a read-only column of one value that takes no memory."""
    return np.ndarray((rows,), dtype, _element(value, dtype), 0, (0,))


@lru_cache(256)
def _element(value: Any, dtype: Any) -> bytes:
    return np.array(value, dtype).tobytes()


def is_constant(column: Array) -> bool:
    """Tell whether `constant` made this column, without reading it."""
    return column.strides == (0,) and len(column) > 0


class AnyTable(Protocol):
    """A table in a message whose type does not say which kind. Its reader has to know."""

    def opened_as(self, kind: type[_Table]) -> _Table: ...

    @property
    def nbytes(self) -> int: ...


@dataclass_transform(eq_default=False, kw_only_default=True, frozen_default=True)
class _Declared:
    """Type checkers take a subclass for a dataclass. Real ones are slow to define and to make."""

    #: Spares the wire packing again what is sent on as the very object that it unpacked.
    received: Mapping[str, Packed] | None = None


class Table(_Declared):
    """Columns of equal length, never written to once the table exists.

    `strings` is sorted and starts with "", so equal text has an equal index, and indices
    compare as their text does. A subclass declares its columns with the aliases above.
    """

    strings: tuple[str, ...] = ("",)

    def __init__(self, *, strings: tuple[str, ...] = ("",), **columns: Array) -> None:
        if wrong := columns.keys() ^ self.columns().keys():
            raise TypeError(f"{type(self).__name__}: column {min(wrong)!r} is missing or unknown")
        self.__dict__.update(columns, strings=strings)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a table is frozen; use `replace` to change {name!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.strings}, {self.arrays()})"

    @classmethod
    @cache
    def columns(cls) -> Mapping[str, Column]:
        hints = get_type_hints(cls, include_extras=True)
        del hints["strings"], hints["received"]
        return {name: hint.__metadata__[0] for name, hint in hints.items()}

    @classmethod
    @cache
    def text_columns(cls) -> tuple[str, ...]:
        return tuple(name for name, spec in cls.columns().items() if spec.text)

    @classmethod
    @cache
    def _empty(cls) -> Any:
        return cls.made(("",), {name: constant(0, 0, c.dtype) for name, c in cls.columns().items()})

    @classmethod
    def of(cls, strings: Sequence[str] = ("",), **given: Any) -> Self:
        """Build a table; a column that is left out holds its fill value.

        A text column is a sequence of `str`, or an integer array that indexes `strings`, which
        may be in any order. A scalar stands for a whole column.
        """
        if not given:
            return cls._empty()  # type: ignore[no-any-return]
        specs = cls.columns()
        if unknown := given.keys() - specs.keys():
            raise ValueError(f"{cls.__name__} has no column {min(unknown)!r}")
        lengths = {len(value) for value in given.values() if not isinstance(value, _SCALARS)}
        if len(lengths) > 1:
            raise ValueError(f"columns of {cls.__name__} differ in length: {sorted(lengths)}")
        rows = lengths.pop() if lengths else 0
        spelled = {
            name: value
            for name, value in given.items()
            if specs[name].text and not (isinstance(value, np.ndarray) and value.dtype.kind in "iu")
        }
        words: dict[str, None] = {"": None}
        for value in spelled.values():
            words |= dict.fromkeys([value] if isinstance(value, str) else map(str, value))
        strings, (places, renumber) = merged(list(words), strings)
        index = dict(zip(words, places.tolist(), strict=True))
        built: dict[str, Any] = {}
        for name, spec in specs.items():
            value = given.get(name, spec.fill)
            if name in spelled:
                value = index[value] if isinstance(value, str) else [index[w] for w in value]
            elif spec.text and name in given:
                value = renumbered(value, renumber)
            scalar = isinstance(value, _SCALARS)
            built[name] = (
                constant(value, rows, spec.dtype) if scalar else np.asarray(value, spec.dtype)
            )
        return cls.made(strings, built)

    @classmethod
    def made(
        cls,
        strings: tuple[str, ...],
        columns: Mapping[str, Array],
        received: Mapping[str, Packed] | None = None,
    ) -> Self:
        """Skip the constructor's check, which adds up over thousands of small tables."""
        table = object.__new__(cls)
        table.__dict__.update(columns, strings=strings, received=received)
        return table

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        tables = [table for table in tables if len(table)]
        if len(tables) <= 1:
            return tables[0] if tables else cls.of()
        strings = tables[0].strings
        if any(t.strings is not strings and t.strings != strings for t in tables):
            strings, places = merged(*(t.strings for t in tables))
            tables = [t._respelled(strings, own) for t, own in zip(tables, places, strict=True)]
        joined: dict[str, Any] = {
            name: _joined([getattr(t, name) for t in tables]) for name in cls.columns()
        }
        return cls.made(strings, joined)

    def __len__(self) -> int:
        return len(self.__dict__[next(iter(self.columns()))])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table) or type(other) is not type(self):
            return NotImplemented
        ours, theirs = self.compact(), other.compact()
        return ours.strings == theirs.strings and all(
            np.array_equal(column, getattr(theirs, name), equal_nan=column.dtype.kind == "f")
            for name, column in ours.arrays().items()
        )

    __hash__ = None  # type: ignore[assignment]

    def opened_as(self, kind: type[_Table]) -> _Table:
        return cast(_Table, self)

    def arrays(self) -> dict[str, Any]:
        held = self.__dict__
        return {name: held[name] for name in self.columns()}

    @property
    def nbytes(self) -> int:
        held = sum([c.nbytes for c in self.arrays().values() if not is_constant(c)])
        packed = sum([len(part.data) for part in (self.received or {}).values()])
        return int(held) + packed + sum(map(len, self.strings))

    def take(self, rows: Array | slice) -> Self:
        """Select rows by index, mask or slice. The dictionary is kept whole."""
        if isinstance(rows, slice):
            if rows.indices(len(self)) == (0, len(self), 1):
                return self
            return self.made(self.strings, {name: c[rows] for name, c in self.arrays().items()})
        if rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        taken = {
            name: constant(c[0], len(rows), c.dtype) if is_constant(c) else c.take(rows)
            for name, c in self.arrays().items()
        }
        return self.made(self.strings, taken)

    def replace(self, **changed: Any) -> Self:
        strings = changed.pop("strings", self.strings)
        if unknown := changed.keys() - self.columns().keys():
            raise ValueError(f"{type(self).__name__} has no column {min(unknown)!r}")
        return self.made(strings, self.arrays() | changed)

    def compact(self) -> Self:
        """Drop the strings that no row uses, which gives equal tables equal dictionaries."""
        if len(self.strings) == 1 or "is_compact" in self.__dict__:
            return self
        used = np.zeros(len(self.strings), np.bool_)
        used[0] = True
        for name in self.text_columns():
            column = getattr(self, name)
            # Indices of another type than intp take NumPy several times as long.
            used[column[0] if is_constant(column) else column.astype(np.intp)] = True
        table = self
        if np.count_nonzero(used) < len(used):
            strings = tuple(compress(self.strings, used.tolist()))
            table = self._respelled(strings, used.cumsum(dtype=np.int32) - 1)
        # Most tables are compacted where they are made, and the wire asks again.
        table.__dict__["is_compact"] = True
        return table

    def text(self, column: Array) -> list[str]:
        """Spell out a text column, or a selection of one. For aggregates, not for events."""
        return list(map(self.strings.__getitem__, column.tolist()))

    def _respelled(self, strings: tuple[str, ...], lookup: Array) -> Self:
        changed = {name: renumbered(getattr(self, name), lookup) for name in self.text_columns()}
        return self.made(strings, self.arrays() | changed)


def renumbered(column: Array, lookup: Array) -> Array:
    if is_constant(column):
        return constant(lookup[column[0]], len(column), np.int32)
    return lookup.take(column)


def _joined(pieces: list[Array]) -> Array:
    first = pieces[0]
    if all(is_constant(piece) and piece[0] == first[0] for piece in pieces):
        return constant(first[0], sum(map(len, pieces)), first.dtype)
    return np.concatenate(pieces)
