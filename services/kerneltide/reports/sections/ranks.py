"""The sections about collectives: who waited for whom, and how fast the transfers were."""

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import ranges
from kerneltide.measure.section import Column, Count, Duration, Name, Section
from kerneltide.ranks.stragglers import Round, Straggler

_STRAGGLER_SUMS = Straggler.__struct_fields__[2:]


def merged_stragglers(rounds: list[Round]) -> list[Straggler]:
    """Add up each rank's figures over all rounds, worst first."""
    merged: dict[tuple[str, int, int, str], Straggler] = {}
    for one in rounds:
        for found in one.stragglers:
            key = one.workload, one.world_size, found.rank, found.host
            total = merged.setdefault(key, Straggler(rank=found.rank, host=found.host))
            for name in _STRAGGLER_SUMS:
                setattr(total, name, getattr(total, name) + getattr(found, name))
    return sorted(merged.values(), key=lambda s: (-s.wait_caused_ns, s.rank))


def rank_sections(rounds: list[Round]) -> list[Section]:
    return [_waiting(rounds), _transfers(rounds)] if rounds else []


def _waiting(rounds: list[Round]) -> Section:
    rows = [
        (
            s.rank,
            f"{s.collectives_last} of {s.collectives}",
            s.wait_caused_ns,
            s.first_wait_ns,
            s.lost_ns,
            s.host,
        )
        for s in merged_stragglers(rounds)
        if s.collectives_last
    ]
    notes = ["Profilers start apart, so no rank is blamed for a first collective."] * bool(rows)
    notes += ["What the job lost is simulated, for the steps after the first."] * bool(rows)
    matched, unmatched = sum(r.matched for r in rounds), sum(r.unmatched for r in rounds)
    notes.append(f"Collectives: {matched:,} matched; {unmatched:,} on some rank unmatched.")
    if bubble_ns := sum(one.bubble_ns for one in rounds):
        notes.append(f"Pipeline stages waited {format_duration(bubble_ns)} for each other.")
    latest = rounds[-1]
    if len(latest.ranks) < latest.world_size:
        notes.append(f"Only ranks {ranges(latest.ranks)} of {latest.world_size:,} were given.")
    waits = Duration("wait caused"), Duration("of it in the first"), Duration("job lost")
    columns = [Column("rank"), Column("last to arrive"), *waits, Name("")]
    return Section("Across ranks", columns, rows, notes=notes)


def _transfers(rounds: list[Round]) -> Section:
    rows = [
        (
            t.count,
            t.transfer_ns,
            t.wait_ns,
            f"{t.gb_per_s(bus=True):.3g} GB/s" if t.sized_transfer_ns else None,
            f"{t.name} in group {t.group}" if t.group else t.name,
        )
        for t in rounds[-1].transfers
    ]
    times = Duration("transfer"), Duration("waiting")
    columns = [Count("count"), *times, Column("bus bandwidth"), Name("collective")]
    title = "Collectives" if len(rounds) == 1 else "Collectives of the last round"
    return Section(title, columns, rows)
