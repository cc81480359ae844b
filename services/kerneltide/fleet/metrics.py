"""The fleet stage's share of /metrics.

It writes the text format itself, since prometheus-client needs about three times the CPU time for
a large fleet (`python -m benchmarks.fleet_scale`). This is the only such writer in the project.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from kerneltide.fleet import samples
from kerneltide.fleet.catalog import METRICS
from kerneltide.fleet.core import OUTCOMES, Fleet
from kerneltide.fleet.detectors.crashes import CRASH
from kerneltide.fleet.samples import Sample

#: Room that is kept under `max_series` for the stage's series about itself.
_OWN_SERIES = 16


def exposition(fleets: Sequence[Fleet], now_ms: int | None = None) -> bytes:
    """The series in Prometheus's text format. The time only hides those that have expired."""
    lines, family = [], ""
    for key, rows in scrape(fleets, int(time.time() * 1000) if now_ms is None else now_ms).items():
        name, kind, labels, text = METRICS[key]
        line = f"{_template(name, labels)} %r\n"
        if family != (family := METRICS[key].family):
            lines += [f"# HELP {family} {text}\n# TYPE {family} {kind}\n"]
        lines += [
            line % (*map(_escaped, values), float(value))
            if len(values) == len(labels)
            else f"{series_name(name, METRICS[key].labelled(values))} {float(value)!r}\n"
            for _, values, value in rows
        ]
    return "".join(lines).encode()


def series_name(name: str, labels: dict[str, str]) -> str:
    return _template(name, labels) % tuple(map(_escaped, labels.values()))


def _template(name: str, labels: Iterable[str]) -> str:
    pairs = ",".join(f'{label}="%s"' for label in labels)
    return f"{name}{{{pairs}}}" if pairs else name


def scrape(fleets: Sequence[Fleet], now_ms: int) -> dict[str, list[Sample]]:
    """The samples of each metric that has any, in the order of the catalog."""
    grouped = defaultdict(list)
    for sample in _samples(fleets, now_ms) if fleets else ():
        grouped[sample[0]].append(sample)
    return {key: grouped[key] for key in METRICS if key in grouped}


def _samples(fleets: Sequence[Fleet], now_ms: int) -> list[Sample]:
    owners = _owners(fleets)
    blocks = {name: _blocks(fleet, name, now_ms) for name, fleet in owners.items()}
    # Under the limit, all workloads get their alerts before any gets its GPUs, and details
    # go to the largest first.
    names = sorted(blocks, key=lambda name: -len(blocks[name][2]))
    room, omitted = fleets[0].config.metrics.max_series - _OWN_SERIES, 0
    kept: list[Sample] = []
    for block in (blocks[name][tier] for tier in range(3) for name in names):
        if len(kept) + len(block) <= room:
            kept += block
        else:
            omitted += len(block)
    counted = [name for name in names if blocks[name][1]]
    for at, name in enumerate(counted):
        block = _details(owners[name], name, now_ms)
        if len(kept) + len(block) > room:
            # Details are too slow to work out only to be counted.
            omitted += len(block) * (len(counted) - at)
            break
        kept += block
    return [*kept, *_own_samples(fleets), ("fleet_omitted_series", (), omitted)]


def _owners(fleets: Sequence[Fleet]) -> dict[str, Fleet]:
    """After partitions are added, two can hold one workload. The one that heard last speaks."""
    heard = []
    for fleet in fleets:
        with fleet.lock:
            heard += [(w.last_ms, name, fleet) for name, w in fleet.state.workloads.items()]
    heard.sort(key=lambda row: (row[1], row[0]))
    return {name: fleet for _, name, fleet in heard}


def _blocks(fleet: Fleet, name: str, clock_ms: int) -> list[list[Sample]]:
    """One workload's samples, the most needed first. Others' summaries wait only for this."""
    blocks: list[list[Sample]] = [[], [], []]
    config = fleet.config.metrics
    with fleet.lock:
        now_ms = fleet.reading_ms(clock_ms)
        workload, counters = fleet.state.workloads.get(name), fleet.counters.get(name)
        if workload is None:
            return blocks
        live = now_ms <= workload.until_ms
        silent = workload.ongoing and now_ms <= workload.last_ms + config.silent_hours * 3_600_000
        if live or silent or workload.detection.incidents.is_firing(CRASH, now_ms):
            blocks[0] += samples.status_samples(name, workload, now_ms)
        if live and counters:
            blocks[1] += samples.total_samples(name, counters)
            blocks[1] += samples.pulse_samples(name, workload, counters)
            blocks[1] += samples.usage_samples(name, counters, fleet.config.prices)
            blocks[2] += samples.source_samples(name, workload, counters, now_ms, fleet.linger_ms)
    return blocks


def _details(fleet: Fleet, name: str, clock_ms: int) -> list[Sample]:
    with fleet.lock:
        now_ms = fleet.reading_ms(clock_ms)
        workload, counters = fleet.state.workloads.get(name), fleet.counters.get(name)
        if workload is None or counters is None:
            return []
        return list(samples.detail_samples(name, workload, counters, fleet.config.metrics, now_ms))


def _own_samples(fleets: Sequence[Fleet]) -> Iterator[Sample]:
    outcomes: Counter[str] = Counter()
    pulses: Counter[str] = Counter()
    held: Counter[str] = Counter()
    for fleet in fleets:
        with fleet.lock:
            outcomes.update(fleet.outcomes)
            pulses.update(fleet.pulse_outcomes)
            held["workloads"] += len(fleet.state.workloads)
            held["sources"] += fleet.sources
            held["captures"] += len(fleet.state.repeats.seen)
            for workload in fleet.state.workloads.values():
                groups = workload.detection.groups.values()
                held["baselines"] += sum(len(group.gpus) for group in groups)
                held["signatures"] += sum(len(group.signatures.numbers) for group in groups)
                held["resting"] += bool(workload.packed)
                held["processes"] += len(workload.detection.processes.by_run)
                held["rounds"] += len(workload.detection.rounds.open)
                held["findings"] += len(workload.detection.incidents.open)
    for outcome in OUTCOMES:
        yield "fleet_summaries_total", (outcome,), outcomes[outcome]
    for outcome in ("counted", "repeat", "over_limit"):
        yield "fleet_pulses_total", (outcome,), pulses[outcome]
    for what, count in held.items():
        yield "fleet_held", (what,), count


@lru_cache(65_536)
def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')
