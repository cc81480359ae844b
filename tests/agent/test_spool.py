import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from kerneltide.agent.inbox import empty_inbox, nested_in_steps
from kerneltide.agent.job.folder import TRACE, Folder
from kerneltide.agent.spool import Spool, SpoolBusy, pack
from kerneltide.agent.watched_files import State
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.events.raw import CpuEvents
from kerneltide.events.vendors import VendorTable
from tests.agent.helpers import dropped, published

FROZEN = Path(__file__).parents[1] / "frozen/agent-v1"
CAPTURES = [DemoJob(ranks=1, layers=1).round(index)[0] for index in range(6)]


def send_all(spool, log):
    with closing(log.producer()) as producer:
        spool.send_some(producer)
    assert spool.pending == 0


def test_a_full_spool_drops_the_oldest_and_says_so_after_a_restart(spool, log, location):
    packed = [pack(capture) for capture in CAPTURES]
    limit_bytes = int(2.5 * len(packed[0]))
    with Spool(Folder(spool), limit_bytes) as queue:
        for data in packed:
            queue.put(data)
            assert sum(path.stat().st_size for path in spool.glob("queue/*")) <= limit_bytes
        with pytest.raises(SpoolBusy):
            Spool(Folder(spool), limit_bytes)
    for _ in range(2):
        with Spool(Folder(spool), limit_bytes) as queue:
            send_all(queue, log)
    infos = published(location)
    assert [info.id for info in infos if info.gpu_events] == [c.info.id for c in CAPTURES[4:]]
    assert dropped(infos, "spool_full") == 4
    assert sum(i.dropped.get("spool_full", 0) for i in infos) == 4 * CAPTURES[0].info.gpu_events


def test_damage_in_the_spool_costs_only_the_damaged_capture(spool, log, location):
    folder = Folder(spool)
    with Spool(folder, 2**20) as queue:
        queue.put(pack(CAPTURES[0])[:-9], "0")
        (folder.inbox / "1.entry").write_text('{"version": 2}')
        for name, tries in (("2", "..."), ("3", ".")):
            write_kineto(CAPTURES[1], folder.inbox / (name + TRACE))
            folder.put_entry(name, {"source": {"workload": name}}, trace=True)
            (folder.inbox / f"{name}.tries").write_text(tries)
        empty_inbox(queue, VendorTable())
        send_all(queue, log)
    assert [info.source.workload for info in published(location) if info.gpu_events] == ["3"]
    assert dropped(published(location), "bad_file") == 3
    assert list(folder.inbox.iterdir()) == []


def test_the_frozen_spool_is_delivered(spool, log, location):
    shutil.copytree(FROZEN, spool)
    with Spool(Folder(spool), 2**20) as queue:
        empty_inbox(queue, VendorTable())
        send_all(queue, log)
    infos = published(location)
    assert [(i.source.workload, i.gpu_events) for i in infos if i.gpu_events] == [
        ("demo-simulated", 29)
    ]
    assert [info.step_times.wall_ns for info in infos if info.step_times] == [(5000, 7000)]
    assert dropped(infos, "spool_full") == 3
    assert State.read(spool / "files.json").files["run/rank0.json"].outcome == "shipped"


def test_nesting_equals_the_plain_loop():
    random = np.random.default_rng(5)
    names = random.choice(["ProfilerStep#1", "Optimizer.step#SGD.step", "aten::mm"], 300).tolist()
    start, dur = random.integers(1, 3000, 300), random.integers(0, 60, 300)
    ends = [s + d for name, s, d in zip(names, start, dur, strict=True) if name[0] == "P"]
    expected = [
        min([d, *(end - s for end in ends if end > s)]) if name[0] == "O" else d
        for name, s, d in zip(names, start, dur, strict=True)
    ]
    nested = nested_in_steps(CpuEvents.of(name=names, start_ns=start, dur_ns=dur))
    assert nested.dur_ns.tolist() == expected != dur.tolist()


def test_a_drain_says_what_waits_for_another_log(cli, location, spool):
    folder = Folder.for_destination(str(spool), "another log")
    with Spool(folder, 10**6) as theirs:
        theirs.put(pack(DemoJob(ranks=1, layers=1).round(0)[0]))
    done = cli("agent", "--drain", "--spool", spool, "--data", location.data, check=True)
    assert "Delivered 0" in done.stderr and f"{folder.path} holds captures" in done.stderr
