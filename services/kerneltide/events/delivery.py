"""What the services write about messages that they could not use."""

from typing import Literal

import msgspec

from kerneltide.events.capture import Source

_CAUSE_CHARACTERS = 500


class Origin(msgspec.Struct, frozen=True):
    """Where a message lies in the log. `topic` has no prefix."""

    topic: str
    partition: int
    offset: int
    #: When the log appended it.
    time_ms: int = 0


class Loss(msgspec.Struct, frozen=True, kw_only=True):
    """A loss that no window accounts for. Identified by `origin`, `reason` and `unit`."""

    origin: Origin
    #: A key of the registry of losses.
    reason: str
    count: int
    unit: Literal["cpu_events", "gpu_events", "messages"]
    #: Both are empty where the message could not be read.
    source: Source | None = None
    capture_id: str = ""
    cause: str = ""


def undecodable(origin: Origin, error: Exception) -> Loss:
    cause = f"{type(error).__name__}: {error}"[:_CAUSE_CHARACTERS]
    readable = cause.encode(errors="backslashreplace").decode()
    return Loss(origin=origin, reason="undecodable", count=1, unit="messages", cause=readable)


class DeadLetter(msgspec.Struct, frozen=True, kw_only=True):
    """A message that a stage could not use. Identified by `origin`."""

    origin: Origin
    stage: str
    cause: str
    key: bytes
    #: The start of the message, if all of it would not fit; the rest is at `origin`.
    value: bytes
    size_bytes: int
