"""PyTorch profiler (Kineto) events to columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from msgspec.structs import replace

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture
from kerneltide.events.raw import Collective, CpuKind, GpuKind
from kerneltide.events.vendors import BACKEND_ANNOTATION
from kerneltide.readers.columns import CaptureBuilder
from kerneltide.readers.formats.kineto_arguments import ArgumentsColumn
from kerneltide.readers.formats.kineto_details import KinetoDetails, ThreadName
from kerneltide.readers.formats.kineto_events import (
    ABSENT,
    EVENTS,
    Args,
    Call,
    Event,
    Scalar,
    args_of,
    collective_of,
    collective_of_inputs,
)
from kerneltide.readers.formats.kineto_header import Header, base_time_ns, capture_info
from kerneltide.readers.formats.kineto_ranks import (
    LABEL,
    Processes,
    of_rank,
    origin_of,
    thread_column,
)
from kerneltide.readers.json.cursor import decoded
from kerneltide.readers.json.document import Document
from kerneltide.readers.limits import Refused
from kerneltide.readers.numbers import integer, integers, microseconds_to_ns, row_number
from kerneltide.readers.reading import NotATrace, RecordIds, TraceFile


class Route(IntEnum):
    """Where an event goes. The first three are `CpuKind`, the next three follow `GpuKind`."""

    OP = CpuKind.OP
    ANNOTATION = CpuKind.ANNOTATION
    API = CpuKind.API
    KERNEL = 3 + GpuKind.KERNEL
    MEMCPY = 3 + GpuKind.MEMCPY
    MEMSET = 3 + GpuKind.MEMSET
    SYNC = 6
    OVERHEAD = 7
    OTHER_DEVICE = 8
    UNKNOWN = 9
    IGNORED = 10
    PYTHON = 11


_ROUTES = {
    "cpu_op": Route.OP,
    "operator": Route.OP,
    "user_annotation": Route.ANNOTATION,
    "kernel": Route.KERNEL,
    "gpu_memcpy": Route.MEMCPY,
    "memcpy": Route.MEMCPY,
    "gpu_memset": Route.MEMSET,
    "memset": Route.MEMSET,
    "cuda_sync": Route.SYNC,
    "overhead": Route.OVERHEAD,
    "mtia_ccp_events": Route.OTHER_DEVICE,
    "hpu_op": Route.OTHER_DEVICE,
    "python_function": Route.PYTHON,
    # These lie on rows of their own or of a GPU, but are no work.
    "gpu_user_annotation": Route.IGNORED,
    "cuda_profiler_range": Route.IGNORED,
    "trace": Route.IGNORED,
    "mtia_runtime": Route.IGNORED,
}
_SIZE_DECORATION = re.compile(rb'"|\.0++(?!\d)')
_SYNC_COLUMNS = ("device", "stream", "wait_stream", "wait_correlation")
#: Enough to hide NumPy's cost per call, and few enough to stay in the processor's cache.
_BATCH_EVENTS = 600
#: Waiting events keep their chunks of text alive.
_BATCH_CHUNKS = 8


def read(document: Document, file: TraceFile) -> Iterator[Capture]:
    reader, saw_events = KinetoReader(file), False
    for events in document.records(EVENTS):
        saw_events = saw_events or any(event.ph for event in events)
        reader.add(events)
    reader.flush()
    if saw_events and not (document.has_header or reader.knew_an_event or file.tally.counts):
        raise NotATrace(
            "it has trace events, but no operator, API call or GPU event; if JAX, TensorFlow or "
            "rocprof wrote it, give the .xplane.pb or .csv file that lies beside it"
        )
    return reader.captures({key: decoded(text) for key, text in document.members.items()})


class KinetoReader:
    def __init__(self, file: TraceFile) -> None:
        known = _ROUTES | dict.fromkeys(file.vendors.api_categories, Route.API)
        self._routes = Memo(lambda cat: known.get(str(cat).lower(), Route.UNKNOWN))
        self._builder = CaptureBuilder(file.tally, file.vendors)
        cpu, gpu = self._builder.cpu, self._builder.gpu
        self._cpu_names, self._gpu_names = cpu.texts(), gpu.texts()
        self._shapes = cpu.texts(_sizes_text)
        self._arguments = ArgumentsColumn(cpu)
        self._grids = gpu.texts(_grid_text)
        self._cpu_collectives = cpu.texts(Collective.to_text)
        self._gpu_collectives = gpu.texts(Collective.to_text)
        self._threads = cpu.pending_texts()
        self._overhead_names = self._builder.overhead.texts()
        self._overhead_threads = self._builder.overhead.pending_texts()
        self._processes, self._details = Processes(), KinetoDetails(file.tally)
        self._other_device_events = 0
        self._unknown_events_of: Counter[Scalar] = Counter()
        self.knew_an_event = False
        self._record_ids, self._ids = file.record_ids, [np.zeros((2, 0), np.int64)]
        self._waiting: list[Event] = []
        self._waiting_memory: list[Event] = []
        self._waiting_chunks = 0

    def add(self, events: list[Any]) -> None:
        """`events` are all of type `Event`, or all of type `Call`."""
        if events and isinstance(events[0], Call):
            if self._waiting:
                self.flush()
            self._details.add_plain_calls(events)
            return
        routes, ignored = self._routes, int(Route.IGNORED)
        self._waiting += [e for e in events if e.ph == "X" and routes[e.cat] != ignored]
        self._waiting_memory += [e for e in events if e.name == "[memory]" and e.ph != "X"]
        self._waiting_chunks += 1
        if len(self._waiting) >= _BATCH_EVENTS or self._waiting_chunks >= _BATCH_CHUNKS:
            self.flush()

    def captures(self, header: Header) -> Iterator[Capture]:
        """Yield one capture, or one for each rank of a merged trace."""
        info, base_ns = capture_info(header), base_time_ns(header)
        if unread := self._unread_device_events():
            self._builder.tally.add("unsupported_device", unread)
            info = replace(info, dropped={"unsupported_device": unread})
        parts = self._processes.split(self._builder, self._threads, self._overhead_threads)
        for rank, builder in parts:
            own = info if rank is None else of_rank(info, rank)
            pid, thread_name = self._name_threads(builder)
            own_base_ns = 0 if _counts_from_1970(builder, base_ns) else base_ns
            builder.calls, builder.memory = self._details.of_process(
                thread_name, own_base_ns, is_merged=rank is not None
            )
            capture = builder.finish(replace(own, source=replace(own.source, pid=pid)), own_base_ns)
            if self._record_ids is not None:
                if rank is not None:
                    raise Refused("it is merged from several ranks; give one rank's own trace")
                ids = np.concatenate(self._ids, axis=1)[:, builder.cpu_order]
                self._record_ids.append(RecordIds(*ids))
            yield capture
            info = replace(info, dropped={})

    def flush(self) -> None:
        events, self._waiting, self._waiting_chunks = self._waiting, [], 0
        if memory := self._waiting_memory:
            self._details.add_memory(memory, args_of(memory))
            self._waiting_memory = []
        routes = self._routes.steady_column([event.cat for event in events])
        for add, first, last in (
            (self._add_cpu, Route.OP, Route.API),
            (self._add_gpu, Route.KERNEL, Route.MEMSET),
            (self._add_syncs, Route.SYNC, Route.SYNC),
            (self._add_others, Route.OVERHEAD, Route.UNKNOWN),
            (self._details.add_calls, Route.PYTHON, Route.PYTHON),
        ):
            rows = ((routes >= first.value) & (routes <= last.value)).nonzero()[0]
            if len(rows):
                some = events if len(rows) == len(events) else [events[i] for i in rows.tolist()]
                add(some, args_of(some), routes[rows] - first.value)
        self.knew_an_event = self.knew_an_event or bool((routes < Route.UNKNOWN.value).any())

    def _add_cpu(self, events: list[Event], args: list[Args], kind: Array) -> None:
        columns = _times(events) | _collectives(args, self._cpu_collectives)
        for row in np.flatnonzero(kind == CpuKind.ANNOTATION).tolist():
            if not args[row].collective and BACKEND_ANNOTATION.match(str(events[row].name)):
                if "collective" not in columns:
                    columns["collective"] = np.zeros(len(events), np.int32)
                columns["collective"][row] = self._cpu_collectives[collective_of_inputs(args[row])]
        is_api, names = kind == CpuKind.API, self._cpu_names.column([e.name for e in events])
        if is_api.any():
            columns["correlation"] = integers([a.correlation for a in args], 0) * is_api
            columns["kernel"] = self._cpu_names.steady_column([a.kernel for a in args]) * is_api
        if not is_api.all():
            columns["shapes"] = self._shapes.column(_compact([a.shapes for a in args]))
            columns["arguments"] = self._arguments.of(args, names, kind == int(CpuKind.OP))
            autograd = integers([a.autograd_sequence for a in args], -1)
            columns["forward_thread"] = integers([a.forward_thread for a in args], 0)
            own = columns.get("sequence", autograd)
            columns["sequence"] = np.where(own >= 0, own, autograd)
        self._builder.cpu.append(
            kind=kind,
            thread=thread_column(self._threads, events, args),
            name=names,
            **columns,
        )
        if self._record_ids is not None:
            ids = [a.record_id for a in args] + [a.external_id for a in args]
            self._ids.append(integers(ids, -1).reshape(2, -1))

    def _add_gpu(self, events: list[Event], args: list[Args], kind: Array) -> None:
        device = integers([a.device for a in args], ABSENT)
        for row in np.flatnonzero(device == ABSENT).tolist():
            device[row] = row_number(events[row].pid)
        stream = integers([a.stream for a in args], ABSENT)
        for row in np.flatnonzero(stream == ABSENT).tolist():
            queue = args[row].queue
            stream[row] = row_number(events[row].tid if queue is None else queue)
        self._processes.add_gpu(events, args)
        grids, blocks = _compact([a.grid for a in args]), _compact([a.block for a in args])
        self._builder.gpu.append(
            kind=kind,
            device=device,
            stream=stream,
            name=self._gpu_names.column([event.name for event in events]),
            correlation=integers([a.correlation for a in args], 0),
            grid=self._grids.column(zip(grids, blocks, strict=True)),
            size_bytes=integers([a.size_bytes for a in args], 0),
            **_times(events),
            **_collectives(args, self._gpu_collectives),
        )

    def _add_syncs(self, events: list[Event], args: list[Args], _kind: Array) -> None:
        self._processes.add_syncs(events, args)
        fields = {name: integers([getattr(a, name) for a in args], -1) for name in _SYNC_COLUMNS}
        for values in fields.values():
            # CUPTI's "no stream" is the largest uint32, which some versions print as it is.
            values[(values == ABSENT) | (values == 2**32 - 1)] = -1
        self._builder.add_syncs(integers([a.correlation for a in args], 0), **fields)

    def _add_others(self, events: list[Event], args: list[Args], kind: Array) -> None:
        overhead = []
        for event, own, route in zip(events, args, (kind + Route.OVERHEAD).tolist(), strict=True):
            if route == Route.OVERHEAD:
                overhead.append(event)
            elif route == Route.OTHER_DEVICE or own.stream != ABSENT:
                self._other_device_events += 1
            else:
                self._unknown_events_of[event.pid] += 1
        # An execution trace is joined row by row, and has no nodes for these.
        if overhead and self._record_ids is None:
            self._builder.overhead.append(
                thread=thread_column(self._overhead_threads, overhead, args_of(overhead)),
                name=self._overhead_names.column([event.name for event in overhead]),
                **_times(overhead),
            )

    def _unread_device_events(self) -> int:
        """Events of an unknown category are a device's if they are outside the host's processes."""
        hosts = {_id_text(pid) for pid, *_ in self._threads}
        unknown = (n for pid, n in self._unknown_events_of.items() if _id_text(pid) not in hosts)
        return self._other_device_events + sum(unknown)

    def _name_threads(self, builder: CaptureBuilder) -> tuple[int, ThreadName]:
        """Return the pid of most host events. A thread of another is named "pid/tid"."""
        counts = np.bincount(builder.cpu.column("thread"), minlength=len(builder.cpu.strings))
        events_of: dict[str, int] = defaultdict(int)
        for (pid, *_), number in self._threads.items():
            events_of[_id_text(pid)] += int(counts[number])
        main = max(sorted(events_of), key=events_of.__getitem__, default="")

        def name(ids: tuple[Scalar, ...]) -> str:
            return "/".join(map(_id_text, ids[:2])).removeprefix(f"{main}/")

        builder.cpu.spell(self._threads, name)
        # PyTorch files an overhead record whose thread it does not know under pid -1 and tid 0.
        builder.overhead.spell(
            self._overhead_threads, lambda ids: "" if _id_text(ids[1]) in ("", "0") else name(ids)
        )
        if builder is self._builder:
            return max(integer(main, -1), -1), name
        own = {origin_of(ids) for ids, number in self._threads.items() if counts[number]}
        pid = max(integer(LABEL.sub("", main), -1), -1)
        return pid, lambda ids: name(ids) if origin_of(ids) in own else None


def _counts_from_1970(builder: CaptureBuilder, base_ns: int) -> bool:
    """Tools that rewrite a trace with absolute times leave its base time in the header."""
    side = builder.cpu if builder.cpu.rows else builder.gpu
    return base_ns > 10**18 and 2 * int((side.column("start_ns") >= base_ns).sum()) > side.rows


def _times(events: list[Event]) -> dict[str, Array]:
    return {
        "start_ns": microseconds_to_ns([event.ts for event in events]),
        "dur_ns": microseconds_to_ns([event.dur for event in events]),
    }


def _collectives(args: list[Args], texts: Memo[int]) -> dict[str, Array]:
    if not any([a.collective for a in args]):  # noqa: C419 - a generator takes twice as long
        return {}
    return {
        "collective": texts.column([collective_of(a) if a.collective else None for a in args]),
        "sequence": integers([a.sequence if a.collective else -1 for a in args], -1),
    }


def _compact(values: Sequence[Any]) -> list[bytes]:
    """Strip the layout from pieces of JSON in one pass. Sound JSON holds no zero byte."""
    return b"\0".join(values).translate(None, b" \t\r\n").split(b"\0")


def _sizes_text(sizes: bytes) -> str:
    """Give sizes one spelling, though a tool has rewritten 8 as "8" or 8.0."""
    if not sizes.translate(None, b"[],0123456789"):
        return sizes.decode()
    plain = _SIZE_DECORATION.sub(b"", sizes)
    text = sizes if plain.translate(None, b"[],-0123456789") else plain
    return "" if text == b"null" else text.decode(errors="replace")


def _grid_text(grid_and_block: tuple[bytes, bytes]) -> str:
    parts = [_sizes_text(part).strip("[]").replace(",", "x") for part in grid_and_block]
    return "/".join(filter(None, parts))


def _id_text(value: Scalar) -> str:
    number = integer(value, ABSENT)
    return str(number) if number != ABSENT else "" if value is None else str(value)
