"""Carries capture requests from the control topic to the jobs on this node, as files."""

import contextlib
import json
import logging
import time

from kerneltide.agent.job.folder import Folder, write_whole
from kerneltide.base.errors import InputError
from kerneltide.events.control import MAX_TTL_MS, CaptureRequest
from kerneltide.log.protocol import Log, LogError, Partition, Reader, Record
from kerneltide.wire.codec import decode
from kerneltide.wire.errors import WireError

CONTROL = Partition("control", 0)
MAX_OPEN_REQUESTS = 256
_logger = logging.getLogger(__name__)


class RequestRelay:
    def __init__(self, log: Log, folder: Folder) -> None:
        self._log, self._folder = log, folder
        self._reader: Reader | None = None

    def poll(self, timeout_s: float) -> None:
        try:
            self._reader = self._reader or self._open()
            records = self._reader.poll(timeout_s).records
        except LogError:
            self.close()
            time.sleep(timeout_s)
            return
        now_ms = time.time_ns() // 10**6
        room = MAX_OPEN_REQUESTS - self._remove_expired(now_ms)
        for record in records:
            if room > 0 and self._relay(record, now_ms):
                room -= 1

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _open(self) -> Reader:
        since_ms = time.time_ns() // 10**6 - MAX_TTL_MS
        offset = self._log.offsets_for_time([CONTROL], since_ms)[CONTROL]
        reader = self._log.reader()
        reader.seek(CONTROL, offset)
        return reader

    def _relay(self, record: Record, now_ms: int) -> bool:
        try:
            request = decode(record.value)
            if not isinstance(request, CaptureRequest):
                return False
            request.check()
        except (InputError, WireError) as error:
            _logger.warning("ignored the request at offset %d: %s", record.offset, error)
            return False
        expires_ms = record.time_ms + request.ttl_ms
        if expires_ms <= now_ms:
            return False
        fields = {key: getattr(request, key) for key in ("id", "workload", "rank", "steps")}
        text = json.dumps({**fields, "expires_ms": expires_ms})
        with contextlib.suppress(OSError):
            write_whole(self._folder.requests / f"{expires_ms}-{request.id}.json", text.encode())
        return True

    def _remove_expired(self, now_ms: int) -> int:
        """Return how many are left."""
        left = 0
        for path in self._folder.requests.glob("*"):
            expires_ms = path.name.partition("-")[0]
            if expires_ms.isdecimal() and int(expires_ms) > now_ms:
                left += 1
            else:
                path.unlink(missing_ok=True)
        return left
