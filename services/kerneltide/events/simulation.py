"""What simulating a window's execution graph found.

Windows add up: in each table, group by the columns before the first count or time, and sum.
"""

import msgspec

from kerneltide.columns.table import Id, Int, Rising, Table, Text

PATH_KINDS = ("host", "launch", "computation", "comm", "memcpy", "unexplained")
ANCHOR_CAUSES = ("before_capture", "other_window", "unexplained")
#: Why a GPU was idle, with the words for a report.
IDLE_CAUSES = {
    "host": "the host had not launched the next work yet",
    "sync": "the host was blocked in a synchronisation",
    "overhead": "module loading or the profiler's own work",
    "launch": "launch latency",
    "stream_wait": "waiting on another stream",
    "lost": "the profiler lost the GPU's records",
    "unexplained": "no recorded cause",
}


class Replay(msgspec.Struct, frozen=True, kw_only=True):
    """One GPU's simulation. Windows add up, field by field."""

    device: int
    measured_ns: int
    #: After any what-if.
    simulated_ns: int
    #: Before any what-if. Its distance from `measured_ns` is the simulation error.
    baseline_ns: int = 0
    #: The GPU's events, and the calls that launch them or wait for them.
    nodes: int
    anchored: int
    #: By `ANCHOR_CAUSES`; sums to `anchored`.
    anchored_by_cause: dict[str, int] = {}
    inferred_edges: int
    #: By `PATH_KINDS`; sums to `simulated_ns`.
    critical_path_ns: dict[str, int]


class PathOperators(Table):
    """The critical path by operator, longest first. A GPU's rows sum to its `simulated_ns`."""

    device: Int
    #: One of `PATH_KINDS`.
    kind: Text
    #: The innermost operator, else annotation; empty outside both. Module loading and the
    #: profiler's own work go by the names of their records.
    op: Text
    total_ns: Int


class IdleCauses(Table):
    """Measured idle time by cause, longest first. A GPU's rows sum to its timeline's idle."""

    device: Int
    #: A key of `IDLE_CAUSES`.
    cause: Text
    #: Where the host was, for "host" and "sync": the innermost annotation that is not a step,
    #: and the innermost operator. Either may be empty. For "overhead", `op` is the record's name.
    annotation: Text
    op: Text
    #: Idle gaps that this row has a part in.
    count: Int
    total_ns: Int


class StepReplays(Table):
    """First start to last end of the GPU events that a step launched, within one window."""

    host_start_ns: Rising
    number: Id
    device: Int
    measured_ns: Int
    baseline_ns: Int
    simulated_ns: Int


class Savings(Table):
    """What halving each of the window's top kernels takes off `simulated_ns`, largest first."""

    device: Int
    name: Text
    gpu_ns: Int
    saved_ns: Int


class OperatorEdges(Table):
    """The execution graph folded by operator: `target` followed `source`, `count` times."""

    source: Text
    target: Text
    #: An `EdgeKind`'s name in lower case.
    kind: Text
    count: Int
    #: Measured time of the nodes that these edges lead to.
    total_ns: Int


class Simulation(msgspec.Struct, frozen=True, kw_only=True):
    replays: tuple[Replay, ...] = ()
    path: PathOperators = msgspec.field(default_factory=PathOperators.of)
    idle: IdleCauses = msgspec.field(default_factory=IdleCauses.of)
    steps: StepReplays = msgspec.field(default_factory=StepReplays.of)
    savings: Savings = msgspec.field(default_factory=Savings.of)
    edges: OperatorEdges = msgspec.field(default_factory=OperatorEdges.of)
    #: The `label` of each what-if rule that found something to scale.
    matched: tuple[str, ...] = ()
