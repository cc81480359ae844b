"""The part of `compare` that says whose code got slower or faster."""

from typing import NamedTuple

from kerneltide.analysis.compare.comparison import VISIBLE_MS, Comparison
from kerneltide.analysis.compare.owners import OwnerChange, OwnerComparison
from kerneltide.measure.section import Cell, Section
from kerneltide.measure.stacks.tables import FUNCTIONS, MODULES, NO_OWNER
from kerneltide.reports.document import Flame, sheet
from kerneltide.reports.page.flame_view import flame_tree

_FIGURES = ("baseline ms", "test ms", "change ms", "change %")


class OwnerChanges(NamedTuple):
    sections: list[Section]
    notes: list[str]
    flame: Flame | None = None


def owner_changes(comparison: Comparison) -> OwnerChanges:
    if not (owners := OwnerComparison.of(comparison)):
        having = [run.name for run in (comparison.baseline, comparison.test) if run.with_stacks]
        note = "has Python stacks, so modules and functions are not compared."
        return OwnerChanges([], [f"Only {having[0]} {note}"] if len(having) == 1 else [])
    time = f"{'GPU' if owners.on_gpu else 'host'} time gained or lost per {comparison.unit}"
    sections = []
    for noun, measure in (("module", MODULES), ("function", FUNCTIONS)):
        changes = owners.changes(measure)
        if any(change.name not in NO_OWNER for change in changes):
            name, title = f"{noun.title()}_Changes", f"{noun.title()}s, by own {time}"
            heads = [noun, *_FIGURES, "baseline total ms", "test total ms"]
            rows = list(map(_row, changes))
            sections.append(sheet(name, heads, rows, title, [*_FIGURES, noun], ranked=True))
    tree, before_ns, after_ns = owners.stacks()
    note = (
        "Modules and functions are means over all steps of the captures with stacks, with no "
        "estimate of noise. Own time leaves out the modules, or the job's functions, inside."
    )
    flame = Flame(f"Stacks, by {time}", flame_tree(tree, before=before_ns, value=after_ns))
    return OwnerChanges(sections, [note], flame)


def _row(change: OwnerChange) -> list[Cell]:
    name, before_ms, after_ms, *totals_ms = change
    percent = 100 * (after_ms / before_ms - 1) if before_ms >= VISIBLE_MS else None
    return [name, before_ms, after_ms, after_ms - before_ms, percent, *totals_ms]
