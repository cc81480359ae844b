"""The rows that a window gives: its GPU events, host events and collectives."""

from enum import IntEnum

import numpy as np

from kerneltide.columns.forests import with_ancestors
from kerneltide.columns.groups import lookup
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.events.summary import Collectives
from kerneltide.events.vendors import Work
from kerneltide.events.window import Window
from kerneltide.measure.efficiency.cost import Family
from kerneltide.measure.efficiency.costs import costs_of
from kerneltide.measure.stacks.owners import owners_of
from kerneltide.tables.arrays import Arrow, ids, numbers, table_of, words


def gpu_events(window: Window) -> Arrow:
    gpu, host, costs = window.gpu, window.host, costs_of(window)
    linked, has_formula = gpu.launch >= 0, costs.family != 0
    columns = {
        "name": words(gpu.strings, gpu.name),
        "start_ns": numbers(gpu.start_ns),
        "dur_ns": numbers(gpu.dur_ns),
        "device": numbers(gpu.device),
        "stream": numbers(gpu.stream),
        "kind": named(GpuKind, gpu.kind),
        "work": named(Work, gpu.work),
        "linked": numbers(linked),
        "outcome": words(gpu.strings, gpu.outcome),
        "launch": words(host.strings, lookup(host.name, gpu.launch, 0)),
        "launch_start_ns": numbers(lookup(host.start_ns, gpu.launch, 0), linked),
        "op": words(gpu.strings, gpu.op_name),
        "shapes": words(gpu.strings, gpu.op_shapes),
        **_place(window, gpu.launch, window.stacks.gpu),
        "correlation": numbers(gpu.correlation, gpu.correlation != 0),
        "grid": words(gpu.strings, gpu.grid),
        "size_bytes": numbers(gpu.size_bytes, gpu.size_bytes > 0),
        "family": named(Family, costs.family),
        "dtype": words(costs.strings, costs.dtype),
        "flops": numbers(costs.flops, has_formula),
        "bytes": numbers(costs.bytes, has_formula),
        "roofline_ns": numbers(costs.roofline_ns, costs.rated != 0),
    }
    return table_of("gpu_events", window.capture, columns)


def host_events(window: Window) -> Arrow:
    """Rows that start in another window are there as context, and are left to that window."""
    host, rows = window.host, np.arange(len(window.host))[window.own_rows]
    own = host.take(window.own_rows)
    columns = {
        "name": words(host.strings, own.name),
        "start_ns": numbers(own.start_ns),
        "dur_ns": numbers(own.dur_ns),
        "thread": words(host.strings, own.thread),
        "kind": named(CpuKind, own.kind),
        "op": words(host.strings, lookup(host.name, own.op, 0)),
        "shapes": words(host.strings, own.shapes),
        **_place(window, rows, window.stacks.host[rows]),
        "correlation": numbers(own.correlation, own.correlation != 0),
    }
    return table_of("host_events", window.capture, columns)


def collectives(window: Window, found: Collectives) -> Arrow:
    columns = {
        "name": words(found.strings, found.name),
        "start_ns": numbers(found.start_ns),
        "dur_ns": numbers(found.dur_ns),
        "device": ids(found.device),
        "step": ids(found.step),
        "group_name": words(found.strings, found.group),
        "group_size": numbers(found.group_size, found.group_size > 0),
        "members": words(found.strings, found.members),
        "sequence": ids(found.sequence),
        "peer": ids(found.peer),
        "size_bytes": numbers(found.size_bytes, found.size_bytes > 0),
    }
    return table_of("collectives", window.capture, columns)


def named(kinds: type[IntEnum], codes: Array) -> Arrow:
    """Null for "none", and for a code of a later release."""
    names = ["" if kind.name == "NONE" else kind.name.lower() for kind in kinds]
    return words([*names, ""], codes.clip(max=len(names)))


def _place(window: Window, rows: Array, stacks: Array) -> dict[str, Arrow]:
    """Where these rows of the host, with these stacks, lie in the program."""
    host, owned = window.host, owners_of(window).by_stack.take(stacks)
    step = lookup(host.step, rows, -1)
    return {
        "annotation": words(host.strings, lookup(host.name, lookup(host.annotation, rows, -1), 0)),
        "step": ids(lookup(host.step_number, step, -1)),
        "step_start_ns": numbers(lookup(host.start_ns, step, 0), step >= 0),
        "module": words(owned.strings, owned.module),
        "function": words(owned.strings, owned.function),
        "stack": words(_stack_texts(window, stacks), stacks + 1),
    }


def _stack_texts(window: Window, wanted: Array) -> list[str]:
    """An empty text, and then one for each stack. Only those that are wanted are spelled."""
    table = window.stacks.table
    frames, texts = [text.replace(";", ",") for text in table.strings], [""] * (len(table) + 1)
    for row in np.flatnonzero(with_ancestors(table.parent, wanted)).tolist() if len(table) else ():
        outer, frame = texts[table.parent.item(row) + 1], frames[table.frame.item(row)]
        texts[row + 1] = f"{outer};{frame}" if outer else frame
    return texts
