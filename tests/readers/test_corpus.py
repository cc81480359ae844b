"""The shared real traces and awkward cases, against their reference numbers."""

import gzip
import json
from decimal import Decimal

import numpy as np
import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.losses import REASONS
from kerneltide.events.raw import CpuKind
from kerneltide.readers import content
from kerneltide.readers.files import NotATrace, read_file
from tests.support.tools import ROOT


def _per_gpu(capture):
    launches = capture.cpu.correlation[capture.cpu.kind == CpuKind.API]
    for device in np.unique(capture.gpu.device).tolist():
        gpu = capture.gpu.take(capture.gpu.device == device)
        linked = int((np.isin(gpu.correlation, launches) & (gpu.correlation != 0)).sum())
        busy_ns = reached_ns = 0
        for start_ns, end_ns in zip(gpu.start_ns.tolist(), gpu.end_ns.tolist(), strict=True):
            busy_ns += max(0, end_ns - max(start_ns, reached_ns))
            reached_ns = max(reached_ns, end_ns)
        yield device, len(gpu), linked, busy_ns


def _expected(folder):
    return json.loads((folder / "expected.json").read_text(), parse_float=Decimal).items()


def test_real_traces(shared):
    released_ids = json.loads((ROOT / "tests/frozen/corpus-ids-v1.json").read_text())
    for name, expected in _expected(shared / "traces"):
        captures, notices = read_file(shared / "traces" / name)
        assert [capture.info.id for capture in captures] == released_ids[name], name
        assert sorted(gpu for capture in captures for gpu in _per_gpu(capture)) == [
            (g["device"], g["gpu_events"], g["linked"], g["timeline_us"]["busy"] * 1000)
            for g in expected["gpus"]
        ], name
        for gpu in expected["gpus"]:
            assert captures[0].info.source.rank == (-1 if gpu["rank"] is None else gpu["rank"])
        assert [n.code for n in notices] == ["unsupported_device"] * ("mtia" in name), name


@pytest.mark.parametrize("chunk_bytes", [7, content.CHUNK_BYTES])
def test_awkward_cases(shared, monkeypatch, chunk_bytes):
    monkeypatch.setattr(content, "CHUNK_BYTES", chunk_bytes)
    for name, expected in _expected(shared / "cases"):
        if expected["outcome"] == "error":
            with pytest.raises(InputError, match=name):
                read_file(shared / "cases" / name)
            continue
        (capture,), notices = read_file(shared / "cases" / name)
        totals = [sum(gpu[i] for gpu in _per_gpu(capture)) for i in (1, 2, 3)]
        assert totals == [expected["gpu_events"], expected["linked"], expected["busy_us"] * 1000]
        lost = any(REASONS[notice.code].severity == "loss" for notice in notices)
        assert lost == (expected["outcome"] == "warn"), name


def test_a_real_trace_with_every_name_damaged(shared, read):
    text = gzip.decompress((shared / "traces/kineto/h100-bert.json.gz").read_bytes())
    clean, _ = read(text.replace(b'"name": "', rb'"name": "\"q\"\t'))
    capture, notices = read(text.replace(b'"name": "', b'"name": ""q"\t'))
    assert capture == clean
    assert set(notices) == {"repaired"}


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("host/dlrm/rank0.json.gz", "kerneltide link"),
        ("host/simple-add/host.json.gz", "kerneltide link"),
        ("graph-capture/execution-details.json.gz", "JSON"),
        ("tracelens/vllm-decode.xlsx", "zip"),
        ("README.md", "no PyTorch"),
        ("expected.json", "JSON"),
    ],
)
def test_other_files_are_not_traces(shared, name, hint):
    with pytest.raises(NotATrace, match=hint):
        read_file(shared / "traces" / name)
