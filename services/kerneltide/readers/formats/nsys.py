"""Nsight Systems SQLite: one capture for each process that used CUDA."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers import limits
from kerneltide.readers.blocks import Block, split
from kerneltide.readers.columns import CaptureBuilder, grid_text, spans
from kerneltide.readers.database import Database
from kerneltide.readers.limits import header_text
from kerneltide.readers.numbers import integer, integers
from kerneltide.readers.reading import TraceFile

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_GPU = ("start", "end", "deviceId", "streamId", "correlationId", "globalPid")
_SIZES = [f"{what}{axis}" for what in ("grid", "block") for axis in "XYZ"]
_CALL = ("start", "end", "globalTid", "correlationId", "nameId")
_RANGE = ("start", "end", "globalTid", "endGlobalTid", "text", "textId", "domainId", "eventType")
_EVENT = ("globalPid", "correlationId", "deviceId", "streamId", "eventId", "eventSyncId")
_OVERHEAD = ("start", "end", "globalTid", "nameId")
#: Tables of GPU work that we do not read, and the column that names its process.
_UNREAD_WORK = {
    _CUPTI + "MEM_DECOMPRESS": "globalPid",
    **dict.fromkeys(("OPENGL_WORKLOAD", "VULKAN_WORKLOAD", "DX12_WORKLOAD"), "globalTid"),
}
#: Push/pop and start/end ranges, live and imported from NVTXT.
_IS_RANGE = "eventType IN (59, 60, 70, 71)"
#: A global id is the machine, then 24 bits of pid, then 24 bits of tid.
_ID_BITS = 24
_ID_MASK = 2**_ID_BITS - 1
_NO_ID = 2**32 - 1
_COPY_KINDS = dict(enumerate("HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP".split(), 1))  # noqa: SIM905
_API_VERSION = re.compile(r"_v\d{4,5}$")
#: What `torch.autograd.profiler.emit_nvtx` appends to an operator's name.
_TORCH_FIELDS = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = ")
_SEQUENCE = re.compile(r", seq = (\d{1,18})")
_SHAPES = re.compile(r", sizes = (\[[\[\]\d, ]*\])")


class _Process:
    def __init__(self, database: Database, file: TraceFile) -> None:
        self.builder = builder = CaptureBuilder(file.tally, file.vendors)
        cpu, gpu = builder.cpu, builder.gpu
        self._string = cache(database.string)
        self._host_texts, self._gpu_texts = cpu.texts(), gpu.texts()
        self._calls = cpu.texts(lambda key: _API_VERSION.sub("", database.string(key)))
        self._kernels, self._grids = gpu.texts(database.string), gpu.texts(grid_text)
        self._copies = gpu.texts(lambda kind: f"Memcpy {_COPY_KINDS.get(kind, '')}".rstrip())
        self._overhead_names = builder.overhead.texts(database.string)
        self._overhead_threads = builder.overhead.texts()
        self._event_records: dict[tuple[Any, Any], tuple[Any, Any]] = {}
        self._last_ns = 0
        #: How many of its GPU events are of a kind that we do not read.
        self.unread = 0

    def add_kernels(self, block: Block) -> None:
        names = zip(block["demangledName"], block["shortName"], strict=True)
        self._add_gpu(
            block,
            kind=GpuKind.KERNEL,
            name=self._kernels.column(short if full is None else full for full, short in names),
            grid=self._grids.column(zip(*(block[name] for name in _SIZES), strict=True)),
        )

    def add_copies(self, block: Block) -> None:
        names = self._copies.column(kind or 0 for kind in block["copyKind"])
        sizes = integers(block["bytes"], 0)
        self._add_gpu(block, kind=GpuKind.MEMCPY, name=names, size_bytes=sizes)

    def add_memsets(self, block: Block) -> None:
        name, sizes = self._gpu_texts["Memset"], integers(block["bytes"], 0)
        self._add_gpu(block, kind=GpuKind.MEMSET, name=name, size_bytes=sizes)

    def add_graphs(self, block: Block) -> None:
        """By default Nsight records a graph as one span, without its kernels."""
        names = self._gpu_texts.column(f"CUDA graph {graph}" for graph in block["graphId"])
        self._add_gpu(block, kind=GpuKind.KERNEL, name=names)

    def _add_gpu(self, block: Block, **columns: Any) -> None:
        self.builder.gpu.append(
            device=integers(block["deviceId"], 0),
            stream=integers(block["streamId"], 0),
            correlation=integers(block["correlationId"], 0),
            **self._spans(block),
            **columns,
        )

    def add_calls(self, block: Block) -> None:
        self.builder.cpu.append(
            kind=CpuKind.API,
            thread=self._threads(block),
            name=self._calls.column(block["nameId"]),
            correlation=integers(block["correlationId"], 0),
            **self._spans(block),
        )

    def add_ranges(self, block: Block) -> None:
        labels = zip(block["text"], block["textId"], strict=True)
        texts = [str(text or "") if key is None else self._string(key) for text, key in labels]
        # A range that was still open when profiling stopped has no end.
        ends = [
            max(self._last_ns, integer(start, 0)) if end is None else end
            for start, end in zip(block["start"], block["end"], strict=True)
        ]
        columns = spans(block["start"], ends) | {
            "thread": self._threads(block),
            "name": self._host_texts.column(_TORCH_FIELDS.split(text, 1)[0] for text in texts),
            "shapes": self._host_texts.column(_field(_SHAPES, t).replace(" ", "") for t in texts),
            "sequence": integers([int(_field(_SEQUENCE, text) or -1) for text in texts], -1),
        }
        owners = block["globalTid"], block["endGlobalTid"], block["domainId"]
        kinds = list(map(_kinds_of_range, texts, *owners))
        for kind in (CpuKind.ANNOTATION, CpuKind.OP):
            rows = np.array([kind in some for some in kinds])
            self.builder.cpu.append(kind=kind, **{name: c[rows] for name, c in columns.items()})

    def add_overhead(self, block: Block) -> None:
        threads = (integers(block["globalTid"], 0) & _ID_MASK).tolist()
        self.builder.overhead.append(
            thread=self._overhead_threads.column(thread or None for thread in threads),
            name=self._overhead_names.column(block["nameId"]),
            **spans(block["start"], block["end"]),
        )

    def add_event_records(self, block: Block) -> None:
        for _, correlation, _, stream, *event in zip(*block.values(), strict=True):
            if event[1] is not None:
                self._event_records[tuple(event)] = stream, correlation

    def add_syncs(self, block: Block) -> None:
        events = zip(block["eventId"], block["eventSyncId"], strict=True)
        records = [self._event_records.get(event, (-1, -1)) for event in events]
        stream = integers(block["streamId"], -1)
        self.builder.add_syncs(
            integers(block["correlationId"], 0),
            device=integers(block["deviceId"], -1),
            stream=np.where(stream == _NO_ID, -1, stream),
            wait_stream=integers([stream for stream, _ in records], -1),
            wait_correlation=integers([correlation for _, correlation in records], -1),
        )

    def _threads(self, block: Block) -> Array:
        return self._host_texts.column((integers(block["globalTid"], 0) & _ID_MASK).tolist())

    def _spans(self, block: Block) -> dict[str, Array]:
        self._last_ns = max(self._last_ns, int(integers(block["end"], 0).max()))
        return spans(block["start"], block["end"])


_CUDA_TABLES = (
    ("KERNEL", (*_GPU, "demangledName", "shortName", *_SIZES), _Process.add_kernels),
    ("MEMCPY", (*_GPU, "bytes", "copyKind"), _Process.add_copies),
    ("MEMSET", (*_GPU, "bytes"), _Process.add_memsets),
    ("GRAPH_TRACE", (*_GPU, "graphId"), _Process.add_graphs),
    ("RUNTIME", _CALL, _Process.add_calls),
    ("DRIVER", _CALL, _Process.add_calls),
    ("CUDA_EVENT", _EVENT, _Process.add_event_records),
    ("SYNCHRONIZATION", _EVENT, _Process.add_syncs),
)


def read(database: Database, file: TraceFile) -> Iterator[Capture]:
    if not (processes := _processes(database, file)):
        raise limits.Refused("the export has no CUDA or NVTX events; use `--trace=cuda,nvtx`")
    for key, process in sorted(processes.items()):
        info = _info(database, key & _ID_MASK, process.unread)
        yield process.builder.finish(info, _epoch_ns(database))


def _processes(database: Database, file: TraceFile) -> dict[int, _Process]:
    processes: dict[int, _Process] = {}

    def process(key: int) -> _Process:
        if key not in processes:
            limits.check_processes(len(processes) + 1)
            processes[key] = _Process(database, file)
        return processes[key]

    for table, columns, add in _CUDA_TABLES:
        for key, block in _by_process(database.blocks(_CUPTI + table, columns)):
            add(process(key), block)
    # Data loaders and launchers have ranges too, but are no ranks of the job.
    used_cuda = bool(processes)
    for key, block in _by_process(database.blocks("NVTX_EVENTS", _RANGE, _IS_RANGE)):
        if key in processes or not used_cuda:
            process(key).add_ranges(block)
    for table in ("PROFILER_OVERHEAD", _CUPTI + "OVERHEAD"):
        for key, block in _by_process(database.blocks(table, _OVERHEAD)):
            if key in processes:
                processes[key].add_overhead(block)
    for table, owner in _UNREAD_WORK.items():
        for key, block in _by_process(database.blocks(table, [owner])):
            file.tally.add("unsupported_device", len(block[owner]))
            if key in processes:
                processes[key].unread += len(block[owner])
    return processes


def _by_process(blocks: Iterator[Block]) -> Iterator[tuple[int, Block]]:
    for block in blocks:
        keys = integers(block.get("globalPid") or block["globalTid"], 0) >> _ID_BITS
        yield from split(block, keys)


def _kinds_of_range(text: str, thread: Any, end_thread: Any, domain: Any) -> tuple[CpuKind, ...]:
    """A range is an operator. The user's own are annotations too, so that they can mark steps."""
    if end_thread not in (thread, None) or text.startswith("ProfilerStep#"):
        return (CpuKind.ANNOTATION,)
    if domain or (_TORCH_FIELDS.search(text) and not text.startswith("nccl:")):
        return (CpuKind.OP,)
    return CpuKind.ANNOTATION, CpuKind.OP


