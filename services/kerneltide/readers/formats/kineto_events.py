"""The fields that we read of a Kineto event. The decoder passes over all others."""

import math
import re
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from kerneltide.events.raw import Collective
from kerneltide.readers import limits
from kerneltide.readers.json.cursor import Records
from kerneltide.readers.limits import header_text
from kerneltide.readers.numbers import NO_TIME, integer

Scalar = str | int | float | None

#: Stands for an id that is missing, where -1 is a value that traces use.
ABSENT = NO_TIME
_NOTHING = Raw(b"")
_EVENT_FOLLOWS = re.compile(rb'\}\s*+,\s*+\{\s*+"ph"')
_ARRAY_END = re.compile(rb"\]\s*+[,}]")
_PYTHON_FRAME = re.compile(rb'"X",\s{0,99}+"cat": ?+"python_function"')


class Args(Struct, gc=False):
    """Numbers are `Any`, since writers spell them in many ways. In the order Kineto has them."""

    external_id: Any = field(name="External id", default=-1)
    record_id: Any = field(name="Record function id", default=-1)
    values: Raw = field(name="Concrete Inputs", default=_NOTHING)
    input_types: Raw = field(name="Input type", default=_NOTHING)
    strides: Raw = field(name="Input Strides", default=_NOTHING)
    shapes: Raw = field(name="Input Dims", default=_NOTHING)
    autograd_sequence: Any = field(name="Sequence number", default=-1)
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


def _all_spans_are_python(text: bytearray, start: int, end: int) -> bool:
    """Tell whether every `"X"` goes on as the first does, with the category of a Python frame."""
    # A search for one byte is far faster than one for three.
    letter = text.find(b"X", start, end)
    if letter < 0 or (first := text.find(b'"X"', letter - 1, end)) < 0:
        return True
    if not (frame := _PYTHON_FRAME.match(text, first)):
        return False
    codes, width = np.frombuffer(text, np.uint8), len(frame[0])
    at = (codes[first:end] == ord("X")).nonzero()[0] + (first - 1)
    at = at[(codes[at] == ord('"')) & (codes[at + 2] == ord('"'))]
    if at[-1] + width > end:
        return False
    windows = np.ndarray(end - width + 1, f"V{width}", text, strides=(1,))
    return bool(windows[at].tobytes() == frame[0] * len(at))


def _holds_no_wanted_event(text: bytearray, start: int, end: int) -> bool:
    """Python stacks, flows and memory events come in long runs, and are often most of a file."""
    return (
        _EVENT_FOLLOWS.match(text, end) is not None
        and _all_spans_are_python(text, start, end)
        and text.find(b"\0", start, end) < 0
        and not (text.find(b"]", start, end) >= 0 and _ARRAY_END.search(text, start, end))
    )


EVENTS = Records(Event, "ph|cat|name|pid|tid|ts|dur|args|bp|id", _holds_no_wanted_event)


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
