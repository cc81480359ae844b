"""Adds up ledgers over a range of time: by workload, model or label, and by kernel and advice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from kerneltide.fleet.core import Fleet
from kerneltide.fleet.usage.prices import price_of
from kerneltide.fleet.usage.stored import Amounts, Labels, Ledger, Period
from kerneltide.fleet.usage.upkeep import DAY_NS
from kerneltide.measure.advice.registry import RULES
from kerneltide.measure.section import share
from kerneltide.measure.totals import added

#: Stands for the workloads that the fleet stage has dropped to stay within its limits.
FORGOTTEN = "(earlier workloads)"
_HOUR_S = 3_600
_FOREVER = 2**63


class Hours(msgspec.Struct, frozen=True, kw_only=True):
    """GPU hours. The six after the first add up to it."""

    gpu_hours: float = 0.0
    computation_hours: float = 0.0
    exposed_comm_hours: float = 0.0
    exposed_memcpy_hours: float = 0.0
    idle_hours: float = 0.0
    hung_hours: float = 0.0
    #: Those of workloads that were never captured.
    unknown_hours: float = 0.0
    captured_hours: float = 0.0
    #: Those that have a FLOP/s utilisation, and the time that their work would take at the peak.
    rated_hours: float = 0.0
    at_peak_hours: float = 0.0
    #: Those of the kernels that compute, and the part that has a formula and a peak.
    kernel_hours: float = 0.0
    covered_hours: float = 0.0
    #: Those that have a price, and what they cost.
    priced_hours: float = 0.0
    cost: float = 0.0


class Group(NamedTuple):
    #: Empty for the hours that lack the label, or whose model is not known.
    name: str
    hours: Hours
    simulated: bool


class Worth(NamedTuple):
    """A kernel's hours in the whole fleet, or those that a rule's fix would save."""

    name: str
    gpu_hours: float
    cost: float | None
    #: The workloads, from the one with most of the hours.
    workloads: list[str]


class FleetUsage(NamedTuple):
    #: The first and last time that has any hours.
    from_ns: int
    to_ns: int
    total: Group
    workloads: list[Group]
    models: list[Group]
    #: What `groups` goes by: "workload", "model" or a label.
    by: str
    groups: list[Group]
    kernels: list[Worth]
    advice: list[Worth]
    #: Workloads whose hours come from captures and reports, as they sent no pulses.
    without_pulses: list[str]


class _Part(NamedTuple):
    workload: str
    model: str
    labels: Labels
    simulated: bool
    hours: Hours


class Range(NamedTuple):
    since_ns: int = -_FOREVER
    until_ns: int = _FOREVER

    @classmethod
    def of(cls, since_ns: int | None, until_ns: int | None) -> "Range":
        return cls(
            -_FOREVER if since_ns is None else since_ns, _FOREVER if until_ns is None else until_ns
        )

    def part_of(self, period: Period) -> float:
        """A period that an end of the range cuts counts in proportion."""
        inside_ns = min(period.last_ns, self.until_ns) - max(period.first_ns, self.since_ns)
        return max(inside_ns, 0) / max(period.last_ns - period.first_ns, 1)


def fleet_usage(
    fleets: Iterable[Fleet],
    within: Range,
    by: str,
    prices: Mapping[str, float],
    workload: str | None = None,
) -> FleetUsage:
    parts: list[_Part] = []
    kernels: dict[str, list[tuple[str, Hours, float]]] = defaultdict(list)
    advice: dict[str, list[tuple[str, Hours, float]]] = defaultdict(list)
    times_ns, without_pulses = [], []
    for name, ledger, simulated in _ledgers(fleets, workload):
        own = [_Part(name, *key, simulated, hours) for key, hours in _split(ledger, within, prices)]
        if not own:
            continue
        parts += own
        inside = [period for period in ledger.periods.values() if within.part_of(period)]
        times_ns += [min(p.first_ns for p in inside), max(p.last_ns for p in inside)]
        without_pulses += [name] * (not ledger.pulse_ns)
        hours = added(*(part.hours for part in own))
        of_kernels, of_rules = _shares_by_name(ledger, within)
        for kernel, part in of_kernels.items():
            kernels[kernel].append((name, hours, part))
        for rule in RULES:
            if of_rules.get(rule.name, 0) >= rule.least_share:
                advice[rule.name].append((name, hours, of_rules[rule.name]))
    keys: dict[str, Callable[[_Part], str]] = {
        "workload": lambda part: part.workload,
        "model": lambda part: part.model,
    }
    return FleetUsage(
        from_ns=max(min(times_ns, default=0), within.since_ns),
        to_ns=min(max(times_ns, default=0), within.until_ns),
        total=next(iter(_grouped(parts, lambda _: "")), Group("", Hours(), False)),
        workloads=_grouped(parts, keys["workload"]),
        models=_grouped(parts, keys["model"]),
        by=by,
        groups=_grouped(parts, keys.get(by, lambda part: dict(part.labels).get(by, ""))),
        kernels=_ranked(kernels),
        advice=_ranked(advice),
        without_pulses=sorted(set(without_pulses)),
    )


def _ledgers(fleets: Iterable[Fleet], only: str | None) -> Iterator[tuple[str, Ledger, bool]]:
    """Each is yielded under its fleet's lock, which is let go between two."""
    for fleet in fleets:
        with fleet.lock:
            names = [name for name in fleet.state.workloads if only in (None, name)]
        for name in names:
            with fleet.lock:
                if state := fleet.state.workloads.get(name):
                    yield name, state.usage, state.simulated
        if only is None:
            with fleet.lock:
                yield FORGOTTEN, fleet.state.forgotten_usage, fleet.state.forgotten_usage.simulated


