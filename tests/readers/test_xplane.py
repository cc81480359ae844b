"""XPlane files: a real one from 8 GPUs, one that JAX records here, and made-up ones."""

import gzip
import json
import shutil
from collections import Counter

import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import discover, read_file
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import decode
from tests.support.xplanes import plane, space

REAL = "more-traces/mi300-jax-conv.xplane.pb"
START_NS = 1_767_225_600 * 10**9
TOKEN = "hf_planted0token"

RECORD_AND_READ = """
import glob, json, sys
import jax, jax.numpy as jnp
from jax.profiler import ProfileData

step = jax.jit(lambda x: jnp.tanh(x @ x).sum())
step(x := jnp.ones((256, 256))).block_until_ready()
with jax.profiler.trace(sys.argv[2]):
    for number in range(3):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            step(x).block_until_ready()

def events(path):
    return [
        (plane.name, line.name, e.name, e.start_ns, e.duration_ns, dict(e.stats).get("hlo_op", ""))
        for plane in ProfileData.from_file(path).planes for line in plane.lines for e in line.events
    ]

(recorded,) = glob.glob(sys.argv[2] + "/**/*.xplane.pb", recursive=True)
print(json.dumps([events(sys.argv[1]), events(recorded)]))
"""


@pytest.fixture(scope="module")
def by_jax(shared, jax_python, tmp_path_factory):
    """What JAX reads in the real file, and in a profile of its own; and that profile's folder."""
    folder = tmp_path_factory.mktemp("jax")
    done = jax_python.run("-c", RECORD_AND_READ, shared / REAL, folder, env={"HF_TOKEN": TOKEN})
    return *json.loads(done.stdout), folder


def test_the_real_file_gives_its_right_answer(shared, kt):
    report = kt("analyze", shared / REAL, "--format", "json").json
    gpus = report["gpus"]
    assert [(g["gpu_events"], g["linked"]) for g in gpus] == [(60, 60), *[(25, 25)] * 7]
    assert round(sum(k["gpu_us"] for g in gpus for k in g["kernels"]) * 1000) == 28_137_077
    assert gpus[1]["ops"][0]["name"] == "input_transpose_fusion"
    assert "jit(forward_3d_conv)" in [module["name"] for module in gpus[1]["modules"]]
    assert report["warnings"] == []


def test_every_gpu_event_is_as_jax_reads_it(shared, by_jax):
    (capture,), _ = read_file(shared / REAL)
    gpu, base_ns = capture.gpu, 1_771_595_639_214_724_894
    numbers = (c.tolist() for c in (gpu.device, gpu.stream, gpu.start_ns - base_ns, gpu.dur_ns))
    ours = [
        (f"/device:GPU:{device}", f"Stream #{stream}(Kernel)", name, start_ns, dur_ns, op)
        for device, stream, start_ns, dur_ns, name, op in zip(
            *numbers, gpu.text(gpu.name), gpu.text(gpu.op_name), strict=True
        )
    ]
    theirs = [tuple(event) for event in by_jax[0] if event[0].startswith("/device:GPU")]
    assert sorted(ours) == sorted(theirs)


def test_a_profile_on_the_cpu_has_its_steps_and_operators(by_jax, kt):
    _, events, folder = by_jax
    assert len(list(folder.rglob("*.trace.json.gz"))) == 1
    ran = kt("analyze", folder, "--format", "json")
    (capture,) = ran.json["captures"]
    assert [step["number"] for step in capture["steps"]] == [0, 1, 2]
    (read,), _ = read_file(*discover([folder]))
    ops = read.cpu.take(read.cpu.kind == CpuKind.OP)
    assert Counter(ops.text(ops.name)) == Counter(e[2] for e in events if e[5]) != {}
    assert ran.json["warnings"] == []


def kernel(name, start_ns, correlation, /, **stats):
    details = "regs:32 static_shared:0 dynamic_shared:0 grid:8,2,1 block:128,1,1 occ_pct:50"
    return name, start_ns, 100, {"correlation_id": correlation, "kernel_details": details, **stats}


