"""Efficiency on the corpus, against the totals of TraceLens's reference reports."""

import json
from functools import cache

import pytest

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.events.vendors import Work
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.efficiency.cost import Family
from kerneltide.measure.efficiency.costs import costs_of
from kerneltide.measure.efficiency.operators import EFFICIENCY
from kerneltide.measure.efficiency.utilization import step_usages, usage
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.scope import Scope
from kerneltide.readers.files import read_file

QWEN, BERT = "../traces/kineto/h100-qwen.json.gz", "../traces/kineto/h100-bert.json.gz"
RESNET = "mi300-resnet-backward.json.gz"
WITH_REFERENCE = (
    *(QWEN, BERT, RESNET),
    *(f"../traces/kineto/{name}.json.gz" for name in ("mi300-qwen", "mi300-bert", "h100-owlv2")),
)
#: All other traces that have GEMMs with shapes and types, and say what their GPU is.
OTHERS = (
    *(f"../traces/kineto/{name}.json.gz" for name in ("mi250-minitoy", "vllm-decode")),
    *(f"../traces/jobs/{name}" for name in ("diff/control.json.gz", "diff/test.json.gz", "dlrm")),
    "vllm-prefill-decode.json.gz",
)


@cache
def _scope(path, window_ns):
    options = Options(linker=LinkerConfig(window_ns=window_ns), processes=1)
    return Scope(analyze_sources([path], options).captures)


@pytest.fixture
def scope_of(shared):
    return lambda name, window_ns=60 * 10**9: _scope(shared / "more-traces" / name, window_ns)


def never_computed_flops(scope):
    """The reference counts the gradient of ResNet's input images, which the trace masks out."""
    (first,) = (
        row
        for row in scope[EFFICIENCY]
        if row.op == "aten::convolution_backward" and "[10,3,224,224]" in row.shapes
    )
    # Only the gradient of the weights was computed, and the other would be as large.
    assert (first.calls, first.flops) == (3, 3 * 2 * 10 * 112 * 112 * 64 * 3 * 7 * 7)
    return first.flops


@pytest.mark.parametrize("name", WITH_REFERENCE)
def test_families_add_up_to_the_reference(name, scope_of, shared):
    scope = scope_of(name)
    for family, wanted in json.loads((shared / "more-traces/flops.json").read_text())[name].items():
        rows = [row for row in scope[EFFICIENCY] if row.family == family]
        flops = sum(row.flops for row in rows)
        assert sum(row.calls for row in rows) == wanted["calls"]
        if (name, family) == (RESNET, "convolution"):
            assert flops + never_computed_flops(scope) == wanted["flops"]
        else:
            assert flops == pytest.approx(wanted["flops"], rel=0.001)
            assert sum(row.bytes for row in rows) == pytest.approx(wanted["bytes"], rel=0.001)


@pytest.mark.parametrize("name", WITH_REFERENCE)
def test_nearly_all_linked_computation_has_a_model(name, scope_of):
    scope = scope_of(name)
    tables = scope.parts(KERNELS.part)
    linked_ns = sum(t.total_ns[(t.work == Work.COMPUTATION) & (t.op != 0)].sum() for t in tables)
    assert 0.99 * linked_ns <= usage(scope).covered_ns <= linked_ns


@pytest.mark.parametrize("name", [*WITH_REFERENCE, *OTHERS])
def test_no_gemm_exceeds_its_gpus_peak(name, scope_of):
    gemms = [row for row in scope_of(name)[EFFICIENCY] if row.family == "gemm" and row.gpu_ns]
    assert gemms
    assert [row for row in gemms if not (row.of_peak <= 1 and row.tflops <= row.peak_tflops)] == []


@pytest.mark.parametrize(("name", "window_ns"), [(BERT, 40_000), (RESNET, 2_000_000)])
def test_windows_change_no_row(name, window_ns, scope_of):
    whole, cut = scope_of(name), scope_of(name, window_ns)
    assert len(cut.summaries) > 30
    assert cut[EFFICIENCY] == whole[EFFICIENCY]
    assert usage(cut).utilization == pytest.approx(usage(whole).utilization, rel=1e-12)


