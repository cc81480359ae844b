"""The training job of pulses.py. It turns its agent's pulses on and off, and prints what it saw."""

import gc
import json
import random
import sys
import threading
import time

import torch

KIND, STEADY_S, TURNS_S, FASTER = sys.argv[1], *map(float, sys.argv[2:])
TURN_S = 0.25
torch.set_num_threads(1)
# Nested as a transformer's layers are, under a framework's calls: stacks are about 40 frames deep.
WIDTH, ROWS = {"compute": (256, 512), "dispatch": (8, 8)}[KIND]
model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)))
for _ in range(4):
    model = torch.nn.Sequential(model, torch.nn.GELU())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(ROWS, WIDTH)


def step(depth: int = 20) -> None:
    if depth:
        step(depth - 1)
        return
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def step_s(for_s: float) -> float:
    began_s, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() < began_s + for_s:
        step()
        steps += 1
    return (time.perf_counter() - began_s) / steps


def collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def callback_s() -> float:
    """What the agent's callback adds to one collection."""
    (callback,) = gc.callbacks
    began_s = time.thread_time()
    for _ in range(10_000):
        callback("start", None)
        callback("stop", None)
    return (time.thread_time() - began_s) / 10_000


# The first capture passes, and the rate of samples settles.
step_s(STEADY_S)
(thread,) = [one for one in threading.enumerate() if one.name == "kerneltide-pulse"]
heart, clock = thread._target.__self__, time.pthread_getcpuclockid(thread.ident)
sampler = heart._sampler


def totals() -> list[float]:
    return [time.perf_counter(), time.clock_gettime(clock), sampler.samples, collections()]


before = totals()
step_s(STEADY_S)
wall_s, cpu_s, samples, collected = (b - a for a, b in zip(before, totals(), strict=True))

# The thread asks for the job's state before each sample, and is held there while pulses are off.
on, work, cell_ns = threading.Event(), heart.work, int(1e9 * wall_s / samples)
heart.work, heart._pace = lambda: on.wait() and work(), lambda: None
cells_ns = {"off": cell_ns, "on": cell_ns, "faster": int(cell_ns / FASTER)}
rounds, until_s = [], time.monotonic() + TURNS_S
while time.monotonic() < until_s:
    rounds.append({})
    for mode in random.sample(list(cells_ns), 3):
        sampler.cell_ns = cells_ns[mode]
        on.clear() if mode == "off" else on.set()
        # Until the thread has taken up the new rate.
        step_s(0 if mode == "off" else min(2 * cell_ns / 1e9, TURN_S))
        rounds[-1][mode] = step_s(TURN_S)
on.set()
direct = {"thread": cpu_s / wall_s, "collections": collected * callback_s() / wall_s}
print(json.dumps({**direct, "samples_per_s": samples / wall_s, "rounds": rounds}))
