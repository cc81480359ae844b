"""Asks agents for the captures that would settle a doubt.

That is one at once where steps have become slower or have begun to stall. In a job that is captured
in rotation, it is also that suspect ranks take part in the next rounds.
"""

import hashlib
import logging
import time
from contextlib import closing
from typing import TypeVar

from kerneltide.events.control import MAX_TTL_MS, SAMPLE, CaptureRequest, FollowUp
from kerneltide.fleet.config import DriftConfig
from kerneltide.fleet.findings import SYMPTOMS
from kerneltide.fleet.state import Detection
from kerneltide.fleet.steps.loads import pulsed_load
from kerneltide.fleet.suspects import suspects
from kerneltide.log.protocol import Log, LogError
from kerneltide.wire.codec import encode

#: A message that is older than this is being caught up on, and its findings may be long over.
_LIVE_MS = 60_000
#: A request stays open for this long, or for so many steps if they take longer.
_TTL_MS, _TTL_STEPS = 60_000, 20
#: How long a write may hold up the stage, and how long to leave the log alone after a failure.
_TIMEOUT_S, _RETRY_S = 3.0, 30.0
_MAX_REMEMBERED = 4_096
#: How often a workload's suspects are looked at, which takes time for each of its GPUs.
_LOOK_MS = 15_000
_MAX_FOLLOW_MS = 3_600_000
_Value = TypeVar("_Value")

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
            rank = SAMPLE if detection.turn_ms else -1
            return CaptureRequest(id=name, workload=detection.workload, rank=rank, ttl_ms=ttl_ms)
    return None


class Triggers:
    """Writes with a producer of its own, since the stage's output is retried until it is stored.

    It is no part of the fleet's state. After a restart a request may be made again, and an agent
    passes over one whose id it has open.
    """

    def __init__(self, log: Log, config: DriftConfig) -> None:
        self._log, self._config = log, config
        self._asked: dict[str, None] = {}
        #: By workload: when its suspects were last looked at, who was asked for, and until when.
        self._followed: dict[str, tuple[int, tuple[int, ...], int]] = {}
        self._retry_s = 0.0

    def ask_if_wanted(self, detection: Detection, log_time_ms: int) -> None:
        is_wanted = detection.incidents.open or detection.turn_ms
        if not is_wanted or time.time() * 1000 - log_time_ms > _LIVE_MS:
            return
        if detection.turn_ms:
            self._follow_up(detection, log_time_ms)
        request = wanted_capture(detection, log_time_ms)
        if request and request.id not in self._asked and self._send(request):
            _remember(self._asked, request.id, None)

    def _follow_up(self, detection: Detection, now_ms: int) -> None:
        name, ttl_ms = detection.workload, min(max(detection.turn_ms, MAX_TTL_MS), _MAX_FOLLOW_MS)
        looked_ms, ranks, until_ms = self._followed.get(name, (0, (), 0))
        if abs(now_ms - looked_ms) < _LOOK_MS:
            return
        wanted = suspects(detection, self._config)
        is_news = wanted != ranks or (wanted and until_ms - now_ms < ttl_ms // 2)
        if is_news and self._send(FollowUp(workload=name, ranks=wanted, ttl_ms=ttl_ms)):
            ranks, until_ms = wanted, now_ms + ttl_ms
        _remember(self._followed, name, (now_ms, ranks, until_ms))

    def _send(self, request: CaptureRequest | FollowUp) -> bool:
        if time.monotonic() < self._retry_s:
            return False
        try:
            with closing(self._log.producer(timeout_s=_TIMEOUT_S)) as producer:
                producer.send(
                    "control", encode(request), key=request.workload.encode(), partition=0
                )
                producer.flush()
        except LogError as error:
            self._retry_s = time.monotonic() + _RETRY_S
            details = {"workload": request.workload, "cause": error}
            logger.warning("could not ask for a capture", extra=details)
            return False
        return True


def _remember(held: dict[str, _Value], key: str, value: _Value) -> None:
    held.pop(key, None)
    held[key] = value
    if len(held) > _MAX_REMEMBERED:
        del held[next(iter(held))]
