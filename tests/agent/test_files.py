import gzip
import json
import shutil
import threading

import pytest

from kerneltide.agent.feed import PAST_ROUNDS, feed_demo
from kerneltide.agent.files import publish_paths
from kerneltide.agent.naming import Identity, PathTemplate
from kerneltide.base.errors import InputError
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job, write_kineto
from tests.agent.helpers import published

JOB = DemoJob(ranks=2, layers=1)


def unnamed(index):
    return [capture.with_info(round_id="") for capture in JOB.round(index)]


def test_a_bad_file_does_not_hide_the_others(cli, tmp_path, location):
    write_job(JOB.round(0), tmp_path / "job")
    (tmp_path / "job/rank2.json").write_text("{ not json")
    (tmp_path / "job/notes.txt").write_text("hello")
    options = ["--workload", "w", "--label", "release=a=b", "--data", location.data]
    done = cli("agent", "job", "missing", *options)
    assert done.returncode == 2
    assert "rank2.json" in done.stderr and "missing: No such file" in done.stderr
    assert "Traceback" not in done.stderr
    infos = published(location)
    assert sorted((i.source.workload, i.source.rank) for i in infos) == [("w", 0), ("w", 1)]
    assert all(i.labels == {"release": "a=b"} and not i.ongoing for i in infos)


def test_ids_do_not_depend_on_where_or_how_a_job_is_stored(shared, tmp_path, log, location):
    for path in (shared / "traces/jobs/dlrm").iterdir():
        copy = tmp_path / "copy" / path.name.split(".")[0] / "trace.json"
        copy.parent.mkdir(parents=True)
        copy.write_bytes(gzip.decompress(path.read_bytes()))
    for folder in (shared / "traces/jobs/dlrm", tmp_path / "copy"):
        assert publish_paths(log, [folder], Identity(workload="w")).captures == 8
    infos = published(location)
    assert (len(infos), len({info.id for info in infos})) == (16, 8)
    assert len({info.round_id for info in infos}) == 1 and infos[0].round_id


def test_rounds_and_runs_in_one_tree_are_kept_apart(tmp_path, log, location):
    (tmp_path / "t/a").mkdir(parents=True)
    for index in range(3):
        for capture in unnamed(index):
            if (index, capture.info.source.rank) != (1, 0):
                write_kineto(capture, tmp_path / f"t/a/w{capture.info.source.rank}.{index}.json")
    write_job(unnamed(3), tmp_path / "t/b")
    publish_paths(log, [tmp_path / "t"])
    ids = [info.round_id for info in published(location)]
    assert [ids.index(one) for one in ids] == [0, 0, 2, 3, 3, 5, 5]


def test_the_same_file_twice_counts_once(tmp_path, log, location):
    first = write_kineto(JOB.round(0)[0], tmp_path / "a.json")
    done = publish_paths(log, [first, shutil.copy(first, tmp_path / "b.json")])
    assert [notice.code for notice in done.notices] == ["duplicate_capture"]
    assert len(published(location)) == 1


def test_a_sidecar_beats_the_template_which_beats_the_options(tmp_path, log, location):
    paths = write_job(JOB.round(0), tmp_path / "in/llama/v7")
    sidecar = json.dumps({"workload": "special", "rank": "9"})
    paths[1].with_name(paths[1].name + ".kerneltide.json").write_text(sidecar, "utf-8-sig")
    template = PathTemplate("{workload}/{release}/rank{rank}.*")
    given = Identity(workload="w", host="node3")
    done = publish_paths(log, [tmp_path / "in"], given, template=template)
    assert done.errors == done.notices == []
    found = {(i.source.workload, i.source.host, i.source.rank) for i in published(location)}
    assert found == {("llama", "node3", 0), ("special", "node3", 9)}
    assert published(location)[0].labels == {"release": "v7"}


@pytest.mark.parametrize("text", ["{rank}/{rank}", "{work load}", "{1}"])
def test_a_bad_template_is_refused(text):
    with pytest.raises(InputError, match="--path-template"):
        PathTemplate(text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a PATH"),
        (["--watch", "nowhere"], "nowhere: --watch needs a folder"),
        (["--label", "release", "x"], "NAME=VALUE"),
        (["--budget", "1", "--", "true"], "--budget"),
        (["--device", "tpu", "--", "true"], "unknown device"),
        (["--", "no-such-program"], "no-such-program: cannot be run"),
    ],
)
def test_bad_usage_names_the_cause(cli, location, arguments, cause):
    done = cli("agent", "--data", location.data, *arguments)
    assert done.returncode == 2 and cause in done.stderr


def test_the_demo_feed_has_a_past_then_drifts_and_ends_cleanly(log, location, wait_until):
    stop = threading.Event()
    feed = threading.Thread(target=feed_demo, args=(log, stop), kwargs={"interval_s": 0.2})
    feed.start()
    try:
        wait_until(lambda: any(i.labels == {"release": "v2"} for i in published(location)))
    finally:
        stop.set()
        feed.join()
    infos = [info for info in published(location) if info.source.rank == 0]
    assert sum(i.labels == {"release": "v1"} and i.gpu_events > 0 for i in infos) >= PAST_ROUNDS
    assert [info.ongoing for info in infos] == [True] * (len(infos) - 1) + [False]
    assert all(info.simulated for info in infos)
