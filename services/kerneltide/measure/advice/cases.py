"""Groups the events that a rule found by the code that owns them."""

from collections.abc import Sequence

import numpy as np

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.scans import run_starts
from kerneltide.columns.table import Array
from kerneltide.events.vendors import BACKEND_ANNOTATION
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Case
from kerneltide.measure.stacks.owners import owners_of

#: A rule keeps this many cases in a window, and one more for the rest.
MAX_CASES = 48


def gpu_cases(
    facts: Facts, rows: Array, after_ns: Array, subjects: Sequence[str], subject: Array
) -> list[Case]:
    """Of rows of the window's `gpu`. `subject` indexes `subjects`."""
    gpu, stacks = facts.gpu, facts.window.stacks.gpu[rows] if facts.has_stacks else None
    amounts = gpu.dur_ns[rows], after_ns, np.ones(len(rows), np.int64), gpu.size_bytes[rows]
    return _cases(facts, subjects, subject, stacks, gpu.launch[rows], amounts)


def host_cases(facts: Facts, rows: Array, *, within: bool = False) -> list[Case]:
    """Of host rows that the fix does away with, by their names.

    Their owner is the code that calls them or, `within`, the code that runs inside them.
    """
    host, stacks = facts.host, facts.window.stacks.host[rows] if facts.has_stacks else None
    time_ns, count = host.dur_ns[rows], np.ones(len(rows), np.int64)
    if within and facts.has_stacks and len(rows):
        start_ns = host.start_ns[rows]
        of, stacks, time_ns = facts.window.stacks.split(
            host.thread[rows], start_ns, start_ns + time_ns
        )
        rows, count = rows[of], run_starts(of)
    nothing = np.zeros(len(rows), np.int64)
    return _cases(
        facts, host.strings, host.name[rows], stacks, rows, (time_ns, nothing, count, nothing)
    )


def _cases(
    facts: Facts,
    subjects: Sequence[str],
    subject: Array,
    stacks: Array | None,
    calls: Array,
    amounts: Sequence[Array],
) -> list[Case]:
    """Without Python stacks, the owner is the annotation around each of the host rows `calls`."""
    if stacks is None:
        names, owner, function = facts.host.strings, _annotations(facts, calls), 0 * subject
    else:
        owned = owners_of(facts.window).by_stack
        names, owner, function = owned.strings, owned.owner[stacks], owned.function[stacks]
    places = Groups(subject, owner, function)
    sums = np.stack([places.sum(amount) for amount in amounts], axis=1)
    order = (-sums[:, 0]).argsort(kind="stable")
    kept, rest = order[:MAX_CASES], order[MAX_CASES:]
    cases = [
        Case(subjects[subject[at]], names[owner[at]], names[function[at]], *own)
        for at, own in zip(places.first[kept].tolist(), sums[kept].tolist(), strict=True)
    ]
    return cases + [Case("", "", "", *sums[rest].sum(axis=0).tolist())] * bool(len(rest))


def _annotations(facts: Facts, calls: Array) -> Array:
    """A step says nothing of an owner, nor does what PyTorch puts around a collective."""
    host = facts.host
    rows = lookup(host.annotation, calls, -1)
    is_backend = facts.matching(BACKEND_ANNOTATION)[lookup(host.name, rows, 0)]
    rows[is_backend] = host.annotation[rows[is_backend]]
    names: Array = lookup(host.name, rows, 0) * (lookup(host.step, rows, -1) != rows)
    return names
