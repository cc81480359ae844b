"""The example pods and the chart's pods, run as processes, profile real jobs through Kafka."""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from kerneltide.agent.remote import Reassembly
from kerneltide.events.pulse import Pulse
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.wire.codec import decode, type_of
from tests.agent.helpers import JOBS, step_numbers
from tests.helm import kubelet
from tests.helm.chart import example, pods, render
from tests.support.logs import CPU0, GPU0
from tests.support.pipeline import Scrape
from tests.support.processes import Process, run
from tests.support.waiting import free_port, http_get

OUR_IMAGE = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}


class Node:
    """One node with the chart's three pods."""

    def __init__(self, folder, values, bare_python, service, stack):
        self._folder, self._service, self._stack = folder, service, stack
        self._job_image = {"PATH": f"{bare_python}:{os.defpath}"}
        self._objects = render(values)
        self.started = {name: self.start(name) for name in pods(self._objects)}

    def start(self, component):
        launch = self._initialised(pods(self._objects)[component], component)
        return self._service(*launch.command[1:], env=launch.env)

    def train(self, pod, name, **variables):
        """Start a pod of a job. It works in a folder of its name."""
        pod["spec"]["initContainers"][0]["args"] += ["--report-interval=1s", "--min-interval=3s"]
        launch = self._initialised(pod, name)
        assert not [key for key in launch.env if key.startswith("KERNELTIDE_")]
        work = self._folder / name
        shutil.copy(JOBS / "train.py", work)
        env = launch.env | self._job_image | variables
        job = Process(launch.command, work / "output", env=env, cwd=work)
        self._stack.callback(job.kill)
        return job

    def _initialised(self, pod, name):
        root, host = self._folder / name, self._folder / "host"
        *first, last = kubelet.launches(pod, self._objects, {}, root, host, "node-7")
        for launch in first:
            run(launch.command, env=launch.env | OUR_IMAGE, check=True)
        return last


class Published:
    """Follows the raw topics."""

    def __init__(self, reader):
        self._reader, self._beats, self._arrived = reader, [], Reassembly()
        for partition in (CPU0, GPU0):
            reader.seek(partition, 0)

    def beats(self, workload):
        self._read()
        return [beat for beat in self._beats if beat.source.workload == workload]

    def captures(self, workload):
        self._read()
        own = (c for c in self._arrived.captures if c.info.source.workload == workload)
        return [capture for capture in own if capture.info.events]

    def _read(self):
        while records := self._reader.poll(0.1).records:
            for record in records:
                if type_of(record.value) is Pulse:
                    self._beats += decode(record.value).ranks
                else:
                    self._arrived.add(record.value)


@pytest.fixture
def location(kafka, prefix):
    return LogLocation(kafka=KafkaConfig(kafka.bootstrap), prefix=prefix)


@pytest.fixture
def published(location):
    with closing(location.open()) as log, closing(log.reader()) as reader:
        yield Published(reader)


@pytest.fixture
def values(kafka, prefix):
    return {
        "listenAddress": "127.0.0.1",
        "kafka": {"bootstrap": kafka.bootstrap, "prefix": prefix, "partitions": 1},
        "config": {"drift": {"hang_seconds": 8}},
        "linker": {"port": free_port()},
        "simulator": {"port": free_port()},
        "agent": {"enabled": True, "port": free_port(), "jobs": {"enabled": True}},
    }


@pytest.fixture
def node(values, bare_python, service, tmp_path):
    with ExitStack() as stack:
        yield Node(tmp_path, values, bare_python, service, stack)


def test_a_job_and_a_pytorchjob_are_profiled(node, values, location, published, cli, tmp_path):
    beats, captures = published.beats, published.captures
    where, port = location.options(), values["simulator"]["port"]

    def alerts(kind):
        found = json.loads(http_get(f"http://127.0.0.1:{port}/api/v1/fleet"))["alerts"]
        return [alert for alert in found if alert["kind"] == kind]

    node.started["linker"].wait_for_output("serving")
    cli("capture", "--pause", "--workload", "alone", *where, check=True)
    pod = example("job")["spec"]["template"]
    pod["spec"]["initContainers"][0]["args"].append("--workload=alone")
    alone = node.train(pod, "alone")
    # With the variables that the operator adds.
    replicas = example("pytorchjob")["spec"]["pytorchReplicaSpecs"]
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    master = node.train(replicas["Master"]["template"], "master", RANK=0, **meeting)
    worker = node.train(replicas["Worker"]["template"], "worker", RANK=1, **meeting)

    # Scheduled captures of both ranks reach the metrics.
    master.wait_until(lambda: len(captures("llama")) >= 2, 240, "the first round")
    first, second = (capture.info for capture in captures("llama")[:2])
    assert first.round_id == second.round_id and {first.source.rank, second.source.rank} == {0, 1}
    assert (first.source.host, first.labels["k8s_namespace"]) == ("node-7", "gpus")
    assert len(step_numbers(captures("llama")[0].cpu)) == 3
    operators = "kerneltide_host_op_time_seconds_total"
    master.wait_until(lambda: Scrape(port).total(operators, workload="llama"))

    # A pause holds until it is lifted.
    alone.wait_until(
        lambda: any(b.not_captured == "paused" and b.steps > 20 for b in beats("alone"))
    )
    assert captures("alone") == []
    cli("capture", "--resume", *where, check=True)
    alone.wait_until(lambda: captures("alone"))

    # The next node agent takes over the running jobs, and passes on a request.
    assert node.started["agent"].stop() == 0
    node.start("agent")
    ask = ["capture", "--workload", "llama", "--steps", 2, "--wait", "--format", "json", *where]
    answer = json.loads(cli(*ask, check=True).stdout)
    assert sorted(capture["rank"] for capture in answer["captures"]) == [0, 1]
    assert Scrape(values["agent"]["port"]).total("kerneltide_agent_job_processes") == 3

    # A hang names the rank and its line. A stopped process is reported for.
    (tmp_path / "worker" / "hang-1").touch()
    alone.send_signal(signal.SIGSTOP)
    alone.wait_until(lambda: beats("alone")[-1].silent == "stopped")
    alone.send_signal(signal.SIGCONT)
    (tmp_path / "alone" / "stop").touch()
    assert alone.wait() == 0 and "kerneltide:" not in alone.output
    (hang,) = master.wait_until(lambda: alerts("hang"), 180, "the hang")
    assert (hang["workload"], hang["ranks"]) == ("llama", [1])
    assert "load_batch (train.py:" in json.dumps(hang)

    (tmp_path / "worker" / "raise-1").touch()
    (tmp_path / "worker" / "hang-1").unlink()
    assert worker.wait() == 1
    (crash,) = node.started["simulator"].wait_until(lambda: alerts("crash"), 120, "the crash")
    assert crash["workload"] == "llama" and "ValueError" in json.dumps(crash)
    assert beats("alone")[-1].ending.how == "clean"


def test_a_job_runs_although_its_init_container_has_failed(tmp_path):
    pod = example("job")["spec"]["template"]
    pod["spec"]["initContainers"][0]["args"].append("--budget=much")
    init, job = kubelet.launches(pod, {}, {}, tmp_path / "pod", tmp_path / "host", "node-7")
    assert "--budget takes" in run(init.command, env=OUR_IMAGE, check=True).stderr
    done = run([sys.executable, "-c", "print('trained')"], env=job.env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "trained\n", "")
