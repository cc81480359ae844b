"""Each family's FLOPs and bytes against figures worked out apart, and calls that make no sense."""

import json
import random

import pytest

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.events.arguments import Arguments
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.efficiency import formulas
from kerneltide.measure.efficiency.families.attention import visible_pairs
from kerneltide.measure.efficiency.operators import EFFICIENCY
from kerneltide.measure.efficiency.settings import gpu_model, in_force
from kerneltide.measure.scope import Scope
from tests.efficiency.traces import BF16, BOOL, FP8, FP32, FP64, INT32, INT64, call, listed, traced

N = None
LISTS = listed((100, 8), (200,))
ADAM = [("void multi_tensor_apply_kernel<FusedMetadata<4>, FusedAdam<float, 4>, float>(int)", 9)]
CAT = [("void at::native::CatArrayBatchedCopy<at::native::OpaqueType<2u>, unsigned int, 4>()", 9)]
QKV = BF16(2, 64, 8, 16), BF16(2, 64, 2, 16), BF16(2, 64, 2, 16)
QKV_BYTES = 2 * 2 * 64 * 16 * (8 + 2 + 2 + 8)
PACKED = (BF16(100, 4, 16),) * 3
CONV = FP32(2, 8, 6, 6), FP32(2, 4, 8, 8), FP32(8, 2, 3, 3), [0], [1, 1], [0, 0], [1, 1], False
ONE_CONV = 2 * 2 * 8 * 6 * 6 * 2 * 3 * 3


def flash(q, k, v, causal, *more, lengths=(N, N, 0, 0)):
    return call("aten::_flash_attention_forward", q, k, v, *lengths, 0.0, causal, False, N, *more)


