"""Keeps the agent's failures out of the job."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("kerneltide")
_said: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        logger.warning("kerneltide: %s", message)


@contextmanager
def harmless(action: str) -> Iterator[None]:
    """Swallow any error, and tell the user the first time that `action` fails."""
    try:
        yield
    except Exception as error:
        logger.debug("could not %s", action, exc_info=True)
        warn_once(action, f"could not {action}, and the job goes on: {error}")
