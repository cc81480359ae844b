"""rocprofv3 CSV: a kernel trace, with the tables of the same run that lie beside it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers import limits
from kerneltide.readers.blocks import Block
from kerneltide.readers.columns import CaptureBuilder, grid_text, spans
from kerneltide.readers.content import Chunks, as_utf8, unpacked
from kerneltide.readers.csv_table import CsvTable, cells, numbers, whole
from kerneltide.readers.formats.rocprof_json import device_of
from kerneltide.readers.limits import Refused, header_text
from kerneltide.readers.numbers import integer, row_number
from kerneltide.readers.paths import ROCPROF_TABLE
from kerneltide.readers.reading import NotATrace, Tally, TraceFile

_KNOWN = {"start_timestamp", "agent_type"}
_TIMES = ("start_timestamp", "end_timestamp")
_SIZES = [f"{what}_size_{axis}" for what in ("grid", "workgroup") for axis in "xyz"]


class _Run:
    def __init__(self, tally: Tally) -> None:
        self.builder = builder = CaptureBuilder(tally)
        self.gpus: dict[int, Device] = {}
        self.pid = -1
        self._host_texts, self._gpu_names = builder.cpu.texts(), builder.gpu.texts()
        self._threads = builder.cpu.texts(lambda cell: str(whole(cell) or cell))
        self._grids = builder.gpu.texts(lambda sizes: grid_text([whole(s) for s in sizes]))
        self._devices = Memo(partial(_device, self.gpus))

    def add_agents(self, block: Block) -> None:
        nodes = cells(block, "logical_node_id", "node_id")
        rows = zip(nodes, cells(block, "agent_type"), cells(block, "product_name"), strict=True)
        for node, kind, model in rows:
            if kind.upper() == "GPU" and len(self.gpus) < limits.MAX_DEVICES:
                self.gpus[integer(node, -1)] = Device(len(self.gpus), header_text(model))

    def add_kernels(self, block: Block) -> None:
        self.builder.gpu.append(
            kind=GpuKind.KERNEL,
            device=self._devices.column(zip(cells(block, "agent_id"))),
            stream=numbers(block, "stream_id", "queue_id"),
            name=self._gpu_names.column(block["kernel_name"]),
            grid=self._grids.column(zip(*(cells(block, name) for name in _SIZES), strict=True)),
            correlation=numbers(block, "correlation_id"),
            **_spans(block),
        )

    def add_copies(self, block: Block) -> None:
        agents = cells(block, "destination_agent_id"), cells(block, "source_agent_id")
        self.builder.gpu.append(
            kind=GpuKind.MEMCPY,
            device=self._devices.column(zip(*agents, strict=True)),
            stream=numbers(block, "stream_id"),
            name=self._gpu_names.column(cells(block, "direction")),
            size_bytes=numbers(block, "bytes"),
            correlation=numbers(block, "correlation_id"),
            **_spans(block),
        )

    def add_calls(self, block: Block) -> None:
        self._add_host(block, CpuKind.API, numbers(block, "correlation_id"))

    def add_markers(self, block: Block) -> None:
        self._add_host(block, CpuKind.ANNOTATION, 0)

    def _add_host(self, block: Block, kind: CpuKind, correlation: Array | int) -> None:
        self.pid = integer(cells(block, "process_id")[0], self.pid)
        self.builder.cpu.append(
            kind=kind,
            thread=self._threads.column(cells(block, "thread_id")),
            name=self._host_texts.column(cells(block, "function")),
            correlation=correlation,
            **_spans(block),
        )


def _device(gpus: dict[int, Device], agents: tuple[str, ...]) -> int:
    """An agent is "2" or "Agent 2", a node; or "GPU 0" under `--agent-index type-relative`."""
    gpu = next((label for label in agents if label.upper().startswith("GPU")), None)
    nodes = tuple(row_number(label) for label in agents)
    if not gpus:
        # CPUs are numbered first, so of a copy's two agents the higher is the GPU.
        nodes = (max(nodes),)
    return (row_number(gpu) if gpu else device_of(nodes, gpus)) % 2**31


_COMPANIONS = {
    "agent_info": _Run.add_agents,
    "memory_copy_trace": _Run.add_copies,
    "hip_api_trace": _Run.add_calls,
    "hsa_api_trace": _Run.add_calls,
    "marker_api_trace": _Run.add_markers,
}


def read(chunks: Chunks, file: TraceFile) -> Iterator[Capture]:
    path, tally = file.path, file.tally
    kernels = CsvTable(chunks, _KNOWN, tally, required="agent_id")
    is_kernel_table = "kernel_name" in kernels.columns or "queue_id" in kernels.columns
    if not is_kernel_table or "counter_name" in kernels.columns:
        raise NotATrace("of rocprofv3's CSV files, give kernel_trace.csv; it brings in the others")
    if missing := [
        name for name in (*_TIMES, "agent_id", "kernel_name") if name not in kernels.columns
    ]:
        raise Refused(f"the kernel trace has no column {missing[0].title()}")
    run = _Run(tally)
    if match := ROCPROF_TABLE.fullmatch(path.name):
        run.pid = integer(match[1].rstrip("_").rpartition("_")[2], -1)
        for table, add in _COMPANIONS.items():
            _add_companion(path.with_name(f"{match[1]}{table}.csv"), partial(add, run), tally)
    for block in kernels.blocks():
        run.add_kernels(block)
    if not run.builder.gpu.rows and tally.counts:
        raise Refused("the file is truncated or damaged, and no whole row could be read from it")
    source, devices = Source(pid=run.pid), tuple(run.gpus.values())
    yield run.builder.finish(CaptureInfo(source=source, devices=devices, format="rocprofv3"))


def _add_companion(path: Path, add: Callable[[Block], None], tally: Tally) -> None:
    found = next((p for p in (path, path.with_name(path.name + ".gz")) if p.is_file()), None)
    if found is None:
        return
    try:
        with found.open("rb") as file:
            table = CsvTable(as_utf8(unpacked(file, tally)), _KNOWN, tally)
            if not table.columns:
                tally.add("unreadable", 1, f"{found.name} has no header row.")
                return
            for block in table.blocks():
                add(block)
    except OSError as error:
        raise Refused(f"{found.name}: {error.strerror}") from None
    except Refused as error:
        raise Refused(f"{found.name}: {error}") from None


def _spans(block: Block) -> dict[str, Array]:
    return spans(*([whole(cell) for cell in cells(block, name)] for name in _TIMES))
