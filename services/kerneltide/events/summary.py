"""What the simulator says about one window: small, additive, and enough for every report."""

import msgspec

from kerneltide.columns.table import AnyTable, Code, Id, Int, Rising, Table, Text
from kerneltide.events.simulation import Simulation
from kerneltide.events.window import WindowHeader


class Timeline(msgspec.Struct, frozen=True, kw_only=True):
    """How one GPU spent its time. Windows add up, field by field."""

    computation_ns: int = 0
    exposed_comm_ns: int = 0
    exposed_memcpy_ns: int = 0
    busy_ns: int = 0
    idle_ns: int = 0
    total_ns: int = 0
    total_comm_ns: int = 0
    total_memcpy_ns: int = 0


class GpuSummary(msgspec.Struct, frozen=True, kw_only=True):
    device: int
    #: GPU events by outcome: "linked" or a reason.
    outcomes: dict[str, int]
    timeline: Timeline


class KernelTotals(Table):
    """GPU events grouped by signature: all the columns before `count`."""

    device: Int
    name: Text
    #: A `vendors.Work`.
    work: Code
    #: Empty where the launch is unknown or outside every operator.
    op: Text
    shapes: Text
    grid: Text
    bucket: Text
    #: The name of the graph launch call, and the position in it; "" and -1 outside graphs.
    graph_launch: Text
    graph_position: Id
    count: Int
    total_ns: Int
    #: The part of `total_ns` that is not own time, and the median own time; see measure/own_time.
    waited_ns: Int
    median_ns: Int
    #: Calls of `op`, with these shapes and this bucket, that launched anything on the device.
    #: A graph launch outside every operator counts as a call.
    op_calls: Int


class HostOps(Table):
    """Exclusive host time by operator and shapes. Only captures without GPU events have any."""

    op: Text
    shapes: Text
    count: Int
    total_ns: Int
    median_ns: Int


class HostTotals(Table):
    """Host time by operator or annotation, and the GPU time launched from within it.

    Exclusive time leaves out nested spans of the same kind. A span counts whole where it
    starts, so a later window that holds its children can have a negative `exclusive_ns`.
    """

    #: A `CpuKind`.
    kind: Code
    name: Text
    count: Int
    inclusive_ns: Int
    exclusive_ns: Int
    gpu_inclusive_ns: Int
    gpu_exclusive_ns: Int


class StepTotals(Table):
    """One row per step and GPU; `device` is -1 for a step that launched nothing here.

    A step that straddles windows has rows in each, with the same `host_start_ns`.
    """

    host_start_ns: Rising
    host_dur_ns: Int
    number: Id
    bucket: Text
    device: Id
    #: 1 if the capture's edge cut the step short, or it straddles windows.
    partial: Code
    gpu_events: Int
    gpu_start_ns: Rising
    gpu_end_ns: Rising
    #: How long its first kernel waited for the step before, which is no part of step time.
    early_ns: Int
    computation_ns: Int
    exposed_comm_ns: Int
    exposed_memcpy_ns: Int


class StepKernels(Table):
    """GPU time by step, kernel and operator: the samples from which noise is estimated."""

    #: Row of the summary's `steps`.
    step: Int
    name: Text
    work: Code
    op: Text
    shapes: Text
    count: Int
    total_ns: Int
    #: As in `KernelTotals`.
    waited_ns: Int


class Collectives(Table):
    """One row per collective, in time order; `device` is -1 where it ran on the host."""

    start_ns: Rising
    dur_ns: Int
    device: Id
    stream: Id
    #: Such as "allreduce", "alltoall", "send" or "recv".
    name: Text
    group: Text
    #: The group's global ranks, as the trace spells them.
    members: Text
    group_size: Int
    sequence: Id
    peer: Id
    size_bytes: Int
    #: The number of the step that launched it.
    step: Id
    #: Row of the window's `gpu`, or of its `host` where `device` is -1.
    row: Int
    #: `dur_ns` less the time for which the rank stood still since the row before ended.
    hidden_ns: Int
    #: How long the rank did its own work between issuing this and needing its result.
    overlap_ns: Int
    #: How much of an earlier stall the GPU could make up, being idle for want of launches: since
    #: the row before was needed, and until this one was issued, and until it was needed.
    early_slack_ns: Int
    slack_ns: Int
    #: 1 if the host waited for the GPU in that time. That ends the slack, and passes stalls on.
    synced: Code


class Summary(WindowHeader, frozen=True, kw_only=True):
    lost_cpu: dict[str, int]
    lost_gpu: dict[str, int]
    gpus: tuple[GpuSummary, ...]
    kernels: KernelTotals
    host: HostTotals
    steps: StepTotals
    step_kernels: StepKernels
    collectives: Collectives
    simulation: Simulation
    host_ops: HostOps = msgspec.field(default_factory=HostOps.of)
    #: The table of each `Measure`, by its name. A new one needs no new version of this message.
    measures: dict[str, AnyTable] = msgspec.field(default_factory=dict)
