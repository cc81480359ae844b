"""Derives, from a message's type, its Avro schema and the conversions to and from a record."""

import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from kerneltide.columns.table import AnyTable, Table
from kerneltide.wire import columns
from kerneltide.wire.errors import WireError

NAMESPACE = "kerneltide"

_PRIMITIVES = {int: "long", float: "double", str: "string", bool: "boolean", bytes: "bytes"}
_Convert = Callable[[Any], Any]


class Shape(NamedTuple):
    """A conversion is None where the value needs none."""

    schema: Any
    to_record: _Convert | None = None
    from_record: _Convert | None = None
    has_tables: bool = False


def shape_of(message: type) -> Shape:
    shape = _shape(message, set())
    return shape._replace(schema={"namespace": NAMESPACE, **shape.schema})


def _shape(kind: Any, defined: set[str]) -> Shape:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in _PRIMITIVES:
        return Shape(_PRIMITIVES[kind])
    if origin is typing.Annotated:
        return _shape(arguments[0], defined)
    if origin is Literal:
        return Shape("string", None, partial(_one_of, arguments))
    if origin in (tuple, list):
        return _sequence(origin, _shape(arguments[0], defined))
    if origin is dict:
        return _mapping(_shape(arguments[1], defined))
    if origin in (types.UnionType, typing.Union):
        return _union(arguments, defined)
    if kind is AnyTable:
        return Shape(_once(columns.SCHEMA, defined), columns.pack, columns.Unopened, True)
    if issubclass(kind, Table):
        unpack = partial(columns.unpack, kind)
        return Shape(_once(columns.SCHEMA, defined), columns.pack, unpack, True)
    return _struct(kind, defined)


def _once(schema: dict[str, Any], defined: set[str]) -> Any:
    """Avro defines a record where it first appears, and names it after that."""
    if schema["name"] in defined:
        return schema["name"]
    defined.add(schema["name"])
    return schema


def _one_of(allowed: tuple[str, ...], value: str) -> str:
    if value not in allowed:
        raise WireError(f"{value[:40]!r} is none of {allowed}")
    return value


def _sequence(origin: type, item: Shape) -> Shape:
    to_record, from_record = item.to_record, item.from_record
    return Shape(
        {"type": "array", "items": item.schema},
        (lambda values: [to_record(v) for v in values]) if to_record else list,
        (lambda values: origin(map(from_record, values))) if from_record else origin,
        item.has_tables,
    )


def _mapping(value: Shape) -> Shape:
    to_record, from_record = value.to_record or _same, value.from_record or _same
    return Shape(
        {"type": "map", "values": value.schema},
        # Sorted, so that equal values are equal bytes.
        lambda mapping: {key: to_record(mapping[key]) for key in sorted(mapping)},
        lambda mapping: {key: from_record(item) for key, item in mapping.items()},
        value.has_tables,
    )


def _union(members: tuple[Any, ...], defined: set[str]) -> Shape:
    """Handle `X | None`, and a choice between kinds of table."""
    kinds = [member for member in members if member is not types.NoneType]
    if len(kinds) == 1:
        schema, to_record, from_record, tables = _shape(kinds[0], defined)
        return Shape(["null", schema], _unless_none(to_record), _unless_none(from_record), tables)
    by_name = {kind.__name__: kind for kind in kinds}
    fields = [
        {"name": "kind", "type": "string"},
        {"name": "table", "type": _once(columns.SCHEMA, defined)},
    ]
    return Shape(
        _once({"type": "record", "name": "NamedTable", "fields": fields}, defined),
        lambda table: {"kind": type(table).__name__, "table": columns.pack(table)},
        lambda record: columns.unpack(
            by_name[_one_of(tuple(by_name), record["kind"])], record["table"], to_send_on=True
        ),
        True,
    )


def _struct(kind: type[msgspec.Struct], defined: set[str]) -> Shape:
    shapes = {field.name: _shape(field.type, defined) for field in msgspec.structs.fields(kind)}
    writers = [(name, shape.to_record) for name, shape in shapes.items() if shape.to_record]
    readers = [(name, shape.from_record) for name, shape in shapes.items() if shape.from_record]

    def to_record(value: msgspec.Struct) -> dict[str, Any]:
        record = msgspec.structs.asdict(value)
        for name, convert in writers:
            record[name] = convert(record[name])
        return record

    def from_record(record: dict[str, Any]) -> msgspec.Struct:
        # A field that the writer lacked takes its default; one that we lack is passed over.
        is_known = record.keys() <= shapes.keys()
        values = record.copy() if is_known else {n: record[n] for n in shapes if n in record}
        for name, convert in readers:
            if name in values:
                values[name] = convert(values[name])
        return kind(**values)

    fields = [{"name": name, "type": shape.schema} for name, shape in shapes.items()]
    schema = {"type": "record", "name": kind.__name__, "fields": fields}
    if any(shape.has_tables for shape in shapes.values()):
        return Shape(_once(schema, defined), to_record, from_record, True)
    return Shape(_once(schema, defined), to_record, partial(msgspec.convert, type=kind))


def _unless_none(convert: _Convert | None) -> _Convert | None:
    return (lambda value: None if value is None else convert(value)) if convert else None


def _same(value: Any) -> Any:
    return value
