"""Time by module class, by module instance and by function."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import numpy as np

from kerneltide.base.wording import counted
from kerneltide.columns.forests import outermost, subtree_sums
from kerneltide.columns.groups import distinct
from kerneltide.columns.scans import sum_by, where
from kerneltide.columns.table import Array, Id, Int, Table, Text
from kerneltide.measure.scope import Measure, Scope
from kerneltide.measure.section import Cell, Duration, Name, Section, Share, share
from kerneltide.measure.stacks.frames import NO_STACK
from kerneltide.measure.stacks.owners import Level
from kerneltide.measure.stacks.spent import AMOUNTS, TIMES, Spent
from kerneltide.measure.totals import totals

#: For one GPU in one summary. A large model has a few thousand module instances.
MAX_OWNERS = 2_000
#: Hold the time whose stack has no such frame, and that of the names that did not fit.
OUTSIDE, OTHERS = "(outside these)", "(others)"
NO_OWNER = (NO_STACK, OUTSIDE, OTHERS)
_MAX_CHARACTERS = 300


class OwnerTimes(Table):
    """An amount counts for every name on its stack once, and as "own" for the innermost alone.

    So a GPU's own amounts add up to its totals.
    """

    device: Id
    name: Text
    own_gpu_ns: Int
    own_critical_path_ns: Int
    own_idle_ns: Int
    own_host_ns: Int
    own_gpu_events: Int
    gpu_ns: Int
    critical_path_ns: Int
    idle_ns: Int
    host_ns: Int
    gpu_events: Int


class Owner(msgspec.Struct):
    name: str
    gpu_ns: int
    gpu_events: int
    critical_path_ns: int
    idle_ns: int
    host_ns: int
    own_gpu_ns: int
    own_gpu_events: int
    own_critical_path_ns: int
    own_idle_ns: int
    own_host_ns: int


def compute(strings: Sequence[str], level: Level, spent: Spent) -> OwnerTimes:
    names = [OUTSIDE, *strings[1:], NO_STACK]
    # Two roots are added, for the stacks without such a frame and for no stack.
    parent = np.append(level.parent, (-1, -1))
    name = np.append(level.name, (0, len(strings)))
    first = where(outermost(parent, name))
    parts = []
    for device in distinct(spent.device):
        ours = spent.take(spent.device == device)
        node = level.of_stack.take(ours.stack)
        node = np.where(node >= 0, node, len(level.name) + (ours.stack < 0))
        columns: dict[str, Array] = {}
        for amount in AMOUNTS:
            own = whole = np.zeros(len(names), np.int64)
            if (values := getattr(ours, amount)).any():
                by_node = sum_by(node, values, len(name))
                own = sum_by(name, by_node, len(names))
                whole = sum_by(name[first], subtree_sums(parent, by_node)[first], len(names))
            columns |= {f"own_{amount}": own, amount: whole}
        parts.append(_largest(device, names, columns))
    return OwnerTimes.concat(parts)


def _largest(device: int, names: Sequence[str], columns: dict[str, Array]) -> OwnerTimes:
    weight = np.sum([columns[amount] for amount in AMOUNTS], axis=0)
    ranked = (-weight).argsort(kind="stable")[: np.count_nonzero(weight)]
    rows, rest = ranked[: MAX_OWNERS - 1], ranked[MAX_OWNERS - 1 :]
    shown = [names[row][:_MAX_CHARACTERS] for row in rows.tolist()]
    kept = {column: values[rows] for column, values in columns.items()}
    if len(rest):
        shown.append(OTHERS)
        for column, values in kept.items():
            kept[column] = np.append(
                values, columns[f"own_{column.removeprefix('own_')}"][rest].sum()
            )
    return OwnerTimes.of(shown, device=device, name=np.arange(len(shown)), **kept)


def merge(tables: Sequence[OwnerTimes]) -> list[Owner]:
    """Those that cost most themselves come first, whether they keep the GPU busy or waiting."""
    rows = totals(tables, Owner, by=["name"])
    return sorted(rows, key=lambda row: -(row.own_gpu_ns + row.own_idle_ns + row.own_host_ns))


def _section(key: str, noun: str, in_terminal: bool, scope: Scope) -> Section:
    measure = next(one for one in MEASURES if one.name == key)
    owners = scope[measure]
    on_gpu = any(capture.info.gpu_events for capture in scope.captures)
    side, busy = ("GPU", "gpu_ns") if on_gpu else ("host", "host_ns")
    all_ns = sum(getattr(owner, f"own_{busy}") for owner in owners)
    simulated = any(owner.critical_path_ns for owner in owners)

    def row(owner: Owner) -> list[Cell]:
        own_ns, whole_ns = getattr(owner, f"own_{busy}"), getattr(owner, busy)
        waits_ns: list[Cell] = [None] * 4
        if simulated:
            waits_ns = [getattr(owner, own + time) for time in TIMES[1:3] for own in ("own_", "")]
        return [owner.name, own_ns, share(own_ns, all_ns), whole_ns, *waits_ns]

    columns = [Name(noun), Duration(f"{side}, own"), Share("share"), Duration(f"{side}, total")]
    columns += [
        Duration(f"{time}, {part}") for time in ("path", "idle") for part in ("own", "total")
    ]
    brief = [
        f"{side}, own",
        "share",
        f"{side}, total",
        *["path, own", "idle, own"] * simulated,
        noun,
    ]
    has_names = any(owner.name not in NO_OWNER for owner in owners)
    return Section(
        f"{noun.capitalize()}s",
        columns,
        [row(owner) for owner in owners if has_names and (owner.host_ns > 0) != on_gpu],
        notes=_notes(scope, noun, simulated) if has_names and in_terminal else [],
        brief=brief if in_terminal else (),
    )


def _notes(scope: Scope, noun: str, simulated: bool) -> list[str]:
    inner = "job's functions that it calls" if noun == "function" else "modules inside it"
    text = f"Own time leaves out the {inner}." + " Path is the critical path." * simulated
    traced = sum(capture.info.with_stacks for capture in scope.captures)
    if traced < len(scope.captures):
        text += f" From the {traced:,} of {counted(len(scope.captures), 'capture')} with stacks."
    return [text]


def _measure(key: str, noun: str, in_terminal: bool = True) -> Measure[OwnerTimes, list[Owner]]:
    section: Callable[[Scope], Section] = partial(_section, key, noun, in_terminal)
    return Measure(key, OwnerTimes, None, merge, section, needs_stacks=True)


MODULES = _measure("modules", "module")
INSTANCES = _measure("module_instances", "module instance", in_terminal=False)
FUNCTIONS = _measure("functions", "function")
MEASURES = (MODULES, INSTANCES, FUNCTIONS)
