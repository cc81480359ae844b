"""The agent and `analyze` must take the same files for one job."""

import pytest

from kerneltide.agent.files import publish_paths
from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from tests.agent.helpers import published


@pytest.mark.parametrize(
    ("layout", "together"),
    [
        ("job/rank{0}.json", True),
        ("job/rank{0}/trace.json", True),
        ("job/node{0}_rank{0}/trace.json", True),
        ("job/rank{0}/12_00_0{0}/trace.json", True),
        ("run{0}/rank{0}/trace.json", False),
    ],
)
def test_published_files_make_the_rounds_of_analyze(tmp_path, log, location, layout, together):
    for capture in DemoJob(ranks=2, layers=1).round(0):
        path = tmp_path / "traces" / layout.format(capture.info.source.rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_kineto(capture.with_info(round_id=""), path)
    publish_paths(log, [tmp_path / "traces"])
    assert len({info.round_id for info in published(location)}) == (1 if together else 2)
    assert len(analyze_sources([tmp_path / "traces"], Options()).rounds) == together
