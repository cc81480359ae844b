"""rocprofv3 JSON: one capture for each process in the file."""

from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers import limits
from kerneltide.readers.columns import CaptureBuilder, grid_text, spans
from kerneltide.readers.json.cursor import Cursor, Incomplete, Malformed, Records, decoded
from kerneltide.readers.json.document import Document
from kerneltide.readers.limits import header_text
from kerneltide.readers.numbers import integer, integers
from kerneltide.readers.reading import Tally, TraceFile

Number = int | float | str | None

_GPU_AGENT = 2


class _Handle(Struct, frozen=True, gc=False):
    handle: Number = None


class _Sizes(Struct, frozen=True, gc=False):
    x: Number = 0
    y: Number = 0
    z: Number = 0


class _Correlation(Struct, frozen=True, gc=False):
    internal: Number = 0


class _Dispatch(Struct, frozen=True, gc=False):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle(0)
    kernel_id: Number = None
    workgroup_size: _Sizes = _Sizes()
    grid_size: _Sizes = _Sizes()


class _Record(Struct, gc=False):
    kind: Number = None
    operation: Number = None
    thread_id: Number = None
    correlation_id: _Correlation = _Correlation()
    start_timestamp: Any = None
    end_timestamp: Any = None
    dispatch_info: _Dispatch = _Dispatch()
    stream_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    src_agent_id: _Handle = _Handle()
    bytes: Number = 0


class _Symbol(Struct, gc=False):
    kernel_id: Number = None
    kernel_name: str = ""
    formatted_kernel_name: str = ""
    demangled_kernel_name: str = ""


class _Agent(Struct):
    id: _Handle = _Handle()
    type: Number = None
    gpu_index: Number = None
    product_name: str = ""


class _Operations(Struct):
    operations: list[str] = []


class _Message(Struct, gc=False):
    key: Number = None
    value: str = ""


