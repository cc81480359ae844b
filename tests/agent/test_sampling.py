"""The parts of a beat that need no PyTorch."""

import gc
import json
import sys
import threading
import time
import weakref

import pytest

from kerneltide.agent.job import collector, frames, sampler
from kerneltide.agent.job.frames import Frame
from kerneltide.agent.job.sampler import Sampler, Step
from kerneltide.base import linux
from tests.support import tools
from tests.support.processes import checkout_env, run

MS = 10**6
WAITS = """
import sys
from kerneltide.agent.job import frames

class Loss:
    def item(self, *_, **__):
        print(frames.spelled(frames.stack_of(sys._getframe(1)))[-1])
        return self
    other = synchronize = item

import types
loss, module = Loss(), types.ModuleType("module")
module.synchronize = loss.item
loss.item()
loss.other(loss.item)
loss.item(len([1, loss.other]), key=loss.item)
module.synchronize()
loss.item().other()
"""


@pytest.mark.parametrize("old", [False, True], ids=["this Python", "3.9"])
def test_a_call_that_may_wait_for_the_device_gets_a_frame(old):
    python = tools.cached("envs/python39/bin/python", "Python 3.9") if old else sys.executable
    done = run([python, "-c", WAITS], env=checkout_env(), check=True)
    seen = [line if line[0] == "[" else "" for line in done.stdout.splitlines()]
    assert seen == ["[item]", "", "[item]", "[synchronize]", "[item]", ""]


@pytest.mark.parametrize(
    ("filename", "module", "expected"),
    [
        ("/home/ann/job/train.py", "__main__", "train.py"),
        ("/home/ann/job/data/load.py", "data.load", "data/load.py"),
        ("/home/ann/secret/moved.py", "data.load", "moved.py"),
        ("/v/site-packages/torch/nn/x.py", "torch.nn.x", "site-packages/torch/nn/x.py"),
        ("/v/dist-packages/six.py", "six", "site-packages/six.py"),
        ("/tmp/inductor_ann/ab/c.py", "torch._inductor.tasks.c", "site-packages/c.py"),
        (json.decoder.__file__, "json.decoder", "stdlib/json/decoder.py"),
        ("<frozen importlib._bootstrap>", "importlib", "stdlib/importlib/_bootstrap.py"),
        ("/home/ann/two\nlines\udcff.py", "x", "two?lines?.py"),
    ],
)
def test_a_path_starts_at_its_package(filename, module, expected):
    names = {"__name__": module, "__package__": module.rpartition(".")[0], "sys": sys}
    exec(compile("def f(): return sys._getframe()", filename, "exec"), names)
    assert frames.described(names["f"](), 7).text == f"f ({expected}:7)"


def test_a_deep_stack_keeps_both_ends_and_the_jobs_own_frames():
    stack = [Frame(str(n), "", "job" if n == 100 else "library") for n in range(300)]
    shown = frames.spelled(stack)
    assert len(shown) <= frames.MAX_FRAMES and frames.LEFT_OUT in shown
    assert (shown[0], shown[-1]) == ("0", "299") and "100" in shown


@pytest.fixture
def simulated(monkeypatch):
    """Runs a sampler on a simulated clock, over steps of (name, length, holds the GIL)."""
    now = [time.perf_counter_ns() + 10**12]
    monkeypatch.setattr(sampler.time, "perf_counter_ns", lambda: now[0])

    def run_steps(steps, profiled=()):
        own, ended = Sampler(100 * MS, serving=False), []
        own._random.seed(1)
        for number, parts in enumerate(steps):
            began_ns = now[0]
            for name, length_ns, holds in parts:
                kind, end_ns = "agent" if name == "export" else "job", now[0] + length_ns
                own.look = lambda _, frame=Frame(name, "", kind): [frame]  # noqa: B008
                while own.next_ns <= end_ns:
                    now[0] = end_ns if holds else max(own.next_ns, now[0])
                    own.sample(0)
                now[0] = end_ns
            ended.append(Step(number, now[0] - began_ns, number in profiled, now[0]))
        own.settle(ended)
        return {(text, slow): time_ns for text, slow, time_ns in own.take()}

    return run_steps


