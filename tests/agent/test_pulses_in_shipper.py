"""How the shipper turns beats into pulses, and what it says of processes that are gone."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from kerneltide.agent import inbox, pulses, watched_process
from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.job.folder import BEAT, TRACE, Folder, new_name
from kerneltide.agent.launch import destination_of
from kerneltide.agent.pulses import Pulses
from kerneltide.agent.shipper import ship
from kerneltide.agent.spool import Spool, pack, unpack
from kerneltide.base.linux import MemoryGroups
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.events.pulse import Pulse
from kerneltide.events.vendors import VendorTable
from kerneltide.wire.codec import decode
from kerneltide.wire.parts import MAX_MESSAGE_BYTES
from tests.agent.helpers import dropped, messages, published, reports
from tests.support.tools import ROOT

FROZEN = ROOT / "tests/frozen/agent-beat-v1"
(SAMPLE,) = FROZEN.glob("inbox/*")
HOLDER = (
    "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, 2); print(flush=True); input()"
)
FOREVER_MS = {"": 2**62}


@pytest.fixture
def folder(spool):
    folder = Folder(spool)
    folder.create()
    return folder


@pytest.fixture
def holder(folder):
    """A process that holds the lock of rank 0."""
    command = [sys.executable, "-S", "-c", HOLDER, folder.live / "run0.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def beat(folder, number, rank=0, stacks=None, **changed):
    entry = json.loads(SAMPLE.read_text())
    entry["info"]["source"]["rank"], entry["info"]["dropped_captures"] = rank, {}
    entry["beat"]["pulse"] |= {"run": f"run{rank}", "number": number, **changed}
    entry["beat"]["stacks"] = stacks or entry["beat"]["stacks"]
    folder.put_entry(new_name() + BEAT, entry["info"], beat=entry["beat"])


def queued(folder):
    return [decode(unpack(path).messages[0][1]) for path in sorted(folder.queue.iterdir())]


def test_the_frozen_beat_is_delivered_and_an_older_shipper_can_read_it(cli, location, spool):
    folder = Folder(spool / "jobs-frozen")
    shutil.copytree(FROZEN, folder.path)
    (folder.path / "destination").write_text(destination_of(location))
    (folder.inbox / f"1{BEAT}.entry").write_text('{"version": 1, "info": {}, "beat": 7}')
    cli("agent", "--drain", "--spool", spool, "--data", location.data, check=True)
    first, last = reports(location)
    assert (first.step_times.wall_ns, first.cut_short) == ((5000, 7000), {"fork": 1})
    assert messages(location, Pulse)[0].stacks.time_ns.tolist() == [10**8]
    # Nobody holds its lock, and nobody saw it end.
    assert (last.ending.how, last.ending.stack, last.step_times) == ("unknown", first.stack, None)
    assert [dropped(published(location), why) for why in ("spool_full", "bad_file")] == [1, 1]
    assert inbox.read_entry(SAMPLE).info.step_times == first.step_times


def test_an_outage_keeps_pulses_in_order_and_leaves_captures_their_room(folder, holder):
    capture = pack(DemoJob(ranks=1, layers=1).round(0)[0])
    with Spool(folder, 130 * 4096 + len(capture)) as spool, closing(Pulses(spool)) as own:
        spool.put(capture)
        for number in range(120):
            beat(folder, number)
        own.poll({})
        assert [pulse.ranks[0].number for pulse in queued(folder)[1:]] == list(range(120))
        for number in range(120, 200):
            beat(folder, number)
            own.poll({})
        first, *rest = queued(folder)
        assert first.capture.events and spool.dropped == {"step_times_dropped": 70}
        assert [pulse.ranks[0].number for pulse in rest] == list(range(70, 200))
        for _ in range(200):
            spool.put(capture)
        assert 10 <= sum(isinstance(message, Pulse) for message in queued(folder)) <= 17


def test_a_node_with_too_much_for_one_message_sends_several(folder):
    for rank in range(12):
        beat(folder, 0, rank, [[os.urandom(600).hex(), 0, 5] for _ in range(200)])
    with Spool(folder, 2**30) as spool, closing(Pulses(spool)) as own:
        own.poll({}, hurry=True)
    assert max(path.stat().st_size for path in folder.queue.iterdir()) <= MAX_MESSAGE_BYTES
    with_stacks = [pulse for pulse in queued(folder) if len(pulse.stacks)]
    assert [own.source.rank for pulse in with_stacks for own in pulse.ranks] == list(range(12))
    assert [len(pulse.stacks) for pulse in with_stacks] == [1200, 1200]


def test_pulses_do_not_wait_for_a_trace(folder, holder, location, monkeypatch, wait_until):
    reading, go_on, stop = (threading.Event() for _ in range(3))
    read_file = inbox.read_file

    def slowly(*arguments, **options):
        reading.set()
        go_on.wait(60)
        return read_file(*arguments, **options)

    monkeypatch.setattr(inbox, "read_file", slowly)
    write_kineto(DemoJob(ranks=1, layers=1).round(0)[0], folder.inbox / ("1" + TRACE))
    folder.put_entry("1", {}, trace=True)
    arguments = (location, folder, 2**30, VendorTable(), GraphOperators(), stop)
    (shipper := threading.Thread(target=ship, args=arguments)).start()
    try:
        assert reading.wait(60)
        beat(folder, 0)
        wait_until(lambda: reports(location))
        assert published(location) == []
    finally:
        go_on.set()
        holder.kill()
        shipper.join(60)
    assert len(published(location)) == 1 and reports(location)[-1].ending.name == "SIGKILL"


def test_a_long_interval_is_no_silence_and_a_paused_job_raises_nothing(folder, holder, monkeypatch):
    monkeypatch.setattr(pulses, "SILENT_S", 0)
    with Spool(folder, 2**30) as spool, closing(Pulses(spool)) as own:
        beat(folder, 0, interval_ns=600 * 10**9)
        for _ in range(3):
            own.poll({})
        assert len(queued(folder)) == 1
        beat(folder, 1, interval_ns=0)
        own.poll({})
        own.poll({})
        assert queued(folder)[-1].ranks[0].silent == "blocked"
        before = len(queued(folder))
        beat(folder, 2, interval_ns=0)
        own.poll(FOREVER_MS)
        own.poll(FOREVER_MS)
        holder.kill()
        holder.wait()
        own.poll(FOREVER_MS, hurry=True)
    paused = queued(folder)[before:]
    said = {(r.not_captured, r.silent, r.stack, len(p.stacks)) for p in paused for r in p.ranks}
    assert said == {("paused", "", (), 0)} and paused[-1].ranks[0].ending.how == "unknown"


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [("zombie", "SIGUSR1"), ("launcher", "SIGUSR1"), ("cgroup", "SIGKILL"), ("none", "")],
)
def test_an_older_kernel_has_other_evidence_and_a_new_shipper_carries_on(
    folder, holder, monkeypatch, evidence, expected
):
    # Such a kernel refuses the request in the same way.
    monkeypatch.setattr(watched_process, "_PIDFD_GET_INFO", 0xC040FF7F)
    with Spool(folder, 2**30) as spool:
        with closing(Pulses(spool)) as earlier:
            beat(folder, 5)
            earlier.poll({})
        with closing(Pulses(spool)) as own:
            holder.send_signal(signal.SIGUSR1)
            os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
            if evidence != "zombie":
                holder.wait()
            own.poll({})
            assert own.busy == (evidence != "zombie")
            if evidence == "launcher":
                (folder.live / "1-1000.status").write_text("-10")
            if evidence == "cgroup":
                monkeypatch.setattr(MemoryGroups, "oom_kills", lambda _: 10**6)
            monkeypatch.setattr(watched_process, "STATUS_WAIT_S", 0)
            own.poll({})
    (_,), (last,) = (pulse.ranks for pulse in queued(folder))
    assert (last.number, last.ending.name) == (5, expected)
    assert last.ending.how == ("signal" if expected else "unknown")
    assert ("memory" in last.ending.message) == (evidence == "cgroup")
    assert list(folder.live.iterdir()) == []
