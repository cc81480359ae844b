"""Jobs that leave the agent few safe points. Each asserts what it can see of the agent itself."""

import cProfile
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch

torch.set_num_threads(1)
model, rows = torch.nn.Linear(16, 16), torch.ones(8, 16)
recording = torch.autograd._profiler_enabled
DURATION_S = 0.3


def until(condition, work):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        work()


def one_capture(work):
    until(recording, work)
    until(lambda: not recording(), work)


@torch.no_grad()
def request():
    time.sleep(0.005)
    model(rows)


def train(optimizer):
    time.sleep(0.005)
    model(rows).sum().backward()
    optimizer.step()


def on_a_thread(work):
    done = []
    thread = threading.Thread(target=lambda: done.append(work()))
    thread.start()
    thread.join()
    assert done


def stops_making_calls():
    """After each start it does something else that no hook of PyTorch's would see."""

    def operators_alone():
        for _ in range(1_000_000):
            rows @ rows.T
            if not torch.autograd.profiler._is_profiler_enabled:
                return
        raise AssertionError("the capture never ended")

    def blocked():
        time.sleep(4 * DURATION_S)

    def under_cprofile():
        with cProfile.Profile() as theirs:
            until(lambda: not recording(), lambda: time.sleep(0.01))
            time.sleep(0.01)
        # It has gone on counting after we ended the capture.
        sleeps = [row.callcount for row in theirs.getstats() if "sleep" in str(row.code)]
        assert sleeps[0] > 5

    def serve():
        for work in (operators_alone, blocked, under_cprofile):
            until(recording, request)
            work()
            assert not recording(), work

    on_a_thread(serve)


def interrupted():
    """An exception from a signal handler reaches the job even if it is raised in a visit."""
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    profile = torch.autograd.profiler.profile
    export = profile.export_chrome_trace
    profile.export_chrome_trace = lambda *given: (
        export(*given),
        signal.raise_signal(signal.SIGUSR1),
    )
    one_capture(request)
    raise AssertionError("the signal was lost")


def forked_server():
    """The parent makes the model, and only the child runs it."""
    worker = multiprocessing.get_context("fork").Process(target=one_capture, args=(request,))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    print(worker.pid)


def compiles_in_a_capture():
    def backend(graph, _inputs):
        for _ in range(300):
            time.sleep(0.01)
            assert not recording()
        return graph

    compiled = torch.compile(model, backend=backend)
    until(recording, request)
    compiled(rows)
    one_capture(request)


def scope_across_captures():
    """Closing it would write to the first capture's memory, which has been freed."""
    until(recording, request)
    scopes = [torch.autograd.profiler.record_function("long").__enter__() for _ in range(5000)]
    until(lambda: not recording(), request)
    gc.collect()
    canaries = [bytearray(size) for size in range(1000, 200_000, 1000) for _ in range(3)]
    until(recording, request)
    for scope in scopes:
        scope.__exit__(None, None, None)
    until(lambda: not recording(), request)
    assert not any(any(canary) for canary in canaries)


def profiles_beside_a_blocked_thread():
    started, done = threading.Event(), threading.Event()

    def serve():
        until(recording, request)
        started.set()
        done.wait()
        one_capture(request)

    thread = threading.Thread(target=serve)
    thread.start()
    started.wait()
    with torch.profiler.profile() as theirs:
        rows.sin()
    done.set()
    thread.join()
    print(sum(event.name == "aten::sin" for event in theirs.events()))


class SimulatedGpu:
    """Stands in for the few things of CUDA's that the agent touches. It records no kernels."""

    def __init__(self):
        self.capturing, self.failing, self.events = False, False, []
        gpu, profile = self, torch.autograd.profiler.profile
        make, leave = profile.__init__, profile.__exit__

        class Graph:
            def capture_begin(self):
                gpu.capturing = True

            def capture_end(self):
                gpu.capturing = False

        def make_on_cpu(own, *given, use_device=None, **options):
            make(own, *given, **options)
            own.use_device = use_device

        def note_stop(*given):
            assert not self.capturing
            self.events.append(f"stop {os.environ.get('TEARDOWN_CUPTI')}")
            leave(*given)

        profile.__init__, profile.__exit__ = make_on_cpu, note_stop
        torch.cuda.CUDAGraph, torch.cuda.synchronize = Graph, self.synchronize
        torch.version.cuda = "12.8"

    def synchronize(self):
        self.events.append("wait in a graph" if self.capturing else "wait")
        if self.failing:
            raise RuntimeError("simulated failure")

    def take_events(self):
        events, self.events = self.events, []
        return events


def on_a_simulated_gpu():
    import kerneltide

    def capture_graph():
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for _ in range(200):
            request()
        graph.capture_end()

    def own_profile():
        with torch.autograd.profiler.profile():
            return gpu.take_events()

    gpu = SimulatedGpu()
    with kerneltide.Agent("w", device="cuda", seconds=DURATION_S, budget=1, min_interval_s=0):
        # Our teardown is seen through before the job's profiler starts, which gets none.
        one_capture(request)
        assert own_profile() == ["wait", "stop 1", "wait"] and gpu.take_events() == ["stop None"]
        until(recording, request)
        assert own_profile() == ["stop None"] and gpu.take_events() == ["stop None"]

        until(recording, request)
        capture_graph()
        assert gpu.take_events() == ["stop None"]
        until(recording, request)
        thread = threading.Thread(target=capture_graph)
        thread.start()
        until(lambda: not (recording() or thread.is_alive()), request)
        assert gpu.take_events() == ["stop None"]

        until(recording, request)
        gpu.failing = True
        until(lambda: not recording(), request)
        assert gpu.take_events() == ["wait", "stop 1"]
        assert "TEARDOWN_CUPTI" not in os.environ


def without_a_private_name():
    del torch._C._current_graph_task_id
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(600):
        train(optimizer)
        assert not recording()


def idle_then_training():
    until(lambda: list(Path(os.environ["KERNELTIDE_SPOOL"]).glob("*/pauses.checked")), request)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    one_capture(lambda: train(optimizer))


def paused_in_a_capture():
    def ask(flag):
        words = [os.environ["JOB_KERNELTIDE"], "-m", "kerneltide", "capture", "--workload", "w"]
        subprocess.run([*words, flag], check=True, capture_output=True)

    until(recording, request)
    ask("--pause")
    until(lambda: not recording(), request)
    for _ in range(500):
        request()
        assert not recording()
    ask("--resume")
    ask("--steps=1")
    until(recording, request)


globals()[sys.argv[1]]()
