"""How much of a slowdown is the GPU's, from the difference of two critical paths.

When one kernel or one new synchronisation changes what a step waits for, other work comes onto
the path without being any slower. So kernels and copies are blamed only as far as their own time
has grown.
"""

from collections.abc import Mapping
from typing import NamedTuple

from kerneltide.base.wording import counted
from kerneltide.events.causes import Cause
from kerneltide.slowdown.captured import OTHERS, Captured

#: Less than this share of a slowdown is within the noise of a few captured steps.
LEAST_SHARE = 0.1
#: And so is growth by less than this share of the time that kernels take.
_LEAST_GROWTH = 0.02
_MAX_NAMED = 5
_NOUNS = {"kernel": "kernel", "communication": "collective", "copy": "transfer", "host": "operator"}
#: The name of host time that no operator or annotation encloses.
BETWEEN_OPERATORS = "Python code outside operators"


class Paths(NamedTuple):
    """Two sums of captures, each with steps."""

    before: Captured
    after: Captured

    def gains(self, before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, float]:
        """By name, what a step has gained."""
        return {
            name: after.get(name, 0) / self.after.steps - before.get(name, 0) / self.before.steps
            for name in sorted({*before, *after})
        }

    def path_gain_ns(self, kind: str) -> float:
        return self.gains(self.before.path, self.after.path).get(kind, 0.0)

    def own_gains(self, kind: str) -> dict[str, float]:
        return self.gains(self.before.gpu.get(kind, {}), self.after.gpu.get(kind, {}))

    def own_ns(self, kind: str) -> float:
        """What such work took in a step, before."""
        return sum(self.before.gpu.get(kind, {}).values()) / self.before.steps

    def new_sync(self) -> str | None:
        """The operator in which the host has begun to wait for the GPU in most steps, if any."""
        gains = self.gains(self.before.syncs, self.after.syncs)
        usual = sum(self.before.syncs.values()) / self.before.steps
        is_new = sum(gains.values()) >= max(0.5, usual / 4)
        return max(gains, key=gains.__getitem__) if is_new else None


def gpu_causes(paths: Paths, added_ns: float) -> list[Cause]:
    causes: list[Cause] = []
    others_ns = sum(max(paths.path_gain_ns(kind), 0) for kind in ("host", "communication", "copy"))
    for kind in ("kernel", "copy", "communication"):
        gains, part_ns = paths.own_gains(kind), paths.path_gain_ns(kind)
        if kind == "kernel":
            # The profiler slows the host, and so can hide kernels that other steps wait for.
            part_ns = max(part_ns, added_ns - others_ns)
        # Communication also costs more when computation no longer hides it.
        if kind != "communication" or paths.new_sync() is not None:
            part_ns = min(part_ns, sum(gains.values()))
        part_ns = min(part_ns, added_ns - sum(cause.added_ns for cause in causes))
        if part_ns >= max(LEAST_SHARE * added_ns, _LEAST_GROWTH * paths.own_ns(kind), 1):
            causes += shared_out(kind, gains, part_ns)
    return causes


def operator_causes(paths: Paths, part_ns: float) -> list[Cause]:
    """Share out the host's part where there are no stacks."""
    gains = paths.gains(paths.before.host, paths.after.host)
    outside_ns = gains.pop("", 0.0)
    # Time outside the GPU's span is on no path, but the annotation around it has grown too.
    spans = paths.gains(paths.before.annotations, paths.after.annotations)
    unseen = {name: gain - gains.get(name, 0) for name, gain in spans.items() if name != OTHERS}
    name = max(unseen, key=unseen.__getitem__, default="")
    if name and unseen[name] >= outside_ns / 2 >= sum(gains.values()) / 10 and outside_ns > 0:
        gains[name] = gains.get(name, 0) + outside_ns
    else:
        gains[BETWEEN_OPERATORS] = outside_ns
    return shared_out("host", {_worded(name): gain for name, gain in gains.items()}, part_ns)


def _worded(name: str) -> str:
    return "waiting for DataLoader workers" if "_MultiProcessingDataLoaderIter" in name else name


def shared_out(kind: str, gains: Mapping[str, float], part_ns: float) -> list[Cause]:
    """Divide `part_ns` among the names that gained, and add up the smaller ones."""
    ranked = sorted((n for n in gains if gains[n] > 0), key=lambda name: (-gains[name], name))
    if not ranked:
        return [Cause(kind, BETWEEN_OPERATORS if kind == "host" else kind, round(part_ns))]
    # Of the small gains, as much is noise as the losses of other names make up.
    scale = part_ns / max(sum(gains.values()), 1e-9) if sum(gains.values()) > 0 else 1
    named = [n for n in ranked[:_MAX_NAMED] if n != OTHERS and gains[n] * scale >= 0.03 * part_ns]
    scale = min(scale, part_ns / max(sum(gains[name] for name in named), 1e-9))
    causes = [Cause(kind, name, int(gains[name] * scale)) for name in named]
    rest_ns, count = int(part_ns) - sum(c.added_ns for c in causes), len(ranked) - len(named)
    if count and rest_ns >= 0.01 * part_ns:
        words = counted(count, "other " * bool(named) + _NOUNS[kind])
        causes.append(Cause(kind, "over " * (OTHERS in ranked) + words, rest_ns))
    return causes
