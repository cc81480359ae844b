"""The part of `compare` that says whose code got slower or faster."""

from collections.abc import Sequence
from typing import NamedTuple

from kerneltide.analysis.compare.comparison import VISIBLE_MS, Comparison
from kerneltide.analysis.compare.owners import OwnerChange, OwnerComparison
from kerneltide.events.causes import StackChange
from kerneltide.measure.section import Cell, Section
from kerneltide.measure.stacks.tables import FUNCTIONS, MODULES, NO_OWNER
from kerneltide.reports.document import Flame, sheet
from kerneltide.reports.page.flame_view import flame_tree

_FIGURES = ("baseline ms", "test ms", "change ms", "change %")


class OwnerChanges(NamedTuple):
    sections: list[Section]
    notes: list[str]
    flames: list[Flame]


def owner_changes(comparison: Comparison) -> OwnerChanges:
    sampled = _sampled(comparison.explanation.stacks)
    if not (owners := OwnerComparison.of(comparison)):
        having = [run.name for run in (comparison.baseline, comparison.test) if run.with_stacks]
        note = "has Python stacks, so modules and functions are not compared."
        notes = [f"Only {having[0]} {note}"] if len(having) == 1 else []
        return OwnerChanges([], notes, sampled)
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
    return OwnerChanges(sections, [note], [flame, *sampled])


def _sampled(changes: Sequence[StackChange]) -> list[Flame]:
    """The stacks of the sides' pulses."""
    rows = [{"stack": c.stack, "before": c.before_ns, "value": c.after_ns} for c in changes]
    return [Flame("Sampled stacks, by host time gained or lost per step", rows)] if rows else []


def _row(change: OwnerChange) -> list[Cell]:
    name, before_ms, after_ms, *totals_ms = change
    percent = 100 * (after_ms / before_ms - 1) if before_ms >= VISIBLE_MS else None
    return [name, before_ms, after_ms, after_ms - before_ms, percent, *totals_ms]