def test_qwens_large_gemms_run_at_two_thirds_of_the_peak(shared, kt):
    path = shared / "more-traces" / QWEN
    report = kt("analyze", path, "--format", "json").json
    (gpu,) = report["gpus"]
    first = gpu["efficiency"][0]
    assert {key: first[key] for key in ("op", "family", "shapes", "dtype", "calls", "bound")} == {
        "op": "aten::mm",
        "family": "gemm",
        "shapes": "[[8944,1024],[1024,2816]]",
        "dtype": "bf16",
        "calls": 48,
        "bound": "compute",
    }
    assert first["flops"] == 48 * 2 * 8944 * 1024 * 2816
    assert first["bytes"] == 48 * 2 * (8944 * 1024 + 1024 * 2816 + 8944 * 2816)
    assert first["of_peak"] == pytest.approx(first["flops"] / 989e6 / first["gpu_us"])
    assert 0.6 < first["of_peak"] < 0.7

    by_op = {op["name"]: op["gpu_us"] for op in gpu["ops"]}
    for op in {row["op"] for row in gpu["efficiency"]}:
        own_us = sum(row["gpu_us"] for row in gpu["efficiency"] if row["op"] == op)
        assert own_us == pytest.approx(by_op[op])

    used, (step,) = gpu["utilization"], gpu["utilization"]["steps"]
    elapsed_us = gpu["timeline_us"]["total"]
    assert used["utilization"] == pytest.approx(used["flops"] / 989e6 / elapsed_us, rel=1e-3)
    assert report["utilization"][0]["utilization"] == used["utilization"]
    # The capture begins with kernels that the step before it launched.
    assert (round(used["covered"], 2), step["covered"]) == (0.70, pytest.approx(1, abs=0.001))
    assert step["utilization"] == pytest.approx(step["flops"] / 989e6 / step["elapsed_us"], 1e-3)
    assert "Formulas cover 69.9% of the computation." in kt("analyze", path).out


def test_steps_have_their_own_utilisation(scope_of):
    steps = step_usages(scope_of(RESNET))
    assert len(steps) > 1 and len({step.usage.flops for step in steps}) == 1
    assert all(0 < step.usage.utilization < 1 and step.usage.covered > 0.99 for step in steps)


def test_events_share_their_calls_work_and_never_gain_time(shared, scope_of):
    (capture,) = read_file(shared / "more-traces" / QWEN).captures
    (window,) = link(capture)
    costs = costs_of(window)
    assert costs_of(window) is costs
    assert costs.flops.sum() == pytest.approx(sum(r.flops for r in scope_of(QWEN)[EFFICIENCY]))
    assert (costs.roofline_ns <= window.gpu.dur_ns).all()
    assert (costs.roofline_ns == window.gpu.dur_ns)[costs.family == Family.NONE].all()
    large = (costs.gemm_m == 8944) & (costs.gemm_n == 2816)
    assert 0.6 < costs.roofline_ns[large].sum() / window.gpu.dur_ns[large].sum() < 0.7


def test_a_real_triton_kernel_moves_its_three_tensors(scope_of):
    (row,) = scope_of("../traces/kineto/triton.json.gz")[EFFICIENCY]
    assert (row.family, row.bytes, row.bound, row.gpu_model) == (
        "fused",
        1200,
        "memory",
        "A100 40 GB",
    )


def test_a_graphs_kernels_get_figures_from_its_capture(shared, kt):
    trace = shared / "traces/kineto/vllm-decode.json.gz"
    flags = "--format", "json", "--graph-capture", shared / "traces/graph-capture"
    alone = kt("analyze", trace, "--format", "json").json["gpus"][0]["efficiency"]
    (gpu,) = kt("analyze", trace, *flags).json["gpus"]
    added = [row for row in gpu["efficiency"] if row not in alone]
    # Each of the model's 24 layers projects its queries, keys and values once.
    assert (added[0]["op"], added[0]["calls"]) == ("aten::addmm", 24)
    assert added[0]["flops"] == 24 * 2 * 32 * 2880 * 5120
    assert all(row["of_peak"] <= 1 for row in added)
