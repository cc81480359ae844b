"""Which captures make a workload's round, and how much of them one request keeps in memory."""

import copy
from collections.abc import Iterable, Sequence

import msgspec

from kerneltide.columns.table import Table
from kerneltide.events.simulation import Simulation
from kerneltide.events.summary import Summary
from kerneltide.fleet import view
from kerneltide.fleet.listing import ListedCapture, not_inflated
from kerneltide.reports.page import fleet_views

#: So many captures can be named in a request, and so many of a round are always kept whole.
MAX_NAMED = 32
#: Whole summaries stay in the cache, so they must fit it. Collectives are dropped once compared.
#: Both trade the ranks that a report covers against the service's memory.
_WHOLE_BYTES, _COLLECTIVES_BYTES = 40 << 20, 128 << 20
#: Of a larger round in rotation, a report takes a sample. All of it lies among minutes of pulses.
_WHOLE_TURN = 128
#: In that sample, each rank with an alert may take a search of its own.
_SAMPLED_SUSPECTS = 4


def round_of(
    captures: Sequence[ListedCapture], detail: view.WorkloadDetail, round_id: str | None
) -> list[ListedCapture]:
    """That round, else the newest, or the one before it if that has more ranks and the newest is
    so still arriving. Ranks with alerts come first.
    """
    if not any(capture.round_id == round_id for capture in captures):
        captures = not_inflated(captures)
    rounds: dict[str, list[ListedCapture]] = {}
    for capture in reversed(captures):
        rounds.setdefault(capture.round_id, []).append(capture)
    wanted = [rounds[round_id]] if round_id in rounds else list(rounds.values())[:2]
    sources = max((fleet_views.by_source(reversed(own)) for own in wanted), key=len, default={})
    if len(sources) == 1:
        # Sources that capture independently, such as inference replicas, share no round.
        sources = fleet_views.by_source(captures)
    suspects = fleet_views.suspected_sources(detail)
    chosen = sorted(sources, key=lambda source: source not in suspects)
    found = [capture for source in chosen for capture in fleet_views.latest_of(sources[source])]
    if detail.takes_turns and len(found) > _WHOLE_TURN:
        first = min(len(suspects & sources.keys()), _SAMPLED_SUSPECTS)
        others = sorted(found[first:], key=lambda capture: capture.logged_ms)[: MAX_NAMED - first]
        return found[:first] + sorted(others, key=lambda capture: capture.rank)
    return found


class Allowance:
    """Keeps summaries whole while they fit, and then only what shows who waited for whom."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._always = set(list(ids)[:MAX_NAMED])
        self._kept: dict[tuple[str, int], Summary] = {}
        self._whole_bytes = self._collectives_bytes = 0
        #: The captures that lack their tables, and those of them that lack their collectives too.
        self.thinned: set[str] = set()
        self.emptied: set[str] = set()

    def keep(self, summary: Summary) -> Summary:
        """A search may come upon a summary several times, and it counts once."""
        if (key := (summary.capture.id, summary.index)) not in self._kept:
            self._kept[key] = self._fitted(summary)
        return self._kept[key]

    def _fitted(self, summary: Summary) -> Summary:
        self._whole_bytes += summary_bytes(summary)
        if summary.capture.id in self._always or self._whole_bytes <= _WHOLE_BYTES:
            return summary
        self.thinned.add(summary.capture.id)
        self._collectives_bytes += summary.collectives.nbytes
        empty = {
            k: v.of() for k, v in msgspec.structs.asdict(summary).items() if isinstance(v, Table)
        }
        if self._collectives_bytes <= _COLLECTIVES_BYTES:
            # The columns are views of the whole message, which a copy lets go of.
            empty["collectives"] = copy.deepcopy(summary.collectives)
        else:
            self.emptied.add(summary.capture.id)
        return msgspec.structs.replace(summary, **empty, simulation=Simulation(), measures={})


def summary_bytes(summary: Summary) -> int:
    """The tables, their names, and an allowance for the objects around them."""
    tables = [part for part in msgspec.structs.astuple(summary) if isinstance(part, Table)]
    named = sum(table.nbytes for table in summary.measures.values())
    return named + sum(t.nbytes + sum(map(len, t.strings)) for t in tables) + 32_768
