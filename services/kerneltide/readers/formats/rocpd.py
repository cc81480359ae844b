"""rocpd, the SQLite file that rocprofv3 writes by default since ROCm 7: a capture for each process.

The names of a run's tables end in its UUID, and a merged file has several such sets. The views
over them are not read, since a view could compute for ever. Of the table of processes, which holds
the job's environment and command line, only the ids are selected.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers import limits
from kerneltide.readers.blocks import Block, split
from kerneltide.readers.columns import CaptureBuilder, grid_text, spans
from kerneltide.readers.database import Database
from kerneltide.readers.formats.rocprof_json import device_of
from kerneltide.readers.json.cursor import decoded
from kerneltide.readers.limits import Refused, header_text
from kerneltide.readers.numbers import integer, integers
from kerneltide.readers.reading import TraceFile

_WORK = re.compile(r"rocpd_(?:kernel_dispatch|memory_copy|region)((?:_[0-9a-fA-F]+)*)")
_SPAN = ("pid", "start", "end", "event_id")
_SIZES = [f"{what}_size_{axis}" for what in ("grid", "workgroup") for axis in "xyz"]
_KERNEL = (*_SPAN, "agent_id", "kernel_id", "stream_id", "queue_id", *_SIZES)
_COPY = (*_SPAN, "dst_agent_id", "src_agent_id", "name_id", "stream_id", "size")
_REGION = (*_SPAN, "tid", "name_id")
_MARKER = re.compile(r"(?i)marker_(?!control|name)")
#: Other regions, such as page faults and samples of the host, launch nothing.
_CALL = re.compile(r"(?i)^$|(hip|hsa|rccl)\w*_api")
_NEITHER = -1


class _Run:
    """One set of tables, and what their ids stand for."""

    def __init__(self, database: Database, suffix: str) -> None:
        self._database, self._suffix = database, suffix
        self.strings = dict(self.rows("string", "id", "string"))
        self.threads = dict(self.rows("info_thread", "id", "tid"))
        self.pids = dict(self.rows("info_process", "id", "pid"))
        self.host = header_text(next(self.rows("info_node", "hostname"), [""])[0])
        symbols = self.rows("info_kernel_symbol", "id", "display_name", "kernel_name")
        self.kernels = {key: shown or mangled for key, shown, mangled in symbols}
        agents = self.rows("info_agent", "id", "type", "type_index", "product_name")
        gpus = [agent for agent in agents if agent[1] == "GPU"][: limits.MAX_DEVICES]
        self.gpus = {
            key: Device(integer(index, position) % 2**31, header_text(model))
            for position, (key, _, index, model) in enumerate(gpus)
        }
        self._read_events()

    def blocks(self, table: str, columns: Sequence[str], where: str = "1") -> Iterator[Block]:
        return self._database.blocks(f"rocpd_{table}{self._suffix}", columns, where)

    def rows(self, table: str, *columns: str, where: str = "1") -> Iterator[Any]:
        return self._database.rows(f"rocpd_{table}{self._suffix}", columns, where)

    def _read_events(self) -> None:
        """Each call, kernel and copy has an event. Those of a launch and its work share a stack."""
        strings = self.strings
        kinds = Memo(lambda category: _kind_of(str(strings.get(category) or "")))
        parts = [np.array([[-1], [0], [CpuKind.API]], np.int64)]
        for block in self.blocks("event", ("id", "stack_id", "category_id")):
            ids = integers(block["id"], -1), integers(block["stack_id"], 0)
            parts.append(np.stack((*ids, kinds.column(block["category_id"]))))
        events = np.concatenate(parts, axis=1)
        self._ids, self._stacks, self._kinds = events[:, events[0].argsort(kind="stable")]
        markers = [integer(key, -1) for key, kind in kinds.items() if kind == CpuKind.ANNOTATION]
        is_marker = f"category_id IN ({', '.join(map(str, markers))})"
        marked = self.rows("event", "id", "extdata", where=is_marker) if markers else ()
        self.messages = {key: _message(details) for key, details in marked}

    def events(self, block: Block) -> tuple[Array, Array]:
        """Each row's correlation id, and its kind if it is a region."""
        wanted = integers(block["event_id"], -1)
        rows = self._ids.searchsorted(wanted).clip(max=len(self._ids) - 1)
        found = self._ids[rows] == wanted
        return self._stacks[rows] * found, np.where(found, self._kinds[rows], CpuKind.API)


