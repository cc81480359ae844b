"""What the detectors report."""

import hashlib
import shlex
from collections.abc import Sequence
from typing import Literal

import msgspec

from kerneltide.base.wording import counted, utc_text
from kerneltide.events.causes import Cause, StackChange
from kerneltide.fleet.names import label, rank_ranges, short_name, short_operator

Severity = Literal["page", "notice"]

#: The name of a finding about the whole of a process that has no GPU.
EVERY_OPERATOR = "every operator"
#: The name of the finding that many slow GPUs share.
EVERY_KERNEL = "every kernel on many GPUs"
#: The kinds that are no slowdown. Their detectors say when they are critical.
FAILURES = ("hang", "crash", "memory")
#: The kinds that measure the whole loss of step time, whatever its reason.
SYMPTOMS = ("step", "stall")
#: Time for a triggered capture to come, and for a detector to see a few healthy pulses.
_MARGIN_NS = 120 * 10**9


class Place(msgspec.Struct, frozen=True, order=True):
    """A GPU, or a whole process where `device` is -1. A restart on the same GPU keeps it."""

    rank: int
    host: str
    device: int = -1
    uuid: str = ""

    @property
    def title(self) -> str:
        tag = f" ({self.uuid})" if self.uuid else f" (rank {self.rank})" * (self.rank >= 0)
        return f"GPU {self.device}" + f" on {self.host}" * bool(self.host) + tag

    @property
    def names(self) -> tuple[str, str]:
        """What a user may call it."""
        return self.uuid, self.title


class Wait(msgspec.Struct, frozen=True):
    """Ranks of a hung job that are in the same place."""

    ranks: tuple[int, ...]
    #: Such as "all-reduce 2101".
    where: str
    #: The others wait for these.
    late: bool = False
    stack: tuple[str, ...] = ()


