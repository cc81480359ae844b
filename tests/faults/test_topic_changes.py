"""Topics of a real Kafka are deleted, made anew and grown, under stopped and running stages."""

import itertools
import threading
from contextlib import ExitStack, closing, contextmanager

import msgspec
import pytest
from kafka import KafkaAdminClient

from kerneltide.demo.job import DemoJob
from kerneltide.events.window import Window
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import Loop
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.protocol import Partition, TopicsChanged
from kerneltide.log.topics import TopicsConfig
from kerneltide.simulator.service import SimulateStage
from tests.support.logs import CPU0, append, latest_values
from tests.support.pipeline import EAGER, drain, messages_of, outcomes, publish, send, stored
from tests.support.waiting import wait_until

(CAPTURE,) = DemoJob(ranks=1, steps=1, layers=1).round(0)


class CountingFleet(FleetStage):
    def __init__(self, captures):
        super().__init__(FleetConfig())
        self._captures = captures

    def handle(self, message, record, out):
        super().handle(message, record, out)
        self._captures.add(message.capture.id)


class Site:
    def __init__(self, kafka, prefix, stack):
        config = KafkaConfig(kafka.bootstrap, timeout_s=60)
        self.open = lambda: stack.enter_context(
            closing(KafkaLog(config, prefix=prefix, topics=TopicsConfig(partitions=1)))
        )
        self.log, self._prefix = self.open(), prefix
        self._admin = stack.enter_context(KafkaAdminClient(bootstrap_servers=kafka.bootstrap))
        #: The captures that have reached the fleet stage.
        self.counted = set()
        self._pids = itertools.count(1)
        self.log.ensure_topics()

    def publish(self, count):
        """As a new agent does, which creates the topics that are missing."""
        self.log.ensure_topics()
        publish(self.log, [CAPTURE.with_source(pid=next(self._pids)) for _ in range(count)])

    def delete(self, *topics):
        self._admin.delete_topics([self._prefix + topic for topic in topics])
        wait_until(lambda: not any(self.log.describe()[topic].partitions for topic in topics))

    def grow(self, *topics):
        self._admin.create_partitions({self._prefix + topic: 3 for topic in topics})
        wait_until(lambda: {self.log.describe()[topic].partitions for topic in topics} == {3})

    def stages(self, log):
        linker = LinkerStage(log, LinkerConfig(), LinkerLimits())
        return linker, SimulateStage(), CountingFleet(self.counted)

    def run_to_the_end(self):
        """Start the stages, let them catch up, and stop them. Return what the fleet counts."""
        stages = self.stages(self.log)
        assert not any(drain(self.log, stage).lost for stage in stages)
        return len(self.counted)

    @contextmanager
    def running(self):
        log, stop = self.open(), threading.Event()
        loops = [Loop(log, stage, EAGER) for stage in self.stages(log)]
        threads = [threading.Thread(target=loop.run, args=(stop,)) for loop in loops]
        for thread in threads:
            thread.start()
        try:
            yield loops
            assert all(thread.is_alive() for thread in threads)
        finally:
            stop.set()
            for thread in threads:
                thread.join()


@pytest.fixture
def site(kafka, prefix):
    with ExitStack() as stack:
        yield Site(kafka, prefix, stack)


def forget_topic_ids(log):
    """Make the checkpoints what version 0.1.0 wrote."""
    for partition in (Partition("checkpoints", 0), Partition("snapshots", 0)):
        for key, record in latest_values(log, partition).items():
            if key.endswith(b"head"):
                head = msgspec.msgpack.decode(record.value)
                del head["topic_ids"]
                append(log, partition, msgspec.msgpack.encode(head), key=key)


@pytest.mark.parametrize("by_release", [False, True], ids=["with ids", "release's checkpoints"])
def test_topics_made_anew_while_the_stages_are_down_are_read_whole(site, by_release):
    site.publish(10)
    assert site.run_to_the_end() == 10
    if by_release:
        forget_topic_ids(site.log)
    site.delete("cpu", "gpu", "linked", "summaries")
    site.publish(15)
    assert site.run_to_the_end() == 25


def test_the_release_s_checkpoints_are_still_resumed_from(site):
    site.publish(3)
    drain(site.log, site.stages(site.log)[0])
    forget_topic_ids(site.log)
    site.publish(1)
    assert drain(site.log, site.stages(site.log)[0]).messages == {"cpu": 1, "gpu": 1}


def test_a_capture_that_a_deletion_cut_in_two_is_linked_when_it_is_sent_again(site):
    send(site.log, [message for message in messages_of(CAPTURE, 20) if message[0] == "cpu"][:2])
    drain(site.log, site.stages(site.log)[0])
    site.delete("cpu", "gpu")
    site.publish(2)
    publish(site.log, [CAPTURE], 20)
    assert not drain(site.log, site.stages(site.log)[0]).lost
    assert outcomes(stored(site.log, "linked", Window)) == {"linked": 3 * len(CAPTURE.gpu)}


def test_running_stages_name_a_deleted_topic_and_follow_added_partitions(site, caplog):
    with site.running() as (linker, simulate, fleet):
        site.publish(10)
        wait_until(lambda: len(site.counted) == 10)

        site.delete("cpu", "gpu", "linked", "snapshots")
        for loop, topic in ((linker, "cpu"), (simulate, "linked"), (fleet, "snapshots")):
            wait_until(lambda loop=loop, topic=topic: f"{topic} was deleted" in loop.status.problem)
        wait_until(lambda: any("was deleted" in line for line in caplog.messages))
        site.publish(15)
        wait_until(lambda: len(site.counted) == 25, 120)

        site.grow("cpu")
        wait_until(lambda: "gpu --partitions 3" in linker.status.problem)
        site.grow("gpu", "checkpoints", "linked")
        site.publish(12)
        wait_until(lambda: len(site.counted) == 37, 120)
        wait_until(lambda: (linker.status.partitions, simulate.status.partitions) == (3, 3))
        assert not any(loop.status.lost for loop in (linker, simulate, fleet))
    assert "does not answer" not in caplog.text and "unavailable" not in caplog.text


def test_a_writer_and_a_question_name_a_deleted_topic(site):
    log = site.open()
    with closing(log.producer(timeout_s=3)) as producer:
        producer.send("cpu", b"connects")
        producer.flush()
        site.delete("cpu")
        with pytest.raises(TopicsChanged, match="cpu was deleted"):
            producer.send("cpu", b"has nowhere to go")
            producer.flush()
    with pytest.raises(TopicsChanged, match="cpu was deleted"):
        log.end_offsets([CPU0])
