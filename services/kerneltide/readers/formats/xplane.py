"""XPlane, the `.xplane.pb` of JAX and TensorFlow: one capture, with all the process's GPUs.

The file has no span for an operator on a GPU. Each kernel names its HLO or TensorFlow operator and
its name scopes instead. So the operator is put around the kernel's launch, and the scopes become
the kernel's stack.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from kerneltide.columns.dictionaries import Memo
from kerneltide.columns.groups import Groups
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers import limits
from kerneltide.readers.columns import CaptureBuilder, Columns, grid_text, spans
from kerneltide.readers.content import Chunks
from kerneltide.readers.formats import xplane_messages as messages
from kerneltide.readers.formats.xplane_messages import Plane, Stats, text_of
from kerneltide.readers.formats.xplane_scopes import Scopes, operator_of
from kerneltide.readers.frame_names import spelled
from kerneltide.readers.limits import Refused, header_text
from kerneltide.readers.numbers import integer, integers
from kerneltide.readers.reading import TraceFile
from kerneltide.readers.stacks import Calls

_GPU_PLANE = re.compile(r"/device:GPU:(\d{1,9})")
#: A GPU's other lines, such as "XLA Ops", repeat the work of its streams.
_STREAM = re.compile(r"Stream #(\d{1,18})")
_SIZES = re.compile(r"grid:(\d+),(\d+),(\d+)\s+block:(\d+),(\d+),(\d+)")
_BYTES = re.compile(r"\b(?:size|num_bytes):(\d{1,18})")
_PYTHON_CALL = re.compile(r"(?s)(.+):(\d+) (.+)")
#: All that is read. The plane "Task Environment" can also hold the job's command line.
_STATS = frozenset(
    {
        *("correlation_id", "kernel_details", "memcpy_details", "memset_details", "step_num"),
        *("hlo_op", "hlo_module", "name", "tf_op", "profile_start_time", "process_id"),
        *("gpu_device_name", "memory_size", "core_count", "compute_cap_major", "compute_cap_minor"),
    }
)
_BLOCK_ROWS = 4096
#: Older files have no start time, and count each line from 1970. This is in 1973.
_SINCE_1970_NS = 10**17


class _Space:
    def __init__(self, file: TraceFile) -> None:
        self._file = file
        self.builder = builder = CaptureBuilder(file.tally, file.vendors)
        self._calls = Columns(Calls, file.tally)
        self._host_texts, self._gpu_texts = builder.cpu.texts(), builder.gpu.texts()
        self._call_names, self._call_threads = self._calls.pending_texts(), self._calls.texts()
        self._grids = builder.gpu.texts(_grid_text)
        self._scopes, self._operators = Scopes(), Memo(operator_of)
        self._devices: list[Device] = []
        self._unread = self._base_ns = self._latest_line_ns = 0
        self._pid = -1

    def add_plane(self, data: bytes) -> None:
        name = text_of(messages.parsed("Title", data).name)
        if name == "Task Environment":
            self._base_ns = integer(Plane(data, _STATS).stats.get("profile_start_time"), 0)
        elif name.startswith(("/host:CPU", "/host:python", "/host:CUPTI", "/host:ROCTRACER")):
            self._add_host(Plane(data, _STATS))
        elif gpu := _GPU_PLANE.match(name):
            self._add_gpu(int(gpu[1]), Plane(data, _STATS))
        elif name.startswith("/device:"):
            lines = Plane(data, frozenset()).lines()
            self._unread += sum(len(messages.parsed("Events", line).events) for _, line in lines)

    def _blocks(self, plane: Plane, line: Any, data: bytes) -> Iterator[list[Any]]:
        self._latest_line_ns = max(self._latest_line_ns, line.start_ns)
        events = plane.events(line.start_ns, data)
        while block := list(islice(events, _BLOCK_ROWS)):
            yield block

    def _add_gpu(self, index: int, plane: Plane) -> None:
        if len(self._devices) < limits.MAX_DEVICES:
            self._devices.append(_device(index, plane.stats))
        for line, data in plane.lines():
            if stream := _STREAM.match(text_of(line.name)):
                for block in self._blocks(plane, line, data):
                    self._add_work(index, int(stream[1]), *zip(*block, strict=True))

    def _add_work(self, device: int, stream: int, *columns: Sequence[Any]) -> None:
        names, starts, ends, stats = columns
        operators = [self._operators[_naming(each)] for each in stats]
        self.builder.gpu.append(
            kind=np.array(list(map(_gpu_kind, names, stats))),
            device=device,
            stream=stream,
            name=self._gpu_texts.column(names),
            correlation=integers([each.get("correlation_id", 0) for each in stats], 0),
            grid=self._grids.column(each.get("kernel_details") for each in stats),
            size_bytes=integers(list(map(_size_bytes, stats)), 0),
            op_name=self._gpu_texts.column(operator.name for operator in operators),
            op_frames=self._scopes.column(operators),
            **spans(starts, ends),
        )

    def _add_host(self, plane: Plane) -> None:
        self._pid = integer(plane.stats.get("process_id"), self._pid)
        for line, data in plane.lines():
            for block in self._blocks(plane, line, data):
                calls = [event for event in block if event[0].startswith("$")]
                if calls and self._calls.rows < limits.MAX_DETAILS:
                    names, starts, ends, _ = zip(*calls, strict=True)
                    thread, name = self._call_threads[line.id], self._call_names.column(names)
                    self._calls.append(thread=thread, name=name, **spans(starts, ends))
                if others := list(filter(_is_span, block)):
                    self._add_spans(line.id, *zip(*others, strict=True))

    def _add_spans(self, thread: int, *columns: Sequence[Any]) -> None:
        names, starts, ends, stats = columns
        kinds, names = zip(*map(_host_kind_and_name, names, stats), strict=True)
        self.builder.cpu.append(
            kind=np.array(kinds),
            thread=self._host_texts[thread],
            name=self._host_texts.column(names),
            correlation=integers([each.get("correlation_id", 0) for each in stats], 0),
            **spans(starts, ends),
        )

    def _add_operators(self) -> None:
        """Enclose each launch whose kernels all have one operator. A graph's may have many."""
        cpu, gpu = self.builder.cpu, self.builder.gpu
        if not (cpu.rows and gpu.rows):
            return
        launched = Groups(gpu.column("correlation"))
        ids, operator = gpu.column("correlation")[launched.first], gpu.column("op_name")
        only = launched.min(operator) * (launched.min(operator) == launched.max(operator))
        correlation = cpu.column("correlation").copy()
        at = ids.searchsorted(correlation).clip(max=len(ids) - 1)
        rows = np.flatnonzero((correlation != 0) & (ids[at] == correlation) & (only[at] != 0))
        used, which = np.unique(only[at[rows]], return_inverse=True)
        names = self._host_texts.column(gpu.strings[code] for code in used.tolist())
        extent = {name: cpu.column(name)[rows] for name in ("start_ns", "dur_ns", "thread")}
        cpu.append(kind=CpuKind.OP, name=names[which], **extent)

    def finish(self, host: str) -> Capture:
        builder, tally = self.builder, self._file.tally
        if not builder.cpu.rows + builder.gpu.rows + self._unread:
            cut = "the file is truncated before its first whole plane of events"
            raise Refused(cut if tally.counts else "the profile has no events")
        self._add_operators()
        is_relative = self._latest_line_ns < _SINCE_1970_NS
        base_ns = self._base_ns if is_relative and 0 < self._base_ns < limits.MAX_TIME_NS else 0
        builder.calls = self._python_calls(base_ns)
        tally.add("unsupported_device", self._unread)
        info = CaptureInfo(
            source=Source(host=host, pid=self._pid),
            devices=tuple(self._devices),
            format="xplane",
            dropped={"unsupported_device": self._unread} if self._unread else {},
        )
        return self._scopes.attached(builder.finish(info, base_ns))

    def _python_calls(self, base_ns: int) -> Calls:
        calls, names = self._calls, list(self._call_names)
        frames = dict(zip(names, spelled(list(map(_frame, names))), strict=True))
        calls.spell(self._call_names, frames.__getitem__)
        start_ns, dur_ns = calls.column("start_ns"), calls.column("dur_ns")
        keep = (dur_ns >= 0) & (dur_ns <= limits.MAX_DURATION_NS)
        keep &= (start_ns >= 0) & (start_ns <= limits.MAX_TIME_NS - base_ns)
        start_ns += base_ns
        return calls.finish(keep)[0]


