"""The two ways in which windows add up: tables by their keys, and structs field by field."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Array, Table

_Row = TypeVar("_Row", bound=msgspec.Struct)
_Value = TypeVar("_Value")


def totals(tables: Sequence[Table], row: type[_Row], *, by: Sequence[str]) -> list[_Row]:
    """Make one `row` for each value of the columns `by`, and sum its other fields' columns.

    Those hold integers. The rows are ordered by the first sum, largest first, and then by key.
    """
    if not any(map(len, tables)):
        return []
    table = type(tables[0]).concat(tables)
    groups = Groups(*(getattr(table, key) for key in by))
    sums = {n: groups.sum(getattr(table, n)) for n in row.__struct_fields__ if n not in by}
    order = np.argsort(-next(iter(sums.values())), kind="stable")
    ordered = {name: column[order] for name, column in sums.items()}
    return typed_rows(table.take(groups.first[order]), row, **ordered)


def typed_rows(table: Table, row: type[_Row], **computed: Array) -> list[_Row]:
    """Fill each field of `row` from the column of its name, in `computed` or else in `table`."""
    given = table.arrays() | computed
    names = [name for name in row.__struct_fields__ if name in given]
    columns = [
        table.text(given[name]) if name in table.text_columns() else given[name].tolist()
        for name in names
    ]
    return [row(**dict(zip(names, values, strict=True))) for values in zip(*columns, strict=True)]


def added(first: _Value, *others: _Value) -> _Value:
    """Add numbers, or dicts and structs of them. Keys that `first` lacks come last, sorted."""
    values: tuple[Any, ...] = first, *others
    total: Any
    if isinstance(first, msgspec.Struct):
        fields = (added(*same) for same in zip(*map(msgspec.structs.astuple, values), strict=True))
        total = type(first)(**dict(zip(first.__struct_fields__, fields, strict=True)))
    elif isinstance(first, dict):
        keys = [*first, *sorted(set().union(*values) - first.keys())]
        total = {key: sum([value.get(key, 0) for value in values]) for key in keys}
    else:
        total = sum(values)
    return total  # type: ignore[no-any-return]
