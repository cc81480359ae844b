"""Reads `.et` files with MLCommons Chakra. Run as a script, in Chakra's own environment."""

import json
import sys


def read_et(chakra_python, *paths):
    """Return {"metadata": attributes, "nodes": [...]} for each file."""
    return json.loads(chakra_python.run(__file__, *paths).stdout)


def check_runnable(nodes):
    """Ids are unique and every dependency comes earlier in the file, so there is no cycle."""
    seen = set()
    for node in nodes:
        assert node["id"] not in seen
        assert seen.issuperset(node["data_deps"] + node["ctrl_deps"]), node
        seen.add(node["id"])


def _attributes(message):
    return {a.name: getattr(a, a.WhichOneof("value")) for a in message.attr}


def _read(path):
    from chakra.schema.protobuf import et_def_pb2 as schema
    from chakra.src.third_party.utils.protolib import decodeMessage, openFileRd

    nodes = []
    with openFileRd(path) as file:
        decodeMessage(file, metadata := schema.GlobalMetadata())
        while decodeMessage(file, node := schema.Node()):
            attributes = _attributes(node)
            if "comm_type" in attributes:
                attributes["comm_type"] = schema.CollectiveCommType.Name(attributes["comm_type"])
            nodes.append(
                {
                    "id": node.id,
                    "name": node.name,
                    "type": schema.NodeType.Name(node.type),
                    "data_deps": list(node.data_deps),
                    "ctrl_deps": list(node.ctrl_deps),
                    "start_us": node.start_time_micros,
                    "dur_us": node.duration_micros,
                    "shapes": node.inputs.shapes,
                    "slots": {
                        a.name: a.WhichOneof("value") for a in node.attr if "comm_" in a.name
                    },
                    **attributes,
                }
            )
    return {"metadata": _attributes(metadata), "nodes": nodes}


if __name__ == "__main__":
    print(json.dumps([_read(path) for path in sys.argv[1:]]))
