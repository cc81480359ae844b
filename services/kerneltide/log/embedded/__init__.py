"""The log for one machine: a SQLite file that any number of threads and processes share."""

from kerneltide.log.embedded.log import EmbeddedLog

__all__ = ["EmbeddedLog"]
