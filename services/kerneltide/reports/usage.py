"""Where the GPU hours went, as a document for the terminal and the page, and as JSON."""

from collections.abc import Sequence
from typing import Any

from kerneltide.base.plain import shortened
from kerneltide.base.wording import utc_text
from kerneltide.fleet.usage.hours import FleetUsage, Group, Hours, Worth
from kerneltide.measure.advice.registry import RULES
from kerneltide.measure.advice.rules.communication import COMMUNICATION
from kerneltide.measure.section import Cell, Column, Count, Name, Section, Share, share
from kerneltide.reports.document import Document

#: The parts of the GPU hours, with their columns' heads.
PARTS = {
    "computation": "compute",
    "exposed_comm": "comm",
    "exposed_memcpy": "copy",
    "idle": "idle",
    "hung": "hung",
    "unknown": "unknown",
}
FROM_LEDGERS = (
    "These are the simulator's running totals. An hour that the range cuts counts in proportion, as"
    " does a day after two days. Kernels and fixes have their shares of whole days."
)
_TITLES = {rule.name: rule.title for rule in RULES}
_NAMES_SHOWN, _WORKLOAD_WIDTH = 3, 32
#: The tail of the list is of no use, and is not complete either.
_MAX_KERNELS = 200


class Amount(Column):
    """Hours or money, which have their decimals even where they are whole."""


class FineShare(Share):
    """Captures cover far less than 1% of the time."""

    def spelled(self, cell: Any) -> str:
        return "" if cell is None else f"{cell:.3%}"


def usage_json(usage: FleetUsage, notes: Sequence[str] = ()) -> dict[str, Any]:
    def worth(one: Worth) -> dict[str, Any]:
        return one._asdict() | {"share": share(one.gpu_hours, usage.total.hours.gpu_hours)}

    known = bool(usage.workloads)
    return {
        "from": utc_text(usage.from_ns) if known else None,
        "to": utc_text(usage.to_ns) if known else None,
        "total": _entry(usage.total),
        "by": usage.by,
        "groups": list(map(_entry, usage.groups)),
        "workloads": list(map(_entry, usage.workloads)),
        "models": list(map(_entry, usage.models)),
        "kernels": list(map(worth, usage.kernels[:_MAX_KERNELS])),
        "advice": [worth(one) | {"title": _TITLES[one.name]} for one in usage.advice],
        "notes": [*_notes(usage), *notes],
    }


def _entry(group: Group) -> dict[str, Any]:
    hours = group.hours
    return {
        "name": group.name or None,
        "gpu_hours": hours.gpu_hours,
        **{f"{part}_hours": getattr(hours, f"{part}_hours") for part in PARTS},
        "captured_share": share(hours.captured_hours, hours.gpu_hours),
        "utilization": share(hours.at_peak_hours, hours.rated_hours),
        "covered": share(hours.covered_hours, hours.kernel_hours),
        "cost": hours.cost if hours.priced_hours else None,
        "simulated": group.simulated,
    }


def usage_document(usage: FleetUsage, notes: Sequence[str] = ()) -> Document:
    total = usage.total.hours
    if not usage.workloads:
        text = "No GPU hours in this range."
        return Document(kind="report", title=text, findings=[], sections=[], notes=notes)
    tables = {usage.by: usage.groups, "workload": usage.workloads, "model": usage.models}
    gains = [one._replace(name=_TITLES[one.name]) for one in usage.advice]
    return Document(
        kind="report",
        title=f"GPU hours from {utc_text(usage.from_ns)} to {utc_text(usage.to_ns)}"
        + ", with simulated data" * usage.total.simulated,
        findings=[_headline(total)],
        sections=[
            *(_groups_section(by, groups, total) for by, groups in tables.items()),
            _worth_section("Fixes worth most", "fix", gains, total),
            _worth_section(
                "Kernels with the most hours", "kernel", usage.kernels[:_MAX_KERNELS], total
            ),
        ],
        notes=[*_notes(usage), *notes],
    )


