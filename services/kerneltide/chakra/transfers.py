"""Which nodes communicate, and the attributes that Chakra's simulators need for them."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from kerneltide.chakra.et_file import NodeType, Value
from kerneltide.chakra.execution_trace import Node, Transfer
from kerneltide.chakra.tensors import tensors
from kerneltide.events.vendors import BACKEND_ANNOTATION, HOST_BACKENDS, VendorTable, Work

#: Chakra's `comm_type` numbers. Where one name contains another, the longer comes first.
_COLLECTIVES = {
    "allreduce": 0,
    "crossdevicereduce": 0,
    "reducescatter": 7,
    "allgather": 2,
    "alltoall": 6,
    "broadcast": 5,
    "barrier": 9,
    "reduce": 1,
    "gather": 3,
    "scatter": 4,
}
_CALLS = re.compile(rf"record_param_comms$|{BACKEND_ANNOTATION.pattern}|_?c10d(_functional)?::")
#: The backend's annotation, the parameter record and the c10d operator, with room to spare.
_CALL_DEPTH = 4
_VENDORS = VendorTable()


def describe_transfer(
    node: Node, by_id: Mapping[int, Node], rank: int
) -> tuple[NodeType, dict[str, Value]] | None:
    """Return None for a node that computes. A transfer of unknown kind is of type `COMPUTE`."""
    if not _communicates(node):
        return None
    calls = list(_calls(node, by_id))
    recorded = node.transfer or Transfer()
    names = [recorded.name, *(name for call in calls for name in _names(call)), node.name]
    kind = next(filter(None, map(_kind, names)), "")
    sizes = (sum(tensor.size_bytes for tensor in tensors(call.inputs)) for call in calls)
    size_bytes = next(filter(None, sizes), recorded.size_bytes)
    attributes: dict[str, Value] = {"comm_size": min(size_bytes, 2**62)}
    groups = [recorded.group, node.pg_name, *(call.attribute("pg_name") for call in calls)]
    if group := next((group for group in groups if group and isinstance(group, str)), ""):
        attributes["pg_name"] = group
    if recorded.group_size:
        attributes["pg_size"] = recorded.group_size
    if kind in _COLLECTIVES:
        return NodeType.COLLECTIVE, {"comm_type": _COLLECTIVES[kind], **attributes}
    if not kind:
        return NodeType.COMPUTE, attributes
    ends = (rank, recorded.peer) if kind == "send" else (recorded.peer, rank)
    for name, end in zip(("comm_src", "comm_dst"), ends, strict=True):
        if 0 <= end < 2**31:
            attributes[name] = end
    return NodeType.SEND if kind == "send" else NodeType.RECEIVE, attributes


def _communicates(node: Node) -> bool:
    if not node.on_gpu:
        return node.name.startswith(HOST_BACKENDS)
    return node.transfer is not None or (node.link is None and _is_comm_kernel(node.name))


@lru_cache(maxsize=4096)
def _is_comm_kernel(name: str) -> bool:
    return _VENDORS.work(name) == Work.COMM


def _calls(node: Node, by_id: Mapping[int, Node]) -> Iterator[Node]:
    """Yield the communication calls around a node, innermost first."""
    call = by_id.get(node.ctrl_deps) if node.on_gpu else node
    for _ in range(_CALL_DEPTH):
        if call is None:
            return
        if _CALLS.match(call.name):
            yield call
        call = by_id.get(call.ctrl_deps)


def _names(call: Node) -> list[str]:
    if call.name != "record_param_comms":
        return [call.name]
    # Before the attribute existed, the collective's name was the record's only plain string.
    said = [call.attribute("collective_name"), *call.inputs.values]
    return [name for name in said if isinstance(name, str)]


def _kind(name: str) -> str:
    # NCCL runs sends, receives and all-to-alls with one kernel, whose name thus says nothing.
    letters = re.sub("[^a-z]", "", name.lower()).replace("sendrecv", "")
    return next((kind for kind in (*_COLLECTIVES, "send", "recv") if kind in letters), "")
