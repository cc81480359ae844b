import json
from collections import Counter

import pytest

from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.graphs.attribution import attribute, records_graph_capture, templates_of
from kerneltide.readers.files import read_file

BLOCK = [("aten::mm", "gemm"), ("aten::relu", "relu"), ("aten::linear", "gemm")]
KERNELS = [kernel for _, kernel in BLOCK]
OPS = [op for op, _ in BLOCK]


class Script:
    """Writes a made-up Kineto trace, one event after another."""

    def __init__(self, path):
        self.path, self.events, self.now = path, [], 1000

    def add(self, cat, name, ts, dur, tid=1, **args):
        event = {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur}
        self.events.append({**event, "args": args})

    def call(self, name, tid=1, **args):
        self.now += 10
        self.add("cuda_runtime", name, self.now, 4, tid, correlation=self.now, **args)
        return self.now

    def operator(self, op, size, tid=1, **args):
        self.add("cpu_op", op, self.now + 9, 8, tid, **{"Input Dims": [[size]]})
        return self.call("cudaLaunchKernel", tid, **args)

    def kernel(self, name, correlation, stream=7):
        self.now += 10
        self.add("kernel", name, self.now, 5, device=0, stream=stream, correlation=correlation)

    def graph(self, block=BLOCK, size=8, named=True, label=True):
        began = self.now + 5
        self.call("cudaStreamBeginCapture")
        for op, kernel in block:
            self.operator(op, size, **({"kernel": kernel} if named else {}))
        self.call("cudaStreamEndCapture")
        if label:
            self.add("user_annotation", f"capture_{size}_FULL", began, self.now + 5 - began)
        return self

    def launch(self, kernels=KERNELS, batch=None, streams=(7,)):
        if batch:
            self.add(
                "user_annotation", f"execute_context_0(0)_generation_{batch}(1)", self.now + 9, 8
            )
        correlation = self.call("cudaGraphLaunch")
        for i, name in enumerate(kernels):
            self.kernel(name, correlation, streams[i % len(streams)])
        return self

    def capture(self):
        self.path.write_text(json.dumps({"traceEvents": self.events}))
        return read_file(self.path).captures[0]


@pytest.fixture
def captured(tmp_path):
    return Script(tmp_path / "capture.json")


@pytest.fixture
def run(tmp_path):
    return Script(tmp_path / "run.json")


def attributed(captured, run, window_ns=10**9):
    config = LinkerConfig(window_ns=window_ns)
    windows, counts = attribute(link(run, config), templates_of(link(captured, config)))
    ops = [op for w in windows for op in w.gpu.text(w.gpu.op_name)]
    return ops, [shapes for w in windows for shapes in w.gpu.text(w.gpu.op_shapes)], counts


def result(captured, run, **options):
    return attributed(captured.capture(), run.capture(), **options)


@pytest.mark.parametrize("window_ns", [10**9, 15_000])
@pytest.mark.parametrize(("named", "how"), [(True, "by_name"), (False, "by_position")])
def test_kernels_get_their_operators_whatever_the_window(captured, run, named, how, window_ns):
    found = result(captured.graph(named=named), run.launch().launch(), window_ns=window_ns)
    assert found == (OPS * 2, ["[[8]]"] * 6, {how: 6})


@pytest.mark.parametrize(
    ("named", "launch"),
    [
        (True, {"kernels": ["gemm", "gelu", "gemm"]}),
        (True, {"kernels": [*KERNELS, "relu"]}),
        (False, {"kernels": KERNELS[:2]}),
        (False, {"streams": (7, 8)}),
    ],
)
def test_another_graph_is_left_with_its_launch(captured, run, named, launch):
    ops, _, counts = result(captured.graph(named=named), run.launch(**launch))
    assert (set(ops), counts) == ({""}, {"no_template": len(ops)})


def test_only_the_last_launch_of_a_trace_may_be_cut_short(captured, run):
    ops, _, counts = result(captured.graph(), run.launch(KERNELS[:2]).launch(KERNELS[:2]))
    assert (ops, counts) == (["", "", *OPS[:2]], {"no_template": 2, "by_name": 2})


def test_branches_are_attributed_only_where_a_name_has_one_operator(captured, run):
    ops, _, counts = result(captured.graph(), run.launch(["relu", "gemm", "gemm"], streams=(7, 8)))
    assert (ops, counts) == (["aten::relu", "", ""], {"by_name": 1, "no_operator": 2})


@pytest.mark.parametrize(
    ("batch", "shapes"), [(8, "[[8]]"), (13, "[[16]]"), (None, ""), (2, ""), (64, "")]
)
def test_the_batch_size_picks_the_shapes(captured, run, batch, shapes):
    found = result(captured.graph(size=16).graph(size=8), run.launch(batch=batch))
    assert found[:2] == (OPS, [shapes] * 3)


def test_without_names_a_warm_up_tells_graphs_of_one_length_apart(captured, run):
    other = [("aten::conv2d", "conv"), ("aten::relu", "relu"), ("aten::sum", "reduce")]
    captured.graph(named=False).graph(other, named=False)
    assert result(captured, run.launch())[0] == ["", "aten::relu", ""]
    for op, kernel in BLOCK + other:
        captured.kernel(kernel, captured.operator(op, 8))
    run.launch([kernel for _, kernel in other]).launch(["a", "b", "c"])
    assert result(captured, run)[0] == [*OPS, *(op for op, _ in other), "", "", ""]


def test_a_graph_holds_what_was_captured_from_any_thread_and_nothing_that_ran(captured):
    captured.operator("aten::before", 8)
    captured.call("cudaStreamBeginCapture")
    at = captured.operator("aten::mm", 8)
    captured.add("cuda_driver", "cuLaunchKernel", at + 1, 2, correlation=at + 1)
    captured.kernel("eager", captured.operator("aten::on_another_stream", 8))
    captured.operator("MmBackward0", 8, tid=2)
    captured.call("cudaStreamEndCapture")
    captured.call("cudaStreamBeginCapture")
    captured.operator("aten::never_ended", 8)
    (template,) = templates_of(link(captured.capture()))
    assert [entry.origin.op for entry in template.entries] == ["aten::mm", "MmBackward0"]


@pytest.mark.parametrize("window_ns", [10**11, 3_000_000])
def test_vllm_decode(shared, window_ns):
    names = ("graph-capture/vllm-decode-capture.json.gz", "kineto/vllm-decode.json.gz")
    captured, run = (read_file(shared / "traces" / name).captures[0] for name in names)
    assert (records_graph_capture(captured), records_graph_capture(run)) == (True, False)
    ops, shapes, counts = attributed(captured, run, window_ns)
    assert counts == {"by_name": 421}
    # The model has 24 layers, each with three projections.
    assert Counter(ops)["aten::addmm"] == 72
    assert Counter(ops)["_C::rotary_embedding"] == 24
    assert shapes[ops.index("aten::addmm")] == "[[5120],[32,2880],[2880,5120],[],[]]"
