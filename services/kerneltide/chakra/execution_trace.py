"""PyTorch execution traces, as recorded or as linked by kerneltide or by Chakra's linker."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.readers import limits
from kerneltide.readers.content import as_utf8, unpacked
from kerneltide.readers.files import naming_errors
from kerneltide.readers.reading import Tally

#: The first schema with the layout that `Node` has. Older traces are brought up to it.
NESTED_SCHEMA = "1.0.2-chakra.0.0.4"
LINKED_VERSION = 1
#: Leaves ids for the nodes that linking adds.
_LAST_HOST_ID = 2**61

_ROOT = re.compile(r"\[pytorch\|profiler\|execution_(trace|graph)\|(process|thread)\]")
# PyTorch prints a non-finite argument, such as a mask's fill value, as C++ does: not as JSON.
_STRING_OR_NON_FINITE = re.compile(
    rb'("(?:[^"\\]|\\.)*+"?)|(-?\b(?:inf(?:inity)?|nan)\b)', re.IGNORECASE | re.DOTALL
)

# The bounds keep every sum of two values inside the 64-bit fields of a Chakra file.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Signed = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Micros = Annotated[float, msgspec.Meta(ge=-4e15, le=4e15)]


class Arguments(msgspec.Struct):
    """An operator's inputs or outputs. A tensor is [id, storage, offset, count, width, device]."""

    values: list[Any] = []
    shapes: list[Any] = []
    types: list[Any] = []
    strides: list[Any] | msgspec.UnsetType = msgspec.UNSET


class Attribute(msgspec.Struct):
    name: str
    type: str = ""
    value: Any = None


class Transfer(msgspec.Struct, omit_defaults=True):
    """What the device trace says about a collective, a send or a receive."""

    name: str = ""
    group: str = ""
    group_size: Count = 0
    #: As PyTorch records it: a position among the group's members.
    peer: Signed = -1
    size_bytes: Count = 0


