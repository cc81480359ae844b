"""Which nodes communicate, and the attributes that Chakra's simulators need for them."""

import re
from collections.abc import Iterator, Mapping

from kerneltide.chakra.et_file import NodeType, Value
from kerneltide.chakra.execution_trace import Node, Transfer
from kerneltide.chakra.groups import WORLD, Group, group_number
from kerneltide.chakra.tensors import tensors
from kerneltide.events.members import global_peer
from kerneltide.events.vendors import BACKEND_ANNOTATION, HOST_BACKENDS, Work, collective_kind
from kerneltide.linker.names import Names

#: In the order of Chakra's `comm_type` numbers. Number 8 has no counterpart in PyTorch.
_COLLECTIVES = (
    *("allreduce", "reduce", "allgather", "gather", "scatter", "broadcast", "alltoall"),
    *("reducescatter", None, "barrier"),
)
#: Chakra defines these, but ASTRA-sim stops at them.
NOT_IN_ASTRA_SIM = {_COLLECTIVES.index(kind) for kind in ("reduce", "gather", "scatter", "barrier")}
#: PyTorch's annotation of a send or receive, such as "nccl:send 0->3", ends with the peer.
_PEER = re.compile(r"(?:->|<-)(\d{1,9})$")
_CALLS = re.compile(rf"record_param_comms$|{BACKEND_ANNOTATION.pattern}|_?c10d(_functional)?::")
#: The backend's annotation, the parameter record and the c10d operator, with room to spare.
_CALL_DEPTH = 4
_NAMES = Names((), ())


def describe_transfer(
    node: Node, by_id: Mapping[int, Node], rank: int, groups: Mapping[str, Group]
) -> tuple[NodeType, dict[str, Value]] | None:
    """Return None for a node that computes. A transfer of unknown kind or peer is `COMPUTE`."""
    if not _communicates(node):
        return None
    calls = list(_calls(node, by_id))
    recorded = node.transfer or Transfer()
    names = [recorded.name, *(name for call in calls for name in _names(call)), node.name]
    # NCCL runs sends, receives and all-to-alls with one kernel, whose name thus says nothing.
    kind = next((k for k in map(collective_kind, names) if k not in ("", "sendrecv")), "")
    sizes = (sum(tensor.size_bytes for tensor in tensors(call.inputs)) for call in calls)
    size_bytes = next(filter(None, sizes), recorded.size_bytes)
    attributes: dict[str, Value] = {"comm_size": min(size_bytes, 2**62)}
    said = [recorded.group, node.pg_name, *(call.attribute("pg_name") for call in calls)]
    if group := next((group for group in said if group and isinstance(group, str)), ""):
        attributes["pg_name"] = str(group_number(group))
    if recorded.group_size:
        attributes["pg_size"] = recorded.group_size
    if kind in _COLLECTIVES:
        return NodeType.COLLECTIVE, {"comm_type": _COLLECTIVES.index(kind), **attributes}
    peers = [recorded.peer, *(int(found[1]) for found in map(_PEER.search, names) if found)]
    members = groups[group].ranks if group in groups else []
    peer = global_peer(rank, members, next((peer for peer in peers if peer >= 0), -1))
    if kind not in ("send", "recv") or peer is None or not 0 <= peer < 2**31:
        return NodeType.COMPUTE, attributes
    ends = (rank, peer) if kind == "send" else (peer, rank)
    for name, end in zip(("comm_src", "comm_dst"), ends, strict=True):
        if 0 <= end < 2**31:
            attributes[name] = end
    # NCCL has no tags. It pairs sends and receives in order, within each group.
    attributes["comm_tag"] = group_number(group or WORLD)
    return NodeType.SEND if kind == "send" else NodeType.RECEIVE, attributes


def _communicates(node: Node) -> bool:
    if not node.on_gpu:
        return node.name.startswith(HOST_BACKENDS)
    return node.transfer is not None or (node.link is None and _NAMES.work(node.name) == Work.COMM)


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
