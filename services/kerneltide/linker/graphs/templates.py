"""What each CUDA or HIP graph holds, read from a trace of the moment when it was captured.

While a stream is being captured its launches run nothing. They become the graph's nodes, in
order, and are the only record of the operators that those came from.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.scans import where
from kerneltide.events.capture import Capture
from kerneltide.events.raw import CpuKind
from kerneltide.events.stacks import Stacks
from kerneltide.events.vendors import Role
from kerneltide.events.window import HostEvents, Window
from kerneltide.events.words import marked

BEGIN_CAPTURE, _END = "StreamBeginCapture", "StreamEndCapture"
#: The annotation that vLLM puts around the capture for one batch size.
_BATCH_SIZE = re.compile(r"capture_(\d{1,9})(?:_|$)")
#: An operator's thread, name and start.
_Call = tuple[str, str, int]
#: The kind and the name of each frame, outermost first.
Stack = tuple[tuple[int, str], ...]


class Origin(NamedTuple):
    """Where a graph's node came from. A field is blank where the evidence does not settle it."""

    op: str = ""
    shapes: str = ""
    arguments: str = ""
    #: Among the nodes of the same call of the operator.
    position: int = -1
    stack: Stack = ()


class Entry(NamedTuple):
    origin: Origin
    #: False for a copy or a memset.
    is_kernel: bool
    #: Empty where the profiler does not record it with the launch, as on CUDA.
    kernel: str
    #: The kernels that the same operator ran on the same shapes outside a graph, as in a warm-up.
    seen_kernels: frozenset[str] = frozenset()


class Template(NamedTuple):
    entries: tuple[Entry, ...]
    #: 0 where it is not known.
    batch_size: int = 0


def records_graph_capture(capture: Capture) -> bool:
    """Tell whether a graph was captured during this trace."""
    cpu = capture.cpu
    begins = marked(cpu.strings, lambda name: BEGIN_CAPTURE in name)
    return bool(begins.any() and (cpu.kind[begins[cpu.name]] == CpuKind.API).any())


def templates_of(capture_windows: Iterable[Window]) -> list[Template]:
    """Return the distinct graphs that were captured from begin to end in one capture's windows."""
    windows = list(capture_windows)
    ran: set[int] = set()
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for gpu in (window.gpu for window in windows):
        ran.update(gpu.correlation.tolist())
        eager = gpu.take(gpu.graph_position < 0)
        words = (eager.text(column) for column in (eager.op_name, eager.op_shapes, eager.name))
        for op, shapes, name in zip(*words, strict=True):
            if op:
                seen[op, shapes].add(name)
    known = {key: frozenset(names) for key, names in seen.items()}

    def with_seen(entry: Entry) -> Entry:
        return entry._replace(seen_kernels=known.get(entry.origin[:2], frozenset()))

    templates = (
        Template(tuple(map(with_seen, entries)), n)
        for entries, n in _captured(windows, ran)
        if entries
    )
    return list(dict.fromkeys(templates))


def _captured(windows: list[Window], ran: set[int]) -> Iterator[tuple[list[Entry], int]]:
    capturing: dict[str, tuple[list[Entry], int]] = {}
    busy_until_ns: dict[str, int] = {}
    nodes_of: Counter[_Call] = Counter()
    for host, row, stack in _calls(windows):
        name, thread = host.strings[host.name[row]], host.strings[host.thread[row]]
        start_ns = int(host.start_ns[row])
        end_ns = start_ns + int(host.dur_ns[row])
        # A runtime call may pass its work on to a driver call, which is then recorded inside it.
        if start_ns < end_ns <= busy_until_ns.get(thread, start_ns):
            continue
        busy_until_ns[thread] = end_ns
        if BEGIN_CAPTURE in name:
            capturing[thread] = ([], _batch_size(host, row))
        elif _END in name:
            if thread in capturing:
                yield capturing.pop(thread)
        elif int(host.correlation[row]) not in ran:
            # A captured backward pass launches from another thread than the capturing one.
            owner = next(iter(capturing)) if len(capturing) == 1 else thread
            if owner in capturing:
                capturing[owner][0].append(_entry(host, row, stack, nodes_of))


def _calls(windows: list[Window]) -> Iterator[tuple[HostEvents, int, Stack]]:
    for window in windows:
        host = window.host
        marks = marked(host.strings, lambda name: BEGIN_CAPTURE in name or _END in name)
        wanted = np.isin(host.role, (Role.LAUNCH, Role.COPY)) | marks[host.name]
        own = window.own_rows
        stacks = Memo(partial(_stack, window.stacks.table))
        for row in (where((wanted & (host.kind == CpuKind.API))[own]) + own.start).tolist():
            yield host, row, stacks[window.stacks.host.item(row)]


def _stack(table: Stacks, row: int) -> Stack:
    return tuple(zip(table.kind.take(table.rows_to(row)).tolist(), table.path(row), strict=True))


def _entry(host: HostEvents, row: int, stack: Stack, nodes_of: Counter[_Call]) -> Entry:
    origin = Origin()
    if (op := host.op[row]) >= 0:
        texts = (host.thread, host.name, host.shapes, host.arguments)
        thread, name, shapes, arguments = (host.strings[text[op]] for text in texts)
        call = thread, name, int(host.start_ns[op])
        origin = Origin(name, shapes, arguments, nodes_of[call], stack)
        nodes_of[call] += 1
    is_kernel = bool(host.role[row] == Role.LAUNCH)
    return Entry(origin, is_kernel, host.strings[host.kernel[row]] if is_kernel else "")


def _batch_size(host: HostEvents, row: int) -> int:
    while 0 <= (outer := int(host.annotation[row])) < row:
        if match := _BATCH_SIZE.match(host.strings[host.name[outer]]):
            return int(match[1])
        row = outer
    return 0
