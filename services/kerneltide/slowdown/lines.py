"""Finds the job's own function and line that is responsible for added time.

Time belongs to the innermost function of the job's own, so neither `main` nor a library is named.
Functions are compared whole, since a new release moves their lines. Three rules then find the
right level:

- A function that has much of the added time to itself is a cause, whoever calls it.
- A helper that takes longer for only one of its callers is not. That caller is.
- Time that is spread over several callees goes to their caller, unless that is the loop itself.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from kerneltide.slowdown.frames import Stack

_Key = TypeVar("_Key", bound=Hashable)
#: Shares of the added time: the least that is named, and what a function needs to stand alone.
_LEAST, _MUCH = 0.1, 0.4
#: A function that holds this share of a step, before and after, is the loop or is around it.
_LOOP_SHARE = 0.85
#: A helper passes the blame to a caller that has this share of its added time.
_ONE_CALLER = 0.8


class Row(NamedTuple):
    """A stack's time in each step."""

    stack: Stack
    before_ns: float
    after_ns: float


class Line(NamedTuple):
    name: str
    #: The stack under it that gained most.
    stack: tuple[str, ...]
    added_ns: float
    #: The share of its time that is added: 1 for new code.
    new_share: float


def added_ns(rows: Iterable[Row]) -> float:
    return sum(row.after_ns - row.before_ns for row in rows)


def responsible_lines(rows: Sequence[Row], wanted_ns: float) -> list[Line]:
    """Return the lines that account for a tenth or more of `wanted_ns`, in no order."""
    lines: list[Line] = []
    taken: set[int] = set()
    for own in _grouped(rows, lambda row: _function(row, -1)).values():
        if added_ns(own) >= _MUCH * wanted_ns:
            own, level = _past_helpers(own, wanted_ns)
            lines.append(line_of(own, level))
            taken.update(map(id, own))
    whole_ns = sum(row.before_ns for row in rows), sum(row.after_ns for row in rows)

    def gather(under: list[Row], depth: int) -> list[Row]:
        """Name what is worth it below the function at `depth`, and return the other rows."""
        held_ns = sum(row.before_ns for row in under), sum(row.after_ns for row in under)
        is_loop = all(0 < _LOOP_SHARE * w <= h for w, h in zip(whole_ns, held_ns, strict=True))
        free = [row for row in under if id(row) not in taken]
        least_ns = max(_LEAST * wanted_ns, 0 if is_loop or depth < 0 else _MUCH * added_ns(free))
        rest = []
        for callee, own in _grouped(under, lambda row: _function(row, depth + 1)).items():
            left = [row for row in own if id(row) not in taken]
            rest += gather(own, depth + 1) if callee and added_ns(left) >= least_ns else left
        if depth < 0 or added_ns(rest) < _LEAST * wanted_ns:
            return rest
        lines.append(line_of(rest, depth))
        return []

    gather(list(rows), -1)
    return lines


def _function(row: Row, level: int) -> tuple[str, ...]:
    own = row.stack.own
    return (own[level].function, own[level].file) if -len(own) <= level < len(own) else ()


def _grouped(rows: Iterable[Row], key: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _past_helpers(rows: list[Row], wanted_ns: float, level: int = -1) -> tuple[list[Row], int]:
    callers = _grouped(rows, lambda row: _function(row, level - 1))
    caller = max(callers, key=lambda caller: added_ns(callers[caller]))
    others = [row for other, own in callers.items() if other != caller for row in own]
    steady_ns = min(sum(row.before_ns for row in others), sum(row.after_ns for row in others))
    is_alone = added_ns(callers[caller]) >= _ONE_CALLER * added_ns(rows)
    if caller and is_alone and steady_ns >= _LEAST * wanted_ns:
        return _past_helpers(callers[caller], wanted_ns, level - 1)
    return rows, level


def line_of(rows: Sequence[Row], level: int = -1) -> Line:
    """Name rows after the line that gained most, among their own frames at `level`."""
    by_line = _grouped(rows, lambda row: row.stack.own[level].name)
    old_ns = {name: sum(row.before_ns for row in own) for name, own in by_line.items()}
    new_ns = {name: sum(row.after_ns for row in own) for name, own in by_line.items()}
    gains_ns = _gains_by_line(old_ns, new_ns)
    name = max(gains_ns, key=gains_ns.__getitem__)
    heaviest = max(by_line[name], key=lambda row: row.after_ns - row.before_ns)
    total_ns, after_ns = added_ns(rows), sum(row.after_ns for row in rows)
    return Line(name, heaviest.stack.frames, total_ns, total_ns / max(after_ns, 1))


def _gains_by_line(old_ns: dict[str, float], new_ns: dict[str, float]) -> dict[str, float]:
    """If a main line has lost most of its time, lines have moved, and are paired by their times."""
    main_ns = _LEAST * sum(old_ns.values())
    if not any(old_ns[name] >= max(main_ns, 2 * new_ns[name], 1) for name in old_ns):
        return {name: new_ns[name] - old_ns[name] for name in new_ns}
    gains_ns, unpaired = dict(new_ns), dict(new_ns)
    for time_ns in sorted(old_ns.values(), reverse=True):
        _, nearest = min((abs(now_ns - time_ns), name) for name, now_ns in unpaired.items())
        gains_ns[nearest] = unpaired.pop(nearest) - time_ns
    return gains_ns
