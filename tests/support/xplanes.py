"""Writes small, made-up XPlane files, shaped like those of JAX and TensorFlow on NVIDIA GPUs."""

from itertools import count

from kerneltide.base.protobuf import message_classes

_CLASSES = message_classes(
    "written",
    {
        "Space": [("planes", 1, "*Plane"), ("hostnames", 4, "*string")],
        "Plane": [
            ("name", 2, "string"),
            ("lines", 3, "*Line"),
            ("event_metadata", 4, "*Entry"),
            ("stat_metadata", 5, "*Entry"),
            ("stats", 6, "*Stat"),
        ],
        "Entry": [("key", 1, "int64"), ("value", 2, "Metadata")],
        "Metadata": [("id", 1, "int64"), ("name", 2, "string")],
        "Line": [
            ("id", 1, "int64"),
            ("name", 2, "string"),
            ("timestamp_ns", 3, "int64"),
            ("events", 4, "*Event"),
        ],
        "Event": [
            ("metadata_id", 1, "int64"),
            ("offset_ps", 2, "int64"),
            ("duration_ps", 3, "int64"),
            ("stats", 4, "*Stat"),
        ],
        "Stat": [("metadata_id", 1, "int64"), ("number", 4, "int64"), ("text", 5, "string")],
    },
)


def plane(name, lines=(), origin_ns=1000, **stats):
    """`lines` maps a name to its events, each as (name, start_ns, dur_ns, stats)."""
    made, ids = _CLASSES["written.Plane"](name=name), count(1)

    def numbered(table, text):
        table.add(key=(key := next(ids)), value={"id": key, "name": text})
        return key

    def add_stats(owner, values):
        for key, value in values.items():
            field = "text" if isinstance(value, str) else "number"
            owner.stats.add(metadata_id=numbered(made.stat_metadata, key), **{field: value})

    add_stats(made, stats)
    for title, events in dict(lines).items():
        line = made.lines.add(id=next(ids), name=title, timestamp_ns=origin_ns)
        for text, start_ns, dur_ns, values in events:
            times = {"offset_ps": start_ns * 1000, "duration_ps": dur_ns * 1000}
            event = line.events.add(metadata_id=numbered(made.event_metadata, text), **times)
            add_stats(event, values)
    return made


def space(*planes, host="node-1"):
    return _CLASSES["written.Space"](planes=planes, hostnames=[host]).SerializeToString()
