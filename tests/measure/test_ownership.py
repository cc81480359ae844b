"""Time by module, by function and by stack."""

import json

import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.columns.forests import among, outermost, subtree_sums
from kerneltide.events.vendors import Work
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import replay_of
from kerneltide.measure.stacks import tables, tree
from kerneltide.measure.stacks.owners import main_owners, owners_of
from kerneltide.measure.stacks.stored import tree_of
from kerneltide.measure.stacks.tables import FUNCTIONS, INSTANCES, MODULES
from kerneltide.measure.timeline import TIMELINE
from kerneltide.readers.files import read_file
from kerneltide.simulator.what_if import WhatIf
from kerneltide.wire.codec import decode, encode
from tests.support.stack_traces import LOAD_US, write_job

QWEN = "traces/kineto/h100-qwen.json.gz"
RESNET = "more-traces/mi300-resnet-backward.json.gz"


def scope_of(path, **options):
    return Scope(analyze_sources([path], Options(**options)).captures)


def by_name(rows):
    return {row["name"]: row for row in rows}


def assert_adds_up(scope):
    expected = {
        "gpu_ns": sum(kernel.total_ns for kernel in scope[KERNELS]),
        "gpu_events": sum(kernel.count for kernel in scope[KERNELS]),
        "critical_path_ns": replay_of(scope).simulated_ns,
        "idle_ns": scope[TIMELINE].idle_ns,
    }
    for amount, total in expected.items():
        assert getattr(tree_of(scope), amount).sum() == total, amount
        for measure in (MODULES, INSTANCES, FUNCTIONS):
            assert sum(getattr(row, f"own_{amount}") for row in scope[measure]) == total, amount


def test_qwens_module_times_are_the_reference_values(kt, shared):
    (gpu,) = json.loads(kt("analyze", shared / QWEN, "--format", "json").out)["gpus"]
    expected = {"Qwen2Attention": 15548.670, "Linear": 8997.754, "Qwen2MLP": 8042.784}
    expected["Qwen2RMSNorm"] = 7377.993
    assert {name: by_name(gpu["modules"])[name]["gpu_us"] for name in expected} == expected


def test_resnets_backward_work_has_an_owner(shared):
    (capture,) = read_file(shared / RESNET).captures
    (window,) = link(capture, LinkerConfig())
    gpu, owned = window.gpu, owners_of(window).gpu
    rows = np.flatnonzero((gpu.launch >= 0) & (gpu.work == Work.COMPUTATION))
    assert gpu.dur_ns[rows] @ (owned.module[rows] > 0) >= 0.95 * gpu.dur_ns[rows].sum()
    leading = main_owners(owned, rows, gpu.dur_ns[rows], 2)
    assert [name for name, _ in leading] == ["BasicBlock", "ResNet"]
    # DDP's all-reduce is no cost of the layer whose gradient happened to fill the bucket.
    reduces = np.flatnonzero((gpu.launch >= 0) & (gpu.work == Work.COMM))
    assert main_owners(owned, reduces, gpu.dur_ns[reduces])[0][0] == "gradient collectives"
    assert "Conv2d" not in owned.text(owned.module[reduces])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (RESNET, {}),
        (QWEN, {"linker": LinkerConfig(window_ns=7_000_000)}),
        (QWEN, {"what_if": WhatIf.parse(ops=["Qwen2MLP=0.3"], host=["2.5"])}),
    ],
)
def test_own_times_add_up_to_the_gpus_totals(shared, name, options):
    assert_adds_up(scope_of(shared / name, **options))


def test_owlv2_waits_for_the_resizing_in_its_data_loader(shared):
    scope = scope_of(shared / "traces/kineto/h100-owlv2.json.gz")
    worst = max(scope[FUNCTIONS], key=lambda row: row.own_idle_ns)
    assert worst.name.startswith("zoom (scipy/")
    assert worst.own_idle_ns > 0.8 * scope[TIMELINE].idle_ns
    assert_adds_up(scope)


