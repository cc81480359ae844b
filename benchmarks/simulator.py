"""The simulator's accuracy on real traces, and its speed on one core.

    python -m benchmarks.simulator [--traces ../shared/traces]

Exits with 1 if a target is missed. Speed is in CPU time, the best of several runs.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, seal
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.config import LONGEST_NS, LinkerConfig
from kerneltide.simulator.build import build
from kerneltide.simulator.model import Model, model_of
from kerneltide.simulator.network import Network
from kerneltide.simulator.run import run_window, simulate_window
from tests.support import programs
from tests.support import simulation_checks as checks
from tests.support.machine import World

MEAN_ERROR, WORST_ERROR, ANCHORED_SHARE = 0.01, 0.03, 0.02
EVENTS_PER_SECOND = 1e6
#: Ten times the events may take this many times as long: a larger window leaves the CPU's cache.
LINEAR = 15
SMALL, LARGE = 100_000, 1_000_000


def cpu_seconds(work: Callable[[], Any], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def events(window: Window) -> int:
    return len(window.host) + len(window.gpu)


def accuracy(windows: list[tuple[str, Window]]) -> bool:
    print("| Trace | Nodes | Error | Worst step | Anchored | Inferred edges | ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    errors, shares, steps = [], [], []
    for name, window in windows:
        simulation = simulate_window(window)
        seconds = cpu_seconds(partial(run_window, window))
        by_step = checks.step_errors(simulation).tolist()
        steps += by_step
        for replay in simulation.replays:
            errors.append(checks.replay_error(replay))
            shares.append(checks.anchored_share(replay))
            step = f"{max(by_step):.2%}" if by_step else "no steps"
            print(
                f"| {name} | {replay.nodes} | {errors[-1]:.2%} | {step} | {shares[-1]:.2%} "
                f"| {replay.inferred_edges} | {seconds * 1e3:.1f} |"
            )
    print(f"\n{len(errors)} GPUs: error {np.mean(errors):.2%} mean, {max(errors):.2%} worst")
    print(f"{len(steps)} steps: error {np.mean(steps):.2%} mean, {max(steps):.2%} worst")
    print(f"Anchored, work from before the capture apart: {max(shares):.2%} at most\n")
    close = bool(np.mean(errors) <= MEAN_ERROR) and max(errors) <= WORST_ERROR
    return close and max(shares) <= ANCHORED_SHARE


def sync_after_every_kernel(thread: Any) -> Any:
    for _ in range(200):
        yield from thread.op("aten::mm", "gemm", 50)
        yield from thread.sync_stream()


def repeated(capture: Capture, size: int) -> Window:
    """The capture again and again, as one window of about `size` events."""
    copies = max(size // (len(capture.cpu) + len(capture.gpu)), 1)
    period_ns = capture.info.end_ns - capture.info.start_ns + 10_000
    ids = int(capture.cpu.correlation.max())

    def tiled(table: Any) -> Any:
        copy = np.arange(copies).repeat(len(table))
        table = table.take(np.tile(np.arange(len(table)), copies))
        moved = {
            name: np.where(getattr(table, name) > 0, getattr(table, name) + copy * ids, fill)
            for name, fill in (("correlation", 0), ("wait_correlation", -1))
            if name in table.columns()
        }
        return table.replace(start_ns=table.start_ns + copy * period_ns, **moved)

    whole = seal(capture.info, tiled(capture.cpu), tiled(capture.gpu))
    (window,) = link(whole, LinkerConfig(window_ns=LONGEST_NS, max_window_events=10**9))
    return window


def solve(model: Model, order: Array) -> None:
    Network(model.network.shape, order).solve(model.timing)


def plain_simulation(model: Model, order: Array) -> list[int]:
    """The peer: the same graph, ready built, walked one point at a time."""
    shape, timing = model.network.shape, model.timing
    into: dict[int, list[tuple[int, int]]] = {}
    edges = zip(shape.source.tolist(), timing.delay_ns.tolist(), strict=True)
    for target, edge in zip(shape.target.tolist(), edges, strict=True):
        into.setdefault(target, []).append(edge)
    time_ns, step_ns = [-(2**62)] * shape.points, timing.step_ns.tolist()
    for point, held_ns in zip(shape.held.tolist(), shape.held_ns.tolist(), strict=True):
        time_ns[point] = held_ns
    firsts = set(shape.lane_firsts.tolist())
    for point in order.argsort(kind="stable").tolist():
        if point not in firsts:
            time_ns[point] = max(time_ns[point], time_ns[point - 1] + step_ns[point])
        for source, delay_ns in into.get(point, ()):
            time_ns[point] = max(time_ns[point], time_ns[source] + delay_ns)
    return time_ns


def speed() -> bool:
    print("| Simulated job | Events | Simulation, M events/s | With all results | ", end="")
    print("Time at 10x the size | Solver against a plain loop |\n|---|--:|--:|--:|--:|--:|")
    met = True
    for program, world in [
        (programs.host_bound, World()),
        (programs.synchronising, World()),
        (programs.overlapped_comm, World(records=False)),
        (programs.full_queue, World(queue_depth=128)),
        (sync_after_every_kernel, World(records=False)),
    ]:
        capture = world.run(program).hosts[0].capture()
        small, large = repeated(capture, SMALL), repeated(capture, LARGE)
        small_s, large_s = (cpu_seconds(partial(model_of, window)) for window in (small, large))
        whole_s = cpu_seconds(partial(run_window, large), 2)
        model = model_of(small)
        _, order = build(small)
        if plain_simulation(model, order) != model.baseline.time_ns.tolist():
            sys.exit(f"{program.__name__}: the solver and the plain loop disagree")
        solver_s = cpu_seconds(partial(solve, model, order))
        gain = cpu_seconds(partial(plain_simulation, model, order), 2) / solver_s
        rate = events(large) / large_s
        growth = 10 * (large_s / events(large)) / (small_s / events(small))
        print(
            f"| {program.__name__} | {events(large)} | {rate / 1e6:.2f} "
            f"| {events(large) / whole_s / 1e6:.2f} | {growth:.1f}x | {gain:.0f}x |"
        )
        met &= rate >= EVENTS_PER_SECOND and growth <= LINEAR
    capture = World().run(programs.synchronising).hosts[0].capture()
    tiny = list(link(capture, LinkerConfig(window_ns=1_000_000)))
    seconds = cpu_seconds(lambda: [run_window(window) for window in tiny]) / len(tiny)
    print(f"\nA window of about {events(tiny[1])} events: {seconds * 1e3:.2f} ms")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=Path("../shared/traces"))
    windows = list(checks.judged_windows(traces := parser.parse_args().traces))
    if not windows:
        parser.error(f"no traces in {traces}")
    return 0 if all([accuracy(windows), speed()]) else 1


if __name__ == "__main__":
    sys.exit(main())
