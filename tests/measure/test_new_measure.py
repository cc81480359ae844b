"""The manual's example of a measure, registered, reaches every output."""

import gzip
import json
import re
import sys
from collections import Counter
from contextlib import closing
from types import ModuleType

import msgspec
import openpyxl
import pytest
from playwright.sync_api import expect

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.cli.main import main
from kerneltide.events.summary import HostTotals
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import LoopConfig
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.topics import TopicsConfig
from kerneltide.measure import operators
from kerneltide.measure.registry import MEASURES
from kerneltide.measure.scope import Gpu, Measure, Scope
from kerneltide.readers.files import read_file
from kerneltide.serve.page import add_page
from kerneltide.serve.service import Service
from kerneltide.simulator.service import SimulateStage
from kerneltide.wire import schemas
from kerneltide.wire.codec import decode, encode
from tests.support import pipeline
from tests.support.pages import column, opened, settle
from tests.support.random_captures import random_capture
from tests.support.tools import ROOT

HOSTILE = "=cmd()<img src=x>"
#: Operator, and the microseconds of the kernel that it launches.
CALLS = [("aten::add", 4), ("aten::mm", 89), ("aten::add", 5), (HOSTILE, 2)]


@pytest.fixture
def measure(monkeypatch):
    manual = (ROOT / "docs/extending.md").read_text().partition("## A measure")[2]
    module = ModuleType("kerneltide.measure.short_kernels")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], module.__dict__)
    MEASURES.append(module.SHORT_KERNELS)
    yield module.SHORT_KERNELS
    MEASURES.remove(module.SHORT_KERNELS)


@pytest.fixture
def trace(tmp_path):
    events = []
    for number, (op, dur_us) in enumerate(CALLS, 1):
        at, link = 1000 * number, {"correlation": number}
        for category, name, start, dur, args in (
            ("cpu_op", op, at, 9, {}),
            ("cuda_runtime", "cudaLaunchKernel", at + 1, 2, link),
            ("kernel", "k", at + 4, dur_us, link | {"device": 0, "stream": 7}),
        ):
            event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1}
            events.append(event | {"ts": start, "dur": dur, "args": args})
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    return tmp_path / "trace.json"


