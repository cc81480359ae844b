"""An operator's arguments, from the file to the GPU events that it launched."""

import pytest

from kerneltide.events.arguments import Arguments
from kerneltide.events.capture import Device
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import read_file
from tests.support.trace_text import HEADER, LAYOUTS, event, kernel, trace


def operator(name, ts=5e9, dur=50, types=(), values=(), strides=(), **more):
    inputs = {"Input type": types, "Concrete Inputs": values, "Input Strides": strides}
    return event("cpu_op", name, ts, dur, **inputs, **more)


def arguments_of(capture):
    return [Arguments.from_text(text) for text in capture.cpu.text(capture.cpu.arguments)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_types_scalars_and_strides(read, layout):
    types = ["c10::BFloat16", "long int", "ScalarList", "Scalar", "Scalar", "Scalar", "ScalarList"]
    values = ["", "", "[2, -1]", "False", "4", "1.0000000000000001e-05", "[True, False]"]
    listed = [operator("aten::convolution", 5e9, 1, types, values, [[8, 1], [0], [], [[1]]])]
    assert arguments_of(read(trace(listed, layout))[0]) == [
        Arguments(
            tuple(types),
            (None, None, (2, -1), False, 4, 1e-05, (True, False)),
            ((8, 1), (0,), (), ()),
        )
    ]


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("aten::fill_", (None, None, True)),
        ("aten::eq", (None, None, True)),
        ("aten::clamp_min", (None, None, True)),
        ("vllm::rms_norm", (4711, None, True)),
        ("aten::_softmax", (4711, 0.5, True)),
        ("aten::select", ()),
    ],
)
def test_a_number_that_may_be_data_stays_in_the_reader(read, name, kept):
    capture, _ = read(trace([operator(name, values=["4711", "0.5", "True"])]))
    assert arguments_of(capture)[0].values == kept


@pytest.mark.parametrize(
    "odd",
    ["hf_secret", ["hf_secret", "[hf_secret]"], {"hf_secret": 1}, [["hf_secret"]], ["1"] * 500, 7],
)
def test_odd_arguments_cost_only_themselves(read, odd):
    plain, _ = read(trace([event("cpu_op", "aten::mm", 5e9, 50)]))
    listed = [operator("aten::mm", 5e9, 50, odd, odd, odd, kernel_flop=[odd], kernel_num_gb=-1)]
    capture, notices = read(trace(listed))
    assert (capture, notices) == (plain, {})


def test_inductors_estimates(read):
    listed = [operator("triton_poi_fused_0", kernel_flop="4096", kernel_num_gb=0.000012)]
    assert arguments_of(read(trace(listed))[0]) == [Arguments(flop=4096, size_bytes=12_000)]


def test_a_gpus_properties(read):
    gpu = {"id": 0, "name": "", "totalGlobalMem": 2**37, "numSms": 304, "computeMajor": 9}
    header = HEADER | {"deviceProperties": [gpu | {"computeMinor": 4}]}
    capture, _ = read(trace([kernel()], before=header))
    assert capture.info.devices == (Device(0, "", "", 2**37, 304, "9.4"),)


@pytest.mark.parametrize("window_ns", [10**9, 100_000, 1000])
def test_a_call_counts_once_wherever_windows_are_cut(read, window_ns):
    listed = [
        operator("aten::outer", 5e9, 90, ["float"]),
        operator("aten::mm", 5e9 + 1, 50, ["float"]),
    ]
    # The last launch is the outer operator's own.
    for i in (1, 2, 3, 7):
        listed.append(event("cuda_runtime", "cudaLaunchKernel", 5e9 + 10 * i, correlation=i))
        listed.append(kernel(ts=5e9 + 80 * i, correlation=i))
    calls = []
    for window in link(read(trace(listed))[0], LinkerConfig(window_ns=window_ns)):
        host, gpu = window.host, window.gpu
        assert set(gpu.text(gpu.op_arguments)) <= {'{"types":["float"]}'}
        rows = dict.fromkeys(host.op[gpu.launch].tolist())
        calls += [host.strings[host.name[row]] for row in rows if not host.launched_before[row]]
    assert calls == ["aten::mm", "aten::outer"]


def test_a_real_triton_kernel_has_its_tensors(shared):
    (capture,) = read_file(shared / "traces/kineto/triton.json.gz").captures
    (gpu,) = (window.gpu for window in link(capture))
    assert Arguments.from_text(gpu.text(gpu.op_arguments)[0]) == Arguments(
        ("float", "float", "float", "Scalar"), (None, None, None, 100), (*[(10, 1)] * 3, ())
    )