def test_known_times(kt, tmp_path):
    path = write_job(tmp_path / "job.json")
    (gpu,) = json.loads(kt("analyze", path, "--format", "json").out)["gpus"]
    times = {m["name"]: (m["own_gpu_us"], m["gpu_us"]) for m in gpu["modules"] if m["gpu_us"]}
    assert times == {
        "Linear": (1800, 1800),
        "Attention": (300, 900),
        "Mlp": (0, 1200),
        "SGD (optimizer)": (120, 120),
    }
    assert by_name(gpu["module_instances"])["Linear_3"]["gpu_us"] == 600
    functions = by_name(gpu["functions"])
    assert functions["Mlp.forward (model.py:20)"]["own_gpu_us"] == 1200
    assert functions["main (train.py:1)"]["gpu_us"] == 2220
    assert not [name for name in functions if "torch/" in name]
    # The first step loads before the GPU's span begins.
    load = functions["load (data.py:5)"]
    assert load["own_idle_us"] == load["own_critical_path_us"] == 2 * (LOAD_US + 2)
    text = kt("analyze", path).out
    assert "Mlp.forward (model.py:20)" in text and "steps are inflated" in text


def test_a_trace_without_stacks_says_once_how_to_get_them(kt, tmp_path):
    ran = kt("analyze", write_job(tmp_path / "job.json", stacks=False))
    assert ran.out.count("with_stack=True") == 1 and "Modules" not in ran.out and not ran.err


def test_gpu_times_depend_neither_on_windows_nor_on_the_wire(tmp_path):
    path = write_job(tmp_path / "job.json")
    whole, cut = scope_of(path), scope_of(path, linker=LinkerConfig(window_ns=400_000))
    (capture,) = cut.captures
    capture.summaries = [decode(encode(summary)) for summary in capture.summaries]
    assert len(capture.summaries) > 5
    for measure in (MODULES, INSTANCES, FUNCTIONS):
        ours, theirs = (
            {row.name: (row.gpu_ns, row.own_gpu_ns) for row in scope[measure] if row.gpu_ns}
            for scope in (whole, Scope([capture]))
        )
        assert ours == theirs
    assert_adds_up(Scope([capture]))


def test_past_the_limits_totals_stay_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_NODES", 4)
    monkeypatch.setattr(tables, "MAX_OWNERS", 3)
    scope = scope_of(write_job(tmp_path / "job.json"))
    assert len(tree_of(scope)) <= 4 and len(scope[INSTANCES]) == 3
    assert "(others)" in [row.name for row in scope[INSTANCES]]
    assert_adds_up(scope)


@pytest.mark.parametrize(
    ("pattern", "saved_us"),
    [
        ("Mlp", 600),
        ("Mlp_1", 300),
        ("nn.Module: Mlp_1", 300),
        ("^Att.*n$", 450),
        ("Attention.forward", 450),
        ("Attention.forward (model.py:10)", 450),
        ("forward", 1050),
        ("SGD", 60),
        # It finds an operator, so it keeps that meaning although "main" has an "m" too.
        ("m{2}|ai", 900),
    ],
)
def test_scale_op_takes_modules_and_functions(tmp_path, pattern, saved_us):
    scope = scope_of(write_job(tmp_path / "job.json"), what_if=WhatIf.parse(ops=[f"{pattern}=0.5"]))
    assert replay_of(scope).critical_path_ns["computation"] == (2220 - saved_us) * 1000


def test_a_module_that_is_not_there_is_an_error(kt, tmp_path):
    ran = kt("analyze", write_job(tmp_path / "job.json"), "--scale-op", "Conv2d=0.5", status=2)
    assert "no such module or function" in ran.err


@pytest.mark.parametrize("seed", range(5))
def test_steps_on_forests_agree_with_plain_loops(seed):
    random = np.random.default_rng(seed)
    parent = np.array([random.integers(max(node - 4, -1), node) for node in range(200)])
    values, label, marked = (random.integers(0, top, 200) for top in (100, 30, 2))

    def above(node):
        return [] if parent[node] < 0 else [parent[node], *above(parent[node])]

    chains, kept = list(map(above, range(200))), np.flatnonzero(marked).tolist()
    sums = [v + sum(values[[n in chain for chain in chains]]) for n, v in enumerate(values)]
    assert subtree_sums(parent, values).tolist() == sums
    firsts = [label[n] not in label[chain] for n, chain in enumerate(chains)]
    assert outermost(parent, label).tolist() == firsts
    parents = [next((kept.index(a) for a in chains[n] if marked[a]), -1) for n in kept]
    assert among(parent, marked > 0)[0].tolist() == parents
