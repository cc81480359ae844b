"""Jobs whose every capture has Python stacks. Each asserts what it can see of the agent itself."""

import cProfile
import os
import sys
import threading
import time

import torch

import kerneltide

torch.set_num_threads(1)
recording, getprofile = torch.autograd._profiler_enabled, sys.getprofile


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)

    def forward(self, rows):
        return self.linear(rows).relu()


block = Block()
model = torch.compile(block, backend="eager", fullgraph=True)


# PyTorch shortens the paths of files on sys.path, and leaves others whole.
exec(compile("def load(): return torch.ones(8, 16)", "/home/ada/project/data.py", "exec"))


def step(model=block):
    time.sleep(0.005)
    model(load()).sum().backward()  # noqa: F821
    agent.step()


def until(condition, work=step):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        work()


def begin():
    until(recording)
    assert getprofile() is not None and sys.getprofile() is None


def end(work=step):
    until(lambda: not recording(), work)
    assert sys.getprofile is getprofile


def compiled_code_sees_nothing():
    from torch._dynamo.utils import counters

    before = repr(counters)
    with torch.compiler.set_stance("fail_on_recompile"):
        begin()
        step(model)
        end()
        step(model)
    assert repr(counters) == before and getprofile() is None


def the_time_limit_holds():
    begin()
    end(lambda: time.sleep(0.01))
    assert getprofile() is None


def the_job_may_put_its_profile_function_back():
    begin()
    saved = sys.getprofile()
    sys.setprofile(lambda *_: None)
    sys.setprofile(saved)
    end()


def a_python_profiler_keeps_its_place():
    begin()
    with cProfile.Profile() as theirs:
        end()
        time.sleep(0)
        os.getcwd()
        # The next capture is taken without stacks.
        until(recording)
        assert sys.getprofile is getprofile
        end()
    assert any("getcwd" in str(row.code) for row in theirs.getstats())


def a_child_is_not_traced():
    def fork():
        if not (child := os.fork()):
            os._exit(getprofile() is not None)
        statuses.append(os.waitpid(child, 0)[1])

    statuses, go = [], threading.Event()
    thread = threading.Thread(target=lambda: (go.wait(), fork()))
    thread.start()
    begin()
    go.set()
    thread.join()
    end()
    assert statuses == [0]


model(torch.ones(8, 16)).sum().backward()
with kerneltide.Agent("w", budget=1, min_interval_s=0, stacks_every=1) as agent:
    compiled_code_sees_nothing()
    the_time_limit_holds()
    the_job_may_put_its_profile_function_back()
    a_python_profiler_keeps_its_place()
    a_child_is_not_traced()
