"""A node agent and the folders of its jobs. tests/helm/test_examples.py has real jobs."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest

from kerneltide.agent import job_folders
from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.job import harmless, supervisor
from kerneltide.agent.job.folder import BEAT, ENTRY, TRACE, Folder, new_name
from kerneltide.agent.job.settings import Settings, for_node_agent
from kerneltide.agent.node import NodeAgent
from kerneltide.agent.shipper import ship
from kerneltide.agent.spool import SpoolBusy
from kerneltide.base import filesystems
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.events.pulse import Pulse
from kerneltide.events.vendors import VendorTable
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from tests.agent.helpers import dropped, endings, messages, published, reports
from tests.support.processes import Process
from tests.support.tools import ROOT, cached

(SAMPLE,) = (ROOT / "tests/frozen/agent-beat-v1").glob("inbox/*")
#: Beats until it is killed. As root it first becomes a user who owns nothing.
JOB = """
import os, time
from kerneltide.agent.job import courier, settings
import concurrent.futures.thread, encodings.idna
own = settings.Settings.from_json(os.environ[settings.VARIABLE])
os.umask(0o077)
os.getuid() or os.setuid(61234)
courier.Courier(own).start()
time.sleep(300)
"""
#: The node agent as a third user, if root starts it.
AGENT = """
import os, sys, threading
from pathlib import Path
from kerneltide.agent import graph_operators, node
from kerneltide.agent.job.folder import Folder
from kerneltide.events.vendors import VendorTable
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.wire import codec
from kerneltide.events.pulse import Pulse
codec.encode(Pulse(workload="w", host="h", time_ns=0, ranks=()))
root, vendors, graphs = Path(sys.argv[1]), VendorTable(), graph_operators.GraphOperators()
os.getuid() or os.setuid(61235)
log, own = EmbeddedLog(root / "log"), Folder(root / "own")
node.NodeAgent(log, root / "jobs", own, 2**30, vendors, graphs).run(threading.Event())
"""


def open_agent(log, tmp_path, name="own"):
    (tmp_path / "jobs").mkdir(exist_ok=True)
    own = Folder(tmp_path / name)
    return closing(NodeAgent(log, tmp_path / "jobs", own, 2**30, VendorTable(), GraphOperators()))


@pytest.fixture
def agent(log, tmp_path):
    with open_agent(log, tmp_path) as opened:
        yield opened


def settings_for(root):
    root.mkdir(parents=True, exist_ok=True)
    return Settings(workload="w", device_types={}, **for_node_agent(str(root)))


def job_folder(root):
    folder = Folder.of_job(settings_for(root))
    folder.create()
    return folder


def beat(folder, rank):
    entry = json.loads(SAMPLE.read_text())
    entry["info"]["source"]["rank"], entry["info"]["dropped_captures"] = rank, {}
    entry["beat"]["pulse"]["run"] = f"run{rank}"
    folder.put_entry(new_name() + BEAT, entry["info"], beat=entry["beat"])


def hand_over(folder, workload, make_trace):
    name = new_name()
    make_trace(folder.inbox / (name + TRACE))
    folder.put_entry(name, {"source": {"workload": workload}}, trace=True)


def real_trace(path):
    write_kineto(DemoJob(ranks=1, layers=1).round(0)[0], path)


def test_the_pods_of_a_workload_share_one_pulse(agent, location, tmp_path):
    for rank in range(3):
        beat(job_folder(tmp_path / "jobs" / f"pod-{rank}"), rank)
    agent.turn()
    assert [own.source.rank for own in messages(location, Pulse)[0].ranks] == [0, 1, 2]


def test_what_one_job_does_to_its_folder_stops_no_other(agent, location, tmp_path, wait_until):
    odd, linked, good = (job_folder(tmp_path / "jobs" / name) for name in "abc")
    outside = Folder(tmp_path / "outside")
    outside.create()
    hand_over(outside, "outside", real_trace)
    before = sorted(outside.inbox.iterdir())
    linked.inbox.rmdir()
    linked.inbox.symlink_to(outside.inbox)
    hand_over(odd, "odd", os.mkfifo)
    hand_over(odd, "odd", Path.mkdir)
    hand_over(odd, "odd", lambda path: path.symlink_to(before[1]))
    os.mkfifo(odd.inbox / (new_name() + BEAT + ENTRY))
    os.mkfifo(odd.live / "run0.lock")
    beat(odd, 0)
    (odd.path / "pauses.json.tmp").symlink_to(tmp_path / "overwritten")
    hand_over(good, "good", real_trace)

    wait_until(lambda: agent.turn() or dropped(published(location), "bad_file") == 3)
    wait_until(lambda: agent.turn() or any(info.events for info in published(location)))
    assert [info.source.workload for info in published(location) if info.events] == ["good"]
    assert sorted(outside.inbox.iterdir()) == before and not (tmp_path / "overwritten").exists()


def test_folders_go_when_their_jobs_have(agent, tmp_path, monkeypatch, wait_until):
    ended, waiting = (job_folder(tmp_path / "jobs" / name) for name in ("ended", "waiting"))
    (waiting.inbox / (new_name() + TRACE)).touch()
    monkeypatch.setattr(job_folders, "IDLE_S", 0.0)
    wait_until(lambda: agent.turn() or not ended.path.exists())
    assert waiting.path.exists() and ended.path.parent.exists()
    os.utime(ended.path.parent, (0, 0))
    wait_until(lambda: agent.turn() or not ended.path.parent.exists())


def test_a_folder_has_one_node_agent(agent, log, tmp_path):
    with pytest.raises(SpoolBusy, match="another node agent"):
        open_agent(log, tmp_path, "second")


def test_a_job_without_a_node_agent_warns_and_stops_writing(tmp_path, monkeypatch, caplog):
    settings = settings_for(tmp_path)
    folder = Folder.of_job(settings)
    monkeypatch.setattr(harmless, "_said", set())
    with closing(supervisor.Supervisor(settings, folder)) as own:
        own.check()
        assert not own.is_deserted and not caplog.text
        own._served = (0, own._served[1] - 601)
        own.check()
        assert own.is_deserted and f"no node agent serves {tmp_path}" in caplog.text
        (folder.path / "pauses.checked").touch()
        own.check()
        assert not own.is_deserted


def test_an_installed_agent_on_python_39_reaches_a_node_agent_of_another_user(cli, wait_until):
    python = cached("envs/python39/bin/python", "Python 3.9")
    # Not in tmp_path, which other users cannot enter.
    with tempfile.TemporaryDirectory() as name:
        (root := Path(name)).chmod(0o777)
        (root / "jobs").mkdir()
        (root / "jobs").chmod(0o1733)
        if not os.getuid():
            shutil.chown(root / "jobs", 61235)
        install = ["--install", root / "agent", "--node-agent", root / "jobs", "--workload", "w"]
        cli("agent", *install, "--report-interval", "1s", umask=0o077, check=True)
        location, env = LogLocation(data=str(root / "log")), {"PYTHONPATH": root / "agent"}
        with (
            Process([sys.executable, "-c", AGENT, root], root / "agent.out") as agent,
            Process([python, "-c", JOB], root / "job.out", env=env) as job,
        ):
            agent.wait_until(lambda: len(reports(location)) > 1)
            (folder,) = (root / "jobs").iterdir()
            assert stat.S_IMODE((folder / "pauses.json").stat().st_mode) == 0o644
            job.send_signal(signal.SIGKILL)
            (ending,) = agent.wait_until(lambda: job.returncode and endings(location))
        # Another user's status is known from Linux 6.15 on.
        assert ending in [("signal", "SIGKILL"), ("unknown", "")]
        assert job.output == ""


def test_a_program_s_own_agent_goes_to_the_node_agent(agent, location, tmp_path, wait_until):
    program = "import kerneltide.agent.api as api; s = api._settings('own', None, {}, 'elsewhere')"
    program += "; courier = api.Courier(s); courier.start(); courier.close()"
    env = os.environ | {"KERNELTIDE_NODE_AGENT": str(tmp_path / "jobs")}
    with subprocess.Popen([sys.executable, "-c", program], env=env, cwd=tmp_path):
        wait_until(lambda: agent.turn() or endings(location) == [("clean", "")])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--install", "agent", "--workload", "w"], "needs --workload and --node-agent"),
        (["--install", "/dev/null/a", "--workload", "w", "--node-agent", "j"], "cannot install"),
        (["--serve", "absent", "--spool", "spool"], "--serve needs a folder"),
    ],
)
def test_a_mistake_is_named(kt, options, cause):
    assert cause in kt("agent", *options, status=2).err


MOUNTS = """\
22 1 8:1 / / rw - ext4 /dev/sda1 rw
30 22 0:40 / {0}/my\\040home rw shared:7 - autofs systemd-1 rw
31 30 0:41 / {0}/my\\040home rw shared:8 - nfs4 filer:/home rw
32 31 8:2 / {0}/my\\040home/local rw - xfs /dev/sdb1 rw
33 22 0:42 / {0}/scratch rw - fuse.gcsfuse bucket rw
"""


@pytest.fixture
def mounts(tmp_path, monkeypatch):
    (tmp_path / "mountinfo").write_text(MOUNTS.format(tmp_path))
    monkeypatch.setattr(filesystems, "MOUNTS", tmp_path / "mountinfo")


def test_network_file_systems_are_told_from_local_ones(mounts, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "scratch")
    kinds = {"my home/a/b": "nfs4", "my home/local/a": "", "my homes": "", "link/a": "fuse.gcsfuse"}
    assert {path: filesystems.network_file_system(tmp_path / path) for path in kinds} == kinds
    assert not LogLocation(data=str(tmp_path / "scratch"), kafka=KafkaConfig("a:1")).warning()


def test_a_job_that_falls_back_to_a_log_on_nfs_is_warned(mounts, kt, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my home"))
    monkeypatch.setattr("kerneltide.agent.launch.launch", lambda *_: sys.exit(0))
    assert "on a network file system (nfs4)" in kt("agent", "--", "python").err
    assert kt("agent", "--node-agent", "jobs", "--", "python").err == ""
    assert kt("agent", "--data", "elsewhere", "--", "python").err == ""


def test_a_program_s_own_agent_hears_the_same_from_its_shipper(
    mounts, tmp_path, monkeypatch, caplog
):
    settings = Settings("w", ["true"], "", "log", {}, spool=str(tmp_path / "spool"))
    folder, stopped = Folder.of_job(settings), threading.Event()
    stopped.set()
    location = LogLocation(data=str(tmp_path / "my home"))
    ship(location, folder, 2**20, VendorTable(), GraphOperators(), stopped)
    monkeypatch.setattr(harmless, "_said", set())
    with closing(supervisor.Supervisor(settings, folder)) as own:
        own.check()
    assert "on a network file system (nfs4)" in caplog.text
