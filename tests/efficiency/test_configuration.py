"""A user's own GPU models and formulas."""

import pytest

from kerneltide.measure.efficiency import settings
from tests.efficiency.traces import BF16, call, traced
from tests.support.pipeline import Scrape
from tests.support.tools import ROOT

#: The example in the manual.
CONFIG = (ROOT / "docs/efficiency.md").read_text().split("```toml\n")[1].split("```")[0]
CALLS = [call("mylib::fused_mlp", BF16(4096, 1024), BF16(1024, 8192), kernels=[("mlp", 400)])]
FLOPS = 4 * 4096 * 1024 * 8192


@pytest.fixture(autouse=True)
def _forget_the_configuration():
    yield
    settings.use(settings.EfficiencyConfig())


@pytest.fixture
def rows(kt, tmp_path):
    def rows(config, calls=CALLS, status=0, gpu="ACME x1 96GB"):
        (tmp_path / "own.toml").write_text(config)
        flags = "--config", "own.toml", "--format", "json"
        ran = kt("analyze", traced(tmp_path, calls, gpu=gpu), *flags, status=status)
        return ran.err if status else ran.json["gpus"][0]["efficiency"]

    return rows


def operator(flops, more=""):
    return f"[[efficiency.operators]]\nname = 'mine::op'\nflops = '''{flops}'''\n{more}"


def test_files_the_services_and_replay_all_take_them(rows, kt, service, free_port):
    (row,) = rows(CONFIG)
    assert (row["family"], row["flops"], row["gpu_model"]) == ("gemm", FLOPS, "Acme X1")
    assert row["bytes"] == 2 * 2 * (4096 * 1024 + 1024 * 8192)
    assert row["of_peak"] == pytest.approx(FLOPS / 800e6 / 400)

    kt("agent", "trace.json", "--data", "data")
    replay = "replay", "--data", "data", "--format", "json"
    assert kt(*replay, "--config", "own.toml").json["gpus"][0]["efficiency"] == [row]
    assert kt(*replay).json["gpus"][0]["efficiency"] == []

    port = free_port()
    run = service("run", "--data", "data", "--port", port, "--config", "own.toml")
    run.wait_until(lambda: Scrape(port).total("kerneltide_flops_total") == FLOPS, 120)
    at_peak_s = Scrape(port).total("kerneltide_flops_at_peak_seconds_total")
    assert at_peak_s == pytest.approx(FLOPS / 800e12)


def test_they_come_before_the_built_in_ones(rows):
    config = operator("7").replace("mine::op", "aten::mm")
    config += (
        "[[efficiency.gpus]]\nname = 'Capped'\nmatch = 'h100.*hbm3'\ngb_per_s = 1\ntflops = {}"
    )
    (row,) = rows(config, [call("aten::mm", BF16(5, 5), BF16(5, 5))], gpu="NVIDIA H100 80GB HBM3")
    assert (row["flops"], row["bytes"], row["of_peak"]) == (7, 100, pytest.approx(0.001))


@pytest.mark.parametrize(
    ("text", "flops"),
    [
        ("dim(0, 0) * dim(0, -1) + numel(0) - nbytes(0) / itemsize(0)", 12),
        ("value(1) ** 2 // 2 + value(2, -1) + -1", 12 + 9 - 1),
        ("max(1, min(value(1), 4.0, 9)) * (1 + value(3))", 8),
        ("1 / 0", None),
        ("9 ** 9 ** 9 ** 9", None),
        ("(-8) ** 0.5", None),
        ("1e308 * 10 - 1e308 * 10", None),
        ("-5", None),
        ("dim(0, 7)", None),
        ("numel(99)", None),
        ("value(0)", None),
    ],
)
def test_an_expression_gives_a_number_or_no_figure(rows, text, flops):
    found = rows(operator(text), [call("mine::op", BF16(3, 4), 5, [8, 9], True)])
    assert [row["flops"] for row in found] == [flops] * (flops is not None)


GPU = "[[efficiency.gpus]]\nname = 'X'\n"


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (operator("open('made', 'w')"), "in flops: \"open('made', 'w')\" is not allowed; use"),
        (operator("numel(0).real"), "is not allowed"),
        (operator("'a' * 9"), "is not allowed"),
        (operator("m * n"), "operator 'mine::op': in flops: 'm' is not allowed"),
        (operator("2 *"), "it is not an expression"),
        (operator("dim(0)"), "dim(0) should be written like dim(0, -1)"),
        (operator("numel(1.5)"), "should be written like numel(0)"),
        (operator("1+" * 300 + "1"), "longer than 500 characters"),
        (operator("9" * 400), "too large a number"),
        (operator("1", "bytes = 'x'"), "in bytes"),
        (operator("1", "family = 'matmul'"), "unknown family 'matmul'; use gemm, attention"),
        (operator("1", "dtype = 'half'"), "unknown dtype 'half'"),
        (operator("1", "flop = 2"), "unknown field `flop`"),
        (GPU + "tflops = {bf16 = 1}", "missing required field `gb_per_s`"),
        (GPU + "gb_per_s = 3e12\ntflops = {}", "GPU 'X': gb_per_s must be from 0.001 to"),
        (GPU + "gb_per_s = 1\ntflops = {bf16 = nan}", "bf16 must be from"),
        (GPU + "gb_per_s = 1\ntflops = {half = 1}", "unknown type 'half'; use bf16"),
        (GPU + "gb_per_s = 1\ntflops = {}\nmatch = '('", "bad pattern '('"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_is_named(rows, config, complaint, tmp_path):
    said = " ".join(rows(config, status=2).split())
    assert "own.toml: in efficiency" in said and complaint in said
    assert not (tmp_path / "made").exists()
