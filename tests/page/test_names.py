"""Every name that a view shows tells its kernel apart, and finds it again."""

import json
import re

import pytest
from playwright.sync_api import expect

from kerneltide.base.names import shown_kernel, stands_for
from kerneltide.fleet.names import short_kernel
from tests.page.test_one_answer import live, view
from tests.support.pages import column, opened, settle

LONG_TRITON = "triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_view_native_layer_norm_backward"
MUL = (
    "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<at::native::"
    "BinaryFunctor<c10::BFloat16, at::native::binary_internal::MulFunctor<float> > >(int)>(int)"
)
#: With the microseconds that each takes, so that any sum tells which were scaled.
KERNELS = {
    "triton_poi_fused_add_3": 100,
    "triton_poi_fused_add_4": 200,
    f"{LONG_TRITON}_7": 400,
    f"{LONG_TRITON}_8": 800,
    MUL: 1600,
    "copy(float**, int)": 3200,
    "fill (Pageable -> Device)": 6400,
}


@pytest.fixture
def trace(tmp_path):
    events, now_us = [], 1000
    for number, (name, dur_us) in enumerate(KERNELS.items(), 1):
        call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 900 + number, "dur": 1}
        events.append(call | {"ph": "X", "pid": 9, "tid": 9, "args": {"correlation": number}})
        args = {"correlation": number, "device": 0, "stream": 7}
        kernel = {"cat": "kernel", "name": name, "ts": now_us, "dur": dur_us, "args": args}
        events.append(kernel | {"ph": "X", "pid": 0, "tid": 7})
        now_us += dur_us
    (path := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    return path


def saved_us(kt, trace, text):
    (gpu,) = kt("analyze", trace, f"--scale={text}=0", "--format", "json").json["gpus"]
    return round(gpu["replay"]["baseline_us"] - gpu["replay"]["simulated_us"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (MUL, "elementwise:MulFunctor"),
        ("void mul_mat_q<(ggml_type)12, 128, false>(char const*)", "mul_mat_q<12,128,false>"),
        ("void cutlass::Kernel2<cutlass_80_gemm_64x64_tn>(Params)", "cutlass_80_gemm_64x64_tn"),
        (f"_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_{'4Part' * 9}EEEvv", "Rmsnorm2dFwd"),
        (f"Cijk_Alik_MT32x32x256_{'SN_LDSB1_' * 20}", "Cijk_Alik_MT32x32x256"),
    ],
)
def test_a_name_is_cut_to_what_the_kernel_does(name, words):
    assert shown_kernel(name) == words + short_kernel(name)[-7:]


@pytest.mark.parametrize("name", ["<", "_Z" + "9" * 99, "_Z3foo" + "I" * 99, "x" * 10**5, "(a::)"])
def test_any_name_can_be_shown_and_found(name):
    assert 7 < len(shown_kernel(name)) < 70 and stands_for(shown_kernel(name), name)


def test_labels_stay_as_released():
    assert short_kernel("triton_poi_fused_add_3") == "triton_poi_fused_add"
    name = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*, unsigned long, ncclWork*)"
    assert short_kernel(name) == "ncclKernel_AllReduce_RING_LL_Sum_float#d23746"


@pytest.mark.parametrize("width", [50, 120])
def test_each_name_in_the_terminal_scales_its_own_kernel(kt, trace, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    table = kt("analyze", trace).out.partition("\nKernels\n")[2].partition("\n\n")[0]
    names = re.findall(r"% +1  (.*)", table)
    assert [saved_us(kt, trace, name) for name in names] == sorted(KERNELS.values())[::-1]


def test_the_name_in_an_alert_scales_all_that_the_alert_covers(kt, trace):
    found = [saved_us(kt, trace, short_kernel(name)) for name in KERNELS]
    assert found == [300, 300, 1200, 1200, 1600, 3200, 6400]


def test_a_name_that_also_finds_others_says_so(kt, shared):
    name, path = "_matmul_ogs_NNT_bf16xbf16xmxfp4_16x128x256x1", "traces/kineto/vllm-decode.json.gz"
    assert "also finds 1 other kernel" in kt("analyze", shared / path, f"--scale={name}=0.5").said


def test_the_page_tells_kernels_apart_and_finds_them_by_any_name(trace, tmp_path, browser):
    with live(tmp_path, trace) as (port, _):
        for name in (shown_kernel(MUL), short_kernel(MUL)):
            answer = view(port, "what-if", target="kernel", name=name, factor=0)
            assert answer["before"]["total_ns"] - answer["after"]["total_ns"] == 1_600_000
        capture = view(port, "report")["captures"][0]["id"]
        with opened(browser, f"http://127.0.0.1:{port}/#/workload/job/capture/{capture}") as page:
            settle(page)
            shown = column(page, "Kernels", "Kernel")
            assert len(set(shown)) == len(KERNELS)
            assert shown[-2:] == ["triton_poi_fused_add_4", "triton_poi_fused_add_3"]
            assert (
                page.get_by_label("What to scale").locator("option").all_inner_texts()[:7] == shown
            )
            names = page.get_by_role("table", name="Kernels").locator("td:first-child .name")
            assert names.evaluate_all("all => all.every((e) => e.scrollWidth <= e.clientWidth)")
            labels = {short_kernel(MUL): 1, short_kernel(f"{LONG_TRITON}_7"): 2}
            for text, count in (dict.fromkeys(shown, 1) | labels).items():
                page.get_by_label("Search kernels").fill(text)
                assert len(column(page, "Kernels", "Kernel")) == count, text
                page.get_by_label("Find an event").fill(text)
                expect(page.get_by_text(f"{count} found")).to_be_visible()
