"""Tells a server's prefill steps from its decode steps, and counts their tokens."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from kerneltide.columns.groups import Groups
from kerneltide.columns.table import Int, Table, Text
from kerneltide.events.window import Window
from kerneltide.measure import steps
from kerneltide.measure.scope import Measure, Scope
from kerneltide.measure.section import Column, Count, Duration, Name, Section, Share, share
from kerneltide.measure.totals import totals

PHASES = PREFILL, DECODE, MIXED = "prefill", "decode", "mixed"
#: SGLang's modes. It verifies and drafts speculative tokens as a part of decoding.
_MODES = {
    **dict.fromkeys(("EXTEND", "PREFILL", "SPLIT_PREFILL"), PREFILL),
    **dict.fromkeys(("DECODE", "TARGET_VERIFY", "DRAFT_EXTEND", "DRAFT_EXTEND_V2"), DECODE),
    "MIXED": MIXED,
}
_MAX_DIGITS = 9


class Load(NamedTuple):
    #: Empty for a step that is not a server's.
    phase: str = ""
    #: Prompt tokens, and one for each request that decodes. None if the step's name lacks them.
    tokens: int | None = None


class PhaseTotals(Table):
    """Whole steps. A step that a process runs on several GPUs counts once, by the slowest."""

    phase: Text
    time_ns: Int
    steps: Int
    tokens: Int
    #: The time of the steps whose tokens are known.
    counted_ns: Int


class _Sums(msgspec.Struct):
    phase: str
    time_ns: int
    steps: int
    tokens: int
    counted_ns: int


class Phase(msgspec.Struct, frozen=True):
    phase: str
    time_ns: int
    steps: int
    tokens: int
    #: While such a step runs, on one replica: each rank adds to both tokens and time.
    tokens_per_s: float | None


@lru_cache(4096)
def load_of(bucket: str) -> Load:
    """Read a step's load as `linker.names` spells it, such as "context=2,tokens=900,batch=30"."""
    fields = {key: value for key, _, value in (part.partition("=") for part in bucket.split(","))}
    context, tokens, batch = (_count(fields.get(key, "")) for key in ("context", "tokens", "batch"))
    if "mode" in fields:
        phase = _MODES.get(fields["mode"].upper(), "")
        return (
            Load(phase, batch if phase == DECODE and tokens is None else tokens)
            if phase
            else Load()
        )
    if context is None or batch is None or not context + batch:
        return Load()
    if not context:
        return Load(DECODE, batch)
    return Load(MIXED if batch else PREFILL, None if tokens is None else tokens + batch)


def _count(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else None


def compute(window: Window) -> PhaseTotals:
    if not window.host.bucket.any():
        return PhaseTotals.of()
    found = steps.compute(window)[0]
    loads = [load_of(bucket) if code else Load() for code, bucket in enumerate(found.strings)]
    is_served = np.array([bool(load.phase) for load in loads])[found.bucket]
    if not len(found := found.take(is_served & steps.whole_rows(found, window.capture))):
        return PhaseTotals.of()
    same = Groups(found.host_start_ns)
    bucket, time_ns = found.bucket[same.first], same.max(steps.step_time_ns(found))
    tokens = np.array([-1 if load.tokens is None else load.tokens for load in loads])[bucket]
    phase = np.array([("", *PHASES).index(load.phase) for load in loads])[bucket]
    alike = Groups(phase)
    return PhaseTotals.of(
        ("", *PHASES),
        phase=phase[alike.first],
        time_ns=alike.sum(time_ns),
        steps=alike.counts,
        tokens=alike.sum(tokens.clip(0)),
        counted_ns=alike.sum(time_ns * (tokens >= 0)),
    ).compact()


def merge(tables: Sequence[PhaseTotals]) -> list[Phase]:
    return [
        Phase(s.phase, s.time_ns, s.steps, s.tokens, share(s.tokens * 1e9, s.counted_ns))
        for s in totals(tables, _Sums, by=["phase"])
    ]


def section(scope: Scope) -> Section:
    phases = scope[INFERENCE]
    all_ns = sum(phase.time_ns for phase in phases)
    figures = [Column("tokens/s", decimals=0), Duration("mean step"), Share("of step time")]
    return Section(
        "Inference steps (tokens a second while such a step runs, on one replica)",
        [*figures, Count("steps"), Name("phase")],
        [
            (p.tokens_per_s, p.time_ns / p.steps, share(p.time_ns, all_ns), p.steps, p.phase)
            for p in phases
        ],
    )


INFERENCE = Measure("inference", PhaseTotals, compute, merge, section)
