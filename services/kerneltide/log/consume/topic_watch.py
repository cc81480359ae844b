"""Notices when topics are deleted, made anew or given more partitions while a stage runs."""

import threading
import time
from collections.abc import Collection
from contextlib import suppress

from kerneltide.base.errors import KerneltideError
from kerneltide.log import checks
from kerneltide.log.protocol import Log
from kerneltide.log.topics import TOPICS, Topic

_INTERVAL_S = 2.0


class TopicWatch:
    """Asks on another thread, so that a broker which does not answer holds up no stage."""

    def __init__(self, log: Log, needed: Collection[Topic]) -> None:
        self._log, self._needed = log, needed
        self._accepted = self._seen = self._latest = log.describe()
        self._asking: threading.Thread | None = None
        self._ask_at_s = time.monotonic() + _INTERVAL_S

    def changes(self) -> list[Topic]:
        """The topics that differ from those last accepted.

        Raises `TopicsChanged` for as long as the needed ones cannot be used.
        """
        if time.monotonic() >= self._ask_at_s and not (self._asking and self._asking.is_alive()):
            self._ask_at_s = time.monotonic() + _INTERVAL_S
            self._asking = threading.Thread(target=self._ask, name="topics", daemon=True)
            self._asking.start()
        latest = self._seen = self._latest
        changed = [topic for topic in TOPICS if latest[topic] != self._accepted[topic]]
        if changed:
            if gone := [topic for topic in self._needed if not latest[topic].partitions]:
                raise checks.deleted_topic(self._log.prefix + gone[0])
            counts = {t: latest[t].partitions if t in self._needed else 0 for t in TOPICS}
            checks.check_partition_counts(self._log.prefix, counts)
        return changed

    def accept(self) -> None:
        """The stage has followed what `changes` last returned."""
        self._accepted = self._seen

    def _ask(self) -> None:
        with suppress(KerneltideError):
            self._latest = self._log.describe()
