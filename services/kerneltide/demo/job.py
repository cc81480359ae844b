"""A seeded, simulated data-parallel training job."""

import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kerneltide.columns.table import Array, Table, constant, is_constant
from kerneltide.demo.faults import Fault, KernelDrift, SlowGpu, Straggler
from kerneltide.demo.program import COMM_STREAM, Program, build_program
from kerneltide.demo.timing import StepTiming, time_step
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source, StepTimes, seal
from kerneltide.events.raw import CpuEvents, GpuEvents, GpuKind

GPUS_PER_HOST = 8
STEPS_PER_ROUND = 1000
_HOST_NOISE = 0.1


@dataclass(frozen=True, kw_only=True)
class DemoJob:
    """Any round can be asked for in any order, and is the same each time.

    A step has about 110 events per layer, and takes about 7 ms per layer.
    """

    ranks: int = 4
    steps: int = 3
    layers: int = 4
    seed: int = 0
    workload: str = "demo-simulated"
    faults: tuple[Fault, ...] = ()
    #: Relative spread of a kernel's duration from capture to capture, and from call to call.
    capture_noise: float = 0.01
    call_noise: float = 0.02
    start_ns: int = 1_767_225_600 * 10**9
    interval_ns: int = 60 * 10**9
    gpu_model: str = "Simulated H100"

    def __post_init__(self) -> None:
        if min(self.ranks, self.steps, self.layers) < 1:
            raise ValueError("ranks, steps and layers must each be at least 1")

    @cached_property
    def _program(self) -> Program:
        return build_program(self.layers, self.ranks)

    def round(self, index: int) -> list[Capture]:
        """Return the captures that the ranks take together in one round, by rank."""
        timing = self._timing(index)
        cpu, gpu = _repeated(self._program, self._first_step(index), self.steps)
        captures = []
        for rank in range(self.ranks):
            boundary_ns, gpu_start_ns, gpu_end_ns = (column[:, rank] for column in timing)
            host_start_ns = boundary_ns[:, self._program.first_tick].ravel()
            device = rank % GPUS_PER_HOST
            host_events = cpu.replace(
                start_ns=host_start_ns,
                dur_ns=boundary_ns[:, self._program.last_tick].ravel() - host_start_ns,
                device=np.where(cpu.device >= 0, device, -1),
            )
            gpu_events = gpu.replace(
                start_ns=gpu_start_ns.ravel(),
                dur_ns=(gpu_end_ns - gpu_start_ns).ravel(),
                device=constant(device, len(gpu), np.int64),
            )
            captures.append(seal(self._info(index, rank), host_events, gpu_events))
        return captures

    def step_times(self, index: int) -> list[Capture]:
        """Return what agents would say of the wall time of a round's steps and the next few."""
        timing = self._timing(index, extra_steps=10)
        wall_ns = timing.boundary_ns[:, :, -1] - timing.boundary_ns[:, :, 0]
        profiled = tuple(step < self.steps for step in range(len(wall_ns)))
        infos = [
            self._info(
                index,
                rank,
                round_id="",
                format="",
                step_times=StepTimes(
                    self._first_step(index), tuple(wall_ns[:, rank].tolist()), profiled
                ),
                start_ns=int(timing.boundary_ns[0, rank, 0]),
                end_ns=int(timing.boundary_ns[-1, rank, -1]),
            )
            for rank in range(self.ranks)
        ]
        return [seal(info, CpuEvents.of(), GpuEvents.of()) for info in infos]

    def _first_step(self, index: int) -> int:
        return 1 + index * max(STEPS_PER_ROUND, self.steps)

    def _timing(self, index: int, extra_steps: int = 0) -> StepTiming:
        """Time a round. The arrays are (step, rank, event)."""
        random = np.random.default_rng([self.seed, index])
        mean_tick_ns, mean_dur_ns = self._means(index, random)
        begin_ns = self.start_ns + index * self.interval_ns + random.integers(0, 9999, self.ranks)
        steps = []
        for _ in range(self.steps + extra_steps):
            tick_ns = mean_tick_ns * random.lognormal(0, _HOST_NOISE, mean_tick_ns.shape)
            dur_ns = mean_dur_ns * random.lognormal(0, self.call_noise, mean_dur_ns.shape)
            step = time_step(
                self._program, begin_ns, tick_ns.astype(np.int64), dur_ns.astype(np.int64)
            )
            begin_ns = step.boundary_ns[:, -1]
            steps.append(step)
        return StepTiming(*(np.stack(column) for column in zip(*steps, strict=True)))

    def _means(self, index: int, random: np.random.Generator) -> tuple[Array, Array]:
        gpu = self._program.gpu
        tick_ns = np.tile(self._program.tick_ns, (self.ranks, 1))
        by_name = random.lognormal(0, self.capture_noise, (self.ranks, len(gpu.strings)))
        dur_ns = gpu.dur_ns * by_name[:, gpu.name]
        computation = (gpu.stream != COMM_STREAM) & (gpu.kind == GpuKind.KERNEL)
        for fault in self.faults:
            if not fault.active(index):
                continue
            ranks = np.array(range(self.ranks) if fault.ranks is None else fault.ranks, np.intp)
            if isinstance(fault, KernelDrift):
                found = np.array([bool(re.search(fault.pattern, s)) for s in gpu.strings])
                dur_ns[np.ix_(ranks, found[gpu.name])] *= fault.ratio
            elif isinstance(fault, SlowGpu):
                dur_ns[np.ix_(ranks, computation)] *= fault.ratio
            elif isinstance(fault, Straggler):
                tick_ns[ranks, self._program.data_tick] += fault.delay_ns
        return tick_ns, dur_ns

    def _info(self, index: int, rank: int, **changed: Any) -> CaptureInfo:
        releases = [
            fault.release
            for fault in self.faults
            if isinstance(fault, KernelDrift) and fault.active(index)
        ]
        host = f"simulated-{rank // GPUS_PER_HOST:02d}"
        gpu_uuid = uuid.uuid5(uuid.NAMESPACE_OID, f"{self.workload}/{rank}")
        fields: dict[str, Any] = {
            "source": Source(self.workload, host, rank, 1000 + rank),
            "world_size": self.ranks,
            "backend": "nccl",
            "devices": (Device(rank % GPUS_PER_HOST, self.gpu_model, f"GPU-{gpu_uuid}"),),
            "labels": {"release": releases[-1] if releases else "v1"},
            "round_id": f"simulated-{self.seed}-{self.start_ns + index * self.interval_ns}",
            "format": "kineto",
            "simulated": True,
        }
        return CaptureInfo(**fields | changed)


