"""The list of every type that is stored as Avro."""

from functools import cache
from importlib import import_module

_TYPES = {
    "events.batch": ("Batch", "EndMarker"),
    "events.window": ("Window",),
    "events.summary": ("Summary",),
    "events.graph": ("Graph",),
    "events.pulse": ("Pulse",),
    "events.delivery": ("Loss", "DeadLetter"),
    "events.control": ("CaptureRequest", "FollowUp", "Pause"),
    "events.fleet": ("AcceptBaseline",),
    "wire.parts": ("Part",),
}


@cache
def message_types() -> tuple[type, ...]:
    return tuple(
        getattr(import_module(f"kerneltide.{module}"), name)
        for module, names in _TYPES.items()
        for name in names
    )
