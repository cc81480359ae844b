"""Protobuf message classes from a table of their fields, with no generated code."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

#: A field's name, number and type. A "*" before the type marks a repeated one.
Field = tuple[str, int, str]


def message_classes(package: str, messages: Mapping[str, Sequence[Field]]) -> Any:
    """Return the classes by "package.Name"."""
    # In proto2 a field that is set to 0 or false is still written, as a member of a oneof must be.
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax="proto2"
    )
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, number, spelled in fields:
            kind = spelled.lstrip("*")
            label = "LABEL_OPTIONAL" if kind == spelled else "LABEL_REPEATED"
            added = message.field.add(name=name, number=number, label=label)
            if kind in messages:
                added.type, added.type_name = added.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                added.type = getattr(added, f"TYPE_{kind.upper()}")
                if kind not in (spelled, "string", "bytes"):
                    added.options.packed = True
    return message_factory.GetMessages([file])
