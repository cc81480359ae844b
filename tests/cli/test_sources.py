"""Every command that takes a source takes each kind of it, with one policy for bad files."""

import json

import pytest

from kerneltide.base.wording import utc_text
from kerneltide.demo.kineto import write_job
from tests.support import recordings
from tests.support.waiting import http_get

MINUTES = [utc_text(recordings.START_NS + (2 * at - 1) * 30 * 10**9) for at in range(4)]
#: Each gives the same three rounds of a job with two ranks.
SAME = {
    "files": [f"job/{at}/rank{rank}.json.gz" for at in range(3) for rank in range(2)],
    "recording": ["all.avro"],
    "log": [f"{MINUTES[0]}.."],
    "mixed": ["job/0", f"all.avro@{MINUTES[1]}..{MINUTES[2]}", f"{MINUTES[2]}.."],
    "overlapping": ["job", "all.avro"],
}


@pytest.fixture(autouse=True)
def sources(tmp_path):
    job, log = recordings.job(), recordings.new_log(tmp_path / "log")
    (tmp_path / "job").mkdir()
    for at in range(3):
        write_job(job.round(at), tmp_path / "job" / str(at))
        recordings.publish(log, *job.round(at), rows=10_000)
    recordings.record(log, tmp_path / "all.avro")
    log.close()


@pytest.fixture(params=["analyze", "replay", "drift", "report", "compare", "export"])
def command(request, kt, tmp_path):
    """Runs the command, and returns the figures that it gave and what it said on stderr."""
    name = request.param

    def run(*texts, options=(), status=0):
        more = ["--format", "json"]
        if name == "compare":
            texts = [f"--{side}={text}" for side in ("baseline", "test") for text in texts]
        elif name == "report":
            more += ["--group-by", "workload"]
        elif name == "export":
            more = ["--output", "out.json"]
            (tmp_path / "out.json").unlink(missing_ok=True)
        ran = kt(name, *texts, *more, "--data", "log", *options, status=status)
        if name == "export":
            written = (tmp_path / "out.json").exists()
            return written and json.loads((tmp_path / "out.json").read_text()), ran.err
        key = {"drift": "windows", "report": "sheets", "compare": "sheets"}.get(name, "gpus")
        return ran.out and ran.json[key], ran.err

    return run


def test_every_kind_of_source_gives_the_same(command):
    expected, _ = command("job")
    assert expected and expected != command("job/0")[0]
    for kind, texts in SAME.items():
        assert command(*texts)[0] == expected, kind


def test_a_selection_applies_to_every_kind(command):
    expected, _ = command("job/1/rank1.json.gz", "job/2/rank1.json.gz")
    for kind in ("files", "recording", "mixed"):
        assert command(*SAME[kind], options=["--rank", 1, "--since", MINUTES[1]])[0] == expected
    assert command(f"{MINUTES[1]}..", options=["--rank", 1])[0] == expected


def test_one_policy_for_bad_files(command, tmp_path):
    expected, _ = command("job")
    (tmp_path / "job/notes.txt").write_text("not a trace")
    found, said = command("job")
    assert found == expected and "notes.txt: A file in the folder is not a trace" in said
    (tmp_path / "job/rank7.json").write_text("")
    (tmp_path / "job/old.avro").write_bytes(b"Obj\x01\x00")
    found, said = command("job", status=2)
    assert found == expected
    assert "rank7.json: the file is empty" in said and "old.avro: not a usable recording" in said
    for texts, cause in (
        (["job/notes.txt"], "not a trace"),
        (["job", "gone.json"], "No such file"),
    ):
        found, said = command(*texts, status=2)
        assert not found and cause in said


@pytest.mark.parametrize("name", ["analyze", "replay", "drift", "report"])
def test_without_a_source_the_options_choose_from_the_log(kt, name):
    options = "--since", MINUTES[1], "--data", "log"
    assert kt(name, *options).out == kt(name, "all.avro", *options).out != ""


def test_names_that_are_set_for_the_agent_hide_no_trace(kt, monkeypatch, tmp_path):
    expected = kt("analyze", "job").out
    monkeypatch.setenv("KERNELTIDE_WORKLOAD", "another")
    (tmp_path / "kerneltide.toml").write_text('host = "elsewhere"')
    assert kt("analyze", "job").out == expected
    (tmp_path / "kerneltide.toml").write_text('[analyze]\nhost = "elsewhere"')
    assert "nothing_selected" in kt("analyze", "job").err


def test_a_recording_can_be_cut(kt):
    kt("record", f"all.avro@{MINUTES[2]}..", "-o", "last.avro")
    assert kt("analyze", "last.avro").out == kt("analyze", "job/2").out


def test_run_serves_a_recording(service, free_port, wait_until):
    service("run", "all.avro", "--port", port := free_port())

    fleet = f"http://127.0.0.1:{port}/api/v1/fleet"
    workloads = wait_until(lambda: json.loads(http_get(fleet))["workloads"])
    assert [workload["name"] for workload in workloads] == ["train"]
