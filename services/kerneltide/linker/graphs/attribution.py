"""Gives the GPU events of graph launches the operators that they were captured from."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.table import Array
from kerneltide.events.details import Details, Frames, joined
from kerneltide.events.raw import GpuKind
from kerneltide.events.stacks import Stacks
from kerneltide.events.vendors import Work
from kerneltide.events.window import LinkedEvents, Window
from kerneltide.linker.graphs.matching import Launch, Match, match
from kerneltide.linker.graphs.templates import (
    Origin,
    Stack,
    Template,
    records_graph_capture,
    templates_of,
)

__all__ = ["Attribution", "Template", "attribute", "records_graph_capture", "templates_of"]

#: The columns that an `Origin` fills.
ORIGIN_COLUMNS = ("op_name", "op_shapes", "op_arguments", "op_position", "op_frames")
#: The parts of a step's load bucket that add up to the size of the graph that served it.
_LOAD = re.compile(r"\b(?:batch|tokens)=(\d{1,9})\b")


class Attribution(NamedTuple):
    windows: list[Window]
    #: GPU events of graph launches. Given an operator: "by_name", "by_position". Left with their
    #: launch: "no_template", "no_operator" (none was recorded, or fitting graphs differ on it).
    counts: Counter[str]


class _Part(NamedTuple):
    """The rows of one window's GPU events that belong to one launch, in order of position."""

    window: int
    rows: Array


def attribute(capture_windows: Iterable[Window], templates: Sequence[Template]) -> Attribution:
    """Take all the windows of one capture, since a launch is matched whole and may span several."""
    windows = list(capture_windows)
    latest_ns = max((int(w.gpu.start_ns[-1]) for w in windows if len(w.gpu)), default=0)
    matches: dict[Launch, Match] = {}
    found: list[list[tuple[Array, Match, int]]] = [[] for _ in windows]
    counts: Counter[str] = Counter()
    for parts in _launches(windows):
        launch = _described(windows, parts, latest_ns)
        if launch not in matches:
            matches[launch] = match(launch, templates)
        matched = matches[launch]
        unknown = [origin.op for origin in matched.origins].count("")
        counts += Counter({matched.how: len(launch.names) - unknown, "no_operator": unknown})
        at = 0
        for part in parts if matched.origins else ():
            found[part.window].append((part.rows, matched, at))
            at += len(part.rows)
    frames, ids = _frames_of({o.stack: None for m in matches.values() for o in m.origins}, windows)
    named = [_with_origins(*pair, frames, ids) for pair in zip(windows, found, strict=True)]
    return Attribution(named, counts)


def _frames_of(stacks: Collection[Stack], windows: list[Window]) -> tuple[Frames, dict[Stack, int]]:
    """Give stacks from another trace ids that this capture does not use."""
    words: dict[str, int] = {}
    nodes: dict[tuple[int, int, int], int] = {}
    ends = []
    for stack in stacks:
        node = -1
        for kind, name in stack:
            node = nodes.setdefault((node, words.setdefault(name, len(words)), kind), len(nodes))
        ends.append(node)
    table, rows = Stacks.interned(list(words), *np.array(list(nodes), np.int64).reshape(-1, 3).T)
    own = (w.details.frames.id for w in windows if w.details)
    first_id = 1 + max((int(ids.max(initial=-1)) for ids in own), default=-1)
    ids = lookup(rows + first_id, np.array(ends, np.intp), -1).tolist()
    return Frames.numbered(table, first_id), dict(zip(stacks, ids, strict=True))


def _launches(windows: list[Window]) -> Iterable[list[_Part]]:
    parts: dict[tuple[int, int], list[_Part]] = defaultdict(list)
    for index, window in enumerate(windows):
        gpu = window.gpu
        rows = np.flatnonzero(gpu.graph_position >= 0)
        rows = rows[np.argsort(gpu.launch[rows], kind="stable")]
        launches, firsts = np.unique(gpu.launch[rows], return_index=True)
        for launch, own in zip(launches.tolist(), np.split(rows, firsts[1:]), strict=False):
            key = int(window.host.start_ns[launch]), int(window.host.correlation[launch])
            parts[key].append(_Part(index, own))
    return parts.values()


def _described(windows: list[Window], parts: list[_Part], latest_ns: int) -> Launch:
    events = LinkedEvents.concat([windows[part.window].gpu.take(part.rows) for part in parts])
    is_kernel = events.kind == GpuKind.KERNEL
    copies = is_kernel & (events.work == Work.MEMCPY)
    host = windows[parts[0].window].host
    step = lookup(host.step, events.launch[:1], -1)
    bucket = host.strings[lookup(host.bucket, step, 0)[0]]
    return Launch(
        names=tuple(events.text(events.name)),
        is_kernel=tuple(np.where(copies, np.array(None), is_kernel).tolist()),
        one_stream=bool((events.stream == events.stream[0]).all()),
        may_be_cut=int(events.start_ns[-1]) == latest_ns,
        batch_size=sum(map(int, _LOAD.findall(bucket))),
    )


def _with_origins(
    window: Window, found: list[tuple[Array, Match, int]], frames: Frames, ids: dict[Stack, int]
) -> Window:
    if not found:
        return window
    gpu = window.gpu
    words = list(gpu.strings)
    origins = np.stack([getattr(gpu, name) for name in ORIGIN_COLUMNS], axis=1)
    coded: dict[int, Array] = {}
    for rows, matched, at in found:
        if id(matched) not in coded:
            coded[id(matched)] = np.array(
                [_coded(origin, words, ids) for origin in matched.origins]
            )
        codes = coded[id(matched)][at : at + len(rows)]
        origins[rows] = np.where(codes[:, :1] >= 0, codes, origins[rows])
    columns = gpu.arrays() | dict(zip(ORIGIN_COLUMNS, origins.T.copy(), strict=True))
    gpu = LinkedEvents.of(words, **columns)
    details = joined([window.details, Details(frames).part(None, None, gpu.op_frames)])
    return msgspec.structs.replace(window, gpu=gpu, details=details)


def _coded(origin: Origin, words: list[str], ids: dict[Stack, int]) -> list[int]:
    """The values of `ORIGIN_COLUMNS`, with text added to `words`; all -1 without an operator."""
    if not origin.op:
        return [-1] * len(ORIGIN_COLUMNS)
    words += origin.op, origin.shapes, origin.arguments
    return [*range(len(words) - 3, len(words)), origin.position, ids[origin.stack]]
