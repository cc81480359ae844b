"""The CSV file of the first `rocprof`: kernels only, and a capture for each process."""

from collections.abc import Iterator

from kerneltide.events.capture import Capture, CaptureInfo, Source
from kerneltide.events.raw import GpuKind
from kerneltide.readers import limits
from kerneltide.readers.blocks import Block, split
from kerneltide.readers.columns import CaptureBuilder, grid_text, spans
from kerneltide.readers.content import Chunks
from kerneltide.readers.csv_table import CsvTable, cells, numbers, whole
from kerneltide.readers.limits import Refused
from kerneltide.readers.reading import TraceFile

_TIMES = ("beginns", "endns")


class _Process:
    def __init__(self, file: TraceFile) -> None:
        self.builder = CaptureBuilder(file.tally, file.vendors)
        self._names, self._grids = self.builder.gpu.texts(), self.builder.gpu.texts(_grid_text)

    def add(self, block: Block) -> None:
        sizes = zip(cells(block, "grd"), cells(block, "wgr"), strict=True)
        self.builder.gpu.append(
            kind=GpuKind.KERNEL,
            device=numbers(block, "gpu-id") % 2**31,
            stream=numbers(block, "queue-id"),
            name=self._names.column(block["kernelname"]),
            grid=self._grids.column(sizes),
            **spans(*(list(map(whole, block[name])) for name in _TIMES)),
        )


def read(chunks: Chunks, file: TraceFile) -> Iterator[Capture]:
    table = CsvTable(chunks, {"kernelname"}, file.tally, required="gpu-id")
    if not {"kernelname", *_TIMES} <= set(table.columns):
        raise Refused("it has no columns BeginNs and EndNs; profile with `rocprof --timestamp on`")
    processes: dict[int, _Process] = {}
    for block in table.blocks():
        for pid, own in split(block, numbers(block, "pid")):
            if pid not in processes:
                limits.check_processes(len(processes) + 1)
                processes[pid] = _Process(file)
            processes[pid].add(own)
    if not processes:
        damaged = "the file is truncated or damaged, and no whole row could be read from it"
        raise Refused(damaged if file.tally.counts else "it lists no kernels")
    for pid, process in sorted(processes.items()):
        yield process.builder.finish(CaptureInfo(source=Source(pid=pid or -1), format="rocprof"))


def _grid_text(sizes: tuple[str, str]) -> str:
    """The file has only the products of the three sizes."""
    return grid_text([number for size in sizes for number in (whole(size), 1, 1)])
