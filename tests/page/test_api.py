"""The JSON API over a real socket, from a simulator that owns no partition."""

import re
from contextlib import closing
from urllib.request import urlopen

import pytest

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.fleet import index
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import LoopConfig
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.topics import TopicsConfig
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.operators import OPERATORS
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import replay_of
from kerneltide.measure.timeline import TIMELINE
from kerneltide.serve import page_api
from kerneltide.serve.page import add_page
from kerneltide.serve.page_cache import Cache
from kerneltide.serve.service import Service
from kerneltide.simulator.service import SimulateStage
from kerneltide.simulator.what_if import WhatIf
from tests.support import pages, pipeline
from tests.support.pages import get

NAME = "team/llm 7b?#%é"
JOB = pages.drifting_job(NAME)
ROUNDS = 18


def simulate(log, captures, linker=None):
    pipeline.publish(log, captures)
    pipeline.drain(log, LinkerStage(log, linker or LinkerConfig(), LinkerLimits()))
    pipeline.drain(log, SimulateStage())


def serving(log):
    service = Service(log, "127.0.0.1", 0, LoopConfig())
    add_page(service, FleetStage(FleetConfig()), FleetConfig())
    service.server.start()
    with closing(service.server):
        yield int(service.server.url.rpartition(":")[2])


def new_log(folder):
    with closing(EmbeddedLog(folder / "log", topics=TopicsConfig(partitions=1))) as log:
        log.ensure_topics()
        yield log


@pytest.fixture(scope="module")
def filled_log(tmp_path_factory):
    """The fleet's snapshot is from before the drift, so the alert comes from what follows it."""
    for log in new_log(tmp_path_factory.mktemp("page")):
        captures = pages.rounds(JOB, ROUNDS)
        simulate(log, [*pages.small_job("quiet").round(0), *captures[:20]])
        pipeline.drain(log, FleetStage(FleetConfig()))
        simulate(log, captures[20:])
        pipeline.send(log, [("summaries", b"not a message", NAME.encode())])
        yield log


@pytest.fixture(scope="module")
def port(filled_log):
    yield from serving(filled_log)


@pytest.fixture
def log(tmp_path):
    yield from new_log(tmp_path)


@pytest.fixture
def own_port(log):
    yield from serving(log)


def view(port, name, /, **parameters):
    status, body = get(port, name, **{"workload": NAME} | parameters)
    assert status == 200, body
    return body


def test_the_fleet_names_the_kernel_its_operator_and_the_onset(port):
    fleet = view(port, "fleet")
    assert [(w["name"], w["pages"], w["simulated"]) for w in fleet["workloads"]] == [
        ("quiet", 0, True),
        (NAME, 1, True),
    ]
    (alert,) = fleet["alerts"]
    assert pages.GUILTY_KERNEL in alert["name"]
    assert (alert["op"], alert["ranks"]) == (pages.GUILTY_OPERATOR, [0, 1])
    assert alert["ratio"] == pytest.approx(1.5, rel=0.05)
    onset_ms = JOB.round(pages.DRIFT_ROUND)[0].info.start_ns // 10**6
    assert alert["onset_ms"] == pytest.approx(onset_ms, abs=500)


def test_the_report_is_the_analysis_of_the_latest_round(port):
    latest = JOB.round(ROUNDS - 1)
    expected = Scope(analyze_captures(latest, Options()).captures)
    report = view(port, "report")
    assert [c["id"] for c in report["captures"]] == [capture.info.id for capture in latest]
    assert [(k["name"], k["total_ns"]) for k in report["kernels"]] == [
        (k.name, k.total_ns) for k in expected[KERNELS]
    ]
    assert sum(op["gpu_ns"] for op in report["operators"]) == sum(
        op.total_ns for op in expected[OPERATORS]
    )
    idle_ns = [gpu["time_ns"]["idle"] for gpu in view(port, "workload")["gpus"]]
    assert sum(idle_ns) == report["time_ns"]["idle"] == expected[TIMELINE].idle_ns


def test_a_rank_lists_its_captures_and_each_has_a_timeline(port):
    captures = view(port, "rank", rank=1)["captures"]
    infos = [JOB.round(index)[1].info for index in range(ROUNDS)]
    assert [capture["id"] for capture in captures] == [info.id for info in infos]
    for address in ({}, {"at": captures[0]["logged_ms"]}):
        timeline = view(port, "timeline", capture=infos[0].id, **address)
        assert len(timeline["events"]["lane"]) == infos[0].cpu_events + infos[0].gpu_events


