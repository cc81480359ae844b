"""How an in-job agent behaves. The launcher hands this to the job in one variable."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from kerneltide.agent.job.rotation import SMALL_JOB
from kerneltide.base.errors import InputError

VARIABLE = "KERNELTIDE_JOB_SETTINGS"
DEFAULT_SPOOL_BYTES = 2 << 30
MAX_STEPS = 100
MAX_SECONDS = 10.0
MAX_LABELS = 24
MAX_TEXT = 200
_LABEL_NAME = re.compile(r"[A-Za-z_][\w.\-/]{0,62}", re.ASCII)


def default_pulse_s(world_size: int) -> float:
    """Large jobs have most of a fleet's nodes, and so decide what its pulses cost."""
    return 10.0 if world_size > SMALL_JOB else 5.0


@dataclass(frozen=True)
class Settings:
    workload: str
    #: The command that starts a shipper, and where to run it. Empty where a node agent ships.
    shipper: list[str]
    directory: str
    #: Names the log, so that jobs which publish to the same one share a spool.
    destination: str
    #: From the vendor table: a device type's profiler activities and default backend.
    device_types: dict[str, tuple[list[str], str]]
    device: str = ""
    host: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    steps: int = 3
    #: If not 0, captures last this long instead of a number of steps.
    seconds: float = 0.0
    budget: float = 0.01
    min_interval_s: float = 60.0
    #: None leaves it to the job's size.
    report_interval_s: float | None = None
    #: One scheduled capture in this many has Python stacks; none if 0.
    stacks_every: int = 10
    #: In a large job each rank is captured this often, and not in every round; 0 captures all.
    rotation_s: float = 2400.0
    spool: str = ""
    spool_bytes: int = DEFAULT_SPOOL_BYTES

    def __post_init__(self) -> None:
        check_names(self.workload, self.host, self.labels)
        if self.steps not in range(1, MAX_STEPS + 1):
            raise InputError(f"steps must be from 1 to {MAX_STEPS}, not {self.steps!r}")
        if not (isinstance(self.stacks_every, int) and self.stacks_every >= 0):
            raise InputError(f"stacks_every must be 0 or more, not {self.stacks_every!r}")
        if self.device and self.device_type not in self.device_types:
            raise InputError(f"unknown device {self.device!r}; use {', '.join(self.device_types)}")
        if not 0 <= self.seconds <= MAX_SECONDS:
            raise InputError(f"a timed capture may last {MAX_SECONDS:.0f} s, not {self.seconds} s")
        if not 0 < self.budget <= 1:
            raise InputError(f"the budget must be above 0 and at most 100%, not {self.budget:%}")
        waits_are_valid = self.min_interval_s >= 0 and self.rotation_s >= 0
        if not (waits_are_valid and self.pulse_s() > 0 and self.spool_bytes > 0):
            raise InputError("intervals and the spool's limit must be positive")

    @property
    def device_type(self) -> str:
        return self.device.partition(":")[0].strip().lower()

    def pulse_s(self, world_size: int = 0) -> float:
        given_s = self.report_interval_s
        return default_pulse_s(world_size) if given_s is None else given_s

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Settings:
        return cls(**json.loads(text))


def for_node_agent(folder: str) -> dict[str, Any]:
    """The settings with which a job writes to the node agent that serves `folder`."""
    spool = os.path.abspath(os.path.expanduser(folder))
    return {"shipper": [], "directory": "", "destination": os.urandom(16).hex(), "spool": spool}


def check_names(workload: str, host: str, labels: dict[str, str]) -> None:
    for text in (workload, host, *labels, *labels.values()):
        if not isinstance(text, str):
            raise InputError(f"names and labels must be text, not {text!r:.40}")
    if not workload.strip():
        raise InputError("the workload needs a name")
    if len(labels) > MAX_LABELS:
        raise InputError(f"at most {MAX_LABELS} labels are allowed, not {len(labels)}")
    for name in labels:
        if not _LABEL_NAME.fullmatch(name):
            raise InputError(f"{name[:70]!r} is no label name: use letters, digits and _")
    for text in (workload, host, *labels.values()):
        if len(text) > MAX_TEXT or not text.isprintable():
            raise InputError(
                f"{text[:40]!r}: names and labels take up to {MAX_TEXT} printable characters"
            )
