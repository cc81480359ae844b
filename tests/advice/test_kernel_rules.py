"""The rules on slow kernels. No fix may promise more than the GPU's peaks allow."""

from functools import partial

import pytest

from kerneltide.measure.advice.items import remarks
from tests.support.advised import V100, advice, call, captures, gemm, scope_of, true_gain
from tests.support.programs import steps

H100_FLOPS_PER_NS, H100_BYTES_PER_NS = 989e3, 3350
HEADS, TOKENS, WIDTH = 32, 2048, 64
QUERIES, KEYS, SCORES = [HEADS, TOKENS, WIDTH], [HEADS, WIDTH, TOKENS], [HEADS, TOKENS, TOKENS]
HIDDEN = [8192, 4096]


def repeating(body):
    return lambda t, **more: steps(t, lambda: body(t, **more))


@repeating
def attention(t, fused_us=0, scores=(2, HEADS // 2, TOKENS, TOKENS), backward=False):
    yield from gemm(t)
    if fused_us:
        yield from call(t, "aten::_flash_attention_forward", [QUERIES] * 3, fused_us)
        return
    if backward:
        yield from call(t, "aten::bmm", [SCORES, QUERIES], 120)
    yield from call(t, "aten::bmm", [QUERIES, KEYS], 120)
    yield from call(t, "aten::mul", [scores, []], 200)
    softmax = (
        ("aten::_softmax_backward_data", [scores] * 2) if backward else ("aten::_softmax", [scores])
    )
    yield from call(t, softmax[0], [*softmax[1], [], []], 300)
    yield from call(t, "aten::bmm", [SCORES, QUERIES], 120)
    if backward:
        yield from call(t, "aten::bmm", [KEYS, SCORES], 120)


def test_unfused_attention():
    (item,) = advice(attention).values()
    assert (item.rule, item.count) == ("unfused_attention", 16)
    assert "2×16×2048×2048" in item.evidence  # noqa: RUF001
    roofline_ns = 4 * HEADS * TOKENS**2 * WIDTH / H100_FLOPS_PER_NS
    assert item.after_ns / 4 == pytest.approx(3 * roofline_ns, rel=1e-3)
    fused = partial(attention, fused_us=item.after_ns / 4e3)
    assert item.saved_share == pytest.approx(true_gain(attention, fused), abs=0.01)
    assert advice(fused) == {}


def test_attention_is_found_in_the_backward_pass_and_on_an_unknown_gpu():
    assert advice(partial(attention, backward=True))["unfused_attention"].count == 24
    assert advice(attention, model="Quantum 9000")["unfused_attention"].after_ns == 8 * 120_000


def test_a_softmax_over_something_else_is_not_attention():
    assert "unfused_attention" not in advice(partial(attention, scores=(8, 512, 32_768)))


@repeating
def activation(t, between=False, ops=("aten::silu", "aten::mul", "aten::neg"), second=HIDDEN):
    """Reading or writing one tensor takes 20 us at the least. The second kernel reads two."""
    for at, op in enumerate(ops):
        yield from call(t, op, [second] * 2 if op == "aten::mul" else [HIDDEN], 60 + 30 * at)
        yield from gemm(t) if between else ()
    yield from gemm(t)


def test_a_chain_still_reads_its_two_inputs_and_writes_its_result():
    (item,) = advice(activation).values()
    roofline_ns = 3 * 2 * 8192 * 4096 / H100_BYTES_PER_NS
    assert (item.rule, item.count) == ("fusion", 12)
    assert item.after_ns / 4 == pytest.approx(roofline_ns / 0.8, rel=1e-3)

    def fused(t):
        for _ in range(4):
            yield from call(t, "triton_poi_fused_0", [HIDDEN], item.after_ns / 4e3)
            yield from gemm(t)

    assert item.saved_share == pytest.approx(true_gain(activation, fused), abs=0.01)
    assert advice(fused) == {}


@pytest.mark.parametrize(
    "change", [{"between": True}, {"second": [8192, 4000]}, {"ops": ("aten::neg",) * 3}]
)
def test_kernels_that_hand_nothing_over_are_no_chain(change):
    assert advice(partial(activation, **change)) == {}


def test_misaligned_gemms():
    logits = partial(repeating(gemm), m=4096, n=50_257, k=1024)
    (item,) = advice(partial(logits, time=1500)).values()
    assert item.rule == "misaligned_gemm" and "4096×50257×1024" in item.evidence  # noqa: RUF001
    assert item.after_ns / 4 == pytest.approx(
        1.5 * 2 * 4096 * 50_257 * 1024 / H100_FLOPS_PER_NS, 1e-3
    )
    mended = partial(logits, time=item.after_ns / 4e3)
    assert item.saved_share == pytest.approx(
        true_gain(partial(logits, time=1500), mended), abs=0.01
    )
    assert advice(mended) == {}
    assert "misaligned_gemm" in advice(partial(repeating(gemm), time=900, kernel="gemm_tn_align1"))


def test_gemms_that_padding_would_not_help():
    def weight_gradient(t):
        with t.span("autograd::engine::evaluate_function: MmBackward0"):
            yield from gemm(t, 900, k=4097)

    slow = partial(repeating(gemm), time=900)
    assert advice(slow) == {}
    assert advice(partial(slow, m=4097)) == {}
    assert advice(partial(slow, n=1)) == {}
    assert advice(partial(slow, k=4097, kernel="gemm_nt_align8")) == {}
    assert advice(repeating(weight_gradient)) == {}
    assert advice(partial(slow, n=4097), model="Quantum 9000") == {}


def test_fp32_gemms():
    in_fp32 = partial(repeating(gemm), time=2600, dtype="float", kernel="sm80_xmma_gemm_f32_ffma")
    (item,) = advice(in_fp32).values()
    assert item.rule == "fp32_gemm" and "allow_tf32" in item.remedy
    assert 2 * 4096**3 / (H100_FLOPS_PER_NS / 2) < item.after_ns / 4 < 1_000_000
    (item,) = advice(partial(in_fp32, time=10_000, kernel="volta_sgemm"), model=V100).values()
    assert "autocast" in item.remedy and "tf32" not in item.remedy


def test_fp32_gemms_that_tensor_cores_would_not_help():
    in_fp32 = partial(repeating(gemm), dtype="float")
    assert advice(partial(in_fp32, time=2600, kernel="sm90_xmma_gemm_f32f32_tf32f32")) == {}
    assert advice(partial(in_fp32, time=500)) == {}
    assert advice(partial(in_fp32, time=25, m=1, think=1)) == {}


def test_without_shapes_the_rules_are_silent_and_say_so():
    def program(t):
        for op in ("bmm", "mul", "_softmax", "bmm", "add", "relu") * 4:
            yield from t.op(f"aten::{op}", "volta_sgemm_align1", 500)

    assert advice(program) == {}
    assert remarks(scope_of(captures(program)))[1].startswith("100% of the computation has no")