def _headline(total: Hours) -> str:
    words = {"exposed_comm": "exposed communication", "exposed_memcpy": "exposed copies"}
    shares = ((part, getattr(total, f"{part}_hours") / total.gpu_hours) for part in PARTS)
    parts = ", ".join(
        f"{part:.0%} {words.get(name, name)}" for name, part in shares if part >= 0.005
    )
    cost = f", which cost {total.cost:,.2f}" * bool(total.priced_hours)
    return f"{total.gpu_hours:,.{_decimals(total)}f} GPU hours{cost}: {parts}."


def _decimals(total: Hours) -> int:
    """Enough for four digits, also of a single trace."""
    return next((n for n in range(1, 8) if total.gpu_hours >= 10 ** (3 - n)), 8)


def _amounts(total: Hours) -> list[Column]:
    cost = [Amount("cost", decimals=2)] * bool(total.priced_hours)
    return [Amount("GPU hours", decimals=_decimals(total)), *cost]


def _groups_section(by: str, groups: list[Group], total: Hours) -> Section:
    parts = [part for part in PARTS if part != "unknown" or total.unknown_hours]
    rows: list[list[Cell]] = []
    for group in groups:
        entry, hours = _entry(group), group.hours.gpu_hours
        is_split = group.hours.unknown_hours + group.hours.hung_hours < hours * (1 - 1e-9)
        shown = parts if is_split else ("hung", "unknown")
        name = group.name or ("(unknown)" if by == "model" else "(none)")
        rows.append(
            [
                name + " [simulated]" * group.simulated,
                hours,
                *[entry["cost"]] * bool(total.priced_hours),
                *(entry[f"{part}_hours"] / hours if part in shown else None for part in parts),
                *(entry[key] for key in ("utilization", "covered", "captured_share")),
            ]
        )
    shares = [*(Share(PARTS[part]) for part in parts), Share("FLOP/s"), Share("covered")]
    return Section(f"By {by}", [Name(by), *_amounts(total), *shares, FineShare("captured")], rows)


def _worth_section(title: str, what: str, found: Sequence[Worth], total: Hours) -> Section:
    rows = [
        [
            one.name,
            one.gpu_hours,
            *[one.cost] * bool(total.priced_hours),
            one.gpu_hours / total.gpu_hours,
            len(one.workloads),
            shortened(one.workloads[0], _WORKLOAD_WIDTH),
        ]
        for one in found
    ]
    places = [Count("workloads"), Column("most in")]
    return Section(title, [Name(what), *_amounts(total), Share("share"), *places], rows)


def _notes(usage: FleetUsage) -> list[str]:
    total = usage.total.hours
    if not total.gpu_hours:
        return []
    captured = total.captured_hours / total.gpu_hours
    notes = [
        f"Hours come from wall time. Their split comes from captures, which cover {captured:.3%} of"
        " them. FLOP/s is the utilisation of the peak. It is too low where only a part of the"
        " computation is covered by a formula."
    ]
    if usage.advice:
        gains = (
            "The gains of fixes overlap, so they do not add up. Here each rank is simulated by "
            "itself, so they can differ from those of `analyze`, which joins a job's ranks."
        )
        if any(one.name == COMMUNICATION.name for one in usage.advice):
            gains += " Waiting for the other ranks thus counts as communication."
        notes.append(gains)
    if total.unknown_hours:
        never = [group.name for group in usage.workloads if group.hours.unknown_hours]
        notes.append(f"Without a capture, the split is unknown: {_listed(never)}.")
    if usage.without_pulses:
        notes.append(
            f"Without pulses, hours run from a process's first capture or report to its last:"
            f" {_listed(usage.without_pulses)}."
        )
    unpriced = [group.name or "(unknown)" for group in usage.models if not group.hours.priced_hours]
    if total.priced_hours and unpriced:
        notes.append(f"Costs leave out the models without a price: {_listed(unpriced)}.")
    return notes


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
