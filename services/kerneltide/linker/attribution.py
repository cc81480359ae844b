"""Gives host events their roles, operators, annotations and steps."""

from collections.abc import Callable

import numpy as np

from kerneltide.events.groups import distinct
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents
from kerneltide.events.table import Array, constant
from kerneltide.events.window import HostEvents
from kerneltide.linker.names import Names
from kerneltide.linker.nesting import Threads, innermost


def attribute(cpu: CpuEvents, names: Names) -> HostEvents:
    end_ns = cpu.end_ns
    threads = Threads(cpu.thread)
    is_annotation = cpu.kind == CpuKind.ANNOTATION
    steps = {
        name: step
        for name in _used_words(cpu.name[is_annotation], len(cpu.strings))
        if (step := names.step(cpu.strings[name]))
    }
    columns = cpu.arrays()
    columns["role"] = code_by_name(cpu, cpu.kind == CpuKind.API, names.role)
    columns["op"] = threads.innermost(cpu.kind == CpuKind.OP, end_ns)
    columns["annotation"] = threads.innermost(is_annotation, end_ns)
    buckets = [step.bucket for step in steps.values()]
    if steps:
        which = np.full(len(cpu.strings), -1, np.int32)
        which[list(steps)] = np.arange(len(steps))
        which = np.where(is_annotation, which.take(cpu.name), np.int32(-1))
        columns["step"] = _step_rows(cpu, which >= 0, end_ns, threads)
        columns["step_number"] = np.array([*(s.number for s in steps.values()), -1]).take(which)
        if any(buckets):
            columns["bucket"] = np.where(which >= 0, which + len(cpu.strings), 0)
    if "bucket" in columns:
        return HostEvents.of((*cpu.strings, *buckets), **columns)
    for name, spec in HostEvents.columns().items():
        if name not in columns:
            columns[name] = constant(spec.fill, len(cpu), spec.dtype)
    return HostEvents(strings=cpu.strings, **columns)


def code_by_name(
    events: CpuEvents | GpuEvents, wanted: Array, meaning: Callable[[str], int]
) -> Array:
    """Ask for the meaning of each distinct name among the wanted rows; others get 0."""
    codes = np.zeros(len(events.strings), np.uint8)
    used = _used_words(events.name[wanted], len(events.strings))
    codes[used] = [meaning(events.strings[name]) for name in used]
    coded: Array = codes.take(events.name) * wanted
    return coded


def _used_words(text: Array, dictionary_size: int) -> list[int]:
    seen = np.zeros(dictionary_size, np.bool_)
    seen.put(text, True)
    used: list[int] = seen.nonzero()[0].tolist()
    return used


def _step_rows(cpu: CpuEvents, is_step: Array, end_ns: Array, threads: Threads) -> Array:
    """Prefer a step on the row's own thread; a backward pass has its step on another."""
    until_ns = cpu.start_ns + 1
    own_rows = np.flatnonzero(is_step)
    rows = innermost(is_step, end_ns, until_ns)
    if len(distinct(cpu.thread[own_rows])) > 1:
        on_thread = threads.innermost(is_step, end_ns, until_ns)
        rows = np.where(on_thread >= 0, on_thread, rows)
    rows[own_rows] = own_rows
    return rows