def _repeated(program: Program, first_step: int, steps: int) -> tuple[CpuEvents, GpuEvents]:
    """Repeat the step, with its number, correlation ids and sequence numbers counting up."""

    def counted(column: Array, unset: int, per_step: Array | int) -> Array:
        number = np.arange(first_step, first_step + steps)[:, None]
        return np.where(column != unset, column + number * per_step, unset).ravel()

    cpu, gpu, collectives = program.cpu, program.gpu, len(program.comm_after)
    names = np.tile(cpu.name, steps)
    names[:: len(cpu)] = len(cpu.strings) + np.arange(steps)
    host_columns = _tiled(cpu, steps) | {
        "name": names,
        "correlation": counted(cpu.correlation, 0, program.api_calls),
        "wait_correlation": counted(cpu.wait_correlation, -1, program.api_calls),
        "sequence": counted(
            cpu.sequence, -1, np.where(cpu.collective != 0, collectives, program.autograd_nodes)
        ),
    }
    gpu_columns = _tiled(gpu, steps) | {
        "correlation": counted(gpu.correlation, 0, program.api_calls),
        "sequence": counted(gpu.sequence, -1, collectives),
    }
    step_names = [f"ProfilerStep#{first_step + step}" for step in range(steps)]
    return (
        CpuEvents.of([*cpu.strings, *step_names], **host_columns),
        GpuEvents.of(gpu.strings, **gpu_columns),
    )


def _tiled(table: Table, times: int) -> dict[str, Array]:
    return {
        name: np.tile(column, times)
        for name, column in table.arrays().items()
        if not is_constant(column)
    }
