"""Continuous GPU profiling for a fleet.

The names in `__all__` are the whole public API. Each is imported when it is first used, so that
importing the package costs a job nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerneltide.agent.api import Agent, trace_handler
    from kerneltide.agent.columns import publish_columns
    from kerneltide.base.errors import InputError, KerneltideError
    from kerneltide.loading import Profile, load

__all__ = [
    "Agent",
    "InputError",
    "KerneltideError",
    "Profile",
    "load",
    "publish_columns",
    "trace_handler",
]

_MODULES = {
    "Agent": "agent.api",
    "InputError": "base.errors",
    "KerneltideError": "base.errors",
    "Profile": "loading",
    "load": "loading",
    "publish_columns": "agent.columns",
    "trace_handler": "agent.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'kerneltide' has no attribute {name!r}")
    return getattr(import_module(f"kerneltide.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