# A call, then its family, type, FLOPs and bytes.
KNOWN = {
    "a bias": (
        call("aten::addmm", BF16(30), BF16(10, 20), BF16(20, 30), 1, 1),
        ("gemm", "bf16", 12_000, 2 * (30 + 200 + 600 + 300)),
    ),
    "a bias that is not read": (
        call("aten::baddbmm", BF16(2, 10, 30), BF16(2, 10, 20), BF16(2, 20, 30), 0, 1),
        ("gemm", "bf16", 24_000, 4 * (200 + 600 + 300)),
    ),
    "one matrix for a whole batch": (
        call("aten::bmm", BF16(4, 10, 20), BF16(4, 20, 30, strides=(0, 30, 1))),
        ("gemm", "bf16", 48_000, 2 * (800 + 600 + 1200)),
    ),
    "a vector": (call("aten::mv", FP64(10, 20), FP64(20)), ("gemm", "fp64", 400, 8 * 230)),
    "fp8": (
        call("aten::_scaled_mm", FP8(16, 32), FP8(32, 64), FP32(), FP32(), N, N, 15, False),
        ("gemm", "fp8", 65_536, 512 + 2048 + 8 + 2 * 1024),
    ),
    "tokens grouped by expert": (
        call("aten::_grouped_mm", BF16(100, 16), BF16(4, 16, 32), INT32(4), N, N),
        ("gemm", "bf16", 102_400, 2 * (1600 + 2048 + 3200)),
    ),
    "the experts' weight gradients": (
        call("aten::_grouped_mm", BF16(16, 100), BF16(100, 32), INT32(4), N, N),
        ("gemm", "bf16", 102_400, 2 * (1600 + 3200 + 2048)),
    ),
    "grouped queries": (flash(*QKV, False), ("attention", "bf16", 4 * 16 * 64**2 * 16, QKV_BYTES)),
    "causal": (flash(*QKV, True), ("attention", "bf16", 2 * 16 * 64**2 * 16, QKV_BYTES)),
    "a sliding window": (
        flash(*QKV, True, 16, 0),
        ("attention", "bf16", 2 * 16 * (64**2 - 48**2) * 16, QKV_BYTES),
    ),
    "sequences of 60, 20 and 20": (
        flash(*PACKED, False, lengths=(INT32(4), INT32(4), 60, 60)),
        ("attention", "bf16", 4 * 4 * (3600 + 400 + 400) * 16, 4 * 2 * 6400),
    ),
    "both gradients of a grouped convolution": (
        call("aten::convolution_backward", *CONV, [0, 0], 2, [True, True, True]),
        ("convolution", "fp32", 2 * ONE_CONV, 2 * 4 * (576 + 512 + 144)),
    ),
    "one gradient": (
        call("aten::convolution_backward", *CONV, [0, 0], 2, [False, True, False]),
        ("convolution", "fp32", ONE_CONV, 4 * (576 + 512 + 144)),
    ),
    "layer norm": (
        call("aten::native_layer_norm", BF16(10, 8), [8], BF16(8), BF16(8), 1e-5),
        ("normalization", "bf16", 400, 2 * (160 + 16)),
    ),
    "softmax into fp32": (
        call("aten::_softmax", BF16(10, 8), -1, True),
        ("softmax", "bf16", 400, 80 * (2 + 4)),
    ),
    "a sum over two axes": (
        call("aten::sum", FP32(2, 3, 5), [0, -1], False, N),
        ("reduction", "fp32", 30, 4 * 33),
    ),
    "broadcasting": (
        call("aten::mul", BF16(4, 1, 8), FP32(5, 1)),
        ("elementwise", "fp32", 160, 64 + 20 + 640),
    ),
    "in place, with a wider operand": (
        call("aten::add_", BF16(10), FP32(10), 1),
        ("elementwise", "fp32", 10, 20 + 40 + 20),
    ),
    "a Python number": (call("aten::mul", BF16(10), FP64()), ("elementwise", "bf16", 10, 48)),
    "out=": (call("aten::abs", FP32(10), FP32(0)), ("elementwise", "fp32", 10, 80)),
    "a comparison": (call("aten::eq", INT64(10), 1), ("elementwise", "int64", 10, 90)),
    "where": (
        call("aten::where", BOOL(10), BF16(10), BF16(10)),
        ("elementwise", "bf16", 10, 70),
    ),
    "a cast": (call("aten::copy_", BF16(10), FP32(10), False), ("copy", "bf16", 0, 60)),
    "a copy within the GPU": (
        call(
            "aten::copy_", BF16(9), BF16(9), False, kernels=[("Memcpy DtoD (Device -> Device)", 1)]
        ),
        ("copy", "bf16", 0, 36),
    ),
    "concatenation": (call("aten::cat", LISTS, 0, kernels=CAT), ("copy", "16bit", 0, 4000)),
    "an embedding": (
        call("aten::index_select", BF16(50_000, 8), 0, INT64(5)),
        ("embedding", "bf16", 0, 40 + 2 * 80),
    ),
    "fused Adam": (
        call("aten::_fused_adamw_", *[LISTS] * 4, listed(), listed((), ()), kernels=ADAM),
        ("optimizer", "fp32", 14_000, 7 * 4000 + 16),
    ),
    "foreach": (
        call("aten::_foreach_addcdiv_", LISTS, LISTS, LISTS, kernels=ADAM),
        ("optimizer", "fp32", 1000, 4 * 4000),
    ),
    "pooling": (
        call("aten::max_pool2d_with_indices", BF16(1, 2, 8, 8), [3, 3], [2, 2], [1, 1], [1], False),
        ("pooling", "bf16", 32 * 9, 256 + 32 * 10),
    ),
    "Inductor reads a few rows of a table": (
        call("triton_poi_fused_embedding_0", INT64(5), BF16(50_000, 8), BF16(5, 8), 40),
        ("fused", "bf16", 40, 40 + 80 + 80),
    ),
    "Inductor's GEMM": (
        call("triton_tem_fused_addmm_relu_1", BF16(30), BF16(10, 20), BF16(20, 30), BF16(10, 30)),
        ("gemm", "bf16", 12_000, 2 * (30 + 200 + 600 + 300)),
    ),
}
UNKNOWN = {
    "an unknown operator": call("mine::op", BF16(10)),
    "sizes that do not fit": call("aten::mm", BF16(10, 20), BF16(21, 30)),
    "sizes that do not broadcast": call("aten::add", BF16(3), BF16(4), 1),
    "a huge tensor": call("aten::mm", BF16(2**40, 2**40), BF16(2**40, 2**40)),
    "huge FLOPs": call("aten::mm", BF16(2**23, 2**23), BF16(2**23, 2**23)),
    "a negative size": call("aten::relu", BF16(-4)),
    "no causal flag": flash(*QKV, N),
    "no strides": call("aten::cudnn_convolution", FP32(2, 4, 8, 8), FP32(8, 4, 3, 3), N, N),
    "a paged cache": flash(*QKV, True, -1, -1, INT32(2)),
    "a list that was not recorded": call("aten::_foreach_mul_", listed(), 2, kernels=ADAM),
    "a lookup of unknown extent": call("triton_poi_fused_0", INT32(4), BF16(9999, 8), BF16(4, 8)),
    "a list of an unknown type": call("aten::cat", LISTS, 0),
    "a copy from the host": call(
        "aten::copy_", BF16(9), BF16(9), False, kernels=[("Memcpy HtoD (Pinned -> Device)", 1)]
    ),
}


