"""What a finding about steps says."""

import re
from collections.abc import Sequence

from kerneltide.base.wording import counted, ranges
from kerneltide.events.causes import Cause
from kerneltide.fleet.steps.stalls import Run
from kerneltide.slowdown.explanation import Explanation

#: Labels that the agent sets by itself, and that change with every restart.
_AUTOMATIC = ("slurm_", "k8s_")
_FUNCTION = re.compile(r"(\S+) (\(\S+:\d+\))$")
#: A second cause is mentioned from this share.
_SECOND_SHARE = 0.25


def slower_steps(ratio: float, changed: str, bucket: str) -> str:
    steps = f"steps with {bucket}" if bucket else "steps"
    return f"{steps} take {ratio:.2f}× as long{_since(changed)}."  # noqa: RUF001


def long_steps(run: Run, step_ns: float, changed: str) -> str:
    every = max(round(run.clock_ns / step_ns / run.steps), 2)
    unit, size_ns = ("s", 1e9) if run.each_ns >= 0.995e9 else ("ms", 1e6)
    each = f"{float(f'{run.each_ns / size_ns:.2g}'):g} {unit}"
    cost = f"which costs {run.share:.0%} of the time"
    return f"one step in {every:,} takes {each} longer{_since(changed)}, {cost}."


def _since(changed: str) -> str:
    pairs = re.findall(r"(?:^|; )([^\s;]+): .*? -> (.*?)(?=; |$)", changed)
    named = [f"{key} {new}" for key, new in pairs if not key.startswith(_AUTOMATIC)]
    return f" since {' and '.join(named[:2])}" if named else ""


def main_causes(causes: Sequence[Cause]) -> str:
    """Such as "94% of that is host time in ..."; empty if none is known."""
    total_ns = sum(cause.added_ns for cause in causes)
    if not (known := [cause for cause in causes if cause.kind != "unexplained"]):
        return ""
    first, *others = known
    text = f"{first.added_ns / total_ns:.0%} of that is {_worded(first)}"
    for second in others[:1]:
        if second.added_ns >= _SECOND_SHARE * total_ns:
            text += f", and {second.added_ns / total_ns:.0%} {_worded(second)}"
    return text


def reasons(explanation: Explanation, ranks: int) -> str:
    """A sentence on the main causes, and where they are."""
    if not (text := main_causes(explanation.causes)):
        return "The cause is not known."
    if late := explanation.late_ranks:
        which = f"rank{'s' * (len(late) > 1)} {ranges(late)}"
        which = which if len(which) <= 40 else counted(len(late), "rank")
        return f"{text}, on {which} of {ranks:,}; the others wait."
    return text + f", on all {ranks:,} ranks" * (ranks > 1) + "."


def _worded(cause: Cause) -> str:
    return _FUNCTION.sub(r"`\1` \2", cause.words) if cause.stack else cause.words