class Node(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    """An operator or, in a linked trace, a GPU event."""

    id: Count
    name: str
    #: The parent. A root is its own.
    ctrl_deps: Count
    inputs: Arguments
    outputs: Arguments
    attrs: list[Attribute]
    # Both linkers add these.
    ts: Micros | None = None
    inclusive_dur: Micros | None = None
    exclusive_dur: Micros | None = None
    #: Set on GPU events only.
    cat: str | None = None
    ph: str | None = None
    stream: Signed | None = None
    pg_name: str | None = None
    sync_dep: list[Count] | None = None
    inter_thread_dep: Count | None = None
    # Only kerneltide adds these.
    link: str | None = None
    start_ns: Signed | None = None
    dur_ns: Count | None = None
    #: The device trace's name for the thread that ran the operator or launched the GPU event.
    thread: str | None = None
    device: Signed | None = None
    launch_ns: Signed | None = None
    #: GPU events of other streams that this one waited for.
    stream_deps: list[Count] | None = None
    transfer: Transfer | None = None
    #: A GPU event that started late for a cause which the trace does not hold.
    anchored: bool | None = None

    @property
    def on_gpu(self) -> bool:
        return self.cat is not None

    @property
    def is_root(self) -> bool:
        """Whether this stands for the process or a thread, and not for anything that ran."""
        return _ROOT.fullmatch(self.name) is not None

    @property
    def lists_groups(self) -> bool:
        """Whether this only holds the members of the job's process groups."""
        return "process_group:init" in self.name

    def attribute(self, name: str) -> Any:
        return next((attr.value for attr in self.attrs if attr.name == name), None)

    def number(self, name: str, default: int = 0) -> int:
        value = self.attribute(name)
        if type(value) is int:
            return value
        try:
            return msgspec.convert(value, int, strict=False)
        except msgspec.ValidationError:
            return default


class Wait(msgspec.Struct, omit_defaults=True):
    """`thread` was blocked over [from_ns, to_ns), until a GPU event or another thread was done."""

    thread: str
    from_ns: Signed
    to_ns: Signed
    gpu_node: Count | None = None
    other_thread: str | None = None
    other_ns: Signed = 0


class Linking(msgspec.Struct):
    """The part of a linked trace's header that only kerneltide writes."""

    version: int
    rank: Signed = -1
    #: Nodes, counted by their `link`.
    links: dict[str, int] = {}
    #: The tensors are of one step, and the times of another with the same operators.
    other_step: bool = False
    simulated: bool = False
    waits: list[Wait] = []
    #: The global ranks of each process group whose members the device trace shows.
    groups: dict[str, list[Count]] = {}


class ExecutionTrace(msgspec.Struct, kw_only=True):
    schema: str = NESTED_SCHEMA
    pid: Count = 0
    #: When recording began, in the host's unstated time zone.
    time: str = ""
    #: Milliseconds on the host's monotonic clock.
    start_ts: Count = 0
    finish_ts: Count = 0
    kerneltide: Linking | None = None
    #: In order of id.
    nodes: list[Node]

    @property
    def is_linked(self) -> bool:
        return self.kerneltide is not None or any(node.ts is not None for node in self.nodes)


#: The attributes that every node has, with their types and neutral values.
_STANDARD: dict[str, tuple[str, int | str]] = {
    "rf_id": ("uint64", 0),
    "fw_parent": ("uint64", 0),
    "seq_id": ("int64", -1),
    "scope": ("uint64", 0),
    "tid": ("uint64", 0),
    "fw_tid": ("uint64", 0),
    "op_schema": ("string", ""),
}


def standard_attributes(**values: Any) -> list[Attribute]:
    return [Attribute(name, kind, values.get(name, v)) for name, (kind, v) in _STANDARD.items()]


class _Outline(msgspec.Struct):
    schema: str = ""
    nodes: list[msgspec.Raw] | None = None
    traceEvents: msgspec.Raw = msgspec.Raw()


def read_execution_trace(path: Path) -> ExecutionTrace:
    """Read a whole trace. Parents follow their children in the file, so part of one is no use."""
    tally = Tally()
    with naming_errors(path), path.open("rb") as file:
        limits.check_file_bytes(path.stat().st_size)
        data = b"".join(as_utf8(unpacked(file, tally)))
    if tally.counts:
        raise InputError(f"{path}: the gzip stream is truncated or corrupt")
    return parse_execution_trace(data, str(path))


def parse_execution_trace(data: bytes, label: str) -> ExecutionTrace:
    """Parse the text of a trace; `label` names it in errors."""
    if not data or data.isspace():
        raise InputError(f"{label}: the file is empty")
    try:
        try:
            trace = _decoded(data, label)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            trace = _decoded(_repaired(data), label)
    except msgspec.ValidationError as error:
        raise InputError(f"{label}: not a PyTorch execution trace: {error}") from None
    except msgspec.DecodeError as error:
        hint = ""
        if "truncated" in str(error):
            hint = "; PyTorch completes an execution trace only in unregister_callback()"
        raise InputError(f"{label}: not valid JSON: {error}{hint}") from None
    except RecursionError:
        raise InputError(f"{label}: {limits.too_deep()}") from None
    trace.nodes.sort(key=lambda node: node.id)
    _check(trace, label)
    return trace


def _repaired(data: bytes) -> bytes:
    text = data.decode(errors="replace").encode()
    return _STRING_OR_NON_FINITE.sub(lambda m: m[1] or b'"%s"' % m[2].lower(), text)


def _decoded(data: bytes, label: str) -> ExecutionTrace:
    outline = msgspec.json.decode(data, type=_Outline)
    if outline.nodes is None:
        what = "a Kineto (device) trace" if len(outline.traceEvents) else 'JSON without "nodes"'
        raise InputError(f"{label}: this is {what}, not a PyTorch execution trace")
    if not outline.schema.startswith("1."):
        raise InputError(
            f"{label}: execution trace schema {outline.schema[:40]!r} is not supported; "
            "1.0.1 to 1.1.1-chakra.0.0.4 are"
        )
    if "chakra" in outline.schema:
        return msgspec.json.decode(data, type=ExecutionTrace, strict=False)
    flat = msgspec.json.decode(data)
    flat.update(schema=NESTED_SCHEMA, nodes=[_nested(node) for node in flat["nodes"]])
    return msgspec.convert(flat, ExecutionTrace, strict=False)


def _nested(node: Any) -> Any:
    """Bring a node of schema 1.0.1 into the later layout."""
    if not isinstance(node, dict) or "attrs" in node:
        return node
    for side in ("input", "output"):
        node[f"{side}s"] = {
            "values": node.get(f"{side}s", []),
            "shapes": node.get(f"{side}_shapes", []),
            "types": node.get(f"{side}_types", []),
        }
    node["attrs"] = msgspec.to_builtins(standard_attributes(**node))
    node.setdefault("ctrl_deps", node.get("parent"))
    return node


def _check(trace: ExecutionTrace, label: str) -> None:
    if trace.kerneltide and trace.kerneltide.version != LINKED_VERSION:
        raise InputError(
            f"{label}: linked trace version {trace.kerneltide.version} is not supported; "
            "upgrade kerneltide, or link the traces again"
        )
    if trace.nodes and trace.nodes[-1].id > _LAST_HOST_ID and not trace.is_linked:
        raise InputError(f"{label}: node id {trace.nodes[-1].id} is over {_LAST_HOST_ID}")
    for before, node in zip(trace.nodes, trace.nodes[1:], strict=False):
        if before.id == node.id:
            raise InputError(f"{label}: two nodes have the id {node.id}")
