"""A rebalance that the topics' metadata causes, on a machine too busy to finish it in one poll."""

import time
from contextlib import closing

from kafka.coordinator.assignors.range import RangePartitionAssignor

from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.topics import TopicsConfig
from tests.support.waiting import wait_until


def test_a_rejoin_that_outlasts_a_poll_is_finished(kafka, prefix, monkeypatch):
    assign, stalls = RangePartitionAssignor.assign, []

    def stalling_once(cluster, members):
        if cluster.partitions_for_topic(f"{prefix}cpu") and not stalls:
            stalls.append(True)
            time.sleep(1)
        return assign(cluster, members)

    monkeypatch.setattr(RangePartitionAssignor, "assign", staticmethod(stalling_once))
    topics = TopicsConfig(partitions=2)
    with closing(KafkaLog(KafkaConfig(kafka.bootstrap), prefix=prefix, topics=topics)) as log:
        log.ensure_topics()
        # A first join usually precedes the metadata and gets nothing, but not always.
        for group in "abc":
            stalls.clear()
            with closing(log.consumer(group, ["cpu", "gpu"])) as consumer:
                assert wait_until(lambda: consumer.poll(0.05).assigned, 30) == (0, 1)
            assert stalls
