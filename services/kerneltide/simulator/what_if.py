"""Questions for the simulator: what if these kernels, operators or transfers took longer?"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.base.names import stands_for

Target = Literal["kernel", "op", "host", "comm"]

MAX_FACTOR = 1000
#: A signature such as "copy(float**)", or a name that a report has cut.
_NAME = re.compile(r"\w.*(\(.*\)|#[0-9a-f]{6}|….*)")

_OPTIONS: dict[Target, str] = {
    "kernel": "--scale",
    "op": "--scale-op",
    "host": "--scale-host",
    "comm": "--scale-comm",
}
_NOTHING_FOUND: dict[Target, str] = {
    "kernel": "no GPU event",
    "op": "no operator or annotation that launches GPU work, and no such module or function",
    "host": "no host time",
    "comm": "no communication kernel",
}


class Rule(msgspec.Struct, frozen=True):
    """Multiplies durations by `factor`. Where several rules find an event, all apply.

    kernel: GPU events whose name the pattern finds.
    op: GPU events launched, at any depth, within an operator or annotation that it finds, or
        a module or function of that very name. A pattern that finds none of those is tried on the
        names of modules and functions, which would otherwise widen what it was written to find.
    host: host time within an operator, annotation or call that it finds; all, without one.
    comm: communication kernels that it finds; all, without one.

    A name as any report shows it also finds what it stands for, whatever it means as a pattern.
    """

    target: Target
    pattern: re.Pattern[str] | None
    factor: float
    #: The option as the user gave it.
    label: str
    #: The pattern, taken as a name.
    name: str = ""

    def finds(self, name: str) -> bool:
        return bool(self.pattern and (self.pattern.search(name) or stands_for(self.name, name)))

    @classmethod
    def parse(cls, target: Target, text: str) -> Self:
        label = f"{_OPTIONS[target]} {text!r}"
        regex, _, number = text.rpartition("=")
        if not regex and target in ("kernel", "op"):
            raise InputError(f"{label}: expected REGEX=FACTOR, such as 'gemm=0.5'")
        try:
            factor = float(number)
        except ValueError:
            factor = math.nan
        if not 0 <= factor <= MAX_FACTOR:
            raise InputError(f"{label}: the factor must be a number from 0 to {MAX_FACTOR}")
        try:
            pattern = re.compile(regex) if regex else None
        except (re.error, OverflowError, RecursionError) as error:
            if not _NAME.fullmatch(regex):
                raise InputError(f"{label}: bad regular expression: {error}") from None
            pattern = re.compile(re.escape(regex))
        return cls(target, pattern, factor, label, regex)


class WhatIf(msgspec.Struct, frozen=True):
    rules: tuple[Rule, ...] = ()

    @classmethod
    def parse(
        cls,
        kernels: Sequence[str] = (),
        ops: Sequence[str] = (),
        host: Sequence[str] = (),
        comm: Sequence[str] = (),
    ) -> Self:
        """Read `REGEX=FACTOR` options; for `host` and `comm`, a bare factor scales all."""
        given = zip(_OPTIONS, (kernels, ops, host, comm), strict=True)
        return cls(tuple(Rule.parse(target, text) for target, texts in given for text in texts))

    def __bool__(self) -> bool:
        return bool(self.rules)

    def check_matched(self, matched: Iterable[str]) -> None:
        """Refuse rules that found nothing, given the `Simulation.matched` of a whole run."""
        found = set(matched)
        missed = [
            f"{rule.label} matches {_NOTHING_FOUND[rule.target]}"
            for rule in self.rules
            if rule.label not in found
        ]
        if missed:
            raise InputError("; ".join(missed))
