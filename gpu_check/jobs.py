"""The jobs of the GPU check: `python jobs.py JOB DEVICE BACKEND FOLDER`.

They import only PyTorch, and know nothing of the agent except that its profiler is on or off. A
job runs while FOLDER/running exists, and then writes what it saw to FOLDER/job.json.

Every step starts from the same weights, so its result depends only on which input it got. A short
run without the agent therefore gives the right result for every step of a long run with it.
"""

import json
import os
import sys
import time

import torch

JOB, DEVICE, BACKEND, FOLDER = sys.argv[1:]
ON_GPU = DEVICE == "cuda"
#: On a GPU a step is about 400 GFLOP: some 10 ms on a recent one, and 100 ms on a small one.
WIDTH, ROWS = (2048, 4096) if ON_GPU else (64, 64)
#: The table is far larger than any cache, so that lookups at random places are slow.
TABLE, LOOKUPS = (2**27, 2**25) if ON_GPU else (2**24, 2**18)
LAYERS = 4
INPUTS = 4
#: As many as the agent captures, so that the counts of the two can be compared.
PROFILED_STEPS = 3
#: How long a server goes on replaying graphs to see whether the profiler stops.
REPLAYING_S = 10
#: A job ends by itself if the check has been killed.
DEADLINE_S = time.monotonic() + 600


def path(name):
    return os.path.join(FOLDER, name)


def running():
    return os.path.exists(path("running")) and time.monotonic() < DEADLINE_S


def profiling():
    return torch.autograd._profiler_enabled()


def finish_step():
    if ON_GPU:
        torch.cuda.synchronize()
    else:
        time.sleep(0.01)  # Leaves the cores to the other scenarios.


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))

    def forward(self, hidden):
        for layer in self.layers:
            hidden = torch.nn.functional.gelu(layer(hidden))
        return hidden


def model_and_inputs():
    torch.manual_seed(0)
    inputs = [torch.randn(ROWS, WIDTH).to(DEVICE) for _ in range(INPUTS)]
    return Model().to(DEVICE), inputs


def exact(*tensors):
    """Text that changes if any bit of one element does."""
    return " ".join(str(t.detach().reshape(-1).view(torch.int32).sum().item()) for t in tensors)


class Training:
    def __init__(self):
        self.model, self.inputs = model_and_inputs()
        self.weights = list(self.model.parameters())
        self.initial = [weight.detach().clone() for weight in self.weights]
        self.optimizer = torch.optim.SGD(self.weights, lr=0.1)
        self.steps, self.results = 0, set()

    def step(self):
        """Return the time that the host took to launch the step's work."""
        began_ns, which = time.perf_counter_ns(), self.steps % INPUTS
        with torch.no_grad():
            for index, weight in enumerate(self.weights):
                weight.copy_(self.initial[index])
        self.optimizer.zero_grad()
        loss = (self.model(self.inputs[which]) - self.inputs[which]).square().mean()
        loss.backward()
        self.optimizer.step()
        launched_ns = time.perf_counter_ns() - began_ns
        self.results.add(f"{which}: {exact(loss, self.weights[0], self.weights[-1])}")
        self.steps += 1
        finish_step()
        return launched_ns

    def run(self):
        while running() or self.steps < INPUTS:
            self.step()
        return {"steps": self.steps, "results": sorted(self.results)}

    def profile(self, name):
        """Profile a few steps as a user would, and count their kernels, or operators on a CPU."""
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if ON_GPU else [kinds.CPU]
        with torch.profiler.profile(activities=activities, record_shapes=True) as profiler:
            for _ in range(PROFILED_STEPS):
                self.step()
        profiler.export_chrome_trace(path(name))
        with open(path(name), encoding="utf-8") as file:
            events = json.load(file)["traceEvents"]
        if ON_GPU:
            return sum(event.get("cat") == "kernel" for event in events)
        return sum(e.get("cat") == "cpu_op" and e["name"].startswith("aten::") for e in events)


def eager():
    return Training().run()


def compiled():
    from torch._dynamo.utils import counters

    if BACKEND == "inductor":
        from torch._inductor import config

        # Otherwise it times several forms of a sum, which round differently, and takes the fastest.
        if hasattr(config, "deterministic"):
            config.deterministic = True
    training = Training()
    training.model.compile(fullgraph=True, backend=BACKEND)
    return {**training.run(), "graphs": counters["stats"]["unique_graphs"]}


