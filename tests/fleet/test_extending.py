"""The manual's example of a detector, as it is printed."""

import re

import pytest
from msgspec.structs import replace

from benchmarks.series import Series
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.detectors.registry import DETECTORS
from kerneltide.reports.drift import incident_lines
from kerneltide.reports.page.fleet_views import fleet_view
from tests.support.summaries import alerts, demo_base, feed, firing, scrape


@pytest.fixture
def example(pytestconfig):
    section = (pytestconfig.rootpath / "docs/extending.md").read_text().split("## A detector")[1]
    module = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], module)
    DETECTORS.append(module["IdleDetector"])
    yield
    DETECTORS.pop()


def capture(index, rank, idle_share):
    summary = Series(demo_base(), seed=rank).capture(index, rank)
    (gpu,) = summary.gpus
    timeline = replace(gpu.timeline, idle_ns=int(gpu.timeline.total_ns * idle_share))
    return replace(summary, gpus=[replace(gpu, timeline=timeline)])


def test_the_manuals_detector_fires_shows_everywhere_survives_a_restart_and_resolves(example):
    idle = [capture(0, rank, 0.75 * (rank > 1)) for rank in range(4)]
    recovered = [capture(1, rank, 0) for rank in range(4)]
    fleet = feed(Fleet(), idle)
    fleet = Fleet.restore(fleet.config, fleet.snapshot())
    ((labels, critical),) = scrape(fleet)["finding_page"]
    assert (labels["kind"], critical) == ("idle", 1)
    (alert,) = fleet_view([fleet], fleet.state.now_ms)["alerts"]
    assert (alert["ranks"], alert["text"]) == ([2, 3], "A step with an idle GPU is 300% slower")
    assert not firing(feed(fleet, recovered))
    (found,) = alerts(idle + recovered)
    assert found.resolved_ms and "idle GPU is 300.0% slower" in incident_lines([found])[0]