class Finding(msgspec.Struct, kw_only=True):
    """One cause, however many GPUs show it."""

    workload: str
    #: That of its detector.
    kind: str
    #: The kernel or operator in full, or words for the GPU or rank.
    name: str
    #: The operator that launches most of the kernel's time.
    op: str = ""
    #: Event time of the first slow capture, and of the end of the one at which the alert fired.
    onset_ns: int
    fired_ns: int
    #: The position, among its source's windows, of the one at which the alert fired.
    first_window: int
    #: Labels that changed at the onset, such as "release: v1 -> v2".
    changed: str = ""
    #: Where it showed when it fired. Like all the fields above, this never changes.
    first_places: tuple[Place, ...]
    #: Where it shows now, or once it has ended everywhere that it did; and every rank that has.
    places: tuple[Place, ...] = ()
    ranks: tuple[int, ...] = ()
    ratio: float = 1.0
    #: Added time as a share (see `share_of`) in its median place, and that time per step.
    lost_share: float = 0.0
    lost_per_step_ns: int = 0
    severity: Severity = "notice"
    #: What `lost_share` was when it became critical.
    paged_share: float = 0.0
    #: (event time, ratio) by capture, from before the onset.
    history: list[tuple[int, float]] = []
    #: Log time; 0 while it fires.
    resolved_ms: int = 0
    #: It ended because nothing more was heard of it, and may not have recovered.
    silent: bool = False
    #: How many GPUs it could show on: the workload's live ones of that model. 0 if unknown.
    peer_count: int = 0
    #: Where the time goes, the worst first.
    causes: tuple[Cause, ...] = ()
    #: What its detector has to say, as whole sentences. Empty where `headline` says it all.
    text: str = ""
    #: Time per step in each stack, before the onset and since.
    stacks: tuple[StackChange, ...] = ()
    waits: tuple[Wait, ...] = ()
    #: The modules that launch the slow kernel or operator, as "Block > Linear". It is set once, as
    #: soon as a capture with stacks has shown them, which may be after the finding began.
    module: str = ""
    #: The id of its incident, and the share of a step that all of the incident's findings cost.
    incident: str = ""
    incident_share: float = 0.0

    @property
    def id(self) -> str:
        """The same in every process and backtest, since it is made of fields that never change."""
        fixed = (self.workload, self.kind, self.name, self.onset_ns, self.fired_ns)
        text = "\0".join(map(str, (*fixed, self.first_places[0].title)))
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        return urgency(self.severity, self.kind, self.incident_share)

    @property
    def short_name(self) -> str:
        return short_name(self.kind, self.name)

    @property
    def share_of(self) -> str:
        """What `lost_share` is a share of."""
        if self.kind in SYMPTOMS:
            return "step time"
        in_gpu_steps = self.lost_per_step_ns and self.first_places[0].device >= 0
        return "a step's GPU span" if in_gpu_steps else "the time"

    def headline(self, digits: int) -> str:
        """Say what is wrong, with so many decimals in the slowdown."""
        if self.text:
            return self.text.partition(". ")[0].removesuffix(".")
        name, slower = self.short_name, f"{self.ratio - 1:.{digits}%} slower"
        if self.kind == "straggler":
            verb = "keep" if len(self.ranks) > 1 else "keeps"
            return f"{name} {verb} the others waiting for {self.lost_share:.1%} of the time"
        if self.name == EVERY_KERNEL:
            count = len(self.places)
            among = f"{count:,} of " * (self.peer_count >= count)
            gpus = counted(max(count, self.peer_count), "GPU")
            return f"all kernels are {slower} on {among}{gpus}"
        if self.kind == "gpu":
            return f"all kernels are {slower} on {name}"
        if self.name == EVERY_OPERATOR:
            return f"all operators are {slower}"
        noun = {"kernel": "kernel ", "op": "operator "}.get(self.kind, "")
        return f"{noun}{name} is {slower}" + f" in {label(self.module)}" * bool(self.module)

    def replay_command(self, connection: Sequence[str] = ()) -> str:
        """The command that shows the evidence again."""
        workload, until_ns = f"--workload={self.workload}", self.fired_ns + _MARGIN_NS
        if self.kind in FAILURES:
            # Only pulses show these, and they are no part of `replay`'s report.
            span = f"{utc_text(self.onset_ns - _MARGIN_NS)}..{utc_text(until_ns)}"
            return shlex.join(["kerneltide", "drift", span, workload, *connection])
        if self.kind in SYMPTOMS:
            first_ns = min([self.onset_ns - _MARGIN_NS, *(at_ns for at_ns, _ in self.history[:1])])
            first, onset, until = map(utc_text, (first_ns, self.onset_ns, until_ns))
            sides = [f"--baseline={first}..{onset}", f"--test={onset}..{until}"]
            return shlex.join(["kerneltide", "compare", workload, *sides, *connection])
        # The slow stretch, on one of the sources that showed it.
        place = self.first_places[0]
        words = ["kerneltide", "replay", workload]
        words += [f"--since={utc_text(self.onset_ns)}"]
        words += [f"--until={utc_text(self.fired_ns + 10**9)}"]
        # A straggler shows only beside the ranks that wait for it.
        if self.kind != "straggler":
            words += [f"--host={place.host}"] if place.host else []
            words += [f"--rank={place.rank}"] if place.rank >= 0 else []
        return shlex.join([*words, *connection])

    def labels(self) -> dict[str, str]:
        """What an alert says, in values that stay the same for as long as it fires."""
        places = self.first_places
        hosts = sorted({place.host for place in places})
        command = self.replay_command()
        return {
            "kind": self.kind,
            "name": self.short_name,
            "op": short_operator(self.op),
            "host": label(hosts[0]) if len(hosts) == 1 else f"{len(hosts)} hosts",
            "uuid": label(places[0].uuid) if len(places) == 1 else "",
            "ranks": label(rank_ranges(place.rank for place in places)),
            "since": utc_text(self.onset_ns),
            "changed": label(self.changed),
            "replay": command if len(command) <= 1_024 and command.isprintable() else "",
            "id": self.id,
        }


def urgency(severity: str, kind: str, incident_share: float) -> tuple[bool, bool, float]:
    """Sorts critical before notice, then failures before slowdowns, then by cost."""
    return severity != "page", kind not in FAILURES, -incident_share
