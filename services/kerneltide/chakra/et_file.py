"""Chakra's `.et` format: length-prefixed protobuf messages, the metadata and then the nodes."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import IO, Any

from google.protobuf import proto

from kerneltide.base.protobuf import message_classes

VERSION = "0.0.4"

Value = bool | int | float | str


class NodeType(IntEnum):
    METADATA = 1
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


@dataclass(slots=True)
class EtNode:
    id: int
    name: str
    type: NodeType = NodeType.COMPUTE
    #: The enclosing operator. Simulators schedule by `data_deps` alone.
    ctrl_deps: list[int] = field(default_factory=list)
    data_deps: list[int] = field(default_factory=list)
    start_us: int = 0
    dur_us: int = 0
    #: Values, shapes and types, as text.
    inputs: tuple[str, str, str] | None = None
    outputs: tuple[str, str, str] | None = None
    attributes: dict[str, Value] = field(default_factory=dict)


#: The fields that kerneltide writes.
_MESSAGES = {
    "Attribute": [
        ("name", 1, "string"),
        ("double_val", 3, "double"),
        ("int32_val", 7, "int32"),
        ("int64_val", 9, "int64"),
        ("uint64_val", 13, "uint64"),
        ("bool_val", 27, "bool"),
        ("string_val", 29, "string"),
    ],
    "Metadata": [("version", 1, "string"), ("attr", 2, "*Attribute")],
    "Arguments": [("values", 1, "string"), ("shapes", 2, "string"), ("types", 3, "string")],
    "Node": [
        ("id", 1, "uint64"),
        ("name", 2, "string"),
        ("type", 3, "int32"),
        ("ctrl_deps", 4, "*uint64"),
        ("data_deps", 5, "*uint64"),
        ("start_time_micros", 6, "uint64"),
        ("duration_micros", 7, "uint64"),
        ("inputs", 8, "Arguments"),
        ("outputs", 9, "Arguments"),
        ("attr", 10, "*Attribute"),
    ],
}
_SLOT_BY_TYPE = {bool: "bool_val", int: "int64_val", float: "double_val", str: "string_val"}
#: Chakra's readers take these attributes from a slot other than the usual one for their type.
_SLOT_BY_NAME = {
    **dict.fromkeys(("comm_src", "comm_dst", "comm_tag"), "int32_val"),
    **dict.fromkeys(("pid", "start_ts", "finish_ts"), "uint64_val"),
}


def write_et(out: IO[bytes], metadata: Mapping[str, Value], nodes: Iterable[EtNode]) -> None:
    header = _classes()["et.Metadata"](version=VERSION)
    _add_attributes(header, metadata)
    out.write(_prefixed(header))
    for node in nodes:
        out.write(_prefixed(_node_message(node)))


def _node_message(node: EtNode) -> Any:
    message = _classes()["et.Node"](
        id=node.id,
        name=node.name,
        type=node.type.value,
        ctrl_deps=node.ctrl_deps,
        data_deps=node.data_deps,
        start_time_micros=node.start_us,
        duration_micros=node.dur_us,
    )
    for side, texts in ((message.inputs, node.inputs), (message.outputs, node.outputs)):
        side.values, side.shapes, side.types = texts or ("[]", "[]", "[]")
    _add_attributes(message, node.attributes)
    return message


def _add_attributes(message: Any, attributes: Mapping[str, Value]) -> None:
    for name, value in attributes.items():
        slot = _SLOT_BY_NAME.get(name) or _SLOT_BY_TYPE[type(value)]
        message.attr.add(**{"name": name, slot: value})


def _prefixed(message: Any) -> bytes:
    buffer = io.BytesIO()
    proto.serialize_length_prefixed(message, buffer)
    return buffer.getvalue()


@cache
def _classes() -> Any:
    return message_classes("et", _MESSAGES)
