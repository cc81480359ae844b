"""A small job with Python stacks, whose every time is known, as a Kineto trace."""

import json
from contextlib import contextmanager

BASE_NS = 1_750_000_000 * 10**9
GLUE = "torch/nn/modules/module.py(1750): _call_impl"
LOAD_US, LAUNCH_US = 300, 10


class _Trace:
    def __init__(self, stacks):
        self.events, self.now, self.gpu_free, self.stacks = [], 0.0, 0.0, stacks

    @contextmanager
    def span(self, category, name, **args):
        start, self.now = self.now, self.now + 1
        event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "args": args}
        if self.stacks or category != "python_function":
            self.events.append(event)
        yield
        self.now += 1
        event |= {"ts": start, "dur": self.now - start}

    def python(self, name):
        return self.span("python_function", name)

    @contextmanager
    def module(self, instance, file):
        with self.python(f"nn.Module: {instance}"), self.python(GLUE), self.python(file):
            yield

    def launch(self, op, kernel, dur_us, width=8):
        number = len(self.events) + 1
        with self.span("cpu_op", op, **{"Input Dims": [[64, width]]}):
            with self.span("cuda_runtime", "cudaLaunchKernel", correlation=number):
                self.now += LAUNCH_US
            start = max(self.now + 2, self.gpu_free + 1)
        args = {"correlation": number, "device": 0, "stream": 7}
        event = {"ph": "X", "cat": "kernel", "name": kernel, "pid": 0, "tid": 7, "args": args}
        self.events.append(event | {"ts": start, "dur": dur_us})
        self.gpu_free = start + dur_us


def write_job(path, *, index=0, mlp_us=200, stacks=True, load_us=LOAD_US, line=20, block="Mlp"):
    """Each of 3 steps loads, runs 2 layers and an optimizer, and waits for the GPU.

    A layer's `Attention` has a gemm of 100 us and a softmax of 50, and its `Mlp` has the same gemm
    for other shapes. The optimizer takes 40 us. Captures are a minute apart by `index`.
    """
    trace, linear = _Trace(stacks), "torch/nn/modules/linear.py(124): forward"
    with trace.python("train.py(1): main"):
        for step in range(3):
            with trace.span("user_annotation", f"ProfilerStep#{index * 10 + step}"):
                with trace.python("data.py(5): load"):
                    trace.now += load_us
                for layer in range(2):
                    with trace.module(f"Attention_{layer}", "model.py(10): forward"):
                        with trace.module(f"Linear_{2 * layer}", linear):
                            trace.launch("aten::mm", "gemm", 100)
                        trace.launch("aten::softmax", "softmax", 50)
                    with (
                        trace.module(f"{block}_{layer}", f"model.py({line}): forward"),
                        trace.module(f"Linear_{2 * layer + 1}", linear),
                    ):
                        trace.launch("aten::mm", "gemm", mlp_us, width=32)
                with trace.span("user_annotation", "Optimizer.step#SGD.step"):
                    trace.launch("aten::add_", "update", 40)
                with trace.span("cuda_runtime", "cudaDeviceSynchronize", correlation=10**6 + step):
                    trace.now = max(trace.now, trace.gpu_free + 2)
    header = {"schemaVersion": 1, "baseTimeNanoseconds": BASE_NS + index * 60 * 10**9}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(header | {"traceEvents": trace.events}))
    return path
