"""Which log to use, as plain data that can be handed to another process."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from kerneltide.base.filesystems import network_file_system
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.topics import DEFAULT_EMBEDDED_BYTES, DEFAULT_PREFIX, TopicsConfig

if TYPE_CHECKING:
    from kerneltide.log.protocol import Log


def default_data_directory() -> Path:
    """One place for a user's commands to meet, whatever their working directories."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "kerneltide"


class LogLocation(msgspec.Struct, frozen=True, kw_only=True):
    """Kafka if `kafka` is set, else the embedded log. Its serialised form holds the passwords."""

    kafka: KafkaConfig | None = None
    #: The embedded log's folder; empty for the default.
    data: str = ""
    data_limit_bytes: int = DEFAULT_EMBEDDED_BYTES
    prefix: str = DEFAULT_PREFIX
    topics: TopicsConfig = TopicsConfig()

    @property
    def directory(self) -> Path:
        return Path(self.data).expanduser() if self.data else default_data_directory()

    def warning(self) -> str:
        """What is wrong with keeping the embedded log here; empty if nothing is."""
        kind = "" if self.kafka else network_file_system(self.directory)
        return kind and (
            f"no --kafka is given, so the embedded log in {self.directory} is used, and that is "
            f"on a network file system ({kind}). Writing to it from several machines damages it. "
            "Give --kafka or --node-agent, or --data with a folder on a local disk"
        )

    def options(self) -> list[str]:
        """The options with which a command finds this log. Credentials and files are left out."""
        if self.kafka:
            words = [f"--kafka={self.kafka.bootstrap}"]
            words += ["--tls"] if self.kafka.security_protocol.endswith("SSL") else []
        else:
            words = [f"--data={self.directory.absolute()}"]
        return words + [f"--prefix={self.prefix}"] * (self.prefix != DEFAULT_PREFIX)

    def open(self) -> "Log":
        """Connects and writes nothing yet."""
        if self.kafka:
            from kerneltide.log.kafka import KafkaLog

            return KafkaLog(self.kafka, prefix=self.prefix, topics=self.topics)
        from kerneltide.log.embedded import EmbeddedLog

        return EmbeddedLog(
            self.directory, prefix=self.prefix, topics=self.topics, max_bytes=self.data_limit_bytes
        )
