"""What a job's report promises must hold when the whole job is run again."""

import pickle
import shutil

import pytest

from kerneltide.analysis import joint
from kerneltide.analysis.pipeline import analyze_captures, analyze_sources
from kerneltide.analysis.result import CaptureResult, Options
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.reports.renderers.analysis_json import to_json
from kerneltide.reports.sections.analysis import render
from kerneltide.simulator.what_if import WhatIf
from tests.support import programs
from tests.support.machine import Change, World

ALL_REDUCE = "ncclDevKernel_AllReduce"
WARNING = "without the other ranks"


def hosts(change=None):
    return World(change).run(programs.uneven_ranks, 4).hosts


def analyzed(ranks=range(4), **options):
    captures = [host.capture(clock_us=1e3 * host.rank) for host in hosts() if host.rank in ranks]
    return analyze_captures(captures, Options(**options))


def said(result):
    return " ".join(finding["text"] for finding in to_json(result)["findings"])


@pytest.mark.parametrize(
    ("name", "change"),
    [(ALL_REDUCE, Change(comm=0.5)), ("lookup", Change(kernels={"lookup": 0.5}))],
)
def test_ranked_savings_cross_ranks_unasked(name, change):
    result = analyzed()
    for gpu, before, after in zip(to_json(result)["gpus"], hosts(), hosts(change), strict=True):
        (saved_us,) = (line["saved_us"] for line in gpu["savings"] if line["name"] == name)
        assert saved_us * 1000 == pytest.approx(before.span_ns() - after.span_ns(), rel=0.02)
    assert WARNING not in " ".join(render(result).split())


def test_a_rank_alone_promises_nothing_for_its_waiting():
    result = analyzed([0])
    assert to_json(result)["gpus"][0]["savings"][0]["name"] == ALL_REDUCE
    assert "Halving" not in said(result)
    assert WARNING in " ".join(render(result).split())


def test_a_what_if_warns_only_where_ranks_are_replayed_alone():
    question = WhatIf.parse(comm=["0.5"])
    assert WARNING in said(analyzed([0], what_if=question))
    assert WARNING not in said(analyzed(what_if=question))


def test_a_large_job_is_held_only_for_a_what_if(monkeypatch):
    monkeypatch.setattr(joint, "MAX_UNASKED_EVENTS", len(hosts()[0].cpu) * 3)
    assert not any(capture.joined_comm_ns for capture in analyzed().captures)
    assert all(c.joined_comm_ns for c in analyzed(what_if=WhatIf.parse([".=1"])).captures)


@pytest.fixture
def folder(tmp_path):
    """Two ranks' files, and the events of one."""
    captures = DemoJob(ranks=2, layers=1).round(0)
    write_job(captures, tmp_path)
    return tmp_path, max(c.info.cpu_events + c.info.gpu_events for c in captures)


@pytest.mark.parametrize("processes", [1, 2])
def test_the_limit_is_on_the_events_of_distinct_captures(folder, monkeypatch, processes):
    path, events = folder
    for number in range(20):
        (path / f"{number}.log").write_text("noise\n" * (path / "rank0.json.gz").stat().st_size)
    shutil.copy(path / "rank0.json.gz", path / "rank0 copy.json.gz")
    expected = to_json(analyze_sources([path], Options()))
    assert all(capture["joined_comm_us"] for capture in expected["captures"])
    monkeypatch.setattr(joint, "MAX_UNASKED_EVENTS", 2 * events)
    assert to_json(analyze_sources([path], Options(processes=processes))) == expected
    monkeypatch.setattr(joint, "MAX_UNASKED_EVENTS", events)
    over = analyze_sources([path], Options(processes=processes))
    assert not any(capture.joined_comm_ns for capture in over.captures)


def test_windows_are_held_compressed_and_only_up_to_the_limit(monkeypatch):
    windows = [window for host in hosts() for window in link(host.capture())]
    monkeypatch.setattr(joint, "MAX_UNASKED_EVENTS", sum(w.capture.events for w in windows[:2]))
    holder, results = joint.Holder(Options()), [CaptureResult(w.capture, "") for w in windows]
    for result, window in zip(results[:2], windows, strict=False):
        holder.defers(result, window)
        assert 0 < len(result.held[0]) < len(pickle.dumps(window)) / 4
    holder.defers(results[2], windows[2])
    assert not any(result.held for result in results)


def test_windows_stay_in_order_though_only_some_have_collectives():
    config = LinkerConfig(window_ns=1_000_000)
    result = analyzed(what_if=WhatIf.parse([".=1"]), linker=config, keep_graphs=True)
    for capture in result.captures:
        assert {bool(len(s.collectives)) for s in capture.summaries} == {True, False}
        indices = list(range(len(capture.summaries)))
        assert [s.index for s in capture.summaries] == [g.index for g in capture.graphs] == indices


def test_a_real_jobs_top_saving_is_what_scale_gives(shared):
    job = [shared / "traces/jobs/dlrm"]
    plain = to_json(analyze_sources(job, Options(processes=2)))
    scaled = to_json(analyze_sources(job, Options(what_if=WhatIf.parse(["_SendRecv_=0.5"]))))
    for gpu, after in zip(plain["gpus"], scaled["gpus"], strict=True):
        (saved_us,) = (line["saved_us"] for line in gpu["savings"] if "_SendRecv_" in line["name"])
        replay = after["replay"]
        assert saved_us == pytest.approx(replay["baseline_us"] - replay["simulated_us"], abs=1)


def test_a_path_made_of_anchors_is_pointed_out():
    (host,) = World().run(programs.gpu_bound).hosts
    assert "no recorded cause. The" not in said(analyze_captures([host.capture()], Options()))
    for row in host.gpu[100:]:
        row.update(start=row["start"] + 5000, end=row["end"] + 5000)
    found = said(analyze_captures([host.capture()], Options()))
    assert "no recorded cause. The" in found
    assert "mostly with no recorded cause" in found