def made_up(origin_ns=1000, environment=True):
    scope = "jit(step)/transpose(jvp(model/encoder))/Dense_0/dot_general"
    copied = {"correlation_id": 4, "memcpy_details": "kind_src:device kind_dst:pinned size:4096"}
    stream = [
        kernel("gemm", 300, 1, hlo_op="custom-call.1", hlo_module="jit_step", name=scope),
        kernel("fusion_1", 500, 2, hlo_op="fusion.1", hlo_module="jit_step"),
        kernel("fusion_2", 600, 2, hlo_op="fusion.2", hlo_module="jit_step"),
        kernel("sgemm", 800, 3, tf_op="model/dense/MatMul:MatMul"),
        ("MemcpyD2H", 950, 10, copied),
    ]
    calls = ("gemm", "cuGraphLaunch (CudaGraph:7)", "sgemm", "MemcpyD2H")
    thread = [(name, 200 * n, 20, {"correlation_id": n}) for n, name in enumerate(calls, 1)]
    thread += [("train", 100, 900, {"step_num": 7}), ("$/home/me/train.py:3 main", 50, 990, {})]
    lines = {"Stream #14(Compute)": stream, "XLA Ops": stream, "Steps": [("7", 300, 660, {})]}
    return space(
        plane("/device:GPU:2", lines, origin_ns, gpu_device_name="NVIDIA H100 80GB HBM3"),
        plane("/host:CPU", {"python": thread}, origin_ns, command_line_args=f"--token {TOKEN}"),
        *[plane("Task Environment", profile_start_time=START_NS, env=TOKEN)] * environment,
    )


def test_operators_scopes_graphs_and_steps(read):
    capture, notices = read(made_up())
    (window,) = link(capture, LinkerConfig())
    gpu, stacks = window.gpu, window.stacks
    assert (notices, set(gpu.text(gpu.outcome))) == ({}, {"linked"})
    assert [stacks.table.path(row) for row in stacks.gpu.tolist()] == [
        ["jit(step)", "transpose(jvp(model/encoder))", "Dense_0", "custom-call.1"],
        ["jit(step)", "fusion.1"],
        ["jit(step)", "fusion.2"],
        ["model", "dense", "MatMul"],
        ["train.py(3): main"],
    ]
    assert gpu.text(gpu.op_name) == ["custom-call.1", "fusion.1", "fusion.2", "MatMul", ""]
    assert (gpu.kind[-1], gpu.size_bytes[-1]) == (GpuKind.MEMCPY, 4096)
    assert (gpu.text(gpu.grid)[0], gpu.start_ns[0]) == ("8x2x1/128x1x1", START_NS + 1300)
    assert window.host.step_number.max() == 7
    assert (capture.info.source.host, capture.info.device(2).model[:11]) == (
        "node-1",
        "NVIDIA H100",
    )


def test_no_environment_or_path_is_published(read):
    capture, _ = read(made_up())
    published = repr([decode(message) for _, message in encode_capture(capture)])
    assert "train.py" in published
    assert TOKEN not in published and "/home" not in published


def test_an_older_file_counts_its_lines_from_1970(read):
    older, _ = read(made_up(START_NS + 1000, environment=False))
    assert older == read(gzip.compress(made_up()))[0]


def test_a_cut_file_keeps_its_whole_planes(read):
    capture, notices = read(made_up()[:-200])
    assert (len(capture.gpu), len(capture.cpu), notices) == (5, 0, {"truncated": 1})
    (window,) = link(capture, LinkerConfig())
    assert window.stacks.table.path(window.stacks.gpu[3]) == ["model", "dense", "MatMul"]
    with pytest.raises(InputError, match=r"trace\.json: the file is truncated before"):
        read(made_up()[:200])


def test_a_damaged_or_oversized_file_is_refused(read):
    with pytest.raises(InputError, match="XPlane file is damaged"):
        read(made_up()[:40] + b"\xff" * 200 + made_up()[240:])
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read(b"\n\xff\xff\xff\xff\x0f\x12\x09/host:CPU")


def test_work_on_a_tpu_is_counted_as_left_out(read):
    host = plane("/host:CPU", {"python": [("train", 1, 9, {})]})
    _, notices = read(space(plane("/device:TPU:0", {"XLA Ops": [("fusion", 1, 2, {})]}), host))
    assert notices == {"unsupported_device": 1}


def test_stacks_are_the_same_after_the_log(shared, kt, tmp_path):
    shutil.copy(shared / REAL, tmp_path / "run.xplane.pb")
    kt("agent", "run.xplane.pb", "--data", "log", "--spool", "spool")
    kt("export", "run.xplane.pb", "--output", "file.folded")
    kt("export", "--data", "log", "--output", "log.folded")
    lines = (tmp_path / "log.folded").read_text()
    assert lines == (tmp_path / "file.folded").read_text()
    assert "jit(forward_3d_conv);cudnn-conv.1;Im3d2Col.kd " in lines
