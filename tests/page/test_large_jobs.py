"""The page of a job with many ranks, long after its last round, and of a large fleet."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from benchmarks.series import summary_of
from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import PulseJob
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.topics import TopicsConfig
from kerneltide.serve import page_fleets, page_index
from kerneltide.serve.page_api import Api
from kerneltide.serve.page_fleets import Fleets
from kerneltide.wire.codec import encode
from tests.support import pipeline

BASE = summary_of(DemoJob(ranks=1, steps=1, layers=1).round(0)[0])


@pytest.fixture
def log(tmp_path):
    with closing(EmbeddedLog(tmp_path, topics=TopicsConfig(partitions=4))) as log:
        log.ensure_topics()
        yield log


def send_round(log, workload, ranks):
    sources = [replace(BASE.capture.source, workload=workload, rank=rank) for rank in range(ranks)]
    infos = [replace(BASE.capture, source=source, world_size=ranks) for source in sources]
    values = [encode(replace(BASE, capture=info)) for info in infos]
    pipeline.send(log, [("summaries", value, workload.encode()) for value in values])


def api_of(log, stage=None):
    return Api(log, Fleets(log, stage or FleetStage(FleetConfig()), FleetConfig()), [])


def test_all_ranks_show_after_many_pulses_and_a_restart(log, monkeypatch):
    monkeypatch.delattr(page_index, "records")
    send_round(log, "llm", 300)
    pulses = PulseJob("llm", ranks=8).run(5) * 3_000
    pipeline.send(log, [("summaries", encode(pulse), b"llm") for pulse in pulses])
    pipeline.drain(log, FleetStage(FleetConfig()), pipeline.LoopConfig())
    api, query = api_of(log), {"workload": "llm"}
    assert [gpu["rank"] for gpu in api.workload(query)["gpus"]] == list(range(300))
    assert api.report(query)["gpu_count"] == 300
    assert len(api.rank(query | {"rank": "299"})["captures"]) == 1


def test_the_home_page_restores_no_partition_of_another_simulator(log, monkeypatch):
    names = [f"job-{number}" for number in range(12)]
    for name in names:
        send_round(log, name, 2)
    pipeline.drain(log, stage := FleetStage(FleetConfig()))
    from_snapshots = api_of(log).fleet({})
    assert [line["name"] for line in from_snapshots["workloads"]] == sorted(names)

    held = stage.held()
    for numbers in ((0, 1), (2, 3)):
        monkeypatch.setattr(stage, "held", lambda numbers=numbers: {n: held[n] for n in numbers})
        with closing(api_of(log, stage)) as owner:
            owner.keep_up()
    monkeypatch.delattr(page_fleets, "stored_fleets")
    assert api_of(log).fleet({}) == from_snapshots