def rows_of(folder, calls, window_ns=10**9, **about):
    options = Options(linker=LinkerConfig(window_ns=window_ns), processes=1)
    return Scope(analyze_sources([traced(folder, calls, **about)], options).captures)[EFFICIENCY]


@pytest.mark.parametrize(("made", "wanted"), KNOWN.values(), ids=KNOWN)
def test_a_formula(made, wanted, tmp_path):
    (row,) = rows_of(tmp_path, [made])
    assert (row.family, row.dtype, row.flops, row.bytes) == wanted


@pytest.mark.parametrize("made", UNKNOWN.values(), ids=UNKNOWN)
def test_no_figure_for(made, tmp_path):
    assert rows_of(tmp_path, [made]) == []


def test_visible_pairs_are_those_of_the_mask():
    rng = random.Random(0)
    for _ in range(200):
        queries, keys = rng.randint(1, 12), rng.randint(1, 12)
        low, high = sorted(rng.randint(-14, 14) for _ in range(2))
        # A pair on an edge of the band is cut in half.
        gaps = [key - query for query in range(queries) for key in range(keys)]
        wanted = sum((low <= gap < high) / 2 + (low < gap <= high) / 2 for gap in gaps)
        assert visible_pairs(queries, keys, low, high) == wanted


def test_no_arguments_can_crash_a_formula():
    rng, found = random.Random(0), 0
    sizes, types = (
        [0, 1, 2, 2, 2, 2, 4, 2**31, -1],
        ["float"] * 5 + ["Scalar", "TensorList", "", "x"],
    )
    values = [
        None,
        None,
        0,
        1,
        2,
        -3,
        True,
        0.5,
        2**62,
        (),
        (0, 0),
        (1, 1),
        (2**62,),
        (True, False),
    ]
    odd = [[[2], [2, 2]], [[]], ["2"], [2.5], [None], [[[1]]], [2**70]]
    templates = "triton_poi_x", "triton_tem_fused_mm_0", "triton_tem_fused_flex_attention_0"
    for op in (*formulas.built_in(), *templates):
        for _ in range(40):
            count, rank = rng.choice([0, 1, 2, 3, 5, 12, 20]), rng.randrange(6)
            shapes = [
                rng.choice(odd)
                if rng.random() < 0.03
                else rng.choices(sizes[: rng.choice([7, 9])], k=rank)
                for _ in range(count)
            ]
            given = Arguments(
                tuple(rng.choices(types, k=count)), tuple(rng.choices(values, k=count))
            )
            shapes = [
                s if t in ("float", "TensorList") else []
                for s, t in zip(shapes, given.types, strict=True)
            ]
            cost = formulas.cost_of(in_force(), op, json.dumps(shapes), given.to_text(), "fp32")
            found += cost is not None
            assert cost is None or all(0 <= n < 2**63 for n in (cost.flops, cost.bytes, *cost.mnk))
    assert found > 1000
    for text in ("", "{", "[" * 5000, "null", '[["a"]]'):
        assert formulas.cost_of(in_force(), "aten::relu", text, '{"types":["float"]}') is None


@pytest.mark.parametrize("window_ns", [10**9, 100_000, 7_000])
def test_a_call_counts_once_however_many_kernels_and_windows_it_has(window_ns, tmp_path):
    made_contiguous = call("aten::copy_", BF16(64, 64), BF16(64, 64), False)
    kernels = [("split_k", 150), ("reduce", 50)]
    product = call("aten::mm", BF16(64, 64), BF16(64, 64), kernels=kernels, inner=[made_contiguous])
    mm, copy = rows_of(tmp_path, [product] * 3, window_ns)
    assert (mm.calls, mm.flops, mm.gpu_ns) == (3, 3 * 2 * 64**3, 600_000)
    assert (copy.calls, copy.bytes, copy.gpu_ns) == (3, 3 * 4 * 64**2, 300_000)


