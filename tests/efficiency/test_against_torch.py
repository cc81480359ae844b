"""The formulas, on real runs of PyTorch, against its own FLOP counter and its schemas."""

import json
from collections import Counter
from pathlib import Path

import pytest

from kerneltide.measure.efficiency.formulas import built_in

CASES = (
    *("transformer", "transformer with unfused attention"),
    *("convolutional network", "grouped convolutions"),
    *("flash attention with grouped queries", "efficient attention", "cudnn attention"),
    *("inner attention operators", "scaled and batched products"),
)


@pytest.fixture(scope="module")
def runs(torch_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    done = torch_python.run(Path(__file__).with_name("torch_runs.py"), folder)
    return folder, json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES)
def test_flops_equal_those_of_pytorchs_counter(case, runs, kt):
    folder, told = runs
    (capture,) = kt("analyze", folder / f"{case}.json", "--format", "json").json["captures"]
    ours = Counter()
    for row in capture["host_efficiency"]:
        if row["family"] in ("gemm", "attention", "convolution"):
            ours[row["family"]] += row["flops"]
    assert ours == told["flops"][case] != {}


def test_a_host_run_shows_rates_and_no_peak_whatever_the_window(runs, kt):
    path = runs[0] / "transformer.json"
    whole, cut = (
        kt("analyze", path, "--format", "json", "--window", w).json["captures"][0]
        for w in ("60s", "2ms")
    )
    assert cut["windows"] > 1 and cut["host_efficiency"] == whole["host_efficiency"]
    assert {row["of_peak"] for row in whole["host_efficiency"]} == {None}
    families = {row["family"] for row in whole["host_efficiency"]}
    assert families >= {"gemm", "attention", "normalization", "embedding", "elementwise"}
    assert "of the time in operators. A host has no peaks." in kt("analyze", path).out


def test_each_formula_finds_its_arguments_where_pytorch_has_them(runs):
    schemas, wrong = runs[1]["schemas"], {}
    for op, (names, _) in built_in().items():
        if op not in schemas:
            # In-place forms are listed for whole groups, and not every member has one.
            assert op.endswith("_") or op == "aten::_cat" or not op.startswith("aten::"), op
        elif not any(
            len(real) >= len(names.split())
            and all(
                ours in ("_", theirs) for ours, theirs in zip(names.split(), real, strict=False)
            )
            for real in schemas[op]
        ):
            wrong[op] = names, schemas[op][0]
    assert wrong == {}
