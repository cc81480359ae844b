"""A capture that takes more memory than a service has, through real processes and real Kafka."""

import json
import resource
import signal
from contextlib import closing

import pytest

from kerneltide.base.linux import sizes_bytes
from kerneltide.demo.job import DemoJob
from kerneltide.events.summary import Summary
from kerneltide.log.consume.trials import Trials
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.set_aside import read_set_aside
from kerneltide.log.topics import TopicsConfig
from tests.support.costly import launches
from tests.support.pipeline import Scrape, publish, stored
from tests.support.waiting import wait_until

JOB = DemoJob(ranks=1, steps=1, layers=1)
#: Launches that need over 384 MiB in each service.
DEADLY = {"linker": 5_000_000, "simulator": 700_000}


def summarised(log):
    summaries = {each.capture.id: each for each in stored(log, "summaries", Summary)}
    return sum(sum(gpu.outcomes.values()) for each in summaries.values() for gpu in each.gpus)


def confine(process, room_bytes=200 << 20):
    limit = sizes_bytes(process.pid)[0] + room_bytes
    resource.prlimit(process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))


def kill_above(process, limit_bytes):
    """As the kernel does in a container. A refused allocation may hit any thread, or none."""
    wait_until(lambda: not process.running or sizes_bytes(process.pid)[1] > limit_bytes, 120)
    return process.kill()


@pytest.mark.parametrize("victim", DEADLY)
def test_it_is_set_aside_after_one_death(victim, kafka, prefix, service, free_port, cli, tmp_path):
    (tmp_path / "wide.toml").write_text("max_window_events = 5000000\n")
    options = ["--kafka", kafka.bootstrap, "--prefix", prefix]
    ports = {name: free_port() for name in DEADLY}

    def start(name):
        more = ["--config", "wide.toml", "--session-timeout", "6s", "--port", ports[name]]
        process = service(name, *options, *more, env={"MALLOC_ARENA_MAX": "1"})
        process.wait_for_output("serving")
        return process

    def counted(**labels):
        return Scrape(ports["simulator"]).total("kerneltide_gpu_events_total", **labels)

    log = KafkaLog(KafkaConfig(kafka.bootstrap), prefix=prefix, topics=TopicsConfig(partitions=1))
    with closing(log):
        log.ensure_topics()
        running = {name: start(name) for name in DEADLY}
        first, second = (JOB.round(index)[0] for index in range(2))
        publish(log, [first])
        running[victim].wait_until(lambda: counted() == len(first.gpu), 120)
        confine(running[victim])
        limit_bytes = sizes_bytes(running[victim].pid)[1] + (120 << 20)
        publish(log, [deadly := launches(DEADLY[victim])])
        assert kill_above(running[victim], limit_bytes) != 0 and not read_set_aside(log)

        publish(log, [second])
        confine(again := start(victim), 400 << 20)
        # A simulator's counters start anew with it, so the log says what was done.
        again.wait_until(lambda: summarised(log) == len(first.gpu) + len(second.gpu), 60)
        again.wait_until(lambda: counted(outcome="set_aside") == len(deadly.gpu), 60)
        assert deadly.info.id in again.output
        ((name, loss),) = read_set_aside(log).items()
        assert (name, loss.source) == (deadly.info.id, deadly.info.source)
    replayed = json.loads(cli("replay", *options, "--format", "json", check=True).stdout)
    assert len(replayed["captures"]) == 2
    (warning,) = (each for each in replayed["warnings"] if each["code"] == "set_aside")
    assert name in warning["message"] and "ran out of memory" in warning["message"]


@pytest.mark.parametrize(
    ("work", "argument", "cause"),
    [
        (signal.raise_signal, signal.SIGSEGV, "it crashed with SIGSEGV"),
        (bytearray, 1 << 50, "it ran out of memory"),
        (signal.raise_signal, signal.SIGKILL, ""),
        (signal.raise_signal, signal.SIGTERM, ""),
        (int, "an ordinary error", ""),
    ],
)
def test_only_a_failure_of_the_work_itself_counts(work, argument, cause):
    trials = Trials()
    assert trials.failure(work, argument) == cause
    assert trials.failure(int, "1") == ""
    trials.end(())
