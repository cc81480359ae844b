"""The fields that we read of a Kineto event. The decoder passes over all others."""

import math
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field

from kerneltide.events.raw import Collective
from kerneltide.readers import limits
from kerneltide.readers.json.cursor import Records
from kerneltide.readers.limits import header_text
from kerneltide.readers.numbers import EXACT_DOUBLE_US, NO_TIME, integer

Scalar = str | int | float | None

#: Stands for an id that is missing, where -1 is a value that traces use.
ABSENT = NO_TIME
_NOTHING = Raw(b"")


class Args(Struct, gc=False):
    """Numbers are `Any`, since writers spell them in many ways. In the order Kineto has them."""

    external_id: Any = field(name="External id", default=-1)
    record_id: Any = field(name="Record function id", default=-1)
    values: Raw = field(name="Concrete Inputs", default=_NOTHING)
    input_types: Raw = field(name="Input type", default=_NOTHING)
    strides: Raw = field(name="Input Strides", default=_NOTHING)
    shapes: Raw = field(name="Input Dims", default=_NOTHING)
    autograd_sequence: Any = field(name="Sequence number", default=-1)
    forward_thread: Any = field(name="Fwd thread id", default=0)
    device: Any = ABSENT
    stream: Any = ABSENT
    correlation: Any = 0
    grid: Raw = _NOTHING
    block: Raw = _NOTHING
    size_bytes: Any = field(name="bytes", default=0)
    kernel: Scalar = None
    queue: Any = field(name="sycl queue", default=None)
    wait_stream: Any = field(name="wait_on_stream", default=-1)
    wait_correlation: Any = field(name="wait_on_cuda_event_record_corr_id", default=-1)
    collective: Any = field(name="Collective name", default=None)
    group: Any = field(name="Process Group Name", default="")
    group_size: Any = field(name="Group size", default=0)
    ranks: Any = field(name="Process Group Ranks", default="")
    dtype: Any = ""
    in_elements: Any = field(name="In msg nelems", default=0)
    out_elements: Any = field(name="Out msg nelems", default=0)
    sequence: Any = field(name="Seq", default=-1)
    source_rank: Any = field(name="Src Rank", default=-1)
    target_rank: Any = field(name="Dst Rank", default=-1)
    flop: Raw = field(name="kernel_flop", default=_NOTHING)
    gigabytes: Raw = field(name="kernel_num_gb", default=_NOTHING)
    reserved_bytes: Any = field(name="Total Reserved", default=0)
    allocated_bytes: Any = field(name="Total Allocated", default=0)
    changed_bytes: Any = field(name="Bytes", default=ABSENT)
    address: Any = field(name="Addr", default=0)
    device_id: Any = field(name="Device Id", default=0)
    device_type: Any = field(name="Device Type", default=0)
    #: Added by tools that merge the traces of several ranks.
    rank: Any = None


NO_ARGS = Args()


class Event(Struct, gc=False):
    ph: Scalar = None
    cat: Scalar = None
    name: Scalar = None
    pid: Scalar = None
    tid: Scalar = None
    ts: Raw = _NOTHING
    dur: Raw = _NOTHING
    args: Args | list[Any] | Scalar = None


class _NoRank(Struct, gc=False):
    rank: None = None


_Microseconds = Annotated[float, Meta(ge=0, lt=EXACT_DOUBLE_US)]


class Call(Struct, gc=False):
    """A Python call just as PyTorch writes it. They come in long runs, and are most of a trace."""

    ph: Literal["X"]
    cat: Literal["python_function"]
    name: str
    pid: int
    tid: int
    ts: _Microseconds
    dur: _Microseconds
    args: _NoRank


EVENTS: Records[Any] = Records(Event, "ph|cat|name|pid|tid|ts|dur|args|bp|id", common=Call)


def args_of(events: list[Event]) -> list[Args]:
    return [args if type(args := event.args) is Args else NO_ARGS for event in events]


def collective_of(args: Args) -> Collective:
    source, target = integer(args.source_rank, -1), integer(args.target_rank, -1)
    name = header_text(args.collective)
    return Collective(
        name=name,
        group=header_text(_spelled(args.group)),
        group_size=integer(args.group_size, 0),
        # Bounded so that the whole stays under the limit for names, however it is escaped.
        ranks=_spelled(args.ranks)[: limits.MAX_NAME_BYTES // 8],
        dtype=header_text(args.dtype),
        in_elements=integer(args.in_elements, 0),
        out_elements=integer(args.out_elements, 0),
        peer=source if target < 0 or (source >= 0 and "recv" in name.lower()) else target,
    )


def collective_of_inputs(args: Args) -> Collective | None:
    """Without collective fields, the input of a backend's annotation still gives the size."""
    try:
        shapes = msgspec.json.decode(args.shapes, type=list[list[int]])
        dtype, *_ = msgspec.json.decode(args.input_types, type=list[str])
    except ValueError:
        return None
    elements = sum(math.prod(shape[:64]) for shape in shapes if shape)
    return Collective(dtype=header_text(dtype), in_elements=integer(elements, 0))


def _spelled(value: object) -> str:
    return "" if value is None else str(value)
