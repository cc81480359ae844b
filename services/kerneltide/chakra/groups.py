"""Process groups, and the metadata node from which ASTRA-sim learns their members."""

import zlib
from collections.abc import Mapping

import msgspec

from kerneltide.chakra.execution_trace import ExecutionTrace

#: The name of the group of all ranks, whose members need not be listed.
WORLD = "0"
#: ASTRA-sim reads a group's name as a 32-bit number. PyTorch's own numbers stay far below this.
_FIRST_HASHED = 2**30


class Group(msgspec.Struct):
    """An entry of PyTorch's metadata node. An empty `ranks` stands for all."""

    pg_name: str
    ranks: list[int] = []
    pg_desc: str = ""
    backend_config: str = ""
    group_size: int = 0


def known_groups(trace: ExecutionTrace) -> dict[str, Group]:
    """By name: the groups that the host trace lists, and those that the device trace does."""
    found = trace.kerneltide.groups if trace.kerneltide else {}
    groups = {name: Group(name, ranks, group_size=len(ranks)) for name, ranks in found.items()}
    for text in (text for node in trace.nodes if node.lists_groups for text in node.inputs.values):
        try:
            listed = msgspec.json.decode(str(text), type=list[Group])
        except (msgspec.DecodeError, RecursionError):
            continue
        groups |= {group.pg_name: group for group in listed}
    return groups


def group_number(name: str) -> int:
    """PyTorch names some groups by a hash. Each rank turns that into the same number."""
    if name.isascii() and name.isdecimal() and len(name) < 10:
        return int(name)
    return _FIRST_HASHED + zlib.crc32(name.encode(errors="replace")) % (_FIRST_HASHED - 1)


def metadata_inputs(groups: Mapping[str, Group]) -> tuple[str, str, str]:
    """Values, shapes and types. ASTRA-sim cuts the JSON out of the values by position."""
    numbered = [msgspec.structs.replace(g, pg_name=str(group_number(n))) for n, g in groups.items()]
    text = msgspec.json.encode(numbered).decode().replace("'", r"\u0027")
    return f"['{text}']", "[[]]", "['String']"
