"""The linker's peer: a windowed join in Kafka Streams, one record for each event."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from kafka import KafkaAdminClient

from benchmarks.measuring import CACHE
from benchmarks.streaming.site import Measured, Site, on_one_core
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture
from tests.support.tools import tool

_SOURCES = Path(__file__).parent / "peer"
_BUILT = CACHE / "kafka-streams"
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

# Text travels as numbers, as if the peer had been handed the dictionaries for nothing.
_VALUE = [
    ("start_ns", ">i8"),
    ("dur_ns", ">i8"),
    ("kind", "u1"),
    ("name", ">i4"),
    ("lane", ">i4"),
    ("detail", ">i4"),
]
_EVENT = np.dtype([("side", "u1"), ("correlation", ">i8"), ("value", _VALUE)])
_JOINED = np.dtype([("copy", ">i4"), ("correlation", ">i8"), ("gpu", _VALUE), ("launch", _VALUE)])


class Peer:
    """Runs on a site of one partition, which gives it the largest batches."""

    def __init__(self, site: Site, capture: Capture) -> None:
        _build()
        _create_topics(site)
        events, self._output = site.directory / "events.bin", site.directory / "joined.bin"
        _records(capture).tofile(events)
        topics = site.bootstrap, site.prefix
        join = _java("-Xms2g", "-Xmx2g", "-Xmn1g", "Join", *topics, site.directory / "state")
        self.process = site.enter_context(Measured(on_one_core(join), site.directory / "join.log"))
        self._records = site.enter_context(
            subprocess.Popen(
                _java("Records", *topics, events, self._output),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )

    def publish(self, copies: int) -> None:
        assert self._records.stdin and self._records.stdout
        print(copies, file=self._records.stdin, flush=True)
        if self._records.stdout.readline() != "published\n":
            raise SystemExit("the peer's topics could not be filled")

    def links(self) -> Array:
        """Rows of copy, correlation id, GPU start and launch start. Ends publishing."""
        self._records.communicate()
        joined = np.fromfile(self._output, _JOINED)
        starts = joined["gpu"]["start_ns"], joined["launch"]["start_ns"]
        return np.column_stack([joined["copy"], joined["correlation"], *starts])


def _records(capture: Capture) -> Array:
    cpu, gpu = capture.cpu, capture.gpu
    sides = []
    for side, (events, lane, detail) in enumerate(
        [(cpu, cpu.thread, cpu.shapes), (gpu, gpu.stream, gpu.grid)]
    ):
        records = np.zeros(len(events), _EVENT)
        records["side"], records["correlation"] = side, events.correlation
        columns = events.arrays() | {"lane": lane, "detail": detail}
        for name, _ in _VALUE:
            records["value"][name] = columns[name]
        sides.append(records)
    return np.concatenate(sides, dtype=_EVENT)


def _create_topics(site: Site) -> None:
    """Unlike the product's, these keep the timestamps that a producer gives."""
    settings = {"num_partitions": 1, "replication_factor": -1, "configs": {"retention.ms": "-1"}}
    with closing(KafkaAdminClient(bootstrap_servers=site.bootstrap)) as admin:
        admin.create_topics({site.prefix + name: settings for name in ("cpu", "gpu", "linked")})


def _java(*arguments: object) -> list[str]:
    flags = ["-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    return [tool("java"), *flags, "-cp", f"{_BUILT}{os.pathsep}{_BUILT}/*", *map(str, arguments)]


def _build() -> None:
    recipe = "".join(path.read_text() for path in sorted(_SOURCES.glob("*.*")))
    stamp = _BUILT / "installed"
    if stamp.exists() and stamp.read_text() == recipe:
        return
    if not (shutil.which("mvn") and shutil.which("javac")):
        raise SystemExit("Kafka Streams is built with Maven and a JDK: put mvn and javac on PATH")
    print("Installing Kafka Streams", file=sys.stderr)
    shutil.rmtree(_BUILT, ignore_errors=True)
    maven = ["mvn", "--batch-mode", "--quiet", "--file", _SOURCES / "pom.xml"]
    subprocess.run([*maven, f"-DoutputDirectory={_BUILT}", _COPY_JARS], check=True)
    javac = ["javac", "-cp", _BUILT / "*", "-d", _BUILT]
    subprocess.run([*javac, *_SOURCES.glob("*.java")], check=True)
    stamp.write_text(recipe)
