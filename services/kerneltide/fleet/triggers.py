"""Asks for one capture of a workload whose steps have become slower, or have begun to stall."""

import hashlib
import logging
import time
from contextlib import closing

from kerneltide.events.control import MAX_TTL_MS, CaptureRequest
from kerneltide.fleet.findings import SYMPTOMS
from kerneltide.fleet.state import Detection
from kerneltide.fleet.steps.loads import pulsed_load
from kerneltide.log.protocol import Log, LogError
from kerneltide.wire.codec import encode

#: A message that is older than this is being caught up on, and its findings may be long over.
_LIVE_MS = 60_000
#: A request stays open for this long, or for so many steps if they take longer.
_TTL_MS, _TTL_STEPS = 60_000, 20
#: How long a write may hold up the stage, and how long to leave the log alone after a failure.
_TIMEOUT_S, _RETRY_S = 3.0, 30.0
_MAX_REMEMBERED = 4_096

logger = logging.getLogger(__name__)


def wanted_capture(detection: Detection, now_ms: int) -> CaptureRequest | None:
    """The request for the workload's newest such incident. Its id follows from the incident's."""
    load, lead = pulsed_load(detection.steps), detection.steps.lead
    if load is None or lead is None or lead.not_captured:
        return None
    ttl_ms = min(max(_TTL_MS, int(_TTL_STEPS * load.usual_ns) // 10**6), MAX_TTL_MS)
    for held in reversed(detection.incidents.open.values()):
        finding = held.finding
        is_new = now_ms - finding.fired_ns // 10**6 < ttl_ms
        if finding.kind in SYMPTOMS and (is_new or not held.sure):
            name = hashlib.blake2b(finding.incident.encode(), digest_size=8).hexdigest()
            return CaptureRequest(id=name, workload=detection.workload, ttl_ms=ttl_ms)
    return None


class Triggers:
    """Writes with a producer of its own, since the stage's output is retried until it is stored.

    It is no part of the fleet's state. After a restart a request may be made again, and an agent
    passes over one whose id it has open.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._asked: dict[str, None] = {}
        self._retry_s = 0.0

    def ask_if_wanted(self, detection: Detection, log_time_ms: int) -> None:
        if not detection.incidents.open or time.time() * 1000 - log_time_ms > _LIVE_MS:
            return
        request = wanted_capture(detection, log_time_ms)
        if request is None or request.id in self._asked or time.monotonic() < self._retry_s:
            return
        try:
            with closing(self._log.producer(timeout_s=_TIMEOUT_S)) as producer:
                producer.send(
                    "control", encode(request), key=request.workload.encode(), partition=0
                )
                producer.flush()
        except LogError as error:
            self._retry_s = time.monotonic() + _RETRY_S
            details = {"workload": request.workload, "cause": error}
            logger.warning("could not ask for a capture of slower steps", extra=details)
            return
        self._asked[request.id] = None
        if len(self._asked) > _MAX_REMEMBERED:
            del self._asked[next(iter(self._asked))]
