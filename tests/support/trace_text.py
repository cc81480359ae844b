"""Made-up Kineto traces as text, and ways to lay them out and damage them."""

import json
import random

BASE_NS = 1_743_521_598_000_000_000
HEADER = {
    "schemaVersion": 1,
    "deviceProperties": [{"id": 0, "name": "GPU A"}, {"id": 1, "name": "GPU B"}],
    "distributedInfo": {"backend": "nccl", "rank": 3, "world_size": 8},
    "baseTimeNanoseconds": BASE_NS,
}
LAYOUTS = {
    "minified": {"separators": (",", ":")},
    "one line": {},
    "indented": {"indent": 2},
    "tabs, sorted": {"indent": "\t", "sort_keys": True},
    "minified, sorted": {"separators": (",", ":"), "sort_keys": True},
}


def event(cat, name, ts, dur=1, pid=77, tid=77, **args):
    fields = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur}
    return fields | {"args": args}


def kernel(name="k", ts=1e9, dur=1, **args):
    return event("kernel", name, ts, dur, 0, 7, **({"device": 0, "stream": 7} | args))


def events(launches, seed=0):
    """Four events for each launch: operator, API call, flow and kernel."""
    rng, made = random.Random(seed), []
    for i in range(1, launches + 1):
        ts = 5e9 + 100 * i + rng.randrange(1000) / 1000
        inputs = {"Input Dims": [[i % 5, 8], []], "Input type": ["float", "Scalar"]}
        made += [
            event("cpu_op", f"aten::op{i % 7}", ts, 30.5, **inputs),
            event("cuda_runtime", "cudaLaunchKernel", ts + 1, 5.25, correlation=i),
            {"ph": "s", "id": i, "pid": 77, "tid": 77, "ts": ts + 1, "cat": "ac2g", "name": "ac2g"},
            kernel(f"kernel_{i % 11}", ts + 9, 20.125, note="n", correlation=i, grid=[i % 3, 1, 1]),
        ]
    return made


def trace(listed, layout="one line", before=None, after=None):
    header = HEADER if before is None else before
    return json.dumps(header | {"traceEvents": listed} | (after or {}), **LAYOUTS[layout]).encode()