class _Process:
    """Names and agents may come after the records that use them, so both are filled in last."""

    def __init__(self, cursor: Cursor, tally: Tally) -> None:
        self._cursor = cursor
        self._builder = builder = CaptureBuilder(tally)
        self._threads, self._grids = builder.cpu.texts(), builder.gpu.texts(_grid_text)
        self._calls, self._markers = builder.cpu.pending_texts(), builder.cpu.pending_texts()
        self._kernels, self._copies = builder.gpu.pending_texts(), builder.gpu.pending_texts()
        place_numbers = count()
        self._places = Memo(lambda _: next(place_numbers))
        self._symbols: dict[Number, str] = {}
        self._messages: dict[Number, str] = {}
        self._operations: dict[tuple[Number, Number], str] = {}
        self._gpus: dict[Number, Device] = {}
        self._host, self._pid = "", -1

    def read(self, path: str = "") -> None:
        cursor = self._cursor
        for key in cursor.keys():  # noqa: SIM118 - a cursor is no mapping
            match path + key:
                case "metadata" | "metadata.node" | "strings" | "buffer_records":
                    self.read(f"{path}{key}.")
                case "metadata.pid":
                    self._pid = integer(decoded(cursor.value()), -1)
                case "metadata.node.hostname":
                    self._host = header_text(decoded(cursor.value()))
                case "agents":
                    self._add_agents(self._all(_Agent))
                case "kernel_symbols":
                    self._symbols = {s.kernel_id: _symbol_name(s) for s in self._all(_Symbol)}
                case "strings.marker_api":
                    self._messages = {m.key: m.value for m in self._all(_Message)}
                case "strings.buffer_records":
                    for kind, names in enumerate(self._all(_Operations)):
                        self._operations |= {(kind, i): n for i, n in enumerate(names.operations)}
                case name if add := _RECORD_LISTS.get(name):
                    for records in cursor.records(_RECORDS):
                        add(self, records)
                case _:
                    cursor.skip()

    def _all(self, kind: type[Any]) -> list[Any]:
        batches = self._cursor.records(Records(kind, "size|kind|key"))
        return [record for batch in batches for record in batch]

    def _add_agents(self, agents: list[_Agent]) -> None:
        gpus = [
            a for a in agents if integer(a.type, 0) == _GPU_AGENT or integer(a.gpu_index, -1) >= 0
        ]
        for position, agent in enumerate(gpus[: limits.MAX_DEVICES]):
            index = integer(agent.gpu_index, position)
            self._gpus[agent.id.handle] = Device(index, header_text(agent.product_name))

    def add_kernels(self, records: list[_Record]) -> None:
        infos = [record.dispatch_info for record in records]
        streams = integers([record.stream_id.handle for record in records], -1)
        self._builder.gpu.append(
            kind=GpuKind.KERNEL,
            device=self._places.column([(info.agent_id.handle,) for info in infos]),
            stream=np.where(streams < 0, integers([i.queue_id.handle for i in infos], 0), streams),
            name=self._kernels.column([info.kernel_id for info in infos]),
            grid=self._grids.column([(info.grid_size, info.workgroup_size) for info in infos]),
            **_shared(records),
        )

    def add_copies(self, records: list[_Record]) -> None:
        agents = [(r.dst_agent_id.handle, r.src_agent_id.handle) for r in records]
        self._builder.gpu.append(
            kind=GpuKind.MEMCPY,
            device=self._places.column(agents),
            stream=integers([record.stream_id.handle for record in records], 0),
            name=self._copies.column([(record.kind, record.operation) for record in records]),
            size_bytes=integers([record.bytes for record in records], 0),
            **_shared(records),
        )

    def add_calls(self, records: list[_Record]) -> None:
        self._builder.cpu.append(
            kind=CpuKind.API,
            thread=self._threads.column([record.thread_id for record in records]),
            name=self._calls.column([(record.kind, record.operation) for record in records]),
            **_shared(records),
        )

    def add_markers(self, records: list[_Record]) -> None:
        self._builder.cpu.append(
            kind=CpuKind.ANNOTATION,
            thread=self._threads.column([record.thread_id for record in records]),
            name=self._markers.column([record.correlation_id.internal for record in records]),
            **_shared(records) | {"correlation": 0},
        )

    def finish(self) -> Capture:
        cpu, gpu = self._builder.cpu, self._builder.gpu
        cpu.spell(self._calls, lambda key: self._operation(key, f"call {key[0]}.{key[1]}"))
        cpu.spell(self._markers, lambda key: self._messages.get(key, "roctx"))
        gpu.spell(self._kernels, lambda key: self._symbols.get(key) or f"kernel {key}")
        gpu.spell(self._copies, lambda key: self._operation(key, "MEMORY_COPY"))
        indices = np.array([device_of(agents, self._gpus) for agents in self._places], np.int64)
        device = gpu.column("device")
        device[:] = indices[device]
        info = CaptureInfo(
            source=Source(host=self._host, pid=self._pid),
            devices=tuple(self._gpus.values()),
            format="rocprofv3",
        )
        return self._builder.finish(info)

    def _operation(self, key: tuple[Number, Number], unknown: str) -> str:
        return self._operations.get((integer(key[0], -1), integer(key[1], -1)), unknown)


_RECORDS = Records(_Record, "size|kind|correlation_id")
_RECORD_LISTS = {
    "buffer_records.kernel_dispatch": _Process.add_kernels,
    "buffer_records.memory_copy": _Process.add_copies,
    "buffer_records.hip_api": _Process.add_calls,
    "buffer_records.hsa_api": _Process.add_calls,
    "buffer_records.marker_api": _Process.add_markers,
}


def read(document: Document, file: TraceFile) -> list[Capture]:
    """Read the list of processes at the cursor, as far as it goes."""
    cursor, tally = document.cursor, file.tally
    processes: list[_Process] = []
    try:
        cursor.take(b"[")
        while not cursor.take(b"]"):
            processes.append(_Process(cursor, tally))
            limits.check_processes(len(processes))
            processes[-1].read()
    except Incomplete:
        tally.stopped_early()
    except Malformed:
        tally.add("unreadable", 1, "The rest of the file was left out.")
    return [process.finish() for process in processes]


def device_of(agents: tuple[Any, ...], gpus: dict[Any, Device]) -> int:
    """The first of the agents that is a GPU. Where none is known, the first one's own number."""
    return next((gpus[agent].index for agent in agents if agent in gpus), integer(agents[0], 0))


def _symbol_name(symbol: _Symbol) -> str:
    return symbol.formatted_kernel_name or symbol.demangled_kernel_name or symbol.kernel_name


def _grid_text(sizes: tuple[_Sizes, _Sizes]) -> str:
    return grid_text([number for size in sizes for number in (size.x, size.y, size.z)])


def _shared(records: list[_Record]) -> dict[str, Array]:
    """The columns that records of every kind have."""
    times = spans([r.start_timestamp for r in records], [r.end_timestamp for r in records])
    return times | {"correlation": integers([r.correlation_id.internal for r in records], 0)}
