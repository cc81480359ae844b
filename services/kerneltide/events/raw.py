"""Events as a profiler recorded them: one table for the host and one for the GPUs."""

from enum import IntEnum

import msgspec
import numpy as np
from numpy.typing import NDArray

from kerneltide.columns.table import Code, Id, Int, Rising, Row, Table, Text


class CpuKind(IntEnum):
    OP = 0
    ANNOTATION = 1
    API = 2
    #: A one-off pause that the profiler recorded, such as loading a module. It encloses nothing.
    OVERHEAD = 3


class GpuKind(IntEnum):
    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2


class Collective(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a trace says about a collective. A `collective` column holds it as JSON."""

    name: str = ""
    group: str = ""
    group_size: int = 0
    #: Global ranks of the group, as the trace spells them.
    ranks: str = ""
    dtype: str = ""
    in_elements: int = 0
    out_elements: int = 0
    #: The other end of a send or receive.
    peer: int = -1

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_text(cls, text: str) -> "Collective":
        return msgspec.json.decode(text or "{}", type=cls)


class Spans(Table):
    """Stretches of time, in nanoseconds since 1970 where the trace gives a base time."""

    start_ns: Rising
    dur_ns: Int

    @property
    def end_ns(self) -> NDArray[np.int64]:
        return self.start_ns + self.dur_ns


class CpuEvents(Spans):
    """Operators, user annotations, and runtime or driver API calls."""

    kind: Code
    thread: Text
    name: Text
    #: An operator's input shapes, as compact JSON.
    shapes: Text
    #: An operator's `Arguments`. Views and allocations have none.
    arguments: Text
    #: Non-zero on API calls only.
    correlation: Rising
    #: A collective's sequence number, or else autograd's.
    sequence: Id
    #: On a node of a backward pass: PyTorch's number for the thread of its forward operator.
    #: The reader clears it once it has set `frames`.
    forward_thread: Int
    #: The Python frames around it, as an id of the capture's `Frames`.
    frames: Row
    collective: Text
    #: The kernel that an API call says it launches, where the profiler records that.
    kernel: Text
    #: 1 on a launch whose GPU work ran, but is missing from the capture.
    lost: Code
    # The rest comes from the synchronisation record that shares an API call's correlation id.
    device: Id
    stream: Id
    wait_stream: Id
    #: Correlation id of the call that recorded the event being waited for.
    wait_correlation: Id


class GpuEvents(Spans):
    """Kernels, copies and memsets."""

    kind: Code
    device: Int
    stream: Int
    name: Text
    correlation: Rising
    #: Grid and block, as "56x2x1/384x1x1".
    grid: Text
    #: 1 where the recorded end was impossible, so that `dur_ns` is an estimate.
    estimated: Code
    size_bytes: Int
    sequence: Id
    collective: Text
    #: The operator that it ran for. Before linking, an event has one only if the profiler names it,
    #: or if it is of a graph launch and the agent found it in a trace of the graph's capture.
    op_name: Text
    op_shapes: Text
    op_arguments: Text
    #: Position among the GPU events of its operator's call, where that was made in a graph's
    #: capture. All other events find their call through their launch.
    op_position: Id
    #: That call's whole stack, as an id of the capture's `Frames`.
    op_frames: Row
