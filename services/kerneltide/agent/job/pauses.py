"""The two ways to turn the agent off: a variable, and `kerneltide capture --pause`.

The shipper follows the control topic and keeps the pauses in a file of the spool folder, where
they outlast it. It also touches a second file several times a second. A job trusts the first
file once it has seen the second one change, so a job that starts during a pause takes no capture.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path

DISABLE_VARIABLE = "KERNELTIDE_DISABLE"
PAUSES_VERSION = 1
PAUSES_FILE, CHECKED_FILE = "pauses.json", "pauses.checked"
#: Stands for every workload that has no entry of its own.
FLEET = ""
#: How long a new job waits to hear of pauses; a shipper of version 0.1.0 never tells it. This is
#: twice the 10 s after which a shipper gives up on a log that does not answer.
PATIENCE_S = 20.0


def disabled() -> bool:
    text = os.environ.get(DISABLE_VARIABLE, "").strip().lower()
    return text not in ("", "0", "false", "no", "off")


def is_paused(until_ms: Mapping[str, int], workload: str) -> bool:
    """`until_ms` holds the time at which each pause ends, by workload."""
    return until_ms.get(workload, until_ms.get(FLEET, 0)) > time.time() * 1000


def pauses_json(until_ms: Mapping[str, int]) -> bytes:
    return json.dumps({"version": PAUSES_VERSION, "until_ms": until_ms}).encode()


def stored_pauses(folder: Path) -> dict[str, int]:
    """A file that is missing or damaged holds none. The shipper writes it again."""
    try:
        stored = json.loads((folder / PAUSES_FILE).read_bytes())
        return {name: int(end_ms) for name, end_ms in stored["until_ms"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


class PauseSwitch:
    """Tells a job whether it is paused. While nothing changes, that costs one `stat`."""

    def __init__(self, folder: Path, workload: str) -> None:
        self._folder, self._workload = folder, workload
        self._pauses_path, self._checked_path = str(folder / PAUSES_FILE), folder / CHECKED_FILE
        self._checked_at_start = _stamp(self._checked_path)
        self._deadline_s = time.monotonic() + PATIENCE_S
        self._heard = False
        self._read: tuple[int, ...] = ()
        self._until_ms: dict[str, int] = {}

    def state(self) -> str:
        """Return "paused", "" if it is not, or "unknown" until the shipper has looked."""
        if not self._heard:
            checked = _stamp(self._checked_path) != self._checked_at_start
            if not checked and time.monotonic() < self._deadline_s:
                return "unknown"
            self._heard = True
        stamp = _stamp(self._pauses_path)
        # Where a cleaner of /tmp has removed the file, the pauses that it held stay in force.
        if stamp and stamp != self._read:
            self._read, self._until_ms = stamp, stored_pauses(self._folder)
        return "paused" if is_paused(self._until_ms, self._workload) else ""


def _stamp(path: str | Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ino, status.st_size
