"""pprof's format: one protobuf message, `perftools.profiles.Profile`."""

from typing import IO, NamedTuple

import numpy as np

from kerneltide.base.plain import printable
from kerneltide.base.protobuf import message_classes
from kerneltide.columns.scans import groups
from kerneltide.columns.table import Array
from kerneltide.measure.stacks.frames import KERNEL, frame_of
from kerneltide.measure.stacks.tree import StackTree

#: The fields that kerneltide writes. Names, files and units are positions in `string_table`.
_MESSAGES = {
    "ValueType": [("type", 1, "int64"), ("unit", 2, "int64")],
    "Sample": [("location_id", 1, "*uint64"), ("value", 2, "*int64")],
    "Line": [("function_id", 1, "uint64"), ("line", 2, "int64")],
    "Location": [("id", 1, "uint64"), ("line", 4, "*Line")],
    "Function": [
        ("id", 1, "uint64"),
        ("name", 2, "int64"),
        ("filename", 4, "int64"),
        ("start_line", 5, "int64"),
    ],
    "Profile": [
        ("sample_type", 1, "*ValueType"),
        ("sample", 2, "*Sample"),
        ("location", 4, "*Location"),
        ("function", 5, "*Function"),
        ("string_table", 6, "*string"),
        ("comment", 13, "*int64"),
        ("default_sample_type", 14, "int64"),
    ],
}


class SampleType(NamedTuple):
    name: str
    unit: str
    #: Each node's own.
    values: Array


def write_pprof(out: IO[bytes], tree: StackTree, types: list[SampleType], comment: str) -> None:
    """Viewers show the first of `types` unless they are asked for another."""
    profile, strings = message_classes("pprof", _MESSAGES)["pprof.Profile"](), {"": 0}

    def code(text: str) -> int:
        whole = printable(text).encode(errors="backslashreplace").decode()
        return strings.setdefault(whole, len(strings))

    for each in types:
        profile.sample_type.add(type=code(each.name), unit=code(each.unit))
    profile.default_sample_type = code(types[0].name)
    profile.comment.extend([code(comment)] if comment else [])
    used, place = groups(tree.frame.astype(np.int64) * (KERNEL + 1) + tree.kind)
    for number, both in enumerate(used.tolist(), 1):
        text = tree.strings[both // (KERNEL + 1)]
        frame = frame_of(both % (KERNEL + 1), text)
        # pprof adds up by name alone, so "forward" needs its file and line.
        name, file = code(frame.shown if frame.file else text), code(frame.file)
        profile.function.add(id=number, name=name, filename=file, start_line=frame.line)
        profile.location.add(id=number).line.add(function_id=number, line=frame.line)
    values = np.stack([each.values for each in types], axis=1)
    for node in np.flatnonzero(values.any(axis=1)).tolist():
        locations = place[tree.rows_to(node)[::-1]] + 1
        profile.sample.add(location_id=locations.tolist(), value=values[node].tolist())
    profile.string_table.extend(strings)
    out.write(profile.SerializeToString())
