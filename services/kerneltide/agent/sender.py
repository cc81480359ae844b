"""Empties a spool into the log, and rides out the log's outages."""

import contextlib
import logging
import time

from kerneltide.agent.spool import Spool
from kerneltide.log.protocol import Log, LogError, Producer

_FLUSH_TIMEOUT_S = 15.0
_MAX_BACKOFF_S = 10.0
_logger = logging.getLogger(__name__)


class Sender:
    def __init__(self, log: Log, spool: Spool) -> None:
        self._log, self._spool = log, spool
        self._producer: Producer | None = None
        self._retry_at_s, self._backoff_s = 0.0, 0.5
        #: Why the last try failed; empty if it did not.
        self.trouble = ""

    @property
    def ready(self) -> bool:
        return self._producer is not None and not self.trouble

    def send(self) -> bool:
        """Make one try unless it is too soon. Return whether there is more to send right now."""
        if time.monotonic() < self._retry_at_s or (self.ready and not self._spool.pending):
            return False
        try:
            if not self.ready:
                # This fails sooner than a flush, and leaves nothing half sent.
                self._log.ensure_topics()
            self._producer = self._producer or self._log.producer(timeout_s=_FLUSH_TIMEOUT_S)
            self._spool.send_some(self._producer)
        except LogError as error:
            self._retry_at_s = time.monotonic() + self._backoff_s
            self._backoff_s = min(2 * self._backoff_s, _MAX_BACKOFF_S)
            self._note(str(error))
            self.close()
            return False
        self._backoff_s = 0.5
        self._note("")
        return self._spool.pending > 0

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.close()

    def _note(self, trouble: str) -> None:
        if trouble and not self.trouble:
            _logger.warning("spooling, since the log cannot be written: %s", trouble)
        elif self.trouble and not trouble:
            _logger.info("%s can be written again", self._log.name)
        self.trouble = trouble
        with contextlib.suppress(OSError):
            if trouble:
                self._spool.folder.trouble.write_text(trouble, errors="replace")
            else:
                self._spool.folder.trouble.unlink(missing_ok=True)