class _Process:
    def __init__(self, run: _Run, file: TraceFile) -> None:
        self._run = run
        self.builder = builder = CaptureBuilder(file.tally, file.vendors)
        cpu, gpu = builder.cpu, builder.gpu
        self._threads = cpu.texts(lambda key: str(run.threads.get(key) or key))
        self._regions, self._grids = cpu.texts(), gpu.texts(grid_text)
        self._kernels = gpu.texts(lambda key: str(run.kernels.get(key) or f"kernel {key}"))
        self._copies = gpu.texts(lambda key: str(run.strings.get(key) or "MEMORY_COPY"))
        self._devices = Memo(lambda agents: device_of(agents, run.gpus) % 2**31)

    def add_kernels(self, block: Block) -> None:
        streams = integers(block["stream_id"], -1)
        self.builder.gpu.append(
            kind=GpuKind.KERNEL,
            device=self._devices.column(zip(block["agent_id"])),
            stream=np.where(streams < 0, integers(block["queue_id"], 0), streams),
            name=self._kernels.column(block["kernel_id"]),
            grid=self._grids.column(zip(*(block[name] for name in _SIZES), strict=True)),
            correlation=self._run.events(block)[0],
            **spans(block["start"], block["end"]),
        )

    def add_copies(self, block: Block) -> None:
        agents = zip(block["dst_agent_id"], block["src_agent_id"], strict=True)
        self.builder.gpu.append(
            kind=GpuKind.MEMCPY,
            device=self._devices.column(agents),
            stream=integers(block["stream_id"], 0),
            name=self._copies.column(block["name_id"]),
            size_bytes=integers(block["size"], 0),
            correlation=self._run.events(block)[0],
            **spans(block["start"], block["end"]),
        )

    def add_regions(self, block: Block) -> None:
        run = self._run
        correlation, kind = run.events(block)
        named = zip(block["event_id"], block["name_id"], strict=True)
        columns = spans(block["start"], block["end"]) | {
            "kind": kind,
            "thread": self._threads.column(block["tid"]),
            "name": self._regions.column(
                run.messages.get(e) or run.strings.get(n) for e, n in named
            ),
            "correlation": correlation * (kind == CpuKind.API),
        }
        self.builder.cpu.append(**{name: c[kind != _NEITHER] for name, c in columns.items()})


_TABLES = (
    ("kernel_dispatch", _KERNEL, _Process.add_kernels),
    ("memory_copy", _COPY, _Process.add_copies),
    ("region", _REGION, _Process.add_regions),
)


def read(database: Database, file: TraceFile) -> list[Capture]:
    matches = [match for name in sorted(database.tables) if (match := _WORK.fullmatch(name))]
    if any(not {"start", "pid"} <= database.columns(match[0]) for match in matches):
        raise Refused(
            "its version of rocpd is not one that we read; convert it with "
            f"`rocpd convert --output-format csv -i {file.quoted_path}`"
        )
    captures: list[Capture] = []
    for suffix in dict.fromkeys(match[1] for match in matches):
        captures += _captures(_Run(database, suffix), file)
        limits.check_processes(len(captures))
    if not captures:
        raise Refused("it has no kernels, copies or calls; profile with `--runtime-trace`")
    return captures


def _captures(run: _Run, file: TraceFile) -> Iterator[Capture]:
    processes: dict[int, _Process] = {}
    for table, columns, add in _TABLES:
        for block in run.blocks(table, columns):
            for key, own in split(block, integers(block["pid"], -1)):
                if key not in processes:
                    limits.check_processes(len(processes) + 1)
                    processes[key] = _Process(run, file)
                add(processes[key], own)
    for key, process in sorted(processes.items()):
        source = Source(host=run.host, pid=integer(run.pids.get(key), key))
        info = CaptureInfo(source=source, devices=tuple(run.gpus.values()), format="rocpd")
        yield process.builder.finish(info)


def _kind_of(category: str) -> int:
    if _MARKER.search(category):
        return CpuKind.ANNOTATION
    return CpuKind.API if _CALL.search(category) else _NEITHER


def _message(details: object) -> str:
    """A ROCTx range is named after the call that opened it. Its own text is in JSON beside that."""
    fields = decoded(details.encode()) if isinstance(details, str) else None
    message = fields.get("message") if isinstance(fields, dict) else None
    return message if isinstance(message, str) else ""
