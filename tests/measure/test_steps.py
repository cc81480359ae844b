"""A step's two lengths, each the same in every view that shows it."""

import json

import pytest

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.fleet.config import MetricsConfig
from kerneltide.fleet.counters import WorkloadCounters
from kerneltide.fleet.listing import listed
from kerneltide.readers.files import read_file


def test_gpu_span_and_step_time_are_told_apart(shared, cli):
    trace = shared / "traces/kineto/h100-qwen.json.gz"
    (capture,) = analyze_captures(read_file(trace).captures, Options()).captures
    counters, on_page = WorkloadCounters(MetricsConfig()), listed(capture.summaries)
    for summary in capture.summaries:
        counters.add(summary)
    (gpu,) = json.loads(cli("analyze", trace, "--format", "json").stdout)["gpus"]
    spans_ns = [1000 * step["total_us"] for step in gpu["steps"] if not step["partial"]]
    assert on_page.steps == counters.steps["gpu"] == len(spans_ns)
    assert on_page.step_ns == counters.step_ns["gpu"] == pytest.approx(sum(spans_ns))
    assert on_page.step_ns / on_page.steps == pytest.approx(34.9e6, abs=0.05e6)
    assert "host span  GPU span" in cli("analyze", trace).stdout

    report = cli("report", trace).stdout
    assert "Step time is 47.2 ms" in report and "the longer of a step's span" in report
