"""Gives host events their roles, operators, annotations and steps."""

from collections.abc import Callable

import numpy as np

from kerneltide.columns.groups import distinct
from kerneltide.columns.nesting import Threads, innermost
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array, constant
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents
from kerneltide.events.window import HostEvents
from kerneltide.linker.names import Names


def attribute(cpu: CpuEvents, names: Names) -> HostEvents:
    end_ns = cpu.end_ns
    threads = Threads(cpu.thread, end_ns)
    name_codes = cpu.name.astype(np.intp)
    steps = {
        name: step
        for name in used_words(name_codes, len(cpu.strings)).tolist()
        if (step := names.step(cpu.strings[name]))
    }
    if steps:
        which = np.full(len(cpu.strings), -1, np.int32)
        which[list(steps)] = np.arange(len(steps))
        cpu, rows = _with_steps_as_annotations(cpu, where((which >= 0).take(name_codes)))
        which = which.take(cpu.name.take(rows))
    is_annotation = cpu.kind == int(CpuKind.ANNOTATION)
    columns = cpu.arrays()
    columns["role"] = code_by_name(cpu, cpu.kind == int(CpuKind.API), names.role)
    columns["op"] = threads.innermost(cpu.kind == int(CpuKind.OP))
    columns["annotation"] = threads.innermost(is_annotation)
    buckets = [step.bucket for step in steps.values()]
    if steps and len(rows):
        columns["step"] = _step_rows(cpu, rows, end_ns, threads)
        columns["step_number"] = np.full(len(cpu), -1)
        columns["step_number"][rows] = np.array([s.number for s in steps.values()]).take(which)
        if any(buckets):
            columns["bucket"] = np.zeros(len(cpu), np.int32)
            columns["bucket"][rows] = which + len(cpu.strings)
    if "bucket" in columns:
        return HostEvents.of((*cpu.strings, *buckets), **columns)
    for name, spec in HostEvents.columns().items():
        if name not in columns:
            columns[name] = constant(spec.fill, len(cpu), spec.dtype)
    return HostEvents.made(cpu.strings, columns, cpu.received)


def _with_steps_as_annotations(cpu: CpuEvents, named: Array) -> tuple[CpuEvents, Array]:
    """Of the rows that are named like a step, return those that are steps, as annotations.

    PyTorch 1.x and torch_npu file a step as an operator. Nsight Systems gives a range as both, and
    that operator stays what it is.
    """
    kind = cpu.kind.take(named)
    rows, ops = named[kind == int(CpuKind.ANNOTATION)], named[kind == int(CpuKind.OP)]
    if not len(ops) or not len(ops := ops[~np.isin(cpu.start_ns[ops], cpu.start_ns[rows])]):
        return cpu, rows
    kind = cpu.kind.copy()
    kind[ops] = CpuKind.ANNOTATION
    return cpu.replace(kind=kind), np.union1d(rows, ops)


def code_by_name(
    events: CpuEvents | GpuEvents, wanted: Array, meaning: Callable[[str], int]
) -> Array:
    """Ask for the meaning of each distinct name among the wanted rows; others get 0."""
    (rows,) = wanted.nonzero()
    names = events.name.take(rows)
    codes = np.zeros(len(events.strings), np.uint8)
    used = used_words(names, len(events.strings))
    meanings = bytes(map(meaning, map(events.strings.__getitem__, used.tolist())))
    codes[used] = np.frombuffer(meanings, np.uint8)
    coded = np.zeros(len(wanted), np.uint8)
    coded[rows] = codes.take(names)
    return coded


def used_words(text: Array, dictionary_size: int) -> Array:
    seen = np.zeros(dictionary_size, np.bool_)
    seen[text.astype(np.intp, copy=False)] = True
    return seen.nonzero()[0]


def _step_rows(cpu: CpuEvents, own_rows: Array, end_ns: Array, threads: Threads) -> Array:
    """Prefer a step on the row's own thread; a backward pass has its step on another."""
    until_ns = cpu.start_ns + 1
    is_step = np.zeros(len(cpu), np.bool_)
    is_step[own_rows] = True
    rows = innermost(is_step, end_ns, until_ns)
    if len(distinct(cpu.thread[own_rows])) > 1:
        on_thread = threads.innermost(is_step, until_ns)
        rows = np.where(on_thread >= 0, on_thread, rows)
    rows[own_rows] = own_rows
    return rows
