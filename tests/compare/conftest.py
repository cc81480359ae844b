import json

import openpyxl
import pytest


@pytest.fixture
def sheets(kt):
    """Runs a command and returns its sheets as lists of records."""
    return lambda *args: kt(*args, "--format", "json").json["sheets"]


@pytest.fixture
def trace(tmp_path):
    """Writes a trace in which each step runs kernels, given as {name: microseconds}, in turn."""

    def write(name, steps, rank=0, world_size=1, gpu="H100", step_name=None, wait_us=0, **header):
        events, now_us = [], 1_000

        def add(category, text, start_us, dur_us, **args):
            place = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 100 + rank, "tid": 1}
            times = {"ts": start_us, "dur": dur_us}
            events.append(
                {"ph": "X", "cat": category, "name": text, **place, **times, "args": args}
            )

        for number, kernels in enumerate(steps):
            start_us = now_us
            now_us += 1 + wait_us
            for kernel, dur_us in kernels.items():
                link = {"correlation": len(events) + 1}
                add("cpu_op", "aten::mm", now_us, 4, **{"Input Dims": [[8, 8]]})
                add("cuda_runtime", "cudaLaunchKernel", now_us + 1, 2, **link)
                add("kernel", kernel, now_us + 4, dur_us, device=0, stream=7, **link)
                now_us += dur_us + 5
            text = step_name(number) if step_name else f"ProfilerStep#{number}"
            add("user_annotation", text, start_us, now_us - start_us)
        whole = {
            "deviceProperties": [{"id": 0, "name": gpu}],
            "distributedInfo": {"rank": rank, "world_size": world_size},
            "kerneltide": header,
            "traceEvents": events,
        }
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(whole))
        return path

    return write


@pytest.fixture
def tracelens(tmp_path):
    """Writes a per-rank report as TraceLens does; `edit` changes its rows first."""

    def write(name, computation=6.5, comm=2.0, idle=1.5, edit=None, sheet="gpu_timeline"):
        busy, total = computation + comm, computation + comm + idle
        names = "computation exposed_comm exposed_memcpy busy idle total total_comm total_memcpy"
        times = zip(names.split(), (computation, comm, 0, busy, idle, total, comm, 0), strict=True)
        rows = [["type", "time ms", "percent"]]
        rows += [[f"{kind}_time", ms, 100 * ms / total] for kind, ms in times]
        book = openpyxl.Workbook()
        book.active.title = sheet
        for row in edit(rows) if edit else rows:
            book.active.append(row)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        book.save(path)
        return path

    return write
