"""One training step, laid out once as columns, so that any number of steps is array work.

Host time is a chain of ticks, each with a mean length. A host event runs from one tick's
boundary to another's. Only the last synchronisation blocks the host.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kerneltide.columns.table import Array, Table
from kerneltide.demo import model
from kerneltide.events.raw import Collective, CpuEvents, CpuKind, GpuEvents, GpuKind

MAIN_THREAD, BACKWARD_THREAD = "1", "2"
COMPUTE_STREAM, COMM_STREAM = 7, 20
_DATA_LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"

_T = TypeVar("_T", bound=Table)


@dataclass(frozen=True)
class Program:
    """`gpu.dur_ns` holds mean durations. Row 0 of `cpu` is the step's own annotation."""

    cpu: CpuEvents
    gpu: GpuEvents
    tick_ns: Array
    first_tick: Array
    last_tick: Array
    #: For each GPU event, the boundary at which its launch returns.
    launch_tick: Array
    data_tick: int
    sync_tick: int
    #: For each all-reduce, how many compute events it has to wait for.
    comm_after: Array
    api_calls: int
    autograd_nodes: int


def build_program(layers: int, ranks: int) -> Program:
    step = _Builder(ranks)
    blocks = [*model.LAYER * layers, model.LOSS]
    with step.span(CpuKind.ANNOTATION, "ProfilerStep"):
        with step.span(CpuKind.ANNOTATION, _DATA_LOADER):
            data_tick = step.think(900)
        with step.ops(("aten::to", "aten::_to_copy", "aten::copy_"), shapes="[[4,2048]]"):
            step.copy("Memcpy HtoD (Pinned -> Device)", 65_536, 9)
        with step.span(CpuKind.ANNOTATION, "DistributedDataParallel.forward"):
            for number, block in enumerate(blocks):
                step.run(block.forward, number)
        _backward(step, blocks)
        with step.span(CpuKind.ANNOTATION, "Optimizer.step#AdamW.step"):
            for _ in range(layers):
                step.run(model.OPTIMIZER)
        with step.ops(("aten::item", "aten::_local_scalar_dense"), shapes="[[]]"):
            step.copy("Memcpy DtoH (Device -> Pinned)", 4, 2)
            step.call("cudaStreamSynchronize", device=0, stream=COMPUTE_STREAM)
            sync_tick = len(step.tick_us) - 1
    return Program(
        cpu=_table(CpuEvents, step.cpu),
        gpu=_table(GpuEvents, step.gpu),
        tick_ns=np.array(step.tick_us) * 1000.0,
        first_tick=np.array([row["first_tick"] for row in step.cpu]),
        last_tick=np.array([row["last_tick"] for row in step.cpu]),
        launch_tick=np.array([row["launch_tick"] for row in step.gpu]),
        data_tick=data_tick,
        sync_tick=sync_tick,
        comm_after=np.array(step.comm_after, np.int64),
        api_calls=step.api_calls,
        autograd_nodes=len(blocks),
    )


def _backward(step: "_Builder", blocks: list[model.Block]) -> None:
    step.think(40)
    step.thread = BACKWARD_THREAD
    reduced = 0
    for number, block in reversed(list(enumerate(blocks))):
        node = block.autograd_node
        with step.ops((f"autograd::engine::evaluate_function: {node}", node), number):
            for op in block.backward:
                step.run(op)
        if block is not model.LOSS and number % len(model.LAYER) == 0 and step.ranks > 1:
            reduced = step.all_reduce()
    if reduced:
        step.wait(COMPUTE_STREAM, COMM_STREAM, reduced)
    step.thread = MAIN_THREAD
    step.think(40)


class _Builder:
    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.thread = MAIN_THREAD
        self.tick_us: list[float] = []
        self.cpu: list[dict[str, Any]] = []
        self.gpu: list[dict[str, Any]] = []
        self.comm_after: list[int] = []
        self.api_calls = 0

    def think(self, mean_us: float) -> int:
        self.tick_us.append(mean_us)
        return len(self.tick_us) - 1

    @contextmanager
    def span(self, kind: CpuKind, name: str, **columns: Any) -> Iterator[None]:
        self.think(2)
        row = dict(columns, kind=kind, name=name, thread=self.thread, first_tick=len(self.tick_us))
        self.cpu.append(row)
        yield
        self.think(5 if kind == CpuKind.API else 3)
        row["last_tick"] = len(self.tick_us)

    @contextmanager
    def ops(self, names: tuple[str, ...], sequence: int = -1, **inputs: str) -> Iterator[None]:
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(self.span(CpuKind.OP, name, sequence=sequence, **inputs))
            yield

    def call(self, name: str, **columns: Any) -> int:
        self.api_calls += 1
        with self.span(CpuKind.API, name, correlation=self.api_calls, **columns):
            return self.api_calls

    def launch(self, api: str, kernel: model.Kernel, **columns: Any) -> None:
        row = {"stream": COMPUTE_STREAM, "correlation": self.call(api), **columns}
        row.update(name=kernel.name, grid=kernel.grid, dur_ns=round(kernel.dur_us * 1000))
        self.gpu.append({**row, "launch_tick": len(self.tick_us)})

    def run(self, op: model.Op, sequence: int = -1) -> None:
        with self.ops(op.names, sequence, shapes=op.shapes, arguments=op.arguments):
            for kernel in op.kernels:
                self.launch("cudaLaunchKernel", kernel)

    def copy(self, name: str, size_bytes: int, dur_us: float) -> None:
        work = model.Kernel(name, "", dur_us)
        self.launch("cudaMemcpyAsync", work, kind=GpuKind.MEMCPY, size_bytes=size_bytes)

    def wait(self, stream: int, other: int, record: int) -> None:
        self.call(
            "cudaStreamWaitEvent",
            device=0,
            stream=stream,
            wait_stream=other,
            wait_correlation=record,
        )

    def all_reduce(self) -> int:
        """Return the correlation id of the event that marks the all-reduce's end."""
        count = model.LAYER_PARAMETERS
        members = str(list(range(self.ranks))) if self.ranks <= 32 else ""
        about = Collective("allreduce", "0", self.ranks, members, "BFloat16", count, count)
        columns = {"collective": about.to_text(), "sequence": len(self.comm_after)}
        self.comm_after.append(len(self.gpu) - len(self.comm_after))
        with (
            self.span(CpuKind.OP, "c10d::allreduce_", shapes=f"[[{count}]]"),
            self.span(CpuKind.OP, "record_param_comms", **columns),
            self.span(CpuKind.ANNOTATION, "nccl:all_reduce"),
        ):
            self.wait(COMM_STREAM, COMPUTE_STREAM, self.call("cudaEventRecord"))
            self.launch("cuLaunchKernelEx", model.ALL_REDUCE, stream=COMM_STREAM, **columns)
            return self.call("cudaEventRecord")


def _table(table: type[_T], rows: list[dict[str, Any]]) -> _T:
    columns: dict[str, Any] = {
        name: [row.get(name, "" if spec.text else spec.fill) for row in rows]
        for name, spec in table.columns().items()
        if any(name in row for row in rows)
    }
    return table.of(**columns)