@pytest.mark.parametrize("holds", [False, True])
def test_shares_are_right_for_steps_as_long_as_a_cell_and_for_a_call_that_holds_the_gil(
    simulated, holds
):
    rows = simulated([[("a", 20 * MS, holds), ("b", 80 * MS, False)]] * 3000)
    assert rows["a", 0] == pytest.approx(60e9, rel=0.1)
    assert sum(rows.values()) == pytest.approx(300e9, rel=0.001)


def test_slow_steps_are_kept_apart_and_the_agents_time_is_left_out(simulated):
    steps = [[("work", 100 * MS, False)] for _ in range(50)]
    steps[10] = [("pickle", 3000 * MS, True)]
    steps[20] = [("profiled", 300 * MS, False)]
    steps[30] = [("export", 200 * MS, False)]
    rows = simulated(steps, profiled=[20])
    assert rows.keys() == {("work", 0), ("pickle", 1)}
    assert rows["pickle", 1] == pytest.approx(3e9, abs=100 * MS)


def test_too_many_stacks_are_joined_and_lose_no_time(simulated):
    rows = simulated([[(f"f{n}", 100 * MS, False)] for n in range(1000)])
    assert len(rows) == sampler.MAX_STACKS + 1 and rows[sampler.OTHER_STACKS, 0] > 70e9
    assert sum(rows.values()) == pytest.approx(100e9, abs=100 * MS)


def test_a_sample_keeps_no_local_of_the_job_alive_and_a_servers_finds_its_busy_thread():
    class Tensor:
        pass

    held, release, names = [], threading.Lock(), {"__name__": "torch.nn.modules.module"}
    exec(compile("def forward(tensor, lock): lock.acquire()", "module.py", "exec"), names)

    def serve():
        held.append(weakref.ref(tensor := Tensor()))
        names["forward"](tensor, release)

    release.acquire()
    (thread := threading.Thread(target=serve)).start()
    gc.disable()
    try:
        own, deadline_s = Sampler(MS, serving=True), time.monotonic() + 60
        while not any(frame.text.startswith("forward ") for frame in own.look(0)):
            assert time.monotonic() < deadline_s
    finally:
        release.release()
        thread.join()
        alive = held[0]()
        gc.enable()
    assert alive is None


def test_collections_are_timed_without_a_python_frame():
    # Hypothesis has a callback in Python, and another test's clock may be a simulated one.
    others = gc.callbacks.copy()
    gc.callbacks.clear()
    gc.collect()  # What earlier tests left may have finalizers in Python.
    clock, calls = collector.CollectorClock(), []
    before_ns, began_ns = clock.total_ns, time.perf_counter_ns()
    sys.setprofile(lambda _frame, event, _: calls.append(event))
    gc.collect(0)
    sys.setprofile(None)
    gc.callbacks[:] = others
    first_ns, last_ns = clock.last_ns()
    assert began_ns < first_ns < last_ns < time.perf_counter_ns()
    assert clock.total_ns >= before_ns + last_ns - first_ns and "call" not in calls


@pytest.mark.parametrize("version", [1, 2])
def test_a_cgroups_room_allows_for_its_other_users_and_for_cached_files(tmp_path, version):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(
        "4:cpu,memory:/pod/job\n0::/\n" if version == 1 else "0::/pod/job\n"
    )
    pod = tmp_path / ("groups/memory/pod" if version == 1 else "groups/pod")
    (pod / "job").mkdir(parents=True)
    limit, usage, events, none, total = {
        1: ("limit_in_bytes", "usage_in_bytes", "oom_control", 2**63 - 4096, "total_"),
        2: ("max", "current", "events", "max", ""),
    }[version]
    for name, text in {
        f"memory.{limit}": 1000,
        f"memory.{usage}": 900,
        "memory.stat": f"anon 600\n{total}inactive_file 200\n{total}active_file 100",
        f"job/memory.{limit}": none,
        f"job/memory.{events}": "oom_kill_disable 0\noom_kill 2",
    }.items():
        (pod / name).write_text(f"{text}\n")
    groups = linux.MemoryGroups(7, str(tmp_path), str(tmp_path / "groups"))
    assert (groups.room_bytes(), groups.oom_kills()) == ([400], 2)
