"""What replaying a window's execution graph found."""

from dataclasses import dataclass

import msgspec

from kerneltide.events.table import Int, Table, Text


class Replay(msgspec.Struct, frozen=True, kw_only=True):
    """One GPU's replay. Windows add up, field by field."""

    device: int
    measured_ns: int
    simulated_ns: int
    nodes: int
    anchored: int
    inferred_edges: int
    #: By host, launch, computation, comm, memcpy and unexplained; sums to `simulated_ns`.
    critical_path_ns: dict[str, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class OperatorEdges(Table):
    """The execution graph folded by operator: `target` followed `source`, `count` times."""

    source: Text
    target: Text
    kind: Text
    count: Int
    total_ns: Int


class Simulation(msgspec.Struct, frozen=True, kw_only=True):
    replays: tuple[Replay, ...] = ()
    edges: OperatorEdges = msgspec.field(default_factory=OperatorEdges.of)
