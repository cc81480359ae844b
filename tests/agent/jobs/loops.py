"""Training loops of 30 iterations each, however they use their optimizers.

Prints how many iterations the agent finds in each. Each runs in a process of its own.
"""

import json
import multiprocessing
import sys
import threading

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from kerneltide.agent.job.iterations import Iterations
from kerneltide.agent.job.stamps import Stamps

ITERATIONS = range(30)
torch.set_num_threads(1)
model, other = nn.Linear(4, 4), nn.Linear(4, 4)


def sgd(module=model):
    return torch.optim.SGD(module.parameters(), lr=0.01)


def backward(module=model, scale=lambda loss: loss):
    loss = module(torch.ones(2, 4)).square().mean()
    scale(loss).backward()
    return loss


def accumulation_and_evaluation():
    optimizer = sgd()
    for _ in ITERATIONS:
        for _ in range(3):
            backward()
        optimizer.step()
        with torch.no_grad():
            model(torch.ones(2, 4))


def many_updates_in_a_row():
    optimizer = sgd()
    for _ in range(3):
        optimizer.step()
    for _ in ITERATIONS:
        backward()
        for _ in range(200):
            optimizer.step()
            model.weight.norm()


def gan():
    critic, generator = sgd(), sgd(other)
    for _ in ITERATIONS:
        rows = torch.ones(2, 4, requires_grad=True)
        torch.autograd.grad(model(rows).sum(), rows)
        backward()
        critic.step()
        backward(other)
        generator.step()


def gan_with_a_rare_generator():
    critic, generator = sgd(), sgd(other)
    for number in ITERATIONS:
        backward()
        critic.step()
        if number % 5 == 4:
            backward(other)
            generator.step()


def skipped_updates():
    optimizer = sgd()
    scaler = torch.amp.GradScaler("cpu")
    for number in ITERATIONS:
        backward(scale=scaler.scale)
        if number % 7 < 2:
            model.weight.grad.fill_(torch.inf)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert scaler.get_scale() == 2.0 ** (16 - 10)


def wrapped_optimizer():
    class Averaging(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(model.parameters(), {})
            self.inner = inner

        def step(self):
            self.inner.step()

    class Logging(torch.optim.SGD):
        def step(self):
            super().step()

    sgd()
    optimizer = Averaging(Logging(model.parameters(), lr=0.01))
    for _ in ITERATIONS:
        backward()
        optimizer.step()


def closures():
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=4)
    for _ in ITERATIONS:
        optimizer.step(lambda: (optimizer.zero_grad(), backward())[1])


def updates_inside_nested_passes():
    optimizer = sgd(other)

    def block(rows):
        result = model(rows)
        if result.requires_grad:
            result.register_hook(lambda _: optimizer.step())
        return result

    for _ in ITERATIONS:
        rows = torch.ones(2, 4, requires_grad=True)
        for _ in range(3):
            rows = checkpoint(block, rows, use_reentrant=True)
        rows.sum().backward()


def backward_on_another_thread():
    optimizer = sgd()
    for _ in ITERATIONS:
        thread = threading.Thread(target=backward)
        thread.start()
        thread.join()
        optimizer.step()


def no_backward_at_all():
    optimizer = sgd()
    for _ in ITERATIONS:
        model.weight.grad = torch.ones(4, 4)
        optimizer.step()


def backward_only_in_warm_up():
    """As when it is replayed from a CUDA graph."""
    optimizer = sgd()
    for number in ITERATIONS:
        if number < 3:
            backward()
        optimizer.step()


def a_short_second_phase():
    first, second = sgd(), sgd()
    for number in ITERATIONS:
        backward()
        (first if number < 22 else second).step()


def a_new_optimizer_each_time():
    for _ in ITERATIONS:
        backward()
        sgd().step()


def compiled_whole():
    """A hook that broke the graph would make this raise."""

    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            model.weight.sub_(0.01 * model.weight.grad)

    optimizer = Plain(model.parameters(), {})
    update = torch.compile(lambda: optimizer.step(), fullgraph=True, backend="eager")
    for _ in ITERATIONS:
        backward()
        update()


def count(name):
    stamps, ends_ns = Stamps(), []

    def on_end(earlier_ends_ns, end_ns):
        ends_ns.extend([*earlier_ends_ns, end_ns])
        stamps.room = 1000

    iterations = Iterations(stamps, on_end)
    globals()[name]()
    iterations.finish()
    return len(ends_ns) + len(stamps.ends_ns)


if __name__ == "__main__":
    import torch._dynamo

    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(sys.argv[1:], pool.map(count, sys.argv[1:], 1)))))
