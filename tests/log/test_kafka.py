"""What only Kafka needs: topic settings, and a broker that is absent, frozen or restarted."""

import signal
import socket
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.partitioner import murmur2

from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.partitioner import partition_for
from kerneltide.log.protocol import LogError, LogUnavailable
from kerneltide.log.topics import TopicsConfig
from tests.support.logs import CPU0, Watcher, append, values_of


@pytest.fixture
def admin(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka.bootstrap) as client:
        yield client


def ensure(kafka, prefix, **topics):
    config = KafkaConfig(kafka.bootstrap, timeout_s=60)
    with closing(KafkaLog(config, prefix=prefix, topics=TopicsConfig(**topics))) as log:
        log.ensure_topics()
        return {topic: log.partitions(topic) for topic in ("cpu", "gpu", "checkpoints", "linked")}


def settings(admin, name):
    found = admin.describe_configs([ConfigResource("TOPIC", name)])["topic"][name]
    return {key: entry["value"] for key, entry in found.items()}


def test_keys_go_where_any_kafka_client_sends_them():
    for key in (bytes(range(200, 200 + length)) for length in range(40)):
        assert partition_for(key, 1009) == (murmur2(key) & 0x7FFFFFFF) % 1009


def test_topics_get_explicit_settings_and_only_chosen_ones_change_later(
    kafka, admin, prefix, wait_until
):
    ensure(kafka, prefix, partitions=1, retention_ms={"linked": 3_600_000})
    assert settings(admin, prefix + "cpu").items() >= {
        ("message.timestamp.type", "LogAppendTime"),
        ("cleanup.policy", "delete"),
        ("retention.ms", str(14 * 86_400_000)),
    }
    assert settings(admin, prefix + "summaries")["retention.ms"] == str(180 * 86_400_000)
    for topic in ("checkpoints", "snapshots"):
        assert settings(admin, prefix + topic)["cleanup.policy"] == "compact"

    ensure(kafka, prefix, retention_bytes={"cpu": 10**9, "linked": 10**8})
    wait_until(lambda: settings(admin, prefix + "linked")["retention.bytes"] == str(10**8))
    assert settings(admin, prefix + "linked")["retention.ms"] == "3600000"


def test_unequal_raw_topics_are_refused_with_a_fix_that_works(kafka, admin, prefix, wait_until):
    counts = {prefix + "cpu": {"num_partitions": 3}, prefix + "gpu": {"num_partitions": 2}}
    admin.create_topics(counts, wait_for_metadata=True)
    with pytest.raises(LogError, match=f"--alter --topic {prefix}gpu --partitions 3"):
        ensure(kafka, prefix, partitions=1)
    admin.create_partitions({prefix + "gpu": 3})
    wait_until(lambda: len(admin.describe_topics([prefix + "gpu"])[0]["partitions"]) == 3)
    assert ensure(kafka, prefix, partitions=1) == {
        "cpu": 3,
        "gpu": 3,
        "checkpoints": 3,
        "linked": 1,
    }


def test_a_topic_that_was_made_without_compaction_gets_a_warning(kafka, admin, prefix, caplog):
    made = {"num_partitions": 1, "configs": {"message.timestamp.type": "LogAppendTime"}}
    admin.create_topics({prefix + "checkpoints": made}, wait_for_metadata=True)
    ensure(kafka, prefix, partitions=1)
    ensure(kafka, prefix, partitions=1)
    warned = [message.partition(":")[0] for message in caplog.messages if " needs " in message]
    assert warned == [f"{prefix}checkpoints needs cleanup.policy=compact"] * 2


def test_more_replicas_than_brokers_is_explained(kafka, prefix):
    with pytest.raises(LogError, match=r"would not create.*--replication"):
        ensure(kafka, prefix, replication=3)


@pytest.mark.parametrize(("listens", "tls"), [(False, False), (True, False), (True, True)])
def test_a_closed_or_silent_port_gives_a_message_and_no_hang(listens, tls):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(LogUnavailable, match=f"cannot reach Kafka at {address}"):
            KafkaLog(KafkaConfig(address, tls=tls, timeout_s=1)).ensure_topics()


def test_an_outage_shows_and_everything_goes_on_after_it(kafka_broker, wait_until):
    broker = kafka_broker()
    with ExitStack() as stack:
        config = KafkaConfig(broker.bootstrap, timeout_s=30)
        log = stack.enter_context(closing(KafkaLog(config, topics=TopicsConfig(partitions=1))))
        log.ensure_topics()
        append(log, CPU0, b"before")
        consumer = stack.enter_context(closing(log.consumer("g", ["cpu", "gpu"])))
        patient = stack.enter_context(closing(log.producer(timeout_s=200)))
        hasty = stack.enter_context(closing(log.producer(timeout_s=3)))
        watcher = Watcher(consumer)
        watcher.until(lambda: consumer.lag(CPU0) == 0 and consumer.connected)
        patient.send("cpu", b"connected")
        patient.flush()
        hasty.send("gpu", b"connected")
        hasty.flush()

        broker.process.send_signal(signal.SIGSTOP)
        hasty.send("gpu", b"unconfirmed")
        with pytest.raises(LogUnavailable, match="does not answer"):
            hasty.flush()
        watcher.until(lambda: not consumer.connected)
        assert consumer.lag(CPU0) is None
        broker.process.send_signal(signal.SIGCONT)

        broker.stop()
        during = [b"during %d " % n + bytes(200_000) for n in range(10)]
        for value in during:
            patient.send("cpu", value)
        broker.start()
        patient.flush()
        hasty.send("cpu", b"after")
        hasty.flush()
        expected = [b"before", b"connected", *during, b"after"]
        assert values_of(log, CPU0) == expected
        watcher.until(lambda: watcher.values[-len(expected) :] == expected)
        watcher.until(lambda: consumer.connected and consumer.commit({CPU0: len(expected)}))
