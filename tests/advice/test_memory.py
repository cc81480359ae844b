"""Memory on real traces, against a plain walk through their events and PyTorch's own figures."""

import gzip
import json
from collections import Counter
from itertools import accumulate
from pathlib import Path

import msgspec
import openpyxl
import pytest

from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.memory import blocks
from kerneltide.measure.memory.use import BEFORE_CAPTURE, MEMORY
from kerneltide.readers.files import read_file
from kerneltide.wire.codec import decode, encode
from tests.support.advised import scope_of


def held(use):
    return {(holder.module, holder.op): holder.size_bytes for holder in use.holders}


def cut(captures, window_ns):
    scope = scope_of(captures, linker=LinkerConfig(window_ns=window_ns))
    assert len(scope.summaries) > 3
    return MEMORY.merge([MEMORY.part(decode(encode(summary))) for summary in scope.summaries])


@pytest.fixture(scope="module")
def qwen(shared):
    return read_file(shared / "traces/kineto/h100-qwen.json.gz").captures


@pytest.mark.parametrize("name", ["h100-bert", "h100-qwen", "mi300-qwen"])
def test_the_peak_and_its_blocks_are_those_of_a_plain_walk(shared, name):
    path = shared / f"traces/kineto/{name}.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    events = sorted((e for e in events if e.get("name") == "[memory]"), key=lambda e: e["ts"])
    events = [event["args"] for event in events if event["args"]["Device Type"]]
    allocated = [event["Total Allocated"] for event in events]
    live = {}
    for event in events[: allocated.index(max(allocated)) + 1]:
        live[event["Addr"]] = event["Bytes"]
    sizes = [size for size in live.values() if size > 0]

    (use,) = scope_of(read_file(path).captures)[MEMORY]
    assert (use.peak_bytes, use.device) == (max(allocated), f"GPU {events[0]['Device Id']}")
    assert use.peak_reserved_bytes == max(event["Total Reserved"] for event in events)
    assert held(use)[BEFORE_CAPTURE, ""] == use.peak_bytes - sum(sizes)
    assert sum(holder.count for holder in use.holders) == len(sizes)
    curve = [point.allocated_bytes for point in use.points]
    assert len(curve) <= 2 * blocks.STRETCHES + 3 and curve[-1] == allocated[-1]
    assert max(curve) == use.peak_bytes and min(curve) <= min(allocated)


def test_qwen_holds_a_key_and_a_value_for_each_of_its_24_layers(qwen):
    (use,) = scope_of(qwen)[MEMORY]
    _, keys, values, *_ = use.holders
    assert {(holder.module, holder.op, holder.count) for holder in (keys, values)} == {
        ("Qwen2Attention", "aten::add", 24),
        ("Qwen2Attention > Linear", "aten::linear", 24),
    }


@pytest.mark.parametrize("window_ns", [4_000_000, 11_000_000])
def test_windows_change_neither_the_peak_nor_who_holds_it(qwen, window_ns):
    (whole,), (added,) = scope_of(qwen)[MEMORY], cut(qwen, window_ns)
    assert msgspec.structs.replace(added, points=whole.points) == whole
    assert max(point.allocated_bytes for point in added.points) == whole.peak_bytes


def test_blocks_past_the_limit_go_to_a_row_that_says_so(qwen, monkeypatch):
    (whole,) = scope_of(qwen)[MEMORY]
    monkeypatch.setattr(blocks, "MAX_BLOCKS", 3)
    (use,) = cut(qwen, 11_000_000)
    assert "or in small blocks" in use.holders[0].module
    assert sum(held(use).values()) == whole.peak_bytes
    assert all(size <= held(whole)[key] for key, size in list(held(use).items())[1:])


def test_each_rank_has_its_own_peak_and_a_trace_without_events_has_none(shared, qwen, kt):
    (bert,) = read_file(shared / "traces/kineto/h100-bert.json.gz").captures
    uses = scope_of([bert.with_source(rank=0), qwen[0].with_source(rank=1)])[MEMORY]
    assert [(use.name, use.peak_bytes >> 20) for use in uses] == [
        ("GPU 0 of rank 1", 1991),
        ("GPU 0 of rank 0", 96),
    ]
    assert "Memory at" not in kt("analyze", shared / "traces/kineto/alexnet.json.gz").out


def test_the_text_the_json_and_the_workbook_agree(shared, kt, tmp_path):
    path = shared / "traces/kineto/h100-bert.json.gz"
    (use,) = kt("analyze", path, "--format", "json").json["captures"][0]["memory"]
    assert "The peak on GPU 0 is 96.6 MiB, 4.30 ms into" in kt("analyze", path).out
    assert round(use["peak_offset_us"], -1) == 4300
    kt("report", path, "-o", "report.xlsx")
    book = openpyxl.load_workbook(tmp_path / "report.xlsx")
    for sheet, head, rows, key in (
        ("Memory", "held MiB", "holders", "size_bytes"),
        ("Memory_Over_Time", "allocated MiB", "points", "allocated_bytes"),
    ):
        heads, *lines = book[sheet].values
        in_bytes = [round(line[heads.index(head)] * 2**20) for line in lines]
        assert in_bytes == [row[key] for row in use[rows]]


def test_a_real_job_on_the_cpu_agrees_with_pytorch(torch_python, tmp_path):
    job, path = Path(__file__).with_name("memory_job.py"), tmp_path / "trace.json"
    own = json.loads(torch_python.run(job, path).stdout.splitlines()[-1])
    (use,) = scope_of(read_file(path).captures)[MEMORY]
    assert (use.device, use.peak_reserved_bytes) == ("host", 0)
    assert use.peak_bytes == own["earlier"] + max(accumulate(own["sizes"]))
    assert held(use)[BEFORE_CAPTURE, ""] == own["earlier"]
    # Backward begins with each block's activation saved, and makes two gradients of that size.
    large = Counter()
    for holder in use.holders:
        large[holder.module, holder.op] += holder.size_bytes // own["hidden"]
    assert +large == {
        ("Block", "aten::tanh"): 3,
        ("Block > Linear", "MmBackward0"): 1,
        ("Block", "TanhBackward0"): 1,
    }