def _field(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[1] if match else ""


def _epoch_ns(database: Database) -> int:
    for (epoch_ns,) in database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"]):
        if 0 < integer(epoch_ns, 0) < limits.MAX_TIME_NS:
            return integer(epoch_ns, 0)
    return 0


def _info(database: Database, pid: int, unread: int) -> CaptureInfo:
    """Of the environment table, only the host's name is ever selected."""
    hosts = database.rows("TARGET_INFO_SYSTEM_ENV", ["value", "name"], "name = 'Hostname'")
    gpus = {row[0]: row[1:] for row in database.rows("TARGET_INFO_GPU", ["id", "name", "uuid"])}
    # CUDA_VISIBLE_DEVICES gives each process its own numbering.
    visible = database.rows("TARGET_INFO_CUDA_DEVICE", ["cudaId", "gpuId", "pid"])
    gpu_of = {index: gpu for index, gpu, owner in visible if owner == pid} or {i: i for i in gpus}
    devices = [
        Device(integer(index, -1), header_text(gpus[gpu][0]), _uuid(header_text(gpus[gpu][1])))
        for index, gpu in gpu_of.items()
        if gpu in gpus
    ]
    source = Source(host=header_text(next(hosts, [""])[0]), pid=pid)
    dropped = {"unsupported_device": unread} if unread else {}
    return CaptureInfo(source=source, devices=tuple(devices), format="nsys", dropped=dropped)


def _uuid(text: str) -> str:
    """Spell it as nvidia-smi and dcgm-exporter do."""
    return text if not text or text.startswith("GPU-") else f"GPU-{text}"
