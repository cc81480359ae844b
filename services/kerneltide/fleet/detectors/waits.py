"""Says which ranks of a hung job the others wait for.

Assumptions: a rank that has entered a collective without completing it waits there. Nothing moves
any more, so counters that were read at different moments can be compared. Their numbers are only
a hint, since gloo counts a rank's sends and receives among its collectives.

Method: a rank that is gone or stopped is late. So is one that has not entered a collective in
which others wait, unless it is itself held up in another group. Where the counters show no wait,
as with sends and receives, the stacks decide. If nothing tells the ranks apart, none is named.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kerneltide.events.pulse import FRAME_SEPARATOR
from kerneltide.fleet.detectors.failure_words import in_frame, own_frame, sentence, who
from kerneltide.fleet.findings import Place, Wait
from kerneltide.fleet.processes import place_of
from kerneltide.fleet.stored import Group, Process
from kerneltide.slowdown.frames import Activity, read_stack

#: Places that a finding lists, and that its text names on each side.
_MAX_WAITS, _MAX_NAMED = 32, 2
_NOT_ENTERED = "has not entered it"
#: What is said of one process, and of several.
_STATES = {
    "clean": ("has finished", "have finished"),
    "exception": ("has crashed", "have crashed"),
    "status": ("has exited", "have exited"),
    "ended": ("was killed", "were killed"),
    "unheard": ("has stopped reporting", "have stopped reporting"),
    "stopped": ("is stopped by a signal", "are stopped by a signal"),
    "blocked": ("holds the GIL or is frozen", "hold the GIL or are frozen"),
}
_SPELLED = {"allreduce": "all-reduce", "allgather": "all-gather", "alltoall": "all-to-all"}


class Standstill(NamedTuple):
    late: list[Process]
    #: Late ranks first.
    waits: list[Wait]
    text: str


def explain(still: Sequence[Process], gone: Sequence[Process], incomplete: bool) -> Standstill:
    """`still` ranks make no progress, and `gone` ones have ended or are unheard.

    With `incomplete`, the job has further ranks of which nothing is known.
    """
    states = {id(p): p.silent for p in still if p.silent in _STATES}
    states |= {id(p): _gone_state(p) for p in gone}
    awake = [p for p in still if id(p) not in states]
    behind, blocked = _by_counters(awake, [p for p in (*still, *gone) if id(p) in states])
    late = [p for p in (*still, *gone) if states.get(id(p), "blocked") != "blocked"]
    late += [p for p in behind if id(p) not in blocked] * (not late)
    late = late or [p for p in still if id(p) in states] or _by_stacks(awake, behind)
    is_late, is_behind = {id(p) for p in late}, {id(p) for p in behind}

    alike: dict[tuple[bool, str, str], list[Process]] = defaultdict(list)
    for process in sorted([*still, *gone], key=place_of):
        key = id(process)
        where = states.get(key) or _collective(process)
        if key in is_late and key not in states:
            where = _NOT_ENTERED if key in is_behind else ""
        waiting = where and key not in is_late
        alike[key in is_late, where, "" if waiting else own_frame(process.stack)].append(process)
    ordered = sorted(alike.items(), key=lambda item: (not item[0][0], -len(item[1])))
    sides = [[(key, own) for key, own in ordered if key[0] == side] for side in (False, True)]
    clauses = [_clause(key[1], own) for side in sides for key, own in side[:_MAX_NAMED]]
    text = sentence("; ".join(clauses))
    if not (late or incomplete):
        text += " No rank stands out."
    waits = [
        Wait(tuple(p.rank for p in own), _STATES.get(where, (where,))[0], side, own[0].stack)
        for (side, where, _), own in (*sides[1][: _MAX_WAITS // 2], *sides[0][: _MAX_WAITS // 2])
    ]
    return Standstill(late, waits, text)


def name_of(wait: Wait) -> str:
    """The line at which the ranks stand. That of a rank that is silent or gone is out of date."""
    is_current = all(wait.where != said for said, _ in _STATES.values())
    ranks = who([Place(rank, "") for rank in wait.ranks[:1]])
    return (own_frame(wait.stack) * is_current) or f"{ranks} {wait.where or 'makes no progress'}"


def is_waiting(process: Process) -> bool:
    """Whether it waits for other ranks, by its counters or by its stack."""
    return not process.silent and bool(_pending(process) or _looks_waiting(process))


def _gone_state(process: Process) -> str:
    return process.ended if process.ended in _STATES else "ended" if process.ended else "unheard"


def _pending(process: Process) -> list[Group]:
    return [group for group in process.groups if group.entered > group.completed]


def _by_counters(
    awake: Sequence[Process], away: Sequence[Process]
) -> tuple[list[Process], set[int]]:
    """Those that have not entered a collective where others wait, and the ids of those others."""
    awaited: dict[str, int] = {}
    for process in awake:
        for group in _pending(process):
            awaited[group.group] = max(awaited.get(group.group, 0), group.completed + 1)
    outside = [
        (p, g) for p in awake for g in p.groups if g.group in awaited and g.entered <= g.completed
    ]
    behind = [(p, g) for p, g in outside if g.entered < awaited[g.group]] or outside
    short = {g.group for _, g in behind} | {g.group for p in away for g in p.groups}
    blocked = {id(p) for p in awake if any(g.group in short for g in _pending(p))}
    return list({id(p): p for p, _ in behind}.values()), blocked


def _by_stacks(awake: Sequence[Process], behind: Sequence[Process]) -> list[Process]:
    """Ranks that are all held up in each other's collectives are all named."""
    if behind:
        return [p for p in behind if not _looks_waiting(p)] or list(behind)
    others = [p for p in awake if not is_waiting(p)]
    return others if len(others) < len(awake) or awake[0].world_size < 2 else []


def _looks_waiting(process: Process) -> bool:
    if not process.stack or process.world_size < 2:
        return False
    activity = read_stack(FRAME_SEPARATOR.join(process.stack)).activity
    in_c10d = any("/distributed_c10d.py:" in frame for frame in process.stack)
    return in_c10d or activity in (Activity.RANKS, Activity.BACKWARD)


def _collective(process: Process) -> str:
    for group in _pending(process):
        # The name is that of the last one entered.
        name = group.name if group.entered == group.completed + 1 else ""
        name = _SPELLED.get(name.replace("_", ""), name.strip("_").replace("_", "-"))
        named = f"{name or 'collective'} {group.completed + 1}"
        return named + f" of group {group.group}" * (len(process.groups) > 1)
    return ""


def _clause(where: str, processes: Sequence[Process]) -> str:
    many, frame = len(processes) > 1, in_frame(processes[0].stack)
    subject, verb = who([place_of(p) for p in processes]), "are" if many else "is"
    if where in _STATES:
        seen = f", and {'were' if many else 'was'} last seen{frame}" * bool(frame)
        return f"{subject} {_STATES[where][many]}{seen * (where != 'clean')}"
    if where == _NOT_ENTERED:
        entered = f"{subject} {'have' if many else 'has'} not entered it"
        return entered + f", and {verb}{frame}" * bool(frame)
    if where:
        return f"{subject} wait{'s' * (not many)} in {where}"
    return f"{subject} {verb}{frame or ' at a place that is not known'}"
