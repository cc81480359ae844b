"""The training job of overhead.py. For each number on stdin, it takes that many steps."""

import json
import sys
import time

import torch

torch.set_num_threads(1)
torch.manual_seed(0)
# With a simulated device, the host only dispatches operators and then waits, as it does for a GPU.
WIDTH, ROWS, DEVICE_S = {"cpu": (256, 512, 0), "device": (8, 8, 0.009)}[sys.argv[1]]
layers = [m for _ in range(4) for m in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU())]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
batch = torch.randn(ROWS, WIDTH)


def backward() -> torch.Tensor:
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(batch + 0.1 * torch.randn(WIDTH)), batch)
    loss.backward()
    if DEVICE_S:
        time.sleep(DEVICE_S)
    return loss


def take_steps(count: int) -> list[tuple[int, int, bool, str]]:
    """Return each step's wall and CPU time, whether the profiler touched it, and its exact loss."""
    steps = []
    profiling = False
    # A turn never ends inside a capture, or the agent would take the wait for its own cost.
    while len(steps) < count or profiling:
        began_ns, cpu_began_ns = time.perf_counter_ns(), time.process_time_ns()
        loss = backward()
        optimizer.step()
        wall_ns, cpu_ns = time.perf_counter_ns() - began_ns, time.process_time_ns() - cpu_began_ns
        was_profiling, profiling = profiling, torch.autograd._profiler_enabled()
        steps.append((wall_ns, cpu_ns, was_profiling or profiling, loss.item().hex()))
    return steps


for _ in range(5):
    backward()
print("ready", flush=True)
idle_since_ns = time.process_time_ns()
for line in sys.stdin:
    idle_cpu_ns = time.process_time_ns() - idle_since_ns
    print(json.dumps({"steps": take_steps(int(line)), "idle_cpu_ns": idle_cpu_ns}), flush=True)
    idle_since_ns = time.process_time_ns()
