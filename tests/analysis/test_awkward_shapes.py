import pytest

from benchmarks import shapes
from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.linker.config import LinkerConfig
from kerneltide.reports.renderers.analysis_json import to_json


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_every_kernel_is_linked_and_timed(shape, tmp_path):
    options = Options(linker=LinkerConfig(max_window_events=2000))
    result = analyze_sources([shapes.write(shape, 5000, tmp_path / "trace.json")], options)
    (gpu,) = to_json(result)["gpus"]
    gap_us = shapes.DAY_US if shape is shapes.day_long_gap else 0
    assert (gpu["gpu_events"], gpu["linked"]) == (5000, 5000)
    assert (gpu["timeline_us"]["busy"], gpu["timeline_us"]["total"]) == (5000, 9999 + gap_us)
    assert len(result.captures[0].summaries) <= 6