def test_a_what_if_equals_the_command_lines(port):
    name = view(port, "fleet")["alerts"][0]["name"]
    what_if = WhatIf.parse(kernels=[f"{pages.GUILTY_KERNEL}=0.5"])
    result = analyze_captures(JOB.round(ROUNDS - 1), Options(what_if=what_if))
    replay = replay_of(Scope(result.captures))
    answer = view(port, "what-if", target="kernel", name=name, factor=0.5)
    assert answer["before"]["total_ns"] == replay.baseline_ns // 2
    assert answer["after"]["total_ns"] == replay.simulated_ns // 2 < replay.baseline_ns // 2


def test_the_perfetto_file_has_every_rank(port):
    events = view(port, "perfetto")["traceEvents"]
    processes = " ".join(e["args"]["name"] for e in events if e["name"] == "process_name")
    assert set(re.findall(r"(?i)rank (\d)", processes)) == {"0", "1"}


@pytest.mark.parametrize(
    ("name", "parameters", "status", "words"),
    [
        ("what-if", {"target": "kernel", "name": ".*", "factor": 2}, 400, "matches no GPU event"),
        ("what-if", {"target": "op", "name": "(.*)*(.*)*!", "factor": 2}, 400, "matches no op"),
        ("what-if", {"target": "kernel", "factor": 2}, 400, "'name' is missing"),
        ("what-if", {"target": "host", "factor": "nan"}, 400, "from 0 to 1000"),
        ("what-if", {"target": "disk", "factor": 2}, 400, "must be one of"),
        ("workload", {"workload": ""}, 400, "'workload' is missing"),
        ("workload", {"workload": "other"}, 404, "No workload named other"),
        ("rank", {"rank": "one"}, 400, "whole number"),
        ("rank", {"rank": 9}, 404, "rank 9"),
        ("report", {"capture": "abc"}, 404, "not found"),
        ("report", {"capture": "abc", "at": "9" * 18}, 404, "not found"),
        ("report", {"capture": ",".join(map(str, range(99)))}, 400, "At most 32"),
        ("timeline", {}, 400, "'capture' is missing"),
        ("timeline", {"capture": "a,b"}, 400, "one capture"),
        ("nothing", {}, 404, "No such view"),
    ],
)
def test_a_bad_request_is_told_why(port, name, parameters, status, words):
    answer = get(port, name, **{"workload": NAME} | parameters)
    assert answer[0] == status and words in answer[1]["error"]


def test_too_many_events_are_refused_before_they_are_read(port, monkeypatch):
    monkeypatch.setattr(page_api, "MAX_REPLAY_EVENTS", 100)
    status, body = get(port, "perfetto", workload=NAME)
    assert status == 413 and "kerneltide export" in body["error"]


def test_the_page_may_load_only_its_own_files(port):
    with urlopen(f"http://127.0.0.1:{port}/") as response:
        policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy


def test_the_list_follows_the_log_and_stays_within_its_limit(log, own_port, monkeypatch):
    monkeypatch.setattr(index, "CAPTURES_PER_SOURCE", 3)
    assert view(own_port, "fleet") == {
        key: [] for key in ("workloads", "alerts", "earlier_alerts", "delays")
    }
    for last in (2, 5):
        simulate(log, pages.rounds(JOB, last))
        listed = [capture["id"] for capture in view(own_port, "rank", rank=0)["captures"]]
        assert listed == [JOB.round(number)[0].info.id for number in range(last)][-3:]


def test_windows_add_up_and_repeats_do_not(log, own_port):
    capture = JOB.round(0)[0]
    simulate(log, [capture], LinkerConfig(window_ns=10_000_000))
    repeats = [("summaries", r.value, r.key) for r in pipeline.records_of(log, "summaries")]
    assert len(repeats) > 2
    pipeline.send(log, repeats)
    expected = Scope(analyze_captures([capture], Options()).captures)[TIMELINE].computation_ns
    assert view(own_port, "workload")["gpus"][0]["time_ns"]["computation"] == expected
    assert view(own_port, "report")["time_ns"]["computation"] == expected


def test_processes_without_a_rank_on_one_host_all_show(log, own_port):
    captures = pages.rounds(JOB, 2)
    simulate(log, [c.with_source(rank=-1, host="one") for c in captures])
    assert [gpu["device"] for gpu in view(own_port, "workload")["gpus"]] == [0, 1]
    assert view(own_port, "report")["gpu_count"] == 2


def test_the_cache_drops_the_least_used_and_then_the_idle():
    cache, made = Cache(limit=5, size_of=len, idle_s=-1), []
    for key in ("aa", "bb", "aa", "cc", "aa", "bb", "too large", "too large", "aa"):
        assert cache.get(key, lambda key=key: made.append(key) or key) == key
    assert made == ["aa", "bb", "cc", "bb", "too large", "too large"]
    cache.drop_idle()
    assert cache.size == 0
