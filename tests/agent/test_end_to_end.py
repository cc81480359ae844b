"""An unchanged two-rank job under torchrun, through real Kafka."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from kerneltide.agent.spool import unpack
from kerneltide.events.pulse import Pulse
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.wire.codec import decode
from tests.agent.helpers import JOBS, dropped, messages, published, step_numbers, traces


@pytest.fixture
def torchrun(service, torch_python, free_port, tmp_path, spool):
    def start(*options):
        # These keep every listener of PyTorch's on loopback.
        env = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={tmp_path}/meeting"]
        meeting += ["--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
        command = [torch_python.executable.with_name("torchrun"), "--nproc-per-node=2", *meeting]
        command += [JOBS / "ddp.py", tmp_path / "stop", 1, free_port()]
        often = ["--budget", "50%", "--min-interval", "0", "--report-interval", "2s"]
        own = ["--workload", "ddp", "--spool", spool, *often, *options]
        return service("agent", *own, "--", *command, env=env)

    return start


def finish(job, tmp_path):
    (tmp_path / "stop").touch()
    assert job.wait(120) == 0
    assert job.output.count("finished") == 2 and "Traceback" not in job.output


def test_a_ddp_job_reaches_prometheus(
    torchrun, kafka, prefix, service, prometheus, free_port, cli, tmp_path
):
    where, port = ["--kafka", kafka.bootstrap, "--prefix", prefix, "--partitions", 2], free_port()
    job = torchrun(*where)
    service("linker", *where, "--port", 0)
    service("simulator", *where, "--port", port)
    server = prometheus([port])
    straggler = 'kerneltide_finding_lost_ratio{workload="ddp",kind="straggler"}'
    (finding,) = job.wait_until(lambda: server.query(straggler), 240, "the straggler")
    assert finding["metric"]["ranks"] == "1"

    for timing in ("profiled", "unprofiled"):
        labels = f'{{workload="ddp",timing="{timing}"}}'
        mean = f"kerneltide_step_time_seconds_total{labels} / kerneltide_steps_total{labels}"
        assert job.wait_until(lambda mean=mean: server.value(mean)) >= 0.07
    assert server.value('sum(kerneltide_host_op_time_seconds_total{op=~"aten::.*"})') > 0
    assert server.value('kerneltide_collective_time_seconds_total{collective="allreduce"}') > 0

    ask = ["capture", "--workload", "ddp", "--steps", 5, "--wait", *where]
    assert "Rank 1 on " in cli(*ask, check=True).stdout
    one = json.loads(cli(*ask, "--rank", 0, "--format", "json", check=True).stdout)
    assert [capture["rank"] for capture in one["captures"]] == [0]
    finish(job, tmp_path)

    location = LogLocation(kafka=KafkaConfig(kafka.bootstrap), prefix=prefix)
    rounds = {}
    for info, cpu in traces(location):
        assert (info.world_size, info.backend) == (2, "gloo")
        rounds.setdefault(info.round_id, {})[info.source.rank] = step_numbers(cpu)
    traced = [(info.round_id, info.source.rank) for info, _ in traces(location) if info.with_stacks]
    assert sorted(traced[:2]) == [(traced[0][0], 0), (traced[0][0], 1)]
    together = [ranks[0] for ranks in rounds.values() if ranks.get(0) == ranks.get(1)]
    assert Counter(map(len, together))[3] >= 3 and Counter(map(len, together))[5] == 1


def shipper_of(job):
    """The shipper is a child of one of the ranks that this job started."""

    def children(pid):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(word) for path in lists for word in path.read_text().split()]

    found = (pid for rank in children(job.pid) for pid in children(rank))
    return next((p for p in found if b"--ship" in Path(f"/proc/{p}/cmdline").read_bytes()), None)


def test_the_job_outlives_the_broker_the_spool_and_the_shipper(
    kafka_broker, torchrun, spool, tmp_path, cli, service, prometheus, free_port, wait_until
):
    broker = kafka_broker()
    broker.stop()
    where = ["--kafka", broker.bootstrap, "--partitions", 1]
    job = torchrun(*where, "--spool-limit", "120KB")
    first = job.wait_until(lambda: shipper_of(job), 180)
    job.wait_until(lambda: list(spool.glob("*/queue/*.spool")), 120)
    os.kill(first, signal.SIGKILL)
    job.wait_until(lambda: shipper_of(job) not in (None, first))
    job.wait_until(
        lambda: "spool_full" in "".join(map(Path.read_text, spool.glob("*/drops.json"))), 180
    )
    finish(job, tmp_path)
    assert "not all captures are delivered yet" in job.output

    wait_until(lambda: not [*spool.glob("*/inbox/*"), *spool.glob("*/live/*.last")])
    queued = list(spool.glob("*/queue/*.spool"))
    assert sum(path.stat().st_size for path in queued) <= 60_000
    held = [decode(unpack(path).messages[0][1]) for path in sorted(spool.glob("*/queue/*.spool"))]
    spooled = [message.capture for message in held if not isinstance(message, Pulse)]
    (ledger,) = spool.glob("*/drops.json")
    drops = json.loads(ledger.read_text())["workloads"]["ddp"]["captures"]["spool_full"]

    broker.start()
    wait_until(lambda: "ddp" not in ledger.read_text(), 120, "the shipper to deliver")
    assert "Delivered 0" in cli("agent", "--drain", "--spool", spool, *where, check=True).stderr
    infos = published(LogLocation(kafka=KafkaConfig(broker.bootstrap)))
    assert sorted(i.id for i in infos if i.source.rank >= 0) == sorted(i.id for i in spooled)
    pulses = messages(LogLocation(kafka=KafkaConfig(broker.bootstrap)), Pulse)
    assert pulses == [message for message in held if isinstance(message, Pulse)] != []
    assert any(info.cpu_events for info in spooled)
    assert dropped(infos, "spool_full") == drops

    port = free_port()
    service("linker", *where, "--port", 0)
    service("simulator", *where, "--port", port)
    server = prometheus([port])
    counted = 'kerneltide_agent_dropped_captures_total{workload="ddp",reason="spool_full"}'
    assert wait_until(lambda: server.value(counted), 120) == drops
