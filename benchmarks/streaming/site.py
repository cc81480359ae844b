"""Fresh topics on a broker, and service processes whose CPU time can be read."""

import os
import signal
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.scan import all_partitions
from kerneltide.log.topics import Topic, TopicsConfig
from tests.support.kafka import KafkaBroker
from tests.support.pipeline import Scrape
from tests.support.processes import KERNELTIDE, Process, checkout_env
from tests.support.waiting import free_port

PARTITIONS = TopicsConfig().partitions
PATIENCE_S = 600


class Cluster(NamedTuple):
    bootstrap: str
    directory: Path


@contextmanager
def cluster(bootstrap: str | None) -> Iterator[Cluster]:
    """Start a broker unless one is given."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield Cluster(
            bootstrap or stack.enter_context(KafkaBroker(directory / "kafka")).bootstrap, directory
        )


class Measured(Process):
    @property
    def cpu_s(self) -> float:
        """User and system time of all threads."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_mb(self) -> float:
        return self._status_mb("VmHWM:")

    @property
    def resident_mb(self) -> float:
        return self._status_mb("VmRSS:")

    def _status_mb(self, name: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(name)[2].split()[0]) * 1024 / 1e6


def on_one_core(command: Sequence[object]) -> list[object]:
    return ["taskset", "--cpu-list", max(os.sched_getaffinity(0)), *command]


class Service(Measured):
    def __init__(self, site: "Site", name: str, *options: str, one_core: bool = False) -> None:
        self.port = free_port()
        command = [*KERNELTIDE, name, *site.connection, "--port", self.port, *options]
        super().__init__(
            on_one_core(command) if one_core else command,
            site.directory / f"{self.port}.log",
            env=checkout_env(),
        )

    def metric(self, name: str, **labels: str) -> float:
        return float(Scrape(self.port).total(name, **labels))

    def wait_for(self, name: str, value: float, **labels: str) -> None:
        self.wait_until(lambda: self.metric(name, **labels) == value, PATIENCE_S, f"{name} {value}")


class Site(ExitStack):
    """Topics under a prefix of their own. Leaving it stops the services that it started."""

    def __init__(self, where: Cluster, partitions: int = PARTITIONS) -> None:
        super().__init__()
        self.bootstrap, self.directory = where
        self.prefix = f"bench{uuid.uuid4().hex[:8]}."
        self.connection = ["--kafka", self.bootstrap, "--prefix", self.prefix]
        topics = TopicsConfig(partitions=partitions)
        log = KafkaLog(KafkaConfig(self.bootstrap), prefix=self.prefix, topics=topics)
        self.log = self.enter_context(closing(log))

    def start(self, name: str, *options: str, one_core: bool = False) -> Service:
        self.log.ensure_topics()
        return self.enter_context(Service(self, name, *options, one_core=one_core))

    def stored(self, topic: Topic) -> int:
        return sum(self.log.end_offsets(all_partitions(self.log, topic)).values())

    def work_off(
        self, workers: Sequence[Measured], publish: Callable[[], object], outputs: int
    ) -> list[float]:
        """CPU seconds that each worker takes until `linked` has `outputs` more messages.

        The workers are suspended during `publish`, so that they meet a backlog and never wait.
        """
        wanted = self.stored("linked") + outputs
        for worker in workers:
            worker.send_signal(signal.SIGSTOP)
        publish()
        before_s = [worker.cpu_s for worker in workers]
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
        workers[0].wait_until(lambda: self.stored("linked") >= wanted, PATIENCE_S, "the output")
        return [worker.cpu_s - began_s for worker, began_s in zip(workers, before_s, strict=True)]