def own_profiler():
    """Starts its profiler in the first step after each of the agent's captures."""
    training, counts, was_profiling = Training(), [], False
    while running():
        training.step()
        if was_profiling and not profiling():
            counts.append(training.profile("own-profile.json"))
            with open(path("profiles"), "a") as file:
                file.write(".")
        was_profiling = profiling()
    return {**training.run(), "counts": counts}


class Server:
    def __init__(self):
        self.model, self.inputs = model_and_inputs()
        self.input = self.inputs[0].clone()
        self.results = set()
        if ON_GPU:
            # cuBLAS must have run on a stream before a graph is captured there.
            self.side = torch.cuda.Stream()
            self.side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.side):
                for _ in range(3):
                    self.model(self.input)
            torch.cuda.current_stream().wait_stream(self.side)

    def capture_graph(self, hold_s):
        """Calls modules all through the capture, which stays open for `hold_s`."""

        def slowly():
            hidden = self.input
            for layer in self.model.layers:
                hidden = torch.nn.functional.gelu(layer(hidden))
                time.sleep(hold_s / LAYERS)
            return hidden

        if not ON_GPU:
            self.output, self.replay = slowly(), self._without_modules
            return
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.side):
            self.output = slowly()
        self.replay = graph.replay

    def _without_modules(self):
        """A CPU has no graphs. To the agent this looks the same: work, and no module call."""
        hidden = self.input
        for layer in self.model.layers:
            hidden = torch.nn.functional.gelu(torch.addmm(layer.bias, hidden, layer.weight.T))
        self.output.copy_(hidden)

    def serve(self, how):
        for which, batch in enumerate(self.inputs):
            if how == "graph":
                self.input.copy_(batch)
                self.replay()
            output = self.output if how == "graph" else self.model(batch)
            self.results.add(f"{how} {which}: {exact(output)}")
        finish_step()


@torch.no_grad()
def server():
    """Captures a graph during one capture of the agent's, and only replays it during the next."""
    serving = Server()
    serving.serve("modules")
    while running() and not profiling():
        serving.serve("modules")
    met_capture = profiling()
    serving.capture_graph(hold_s=0.8)
    while running() and profiling():
        serving.serve("modules")
    while running() and not profiling():
        serving.serve("modules")
    met_capture, began_s = met_capture and profiling(), time.monotonic()
    serving.serve("graph")
    while profiling() and time.monotonic() < began_s + REPLAYING_S:
        serving.serve("graph")
    seen = {"met_capture": met_capture, "stuck": profiling(), "on_s": time.monotonic() - began_s}
    with open(path("serving"), "w") as file:
        file.write(str(time.time_ns()))
    while running():
        serving.serve("modules")
        serving.serve("graph")
    return {**seen, "results": sorted(serving.results)}


def slow_kernel():
    """Once FOLDER/slow exists, the same lookup with the same shapes goes to random places."""
    training = Training()
    table = torch.rand(TABLE, device=DEVICE)
    in_order = torch.arange(LOOKUPS, device=DEVICE)
    scattered = torch.randint(TABLE, (LOOKUPS,), device=DEVICE)
    found = torch.empty(LOOKUPS, device=DEVICE)
    while running():
        torch.gather(table, 0, scattered if os.path.exists(path("slow")) else in_order, out=found)
        training.step()
    return training.run()


def turns():
    """For each number sent to the pipe FOLDER/turns, takes that many steps and prints their times.

    A turn never ends inside a capture, or the agent would take the wait for its own cost.
    """
    training = Training()
    with open(path("turns")) as asked:
        for line in asked:
            steps = []
            while len(steps) < int(line) or profiling():
                was_profiling, began_ns = profiling(), time.perf_counter_ns()
                launched_ns = training.step()
                wall_ns = time.perf_counter_ns() - began_ns
                steps.append([wall_ns, launched_ns, was_profiling or profiling()])
            with open(path("times"), "a") as file:
                print(json.dumps(steps), file=file)
    return {"steps": training.steps, "results": sorted(training.results)}


def reference():
    """Runs without the agent, and without FOLDER/running, so each job is as short as it can be."""
    training = Training()
    seen = {"eager": training.run(), "server": server()}
    # The first profile of a process can lack its first kernels.
    seen["count"] = max(training.profile("profile.json") for _ in range(2))
    try:
        seen["compiled"] = compiled()
    except Exception as error:  # Such as a missing C compiler, which the other jobs do not need.
        seen["compiled"] = {"error": repr(error)[:300]}
    return seen


torch.set_num_threads(1)
jobs = (eager, compiled, own_profiler, server, slow_kernel, turns, reference)
outcome = {job.__name__: job for job in jobs}[JOB]()
with open(path("job.json"), "w") as output:
    json.dump(outcome, output)
