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


def check_for_astra_sim(nodes, rank):
    """Check what ASTRA-sim stops at, and return the members of each group as it reads them."""
    listing = [node for node in nodes if node["type"] == "METADATA_NODE"]
    listed = [group for node in listing for group in json.loads(node["values"][2:-2])]
    groups = {str(int(group["pg_name"])): group["ranks"] for group in listed}
    assert not any(node["data_deps"] + node["ctrl_deps"] for node in listing)
    for node in (node for node in nodes if node["type"].startswith("COMM_")):
        assert not node["is_cpu_op"]
        if "pg_name" in node:
            assert int(node["pg_name"]) < 2**31 - 1
            assert rank in (groups[node["pg_name"]] or [rank])
        if node["type"] != "COMM_COLL_NODE":
            assert node["comm_src" if "SEND" in node["type"] else "comm_dst"] == rank
            assert node["comm_src"] != node["comm_dst"]
            assert node["slots"]["comm_tag"] == "int32_val"
    return groups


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
                    "values": node.inputs.values,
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
