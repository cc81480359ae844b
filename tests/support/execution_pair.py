"""A made-up run, written as an execution trace of any schema and as a Kineto trace.

In microseconds from its start:

    host      mm 0-20   all_reduce 20-50   relu 50-60   item 60-330 (waits 70-320)  add 330-340
    stream 7  gemm 15-215                               relu 215-235                add 337-347
    stream 9                     all-reduce 215-315, after the gemm
"""

import json
from dataclasses import dataclass, field

SCHEMAS = ("1.0.1", *(f"{v}-chakra.0.0.4" for v in ("1.0.2", "1.0.3", "1.1.0", "1.1.1")))
#: 2024-03-01 12:00:00 UTC.
START_US = 1_709_294_400_000_000
STEP_US = 400


@dataclass
class Op:
    name: str
    start_us: int
    dur_us: int
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    inner: list["Op"] = field(default_factory=list)


OPS = [
    Op("aten::mm", 0, 20, reads=(100, 101), writes=(102,)),
    Op("c10d::allreduce_", 20, 30, reads=(102,), inner=[Op("nccl:all_reduce", 25, 20, (102,))]),
    Op("aten::relu", 50, 10, reads=(100,), writes=(103,)),
    Op("aten::item", 60, 270, reads=(102,)),
    Op("aten::add", 330, 10, reads=(102, 103), writes=(104,)),
]
#: Name, start, duration, and the GPU event or synchronisation record that goes with the call.
CALLS = [
    ("cudaLaunchKernel", 5, 5, ("gemm", 15, 200, 7)),
    ("cudaEventRecord", 21, 1, None),
    ("cudaStreamWaitEvent", 23, 1, {"stream": 9, "wait_on_stream": 7}),
    ("cudaLaunchKernel", 30, 5, ("ncclDevKernel_AllReduce_Sum_f32", 215, 100, 9)),
    ("cudaLaunchKernel", 52, 5, ("relu", 215, 20, 7)),
    ("cudaStreamSynchronize", 70, 250, {"stream": 9}),
    ("cudaLaunchKernel", 331, 4, ("add", 337, 10, 7)),
]


def _flat(steps):
    """Yield (step, op, its number, its parent's number or None), in order of start."""
    number = 0
    for step in range(max(steps) + 1):
        for op in OPS:
            for each in (op, *op.inner):
                number += 1
                if step in steps:
                    yield step, each, number, None if each is op else number - 1


def host_trace(schema=SCHEMAS[-1], pid=42, steps=(0,), width=8, time="2024-03-01 04:00:00"):
    def arguments(storages):
        return {
            "values": [[s + 1000, s, 0, width * width, 4, "cuda:0"] for s in storages],
            "shapes": [[width, width] for _ in storages],
            "types": ["Tensor(float)" for _ in storages],
        }

    def node(node_id, name, parent, reads=(), writes=(), **given):
        attrs = {"rf_id": 0, "fw_parent": 0, "seq_id": -1, "scope": 0, "tid": 1, "fw_tid": 0}
        attrs |= {"op_schema": "", **given}
        sides = {"inputs": arguments(reads), "outputs": arguments(writes)}
        if "chakra" in schema:
            listed = [{"name": key, "type": "int64", "value": v} for key, v in attrs.items()]
            return {"id": node_id, "name": name, "ctrl_deps": parent, **sides, "attrs": listed}
        for side, recorded in sides.items():
            attrs[side] = recorded.pop("values")
            attrs |= {f"{side[:-1]}_{key}": value for key, value in recorded.items()}
        return {"id": node_id, "name": name, "parent": parent, **attrs}

    nodes = [node(2, "[pytorch|profiler|execution_trace|thread]", 1)]
    nodes += [
        node(n + 2, op.name, 2 if up is None else up + 2, op.reads, op.writes, rf_id=n, seq_id=n)
        for _, op, n, up in _flat(steps)
    ]
    nodes.append(node(1, "[pytorch|profiler|execution_trace|process]", 1, tid=0))
    times = {"time": time, "start_ts": 5000, "finish_ts": 5100}
    return {"schema": schema, "pid": pid, **times, "nodes": nodes}


def device_trace(key="rf_id", pid=42, steps=(0,), width=8, rank=0, sequences=True):
    def event(cat, name, step, start_us, dur_us, args, place=None):
        where = dict(zip(("pid", "tid"), place or (pid, pid), strict=True))
        ts = START_US + step * STEP_US + start_us
        return {"ph": "X", "cat": cat, "name": name, **where, "ts": ts, "dur": dur_us, "args": args}

    events = []
    for step, op, number, _ in _flat(steps):
        args = {"External id": number if key == "external_id" else number + 500}
        args |= {"Record function id": number} if key == "rf_id" else {}
        args |= {"Sequence number": number} if sequences else {}
        args["Input Dims"] = [[width, width] for _ in op.reads]
        cat = "user_annotation" if op.name.startswith("nccl:") else "cpu_op"
        events.append(event(cat, op.name, step, op.start_us, op.dur_us, args))
    for step in steps:
        for correlation, (name, start_us, dur_us, owned) in enumerate(CALLS, 1 + 10 * step):
            args = {"correlation": correlation}
            events.append(event("cuda_runtime", name, step, start_us, dur_us, args))
            args = {**args, "device": 0}
            if isinstance(owned, tuple):
                args["stream"] = owned[3]
                events.append(event("kernel", owned[0], step, *owned[1:3], args, (0, owned[3])))
            elif owned:
                args |= owned
                if "wait_on_stream" in owned:
                    args["wait_on_cuda_event_record_corr_id"] = correlation - 1
                events.append(event("cuda_sync", "Sync", step, start_us, dur_us, args, (0, 9)))
    header = {} if rank is None else {"distributedInfo": {"rank": rank}}
    return {"schemaVersion": 1, **header, "traceEvents": events}


def write_pair(folder, host=None, device=None):
    paths = folder / "host.json", folder / "kineto.json"
    for path, trace in zip(paths, (host or host_trace(), device or device_trace()), strict=True):
        path.write_text(json.dumps(trace))
    return paths
