"""The tables that a summary has if its capture has Python stacks."""

from collections.abc import Iterable
from itertools import chain

from kerneltide.columns.table import AnyTable
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.measure.scope import Scope
from kerneltide.measure.stacks import launchers, tables, tree
from kerneltide.measure.stacks.owners import owners_of
from kerneltide.measure.stacks.spent import Spent, as_recorded, summed

_TREE, _LAUNCHERS = "stack_tree", "launchers"


def stack_tables(window: Window, simulated: Iterable[Spent]) -> dict[str, AnyTable]:
    """By their keys in `Summary.measures`. `simulated` is the critical path and the idle time."""
    spent, owners = summed(chain([as_recorded(window)], simulated)), owners_of(window)
    levels = owners.modules, owners.instances, owners.functions
    found: dict[str, AnyTable] = {
        measure.name: tables.compute(owners.strings, level, spent)
        for measure, level in zip(tables.MEASURES, levels, strict=True)
    }
    return found | {_TREE: tree.compute(window, spent), _LAUNCHERS: launchers.compute(window)}


def tree_of(scope: Scope) -> tree.StackTree:
    stored = (summary.measures.get(_TREE) for summary in scope.summaries)
    return tree.merge([one.opened_as(tree.StackTree) for one in stored if one is not None])


def launchers_of(summary: Summary) -> launchers.Launchers:
    stored = summary.measures.get(_LAUNCHERS)
    return launchers.Launchers.of() if stored is None else stored.opened_as(launchers.Launchers)