def test_a_wrapper_that_launches_too_does_not_count_the_work_again(tmp_path):
    heads_first = (BF16(2, 8, 64, 16),) * 3
    name, inner = "aten::_scaled_dot_product_flash_attention", [flash(*QKV, False)]
    (row,) = rows_of(tmp_path, [call(name, *heads_first, 0.0, False, inner=inner)])
    assert (row.op, row.calls) == ("aten::_flash_attention_forward", 1)


def test_a_formula_is_evaluated_once_for_all_calls_and_windows(tmp_path):
    before = formulas._remembered.cache_info().misses
    (row,) = rows_of(tmp_path, [call("aten::relu", BF16(123_457))] * 50, window_ns=500_000)
    assert (row.calls, formulas._remembered.cache_info().misses - before) == (50, 1)


@pytest.mark.parametrize(
    ("name", "dur_us", "dtype", "peak"),
    [
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_ffma", 3000, "fp32", 67),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", 3000, "tf32", 495),
        ("cutlass_80_tensorop_s1688gemm_128x128_32x3_nn_align4", 3000, "tf32", 495),
        ("too_fast_for_fp32", 400, "tf32", 495),
    ],
)
def test_fp32_is_held_to_the_peak_of_the_units_that_ran_it(name, dur_us, dtype, peak, tmp_path):
    square = FP32(4096, 4096)
    (row,) = rows_of(tmp_path, [call("aten::mm", square, square, kernels=[(name, dur_us)])])
    assert (row.dtype, row.bound) == (dtype, "compute")
    assert row.of_peak == pytest.approx(2 * 4096**3 / (peak * 1e6) / dur_us)


def test_without_a_peak_there_are_flops_and_no_share(tmp_path, kt):
    product = call("aten::mm", BF16(64, 64), BF16(64, 64))
    for gpu, said in (("Acme X1", "Acme X1;"), ("Tesla V100-SXM2-32GB", "32GB in bf16;")):
        path = traced(tmp_path, [product, call("mine::op", BF16(1))], gpu=gpu)
        report = kt("analyze", path, "--format", "json").json
        (row,) = report["gpus"][0]["efficiency"]
        assert (row["flops"], row["bound"], row["of_peak"]) == (2 * 64**3, None, None)
        assert (report["utilization"][0]["utilization"], report["utilization"][0]["covered"]) == (
            None,
            0,
        )
        text = " ".join(kt("analyze", path).out.split())
        assert "cover 50.0% of the computation. No figure: mine::op (50.0%)." in text
        assert said in text


@pytest.mark.parametrize(
    ("device", "model"),
    [
        (["NVIDIA H100 80GB HBM3"], "H100 SXM"),
        (["NVIDIA H100 PCIe"], "H100 PCIe"),
        (["NVIDIA H100 NVL"], "H100 NVL"),
        (["NVIDIA H200"], "H200"),
        (["NVIDIA H20"], "H20"),
        (["NVIDIA GH200 480GB"], "GH200"),
        (["NVIDIA B200"], "B200"),
        (["NVIDIA GB200"], "GB200"),
        (["NVIDIA A100-SXM4-80GB"], "A100 80 GB"),
        (["NVIDIA A100 80GB PCIe"], "A100 80 GB PCIe"),
        (["NVIDIA A100-PCIE-40GB"], "A100 40 GB"),
        (["NVIDIA A100-PG509-200"], "A100 40 GB"),
        (["NVIDIA A10G"], "A10G"),
        (["NVIDIA L40S"], "L40S"),
        (["Tesla V100-SXM2-32GB"], "V100"),
        (["AMD Instinct MI300X VF", "9.4", 304], "MI300X"),
        (["AMD Instinct MI250X/MI250"], "MI250X"),
        (["", "9.4", 304, 206141652992], "MI300X"),
        (["", "9.4", 304, 255 * 2**30], "MI325X"),
        (["AMD Radeon Graphics", "9.0", 104, 68702699520], "MI210"),
        (["AMD Radeon Graphics"], None),
        (["Acme X1", "9.4", 304, 206141652992], None),
        (["AMD Instinct MI300X", "9.4", 38], None),
        (["NVIDIA A100-SXM4-40GB MIG 1g.5gb"], None),
        (["NVIDIA RTX A1000"], None),
        (["NVIDIA GeForce RTX 4090 Laptop GPU"], None),
    ],
    ids=str,
)
def test_a_gpu_is_known_by(device, model):
    assert getattr(gpu_model(*device), "name", None) == model
