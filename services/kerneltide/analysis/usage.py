"""Finds the ledgers that `usage` adds up: the simulator's own, or new ones made from any source."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from kerneltide.analysis.backtest import end_ms, messages_of
from kerneltide.analysis.baselines import current_fleets
from kerneltide.analysis.sources import Input, Loader
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.selection import Selection

#: In days, and in workloads and sources.
_NO_LIMIT = 10**6


def stored_ledgers(inputs: Sequence[Input], config: FleetConfig, by: str) -> Iterator[Fleet]:
    """The simulator's, if they can answer. They know the chosen labels, and no host or rank."""
    where, selection, _ = inputs[0]
    rest = replace(selection, since_ns=None, until_ns=None, workload=None)
    knows = by in ("workload", "model", *config.metrics.labels)
    if knows and len(inputs) == 1 and isinstance(where, LogLocation) and rest == Selection():
        with closing(where.open()) as log:
            yield from current_fleets(log, config, selection.workload)


def new_ledgers(loader: Loader, config: FleetConfig, by: str) -> list[Fleet]:
    """Give the fleet stage the sources' captures and pulses, and let nothing expire."""
    limits = dict.fromkeys(("usage_days", "max_workloads", "max_sources"), _NO_LIMIT)
    unlimited = FleetConfig(
        metrics=replace(config.metrics, **limits),
        drift=replace(config.drift, baseline_days=_NO_LIMIT),
    )
    fleet = Fleet(unlimited, counting=False)
    fleet.chosen_labels = (by,)
    for message in messages_of(loader):
        fleet.handle(message, end_ms(message))
    return [fleet]
