"""What the control topic holds: requests to running agents, and pauses."""

import re

import msgspec

from kerneltide.base.errors import InputError

MAX_STEPS = 100
MAX_TTL_MS = 600_000
SAMPLE = -2
#: A pause ends by itself after this long, when the control topic by default forgets it.
PAUSE_MS = 14 * 86_400_000


class CaptureRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks the agents of a workload for one capture. It can name no path, option or code."""

    #: 16 hexadecimal digits. The round id of each capture that answers starts with them.
    id: str
    workload: str
    #: -1 asks every rank, and `SAMPLE` the first few of a job that is captured in rotation.
    rank: int = -1
    steps: int = 3
    #: Counted from when the log stored the request.
    ttl_ms: int = 60_000

    def check(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{16}", self.id):
            raise InputError("a request's id must be 16 hexadecimal digits")
        _check_workload(self.workload)
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"--steps must be from 1 to {MAX_STEPS}, not {self.steps}")
        if self.rank < SAMPLE:
            raise InputError(f"--rank must not be negative, but is {self.rank}")
        if not 0 < self.ttl_ms <= MAX_TTL_MS:
            raise InputError(f"a request may last at most {MAX_TTL_MS // 60_000} minutes")


class FollowUp(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for these ranks to be in each scheduled round, in place of those asked for before."""

    workload: str
    ranks: tuple[int, ...]
    #: Counted from when the log stored it.
    ttl_ms: int

    def check(self) -> None:
        _check_workload(self.workload)
        if len(self.ranks) > 256 or not 0 < self.ttl_ms <= 86_400_000:
            raise InputError("at most 256 ranks can be followed, for at most a day")


class Pause(msgspec.Struct, frozen=True, kw_only=True):
    """Stops the captures of a workload, or starts them again."""

    #: Empty for every workload.
    workload: str = ""
    paused: bool

    def check(self) -> None:
        if self.workload:
            _check_workload(self.workload)


def _check_workload(name: str) -> None:
    if not 1 <= len(name) <= 200:
        raise InputError("a workload's name must have 1 to 200 characters")
