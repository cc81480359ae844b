"""Turns a window into its summary and its execution graph."""

import numpy as np

from kerneltide.events.graph import Graph
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import GpuSummary, HostOps, Summary, Timeline
from kerneltide.events.window import DeviceSpan, Window
from kerneltide.measure.collectives import collectives_of
from kerneltide.measure.steps import step_totals
from kerneltide.measure.timeline import timeline
from kerneltide.measure.totals import host_ops, host_totals, kernel_totals
from kerneltide.simulator.run import run_window, simulate_window
from kerneltide.simulator.what_if import WhatIf


def simulate(window: Window, what_if: WhatIf | None = None) -> tuple[Graph, Summary]:
    graph, simulation = run_window(window, what_if)
    return graph, measure(window, simulation)


def summarize(window: Window, what_if: WhatIf | None = None) -> Summary:
    return measure(window, simulate_window(window, what_if))


def measure(window: Window, simulation: Simulation) -> Summary:
    """Add to a replay everything that follows from the recorded times alone."""
    steps, step_kernels = step_totals(window)
    return Summary(
        capture=window.capture,
        index=window.index,
        last=window.last,
        t0_ns=window.t0_ns,
        t1_ns=window.t1_ns,
        lost_cpu=window.lost_cpu,
        lost_gpu=window.lost_gpu,
        gpus=tuple(_gpu_summary(window, span) for span in window.spans),
        kernels=kernel_totals(window),
        host=host_totals(window),
        steps=steps,
        step_kernels=step_kernels,
        collectives=collectives_of(window),
        simulation=simulation,
        host_ops=HostOps.of() if window.capture.gpu_events else host_ops(window),
    )


def _gpu_summary(window: Window, span: DeviceSpan) -> GpuSummary:
    gpu = window.gpu
    counts = np.bincount(gpu.outcome[gpu.device == span.device])
    outcomes = np.flatnonzero(counts)
    return GpuSummary(
        device=span.device,
        outcomes=dict(zip(gpu.text(outcomes), counts[outcomes].tolist(), strict=True)),
        timeline=timeline(window, span) if window.capture.timed else Timeline(),
    )
