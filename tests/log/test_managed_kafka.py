"""A real broker that is set up as managed clusters are: a policy on topics, and OAUTHBEARER."""

import base64
import json
import logging
import time
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaAdminClient

from kerneltide.base.errors import InputError
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.log.protocol import LogError
from kerneltide.log.topics import TOPICS, TopicsConfig
from tests.agent.helpers import published
from tests.helm import kubelet
from tests.helm.chart import pods, render
from tests.log.test_kafka import ensure, settings
from tests.support.kafka import KafkaBroker, kafka_libraries
from tests.support.logs import CPU0, Watcher, append
from tests.support.processes import run
from tests.support.waiting import free_port

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def broker(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka")
    javac = [tool("javac"), "--release", "17", "-proc:none", "-cp", kafka_libraries()]
    run(
        [*javac, "-d", folder / "classes", Path(__file__).with_name("ManagedPolicy.java")],
        check=True,
    )
    oauth = "listener.name.sasl_plaintext.oauthbearer"
    properties = {
        "create.topic.policy.class.name": "ManagedPolicy",
        "alter.config.policy.class.name": "ManagedPolicy",
        # Kafka's own validator for tests takes unsigned tokens, and checks their time and scope.
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{oauth}.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
        ),
        f"{oauth}.connections.max.reauth.ms": 2000,
    }
    with KafkaBroker(
        folder, properties=properties, listeners=["SASL_PLAINTEXT"], classes=[folder / "classes"]
    ) as started:
        yield started


@pytest.fixture
def admin(broker):
    with KafkaAdminClient(bootstrap_servers=broker.bootstrap) as client:
        yield client


@pytest.mark.parametrize(
    ("rules", "kept_ms", "left_out"),
    [
        ("large", str(180 * DAY_MS), "min.cleanable.dirty.ratio, segment.bytes, segment.ms"),
        ("serverless", str(180 * DAY_MS), "min.insync.replicas"),
        ("required", None, "retention.ms"),
    ],
)
def test_topics_get_the_settings_that_a_policy_allows(
    broker, admin, prefix, caplog, rules, kept_ms, left_out
):
    prefix = f"{rules}-{prefix}"
    assert set(ensure(broker, prefix, partitions=1).values()) == {1}
    found = {topic: settings(admin, prefix + topic) for topic in TOPICS}
    assert {own["message.timestamp.type"] for own in found.values()} == {"LogAppendTime"}
    assert found["checkpoints"]["cleanup.policy"] == "compact"
    assert found["summaries"].get("retention.ms") == kept_ms
    assert left_out in caplog.text and "is not allowed" in caplog.text


def test_retention_changes_where_segments_may_not(broker, admin, prefix, caplog, wait_until):
    ensure(broker, prefix := f"serverless-{prefix}", partitions=1)
    ensure(broker, prefix, retention_ms={"cpu": DAY_MS})
    wait_until(lambda: settings(admin, prefix + "cpu")["retention.ms"] == str(DAY_MS))
    assert "was not changed" not in caplog.text


@pytest.mark.parametrize(
    ("rules", "advice"),
    [
        ("nothing", "not allowed. It was asked for 3 partitions and only message.timestamp.type="),
        ("few", "At most 2 partitions are allowed.*set --partitions"),
    ],
)
def test_a_policy_that_refuses_what_is_needed_is_quoted(broker, prefix, rules, advice):
    with pytest.raises(LogError, match=advice):
        ensure(broker, f"{rules}-{prefix}", partitions=3)


def token(life_s=3600, scope="kafka"):
    claims = {"sub": "alice", "scope": scope, "iat": time.time() - 60, "exp": time.time() + life_s}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


def open_log(broker, prefix, file):
    address = broker.addresses["SASL_PLAINTEXT"]
    config = KafkaConfig(address, timeout_s=60, sasl_token_file=str(file))
    return closing(KafkaLog(config, prefix=prefix, topics=TopicsConfig(partitions=1)))


def test_running_clients_outlive_their_token_and_never_log_it(broker, prefix, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "kafka")
    (file := tmp_path / "token").write_text(lasting := token())
    with open_log(broker, prefix, file) as log:
        log.ensure_topics()
        with closing(log.consumer("g", ["cpu"])) as consumer, closing(log.producer()) as producer:
            watcher = Watcher(consumer)
            producer.send("cpu", b"first")
            producer.flush()
            watcher.until(lambda: watcher.values)

            # A token that the broker refuses shows that the file is read again.
            file.write_text(token(life_s=-30))
            watcher.until(lambda: not consumer._reader.connected)
            file.write_text(token() + "\r\n")
            producer.send("cpu", b"second")
            producer.flush()
            file.unlink()
            append(log, CPU0, b"third")
            watcher.until(lambda: watcher.values == [b"first", b"second", b"third"])
            watcher.until(lambda: consumer.connected and consumer.commit({CPU0: 3}))
    assert lasting.split(".")[1] not in caplog.text


@pytest.mark.parametrize("wrong", [{"life_s": -30}, {"scope": "other"}])
def test_a_refused_token_is_called_that(broker, prefix, tmp_path, wrong):
    (file := tmp_path / "token").write_text(token(**wrong))
    with open_log(broker, prefix, file) as log, pytest.raises(LogError) as raised:
        log.ensure_topics()
    assert f"refused the token in {file}" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (None, {}, "cannot read the token"),
        ('{"access_token": "a"}', {}, "must hold only the token"),
        ("a", {"sasl_username": "alice"}, "not both"),
        ("a", {"sasl_extensions": {"pool": ""}}, "NAME=VALUE"),
        ("a", {"sasl_token_file": "", "sasl_mechanism": "OAUTHBEARER"}, "need --sasl-token-file"),
    ],
)
def test_a_mistake_in_the_login_is_named(tmp_path, text, options, cause):
    if text:
        (tmp_path / "token").write_text(text)
    with pytest.raises(InputError, match=cause):
        KafkaLog(KafkaConfig("a:1", **{"sasl_token_file": str(tmp_path / "token")} | options))


def test_the_chart_s_agent_logs_in_with_a_token(broker, prefix, service, tmp_path):
    prefix, extensions = f"serverless-{prefix}", {"logicalCluster": "lkc-1", "pool": "p-1"}
    sasl = {"secretName": "login", "mechanism": "OAUTHBEARER", "extensions": extensions}
    kafka = {"bootstrap": broker.addresses["SASL_PLAINTEXT"], "prefix": prefix, "partitions": 1}
    agent = {"enabled": True, "port": free_port(), "workload": "w"}
    objects = render(
        {"listenAddress": "127.0.0.1", "kafka": kafka | {"sasl": sasl}, "agent": agent}
    )
    secrets = {"login": {"token": token()}}
    launch = kubelet.prepare(pods(objects)["agent"], objects, secrets, tmp_path, "node-7")
    write_job(DemoJob(ranks=1, layers=1).round(0), tmp_path / "traces")
    process = service(*launch.command[1:], env=launch.env)
    location = LogLocation(kafka=KafkaConfig(broker.bootstrap), prefix=prefix)
    (info,) = process.wait_until(lambda: published(location))
    assert info.source.host == "node-7" and secrets["login"]["token"] not in process.output