def _split(
    ledger: Ledger, within: Range, prices: Mapping[str, float]
) -> Iterator[tuple[tuple[str, Labels], Hours]]:
    """GPUs without captures of their own in the range take the shares of their workload's."""
    sums: dict[tuple[str, Labels], Amounts] = defaultdict(Amounts)
    in_range, ever = Amounts(), Amounts()
    models = {model for _, model, _ in ledger.periods if model}
    only_model = min(models) if len(models) == 1 else ""
    for (_, model, labels), period in ledger.periods.items():
        ever.add(period.amounts)
        if part := within.part_of(period):
            sums[model or only_model, labels].add(period.amounts, part)
            in_range.add(period.amounts, part)
    for key, own in sums.items():
        if own.wall_s:
            sample = next((each for each in (own, in_range) if each.sampled_s), ever)
            yield key, _hours(own, sample, price_of(key[0], prices))


def _hours(own: Amounts, sample: Amounts, price: float | None) -> Hours:
    wall, hung = own.wall_s / _HOUR_S, min(own.hung_s, own.wall_s) / _HOUR_S
    scale = share(wall - hung, sample.sampled_s) or 0.0
    return Hours(
        gpu_hours=wall,
        computation_hours=sample.computation_s * scale,
        exposed_comm_hours=sample.exposed_comm_s * scale,
        exposed_memcpy_hours=sample.exposed_memcpy_s * scale,
        idle_hours=sample.idle_s * scale,
        hung_hours=hung,
        unknown_hours=0.0 if sample.sampled_s else wall - hung,
        captured_hours=min(own.captured_s / _HOUR_S, wall),
        rated_hours=wall if sample.covered_s else 0.0,
        at_peak_hours=sample.at_peak_s * scale,
        kernel_hours=sample.kernels_s * scale,
        covered_hours=sample.covered_s * scale,
        priced_hours=0.0 if price is None else wall,
        cost=wall * (price or 0.0),
    )


def _shares_by_name(ledger: Ledger, within: Range) -> tuple[dict[str, float], dict[str, float]]:
    """Of the workload's time on the days that the range touches: each kernel's, and each gain."""
    first, last = within.since_ns // DAY_NS, (within.until_ns - 1) // DAY_NS
    days = [day for key, day in ledger.days.items() if first <= key <= last]
    days = days or list(ledger.days.values())
    all_s = sum(day.sampled_s for day in days)
    nothing: dict[str, float] = {}
    kernels = added(nothing, *(day.kernels_s for day in days))
    saved = added(nothing, *(day.saved_s for day in days))
    return {k: s / all_s for k, s in kernels.items()}, {k: s / all_s for k, s in saved.items()}


def _grouped(parts: list[_Part], key: Callable[[_Part], str]) -> list[Group]:
    alike: dict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        alike[key(part)].append(part)
    groups = [
        Group(name, added(*(part.hours for part in own)), any(part.simulated for part in own))
        for name, own in alike.items()
    ]
    return sorted(groups, key=lambda group: (-group.hours.gpu_hours, group.name))


def _ranked(found: Mapping[str, list[tuple[str, Hours, float]]]) -> list[Worth]:
    """`found` has, by name, each workload with its hours and the name's share of those not hung."""
    ranked = []
    for name, places in found.items():
        own = [(part * (h.gpu_hours - h.hung_hours), workload, h) for workload, h, part in places]
        own.sort(key=lambda item: (-item[0], item[1]))
        costs = [hours * h.cost / h.gpu_hours for hours, _, h in own if h.priced_hours]
        workloads = list(dict.fromkeys(workload for _, workload, _ in own))
        ranked.append(
            Worth(name, sum(item[0] for item in own), sum(costs) if costs else None, workloads)
        )
    return sorted(ranked, key=lambda worth: (-worth.gpu_hours, worth.name))
