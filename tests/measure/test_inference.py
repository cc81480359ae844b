"""Prefill, decode and mixed steps, as vLLM and SGLang name them."""

import json

import pytest

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.metrics import exposition
from kerneltide.linker.names import Names
from kerneltide.measure.inference import load_of


@pytest.mark.parametrize(
    ("name", "phase", "tokens"),
    [
        ("execute_context_2(900)_generation_0(0)", "prefill", 900),
        ("execute_context_0(0)_generation_31(31)", "decode", 31),
        ("execute_930_context_2(sq900sk900sqsq1sqsk1)_generation_30(sq30sk7000)", "mixed", 930),
        ("execute_new_3_cached_0", "prefill", None),
        ("execute_new_0_cached_8", "decode", 8),
        ("execute_context_0(0)_generation_0(0)", "", None),
        ("step[EXTEND bs=2 toks=512]", "prefill", 512),
        ("step[DECODE bs=16]", "decode", 16),
        ("step[MIXED bs=9 toks=520]", "mixed", 520),
        ("step[IDLE bs=0]", "", None),
        ("ProfilerStep#3", "", None),
    ],
)
def test_a_steps_name_gives_its_phase_and_tokens(name, phase, tokens):
    assert load_of(Names((), ()).step(name).bucket) == (phase, tokens)


def served(steps):
    """A made-up trace of steps, each given by its name and its microseconds."""
    events, at_us = [], 1000
    for number, (name, dur_us) in enumerate(steps, 1):
        ids = {"correlation": number, "device": 0, "stream": 7}
        for cat, text, start_us, length_us in (
            ("user_annotation", name, at_us, dur_us),
            ("cuda_runtime", "cudaLaunchKernel", at_us + 1, 2),
            ("kernel", "gemm", at_us + 5, dur_us - 10),
        ):
            place = {"ts": start_us, "dur": length_us, "pid": 1, "tid": 1, "args": ids}
            events.append({"ph": "X", "cat": cat, "name": text, **place})
        at_us += dur_us + 5000
    return json.dumps({"traceEvents": events})


def test_reports_and_metrics_give_tokens_a_second_by_phase(kt, tmp_path):
    steps = [("step[EXTEND bs=1 toks=1000]", 50_000), *[("step[DECODE bs=20]", 10_000)] * 3]
    (tmp_path / "t.json").write_text(served(steps))
    (capture,) = kt("analyze", "t.json", "--format", "json").json["captures"]
    assert [step["phase"] for step in capture["steps"]] == ["prefill", *["decode"] * 3]
    rates = {row["phase"]: (row["steps"], row["tokens_per_s"]) for row in capture["inference"]}
    assert rates == {"prefill": (1, 20_000), "decode": (3, 2_000)}
    assert "2,000 10.0 ms 37.5% 3 decode" in kt("analyze", "t.json").said
    fleet = Fleet()
    fleet.add(analyze_sources([tmp_path / "t.json"], Options()).captures[0].summaries[0], 1)
    lines = exposition([fleet], 1).decode().splitlines()
    for name, value in (("steps", 3.0), ("tokens", 60.0), ("token_seconds", 0.03)):
        assert (
            f'kerneltide_inference_{name}_total{{workload="default",phase="decode"}} {value}'
            in lines
        )
