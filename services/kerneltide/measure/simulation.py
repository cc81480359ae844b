"""What the simulation found: its error, the critical path, and why the GPU was idle.

The simulator computes these tables, since they need the execution graph.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from kerneltide.base.plain import shortened
from kerneltide.events.simulation import IDLE_CAUSES, PATH_KINDS, IdleCauses, PathOperators, Replay
from kerneltide.measure.kernels import operator_texts
from kerneltide.measure.scope import Released, Scope
from kerneltide.measure.section import VISIBLE, Column, Duration, Name, Section, Share, share
from kerneltide.measure.totals import added, totals

#: Of a name inside a sentence.
NAME_WIDTH = 70
#: An operator with this share of an annotation's idle time is named in the annotation's place.
_NEARLY_ALL = 0.9
#: Of the leading cause, in a terminal.
_PARTS_SHOWN = 3
#: Smaller shares of the critical path would only lengthen its heading.
_IN_TITLE = 0.01
_PATH_WORDS = {"comm": "communication", "memcpy": "copies", "launch": "launch latency"}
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


class Place(NamedTuple):
    """A cause of idle time, where an annotation stands for all its operators unless one leads."""

    #: One gap can span several parts, so with `parts` its count is the least that there were.
    idle: Idle
    parts: Sequence[Idle] = ()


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


def idle_places(scope: Scope) -> list[Place]:
    """Largest first, but led by the largest place of the largest cause, which the finding names.

    The host's delays are spread over many places, and would else lose to a smaller cause.
    """
    within: dict[tuple[str, str, str], list[Idle]] = defaultdict(list)
    for idle in scope[IDLE]:
        within[idle.cause, idle.annotation, "" if idle.annotation else idle.op].append(idle)
    places: list[Place] = []
    for (cause, annotation, _), parts in within.items():
        total_ns, count = sum(part.total_ns for part in parts), max(part.count for part in parts)
        if parts[0].total_ns >= _NEARLY_ALL * total_ns:
            places += map(Place, parts)
        else:
            places.append(Place(Idle(cause, annotation, "", total_ns, count), parts))
    places.sort(key=lambda place: -place.idle.total_ns)
    for leading, _ in cause_ns(scope).most_common(1):
        at = [place.idle.cause for place in places].index(leading)
        places.insert(0, places.pop(at))
    return places


def cause_ns(scope: Scope) -> Counter[str]:
    times_ns = Counter[str]()
    for idle in scope[IDLE]:
        times_ns[idle.cause] += idle.total_ns
    return times_ns


def idle_section(scope: Scope) -> Section:
    all_ns, places = sum(idle.total_ns for idle in scope[IDLE]), idle_places(scope)
    lines = [(idle, "+" * bool(parts), idle.text) for idle, parts in places]
    lines[1:1] = [
        (part, "", f"  of which in {part.op}" if part.op else "  of which outside its operators")
        for place in places[:1]
        for part in place.parts[:_PARTS_SHOWN]
    ]
    rows = [
        (idle.total_ns, share(idle.total_ns, all_ns), f"{idle.count:,}{or_more}", text)
        for idle, or_more, text in lines
    ]
    columns = [Duration("time"), Share("share"), Column("waits"), Name("cause")]
    return Section("Why the GPU was idle", columns, rows)


def _kind(kind: str) -> str:
    return _PATH_WORDS.get(kind, kind)


def path_section(scope: Scope) -> Section:
    replay, texts = replay_of(scope), operator_texts(scope)
    all_ns = max(replay.simulated_ns, 1)
    by_kind = ", ".join(
        f"{ns / all_ns:.1%} {_kind(kind)}"
        for kind, ns in sorted(replay.critical_path_ns.items(), key=lambda item: -item[1])
        if ns >= _IN_TITLE * all_ns
    )
    rows = [
        (on.total_ns, on.total_ns / all_ns, _kind(on.kind), texts.get(on.op, on.op))
        for on in scope[PATH]
        if on.total_ns >= VISIBLE * all_ns
    ]
    columns = [Duration("time"), Share("share"), Column("kind"), Name("operator")]
    return Section(f"Critical path (what sets the run's length): {by_kind}", columns, rows)


IDLE: Released[IdleCauses, list[Idle]] = Released(
    lambda summary: summary.simulation.idle, merge_idle, idle_section
)
PATH: Released[PathOperators, list[OnPath]] = Released(
    lambda summary: summary.simulation.path, merge_path, path_section
)
