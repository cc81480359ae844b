"""What the linker makes: the joined events of one stretch of a capture."""

from functools import cached_property
from typing import Any

import msgspec

from kerneltide.columns.table import Code, Id, Int, Row, Text
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.details import Details, MemoryEvents
from kerneltide.events.raw import CpuEvents, GpuEvents, Spans
from kerneltide.events.window_stacks import WindowStacks


class HostEvents(CpuEvents):
    """Host events in time order, with their nesting.

    Rows that start outside [t0, t1) are context, and belong to another window's counts: spans
    still open at t0, and the launches of this window's GPU events with what encloses them.
    """

    #: A `vendors.Role`; `Role.OTHER` for all but API calls.
    role: Code
    #: The innermost operator on the same thread that encloses this row.
    op: Row
    #: The innermost annotation on the same thread that encloses this row.
    annotation: Row
    #: The step annotation, on any thread, during which this row starts; a step's own row.
    step: Row
    #: On a step annotation: its number, if its name has one.
    step_number: Id
    #: On a step annotation: its load, such as a batch size, if its name has one.
    bucket: Text
    #: 1 on an operator that is the innermost around a launch with a GPU event in an earlier window.
    #: Counting a call only where this is 0 counts it once, wherever windows are cut.
    launched_before: Code


class LinkedEvents(GpuEvents):
    """GPU events in time order, each with its launch or the reason why it has none."""

    #: A `vendors.Work`.
    work: Code
    #: "linked", or a reason from the registry of losses.
    outcome: Text
    #: Row of the window's `host`.
    launch: Row
    #: Position among the GPU events of its graph launch, counted across windows.
    graph_position: Id


class RunningEvents(Spans):
    """GPU events of earlier windows that reach into this one."""

    device: Int
    stream: Int
    work: Code


class DeviceSpan(msgspec.Struct, frozen=True):
    """The part of a GPU's timeline that one window accounts for.

    A GPU's spans follow each other without gaps from its first start to its last end. An idle
    stretch between windows goes to the window whose event ends it.
    """

    device: int
    from_ns: int
    to_ns: int


class WindowHeader(msgspec.Struct, frozen=True, kw_only=True):
    """What a window, its graph and its summary all begin with."""

    capture: CaptureInfo
    #: Counts a capture's emitted windows from 0. With the capture's id it identifies a window.
    index: int
    #: Every capture ends with exactly one last window, which may be empty.
    last: bool
    t0_ns: int
    t1_ns: int

    def header(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in WindowHeader.__struct_fields__}


class Window(WindowHeader, frozen=True, kw_only=True, dict=True):
    """The events of a capture that start in [t0, t1)."""

    host: HostEvents
    gpu: LinkedEvents
    running: RunningEvents
    spans: tuple[DeviceSpan, ...]
    #: Events that are in no window, by reason. Only a last window has any.
    lost_cpu: dict[str, int] = {}
    lost_gpu: dict[str, int] = {}
    details: Details | None = None

    @cached_property
    def stacks(self) -> WindowStacks:
        return WindowStacks(self.host, self.gpu, self.details)

    @property
    def memory(self) -> MemoryEvents:
        """Those from its first host event up to the next window's first, so some may be past t1."""
        return MemoryEvents.of() if self.details is None else self.details.memory

    @property
    def own_rows(self) -> slice:
        """The host rows that start in the window; the rest are context."""
        return slice(*self.host.start_ns.searchsorted([self.t0_ns, self.t1_ns]).tolist())

    @property
    def own_host_events(self) -> int:
        own = self.own_rows
        return int(own.stop - own.start)


def lost_window(info: CaptureInfo, index: int, reason: str, cpu: int, gpu: int) -> Window:
    """An empty last window that counts so many of the capture's events as lost."""
    return Window(
        capture=info,
        index=index,
        last=True,
        t0_ns=info.end_ns,
        t1_ns=info.end_ns,
        host=HostEvents.of(),
        gpu=LinkedEvents.of(),
        running=RunningEvents.of(),
        spans=(),
        lost_cpu={reason: cpu} if cpu else {},
        lost_gpu={reason: gpu} if gpu else {},
    )
