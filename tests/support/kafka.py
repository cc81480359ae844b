"""A real Apache Kafka broker: one KRaft node on loopback."""

import base64
import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import Process, run
from tests.support.tools import cached, tool
from tests.support.waiting import free_port

# These trade peak speed for a quick start on a small machine.
_JVM_FLAGS = (
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
_READY = "Kafka Server started"

# Message size limits keep Kafka's defaults: tests rely on them.
_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # As on most production clusters, so that the product has to create its own topics.
    "auto.create.topics.enable": "false",
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
}


@dataclass(frozen=True)
class RunningBroker:
    """A broker that something else started and will stop."""

    bootstrap: str


def kafka_libraries():
    return cached("kafka/.stamp", "Apache Kafka").parent / "libs" / "*"


def java_command(main_class, *args, heap_mb=512, classes=()):
    """The command for a class of Kafka's, such as org.apache.kafka.tools.TopicCommand."""
    path = ":".join(map(str, (kafka_libraries(), *classes)))
    return [tool("java"), f"-Xmx{heap_mb}m", *_JVM_FLAGS, "-cp", path, main_class, *args]


class KafkaBroker:
    """Keeps its ports and data across `stop`, `kill` and `start`.

    `.bootstrap` is always a plaintext listener. `listeners` names further protocols, such as
    "SASL_SSL"; their addresses are in `.addresses`. `properties` override the broker's settings
    and `format_args` go to `kafka-storage format`, for example `--add-scram`. `classes` are
    folders of plug-ins.
    """

    def __init__(
        self,
        directory,
        *,
        properties=None,
        format_args=(),
        listeners=(),
        port=None,
        heap_mb=512,
        classes=(),
    ):
        self.directory = Path(directory)
        self.port = port or free_port()
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.addresses = {"PLAINTEXT": self.bootstrap}
        self.addresses |= {protocol: f"127.0.0.1:{free_port()}" for protocol in listeners}
        self.properties = _SINGLE_NODE | self._placement() | (properties or {})
        self.process = None
        self._format_args = format_args
        self._heap_mb, self._classes = heap_mb, classes

    def _placement(self):
        controller = f"127.0.0.1:{free_port()}"
        advertised = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        protocols = ",".join(f"{name}:{name}" for name in self.addresses)
        return {
            "listeners": f"{advertised},CONTROLLER://{controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.directory / "data",
        }

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Returns once the broker serves requests."""
        assert not (self.process and self.process.running), "the broker is already running"
        self.directory.mkdir(parents=True, exist_ok=True)
        config = self.directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        if not (self.directory / "data" / "meta.properties").exists():
            self._format(config)
        command = java_command("kafka.Kafka", config, heap_mb=self._heap_mb, classes=self._classes)
        self.process = Process(command, self.directory / "kafka.log")
        try:
            self.process.wait_for_output(_READY, timeout_s=180)
        except BaseException:
            self.kill()
            raise
        return self

    def _format(self, config):
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        args = ("format", f"--cluster-id={cluster_id}", "--config", config, *self._format_args)
        run(java_command("kafka.tools.StorageTool", *args, classes=self._classes), check=True)

    def stop(self):
        """A controlled shutdown."""
        if self.process:
            self.process.stop(timeout_s=60)

    def kill(self):
        """A crash."""
        if self.process:
            self.process.kill()

    def restart(self):
        self.stop()
        return self.start()
