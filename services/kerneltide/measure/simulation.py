"""What the simulation found: its error, the critical path, and why the GPU was idle.

The simulator computes these tables, since they need the execution graph.
"""

from collections.abc import Sequence

import msgspec

from kerneltide.base.plain import shortened
from kerneltide.events.simulation import IDLE_CAUSES, PATH_KINDS, IdleCauses, PathOperators, Replay
from kerneltide.measure.scope import Released, Scope
from kerneltide.measure.section import Column, Count, Duration, Name, Section, Share, share
from kerneltide.measure.totals import added, totals

#: Of a name inside a sentence.
NAME_WIDTH = 70
_NO_REPLAY = Replay(
    device=0,
    measured_ns=0,
    simulated_ns=0,
    nodes=0,
    anchored=0,
    inferred_edges=0,
    critical_path_ns=dict.fromkeys(PATH_KINDS, 0),
)


class Idle(msgspec.Struct, frozen=True):
    cause: str
    annotation: str
    op: str
    total_ns: int
    count: int

    @property
    def text(self) -> str:
        places = [shortened(name, NAME_WIDTH) for name in (self.annotation, self.op) if name]
        where = f" in {' > '.join(places)}" if places else ""
        if self.cause == "host":
            return f"waiting for the host{where or ' outside any operator'}"
        if self.cause == "overhead":
            return f"{IDLE_CAUSES[self.cause]} ({shortened(self.op, NAME_WIDTH)})"
        return IDLE_CAUSES[self.cause] + where


class OnPath(msgspec.Struct, frozen=True):
    kind: str
    op: str
    total_ns: int


def replay_of(scope: Scope) -> Replay:
    return msgspec.structs.replace(added(_NO_REPLAY, *_replays(scope)), device=-1)


def error_ns(replay: Replay) -> int:
    return abs(replay.baseline_ns - replay.measured_ns)


def replay_error(scope: Scope) -> float:
    """Windows' errors are added without their signs, so that they cannot cancel."""
    replays = _replays(scope)
    return share(sum(map(error_ns, replays)), sum(one.measured_ns for one in replays)) or 0.0


def _replays(scope: Scope) -> list[Replay]:
    return [one for each in scope.parts(lambda s: s.simulation.replays) for one in each]


def merge_idle(tables: Sequence[IdleCauses]) -> list[Idle]:
    return totals(tables, Idle, by=["cause", "annotation", "op"])


def merge_path(tables: Sequence[PathOperators]) -> list[OnPath]:
    return totals(tables, OnPath, by=["kind", "op"])


def idle_section(scope: Scope) -> Section:
    all_ns = sum(idle.total_ns for idle in scope[IDLE])
    return Section(
        "Why the GPU was idle",
        [Duration("time"), Share("share"), Count("gaps"), Name("cause")],
        [(i.total_ns, share(i.total_ns, all_ns), i.count, i.text) for i in scope[IDLE]],
    )


def path_section(scope: Scope) -> Section:
    replay = replay_of(scope)
    all_ns = replay.simulated_ns
    kinds = sorted(replay.critical_path_ns.items(), key=lambda item: -item[1])
    by_kind = ", ".join(f"{kind} {ns / all_ns:.1%}" for kind, ns in kinds if ns and all_ns)
    rows = [
        (on.total_ns, share(on.total_ns, all_ns), on.kind, on.op or "(outside any operator)")
        for on in scope[PATH]
    ]
    columns = [Duration("time"), Share("share"), Column("kind"), Name("operator")]
    return Section(f"Critical path: {by_kind}", columns, rows)


IDLE: Released[IdleCauses, list[Idle]] = Released(
    lambda summary: summary.simulation.idle, merge_idle, idle_section
)
PATH: Released[PathOperators, list[OnPath]] = Released(
    lambda summary: summary.simulation.path, merge_path, path_section
)