def read(chunks: Chunks, file: TraceFile) -> Iterator[Capture]:
    space, host = _Space(file), ""
    for field, data in messages.fields(chunks, file.tally):
        if field == messages.PLANE:
            space.add_plane(data)
        elif field == messages.HOST_NAME:
            host = host or header_text(text_of(data))
    yield space.finish(host)


def _device(index: int, stats: Stats) -> Device:
    major, minor = (integer(stats.get(f"compute_cap_{part}"), 0) for part in ("major", "minor"))
    return Device(
        index,
        header_text(stats.get("gpu_device_name")),
        memory_bytes=integer(stats.get("memory_size"), 0),
        multiprocessors=integer(stats.get("core_count"), 0) % 2**31,
        capability=f"{major}.{minor}" if major else "",
    )


def _naming(stats: Stats) -> tuple[str, ...]:
    return tuple(str(stats.get(key, "")) for key in ("hlo_module", "hlo_op", "name", "tf_op"))


def _gpu_kind(name: str, stats: Stats) -> GpuKind:
    if "memset_details" in stats or name.startswith("Memset"):
        return GpuKind.MEMSET
    is_copy = "memcpy_details" in stats or name.startswith("Memcpy")
    return GpuKind.MEMCPY if is_copy and "kernel_details" not in stats else GpuKind.KERNEL


def _size_bytes(stats: Stats) -> int:
    details = stats.get("memcpy_details") or stats.get("memset_details")
    return int(size[1]) if details and (size := _BYTES.search(str(details))) else 0


def _grid_text(details: object) -> str:
    sizes = _SIZES.search(str(details))
    return grid_text(sizes.groups()) if sizes else ""


def _is_span(event: tuple[str, int, int, Stats]) -> bool:
    """Instants, such as allocations and hand-overs between threads, enclose nothing."""
    name, start_ns, end_ns, stats = event
    is_instant = start_ns == end_ns and "correlation_id" not in stats
    return not (is_instant or name.startswith(("$", "end: ")))


def _host_kind_and_name(name: str, stats: Stats) -> tuple[CpuKind, str]:
    if "correlation_id" in stats:
        return CpuKind.API, name
    if "step_num" in stats:
        return CpuKind.ANNOTATION, f"ProfilerStep#{integer(stats['step_num'], 0)}"
    # Without a GPU, XLA runs its operators on the host.
    return (CpuKind.OP if "hlo_op" in stats else CpuKind.ANNOTATION), name


def _frame(name: str) -> str:
    """Spell "$model.py:12 forward" and "$builtins len" as PyTorch does."""
    if call := _PYTHON_CALL.fullmatch(name[1:]):
        return "{}({}): {}".format(*call.groups())
    return f"<built-in function {name[1:].rpartition(' ')[2]}>"