@pytest.fixture
def kt(measure, monkeypatch, capsys):
    """Runs the command line in this process, where the measure is registered."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["kerneltide", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code
        return capsys.readouterr().out

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return run


def test_it_is_in_the_text_and_the_json(kt, trace):
    section = kt("analyze", trace).partition("Short kernels\n")[2].partition("\n\n")[0]
    assert section.splitlines() == [
        "     time  of busy time  kernels  operator",
        "  9.00 us          9.0%        2  aten::add",
        f"  2.00 us          2.0%        1  {HOSTILE}",
    ]
    (gpu,) = json.loads(kt("analyze", trace, "--format", "json"))["gpus"]
    assert gpu["short_kernels"] == [
        {"op": "aten::add", "total_us": 9, "count": 2},
        {"op": HOSTILE, "total_us": 2, "count": 1},
    ]


def test_it_counts_a_real_trace_and_is_left_out_where_it_finds_nothing(kt, shared):
    path = shared / "traces/kineto/h100-bert.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    on_gpu = ("kernel", "gpu_memcpy", "gpu_memset")
    short_us = [e["dur"] for e in events if e.get("cat") in on_gpu and e["dur"] < 10]
    (gpu,) = json.loads(kt("analyze", path, "--format", "json"))["gpus"]
    assert sum(row["count"] for row in gpu["short_kernels"]) == len(short_us) > 0
    assert sum(row["total_us"] for row in gpu["short_kernels"]) == pytest.approx(sum(short_us))
    assert "Short kernels" not in kt("analyze", shared / "traces/kineto/cpu-only.json.gz")


def test_a_table_without_devices_belongs_to_its_capture(kt, trace):
    parts = operators.compute, operators.merge, operators.host_section
    MEASURES.append(Measure("spans", HostTotals, *parts))
    try:
        report = json.loads(kt("analyze", trace, "--format", "json"))
    finally:
        MEASURES.pop()
    first = report["captures"][0]["spans"][0]
    assert (first["name"], first["inclusive_us"]) == ("aten::add", 18)
    assert "spans" not in report["gpus"][0] and "short_kernels" not in report["captures"][0]


def test_it_is_in_the_workbooks(kt, trace, tmp_path):
    kt("report", trace, "--output", tmp_path / "report.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "report.xlsx")["Short_Kernels"].values) == [
        ("time ms", "of busy time %", "kernels", "operator"),
        (pytest.approx(0.009), pytest.approx(9), 2, "aten::add"),
        (pytest.approx(0.002), pytest.approx(2), 1, HOSTILE),
    ]
    sides = "--baseline", tmp_path / "report.xlsx", "--test", trace, "--test-label", "new"
    rows = json.loads(kt("compare", *sides, "--format", "json"))["sheets"]["Short_Kernels"]
    assert [(row["source"], row["kernels"]) for row in rows] == [("new", 2), ("new", 1)]


def check_page(browser, url):
    with opened(browser, url) as page:
        settle(page)
        page.get_by_role("tab", name="Short kernels").click()
        heads = ("Time", "Of busy time", "Kernels", "Operator")
        assert list(zip(*(column(page, "Short kernels", h) for h in heads), strict=True)) == [
            ("9.00 µs", "9.0%", "2", "aten::add"),
            ("2.00 µs", "2.0%", "1", HOSTILE),
        ]
        page.get_by_label("Search short kernels").fill("add")
        expect(page.get_by_role("table", name="Short kernels").locator("tbody tr")).to_have_count(1)


def test_it_is_on_the_offline_page(kt, trace, tmp_path, browser):
    kt("analyze", trace, "--html", tmp_path / "page.html")
    check_page(browser, (tmp_path / "page.html").as_uri())


def test_it_is_on_the_served_page(measure, trace, tmp_path, browser):
    (capture,) = read_file(trace).captures
    with closing(EmbeddedLog(tmp_path / "log", topics=TopicsConfig(partitions=1))) as log:
        log.ensure_topics()
        pipeline.publish(log, [capture])
        pipeline.drain(log, LinkerStage(log, LinkerConfig(), LinkerLimits()))
        pipeline.drain(log, SimulateStage())
        service = Service(log, "127.0.0.1", 0, LoopConfig())
        add_page(service, FleetStage(FleetConfig()), FleetConfig())
        service.server.start()
        with closing(service.server):
            check_page(browser, f"{service.server.url}/#/workload/{capture.info.source.workload}")


@pytest.mark.parametrize("seed", range(3))
def test_it_crosses_the_wire_and_adds_up_at_any_window(measure, seed):
    capture = random_capture(seed)
    options = Options(linker=LinkerConfig(window_ns=130_000))
    (result,) = analyze_captures([capture], options).captures
    sent = [encode(summary) for summary in result.summaries]
    received = [decode(data) for data in sent]
    assert schemas.without_a_file() == []
    assert received == result.summaries and list(map(encode, received)) == sent
    result.summaries = received
    plain = Counter(capture.gpu.device[capture.gpu.dur_ns < 10_000].tolist())
    found = {d: sum(row.count for row in Gpu(result, d)[measure]) for d in result.devices}
    assert len(received) > 1 and Counter(found) == plain != Counter()


def test_summaries_from_before_it_count_as_empty_and_are_pointed_out(measure, trace):
    (result,) = analyze_captures(read_file(trace).captures, Options()).captures
    released = decode((ROOT / "tests/frozen/messages-v1/summary.bin").read_bytes())
    assert len(measure.part(released)) == 0
    result.summaries.append(msgspec.structs.replace(released, capture=result.info))
    section = Scope([result]).section(measure)
    assert [row[2] for row in section.rows] == [2, 1]
    assert section.notes == ["1 of 2 windows were stored without this figure."]
