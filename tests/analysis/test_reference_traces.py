"""Real traces against their reference numbers, which no window size may change."""

import json
import os
from pathlib import Path

import pytest

from kerneltide.analysis.pipeline import analyze_captures, analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.base.durations import parse_duration_ns
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import read_file
from kerneltide.reports.renderers.analysis_json import to_json
from kerneltide.reports.sections.analysis import render

REFERENCE = Path(os.path.abspath(__file__)).parents[3] / "shared/traces/expected.json"
NAMES = sorted(json.loads(REFERENCE.read_text())) if REFERENCE.exists() else ["expected.json"]


@pytest.mark.parametrize("name", NAMES)
def test_equals_the_reference_at_every_window(shared, name):
    expected = json.loads((shared / "traces/expected.json").read_text())[name]["gpus"]
    captures = read_file(shared / "traces" / name).captures
    is_kineto = captures[0].info.format == "kineto"
    for window in ("1ms", "100ms", "10s", "60s") if is_kineto else ("1s", "60s"):
        options = Options(linker=LinkerConfig(window_ns=parse_duration_ns(window)))
        result = analyze_captures(captures, options)
        gpus = sorted(to_json(result)["gpus"], key=lambda gpu: gpu["device"])
        for gpu, reference in zip(gpus, expected, strict=True):
            for key in ("rank", "device", "gpu_events", "linked", "timeline_us"):
                assert gpu[key] == reference[key], (window, key)
            # The reference counts no NVTX range as an operator, and this project does.
            if is_kineto:
                assert gpu["ops"][:5] == reference["top_ops"]
            assert gpu["linked"] + sum(gpu["unlinked"].values()) == gpu["gpu_events"]
            assert sum(kernel["gpu_events"] for kernel in gpu["kernels"]) == gpu["gpu_events"]
            assert gpu["replay"]["measured_us"] == gpu["timeline_us"]["total"]
            assert sum(gpu["critical_path_us"].values()) == pytest.approx(
                gpu["replay"]["simulated_us"], abs=1e-4
            )
            assert sum(line["total_us"] for line in gpu["idle_causes"]) == pytest.approx(
                gpu["timeline_us"]["idle"], abs=1e-4
            )
    assert render(result).startswith(("What to fix first", "* "))


def test_work_launched_before_the_capture_is_no_alarm(shared):
    report = to_json(analyze_sources([shared / "traces/kineto/h100-qwen.json.gz"], Options()))
    assert report["gpus"][0]["unlinked"] == {"before_capture": 509}
    assert report["warnings"] == []


def test_the_report_leads_with_the_data_loader(shared):
    result = analyze_sources([shared / "traces/kineto/h100-owlv2.json.gz"], Options())
    title, first, evidence, *_ = render(result, width=400).splitlines()
    assert title.startswith("What to fix first") and first.startswith("  1. Input pipeline")
    assert "enumerate(DataLoader)" in evidence


def test_a_part_of_a_job_is_called_one(shared):
    result = analyze_sources([shared / "traces/jobs/two-rank"], Options())
    assert "without the other ranks (2 of 128 were given)" in render(result, width=400)


def test_graph_launches_get_their_operators_only_from_the_capture_time_trace(shared):
    decode, folder = shared / "traces/kineto/vllm-decode.json.gz", shared / "traces/graph-capture"

    def decoding(paths, **options):
        gpus = to_json(analyze_sources(paths, Options(**options)))["gpus"]
        return next(gpu for gpu in gpus if gpu["gpu_events"] == 434)

    alone, given = decoding([decode]), decoding([decode], graph_captures=(str(folder),))
    assert [(g["name"], g["gpu_events"]) for g in alone["graph_launches"]] == [
        ("hipGraphLaunch", 421)
    ]
    assert given["graph_launches"] == []
    assert sum(op["gpu_events"] for op in given["ops"]) == 421 + sum(
        op["gpu_events"] for op in alone["ops"]
    )
    assert decoding([decode, folder])["ops"] == given["ops"]


def test_a_job_without_gpus_leads_with_its_collective(shared):
    report = to_json(analyze_sources([shared / "traces/kineto/cpu-only.json.gz"], Options()))
    assert "the host spent most in gloo:all_reduce" in report["findings"][0]["text"]
