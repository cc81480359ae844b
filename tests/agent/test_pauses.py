"""`capture --pause` and `--resume`, from the command to what jobs and watchers see."""

import shutil
import threading
import time
from contextlib import closing, contextmanager

import pytest

import kerneltide
from kerneltide.agent.control import MAX_PAUSED_WORKLOADS, after
from kerneltide.agent.job import pauses
from kerneltide.agent.job.folder import Folder
from kerneltide.agent.job.pauses import PauseSwitch, is_paused, stored_pauses
from kerneltide.agent.naming import PathTemplate
from kerneltide.agent.remote import set_pause
from kerneltide.agent.requests import RequestRelay
from kerneltide.agent.watch import WatchConfig, Watcher
from kerneltide.base.errors import InputError
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.events.control import PAUSE_MS, Pause
from kerneltide.log.location import LogLocation
from tests.agent.helpers import published
from tests.support.tools import ROOT


@pytest.fixture
def folder(spool):
    folder = Folder(spool)
    folder.create()
    return folder


@pytest.mark.parametrize(
    ("messages", "paused"),
    [
        ("+a", "a"),
        ("+", "ab"),
        ("+a +b -a", "b"),
        ("+ -a", "b"),
        ("+ -a +", "ab"),
        ("+a + -", ""),
        ("-a +", "ab"),
        ("+ - +b", "b"),
    ],
)
def test_the_latest_message_that_concerns_a_workload_decides(messages, paused):
    until_ms = {}
    for word in messages.split():
        pause = Pause(workload=word[1:], paused=word[0] == "+")
        until_ms = after(until_ms, pause, int(time.time() * 1000))
    assert "".join(name for name in "ab" if is_paused(until_ms, name)) == paused


def test_a_pause_ends_by_itself_and_their_number_is_limited():
    now_ms, pause = int(time.time() * 1000), Pause(workload="a", paused=True)
    assert not is_paused(after({}, pause, now_ms - PAUSE_MS), "a")
    many = dict.fromkeys(map(str, range(MAX_PAUSED_WORKLOADS)), now_ms + 1000)
    with pytest.raises(InputError, match="at most 1,000"):
        after(many, pause, now_ms)
    assert after(many, pause, now_ms + 1000).keys() == {"a"}


def test_a_job_that_starts_during_a_pause_is_never_free_to_capture(log, folder, wait_until):
    with closing(RequestRelay(log, folder)) as earlier_shipper:
        earlier_shipper.poll(0)
    set_pause(log, Pause(workload="w", paused=True))
    ours, other = PauseSwitch(folder.path, "w"), PauseSwitch(folder.path, "other")
    assert (ours.state(), other.state()) == ("unknown", "unknown")
    with closing(RequestRelay(log, folder)) as relay:
        wait_until(lambda: relay.poll(0.01) or ours.state() != "unknown")
        assert (ours.state(), other.state()) == ("paused", "")
        # Jobs of version 0.1.0 take every file there for a capture request.
        assert list(folder.requests.iterdir()) == []
        set_pause(log, Pause(paused=False))
        wait_until(lambda: relay.poll(0.01) or ours.state() == "")


def test_a_pause_outlasts_its_shipper_while_the_log_is_away(log, folder, tmp_path, wait_until):
    set_pause(log, Pause(paused=True))
    with closing(RequestRelay(log, folder)) as relay:
        relay.poll(0)
    switch = PauseSwitch(folder.path, "w")
    (tmp_path / "file").touch()
    away = LogLocation(data=str(tmp_path / "file" / "log"))
    with closing(away.open()) as broken, closing(RequestRelay(broken, folder)) as relay:
        wait_until(lambda: relay.poll(0.01) or switch.state() != "unknown")
    assert switch.state() == "paused"


def test_a_job_does_not_wait_for_ever_to_hear_from_its_shipper(folder, monkeypatch):
    monkeypatch.setattr(pauses, "PATIENCE_S", 0)
    (folder.path / pauses.PAUSES_FILE).write_text("[damaged")
    assert PauseSwitch(folder.path, "w").state() == ""
    shutil.copy(ROOT / "tests/frozen/agent-v1/pauses.json", folder.path)
    assert [PauseSwitch(folder.path, name).state() for name in ("w", "canary")] == ["paused", ""]


def test_the_command_says_what_it_did_and_refuses_what_is_unclear(cli, location, log, folder):
    def capture(*words):
        done = cli("capture", "--data", location.data, *words)
        return done.returncode, done.stderr

    assert "Paused every workload" in capture("--pause")[1]
    assert "The rest of the fleet stays paused" in capture("--resume", "--workload", "a")[1]
    status, message = capture("--workload", "b", "--wait")
    assert status == 1 and "'b' is paused" in message
    for unclear in ([], ["--resume", "--workload", ""], ["--pause", "--resume"]):
        assert capture(*unclear)[0] == 2
    with closing(RequestRelay(log, folder)) as relay:
        relay.poll(0)
    assert [is_paused(stored_pauses(folder.path), name) for name in "ab"] == [False, True]


@pytest.mark.parametrize(("value", "count"), [("1", 0), ("true", 0), ("0", 1), ("", 1)])
def test_the_variable_turns_off_publishing_from_a_program(location, monkeypatch, value, count):
    monkeypatch.setenv("KERNELTIDE_DISABLE", value)
    gpu = {"name": ["k"], "start_ns": [10**18], "dur_ns": [5]}
    assert kerneltide.publish_columns("w", gpu=gpu, data=location.data)
    assert len(published(location)) == count


@contextmanager
def watching(log, drop, spool):
    template = PathTemplate("{workload}.json")
    config = WatchConfig(drop, template=template, spool=str(spool), settle_s=0.05, delete=True)
    stop = threading.Event()
    with closing(Watcher(log, config)) as watcher:
        thread = threading.Thread(target=watcher.run, args=[stop])
        thread.start()
        try:
            yield watcher
        finally:
            stop.set()
            thread.join()


def test_a_watcher_leaves_the_files_of_a_paused_workload_for_later(
    log, location, tmp_path, spool, wait_until, monkeypatch
):
    def workloads():
        return sorted(info.source.workload for info in published(location))

    drop = tmp_path / "drop"
    drop.mkdir()
    for name in "ab":
        write_kineto(DemoJob(ranks=1, layers=1).round(0)[0], drop / f"{name}.json")
    monkeypatch.setenv("KERNELTIDE_DISABLE", "1")
    with closing(Watcher(log, WatchConfig(drop, spool=str(spool)))) as watcher:
        assert not (watcher.scan(0) or watcher.scan(100) or watcher.outcomes)
        assert watcher.waiting == 2
    monkeypatch.delenv("KERNELTIDE_DISABLE")
    set_pause(log, Pause(workload="a", paused=True))
    with watching(log, drop, spool) as watcher:
        wait_until(workloads)
        assert (workloads(), watcher.paused) == (["b"], {"a.json": "a"})
        set_pause(log, Pause(workload="a", paused=False))
        wait_until(lambda: workloads() == ["a", "b"])
