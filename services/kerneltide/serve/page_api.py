"""The page's views of a live log. Any simulator gives the same ones."""

import io
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from kerneltide.analysis.joint import MAX_UNASKED_EVENTS, Holder
from kerneltide.analysis.pipeline import analyze_windows, finish
from kerneltide.analysis.result import CaptureResult, Options, Result
from kerneltide.base.errors import InputError
from kerneltide.events.graph import Graph
from kerneltide.events.losses import REASONS, notice
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.fleet import view
from kerneltide.fleet.index import captures_of
from kerneltide.fleet.listing import ListedCapture
from kerneltide.log.protocol import Log
from kerneltide.log.topics import Topic
from kerneltide.reports.page import fleet_views
from kerneltide.reports.page.report_view import report_view, what_if_view
from kerneltide.reports.page.timeline_view import Layout, lay_out, timeline_view, view_around
from kerneltide.serve.page_cache import Cache
from kerneltide.serve.page_fleets import IDLE_S, Fleets
from kerneltide.serve.page_index import before_the_index, joined
from kerneltide.serve.page_log import Refusal, find_windows
from kerneltide.serve.page_overviews import Overviews
from kerneltide.serve.page_query import Query, integer_of, literal_rule, text_of
from kerneltide.serve.page_round import MAX_NAMED, Allowance, round_of, summary_bytes
from kerneltide.simulator.what_if import WhatIf

_Detail = TypeVar("_Detail", Graph, Window)

#: Events that one request may load, for a timeline and for a replay or download.
MAX_TIMELINE_EVENTS = 3_000_000
MAX_REPLAY_EVENTS = 1_500_000
_CACHE_BYTES = 192 << 20
_EARLIER_WORKLOADS = 16


class Api:
    def __init__(self, log: Log, fleets: Fleets, connection: Sequence[str]) -> None:
        self._connection = connection
        self._log = log
        self._fleets = fleets
        self._overviews = Overviews(log, fleets, connection)
        self._earlier = Cache[list[ListedCapture]](_EARLIER_WORKLOADS, lambda _: 1, 5 * IDLE_S)
        self._results = Cache[Result](_CACHE_BYTES // 4, _result_bytes, IDLE_S)
        self._layouts = Cache[Layout](_CACHE_BYTES, lambda layout: layout.nbytes, IDLE_S)

    def close(self) -> None:
        self._overviews.close()

    def keep_up(self) -> None:
        self._overviews.publish(_now_ms())
        for holder in (self._fleets, self._earlier, self._results, self._layouts):
            holder.drop_idle()

    def fleet(self, query: Query) -> fleet_views.View:
        return self._overviews.view(_now_ms())

    def workload(self, query: Query) -> fleet_views.View:
        name, detail, captures = self._recent(query)
        return fleet_views.workload_view(
            name, detail, captures, latest_only=True, connection=self._connection
        )

    def rank(self, query: Query) -> fleet_views.View:
        name, _, captures = self._recent(query)
        rank, host = integer_of(query, "rank"), query.get("host")
        if rank is None:
            raise Refusal(400, "The parameter 'rank' is missing.")
        own = [c for c in captures if c.rank == rank and host in (None, c.host)]
        if not own:
            raise Refusal(404, f"The log has no recent capture of rank {rank} of {name}.")
        return fleet_views.rank_view(name, own)

    def report(self, query: Query) -> fleet_views.View:
        result, logged_ms = self._chosen(query)
        report = report_view(result)
        for capture in report["captures"]:
            capture.logged_ms = logged_ms[capture.id]
        return report

    def timeline(self, query: Query) -> fleet_views.View:
        if "," in text_of(query, "capture"):
            raise Refusal(400, "A timeline shows one capture.")
        from_ns, to_ns = integer_of(query, "from_ns") or 0, integer_of(query, "to_ns")
        result, logged_ms = self._chosen(query)
        (capture,) = result.captures

        def load() -> Layout:
            return lay_out(self._details(result, logged_ms, Graph, MAX_TIMELINE_EVENTS)[0])

        layout = self._layouts.get((capture.info.id, len(capture.summaries)), load)
        if (event := integer_of(query, "around")) is not None:
            return view_around(layout, event)
        return timeline_view(layout, from_ns, to_ns, find=query.get("find", ""))

    def what_if(self, query: Query) -> fleet_views.View:
        rule = literal_rule(query)
        result, logged_ms = self._chosen(query, MAX_REPLAY_EVENTS)
        ranks = self._details(result, logged_ms, Window, MAX_REPLAY_EVENTS)
        try:
            after = analyze_windows(
                (w for own in ranks for w in own), Options(what_if=WhatIf((rule,)))
            )
        except InputError as error:
            raise Refusal(400, f"{error}.") from None
        return what_if_view(result, after)

    def perfetto(self, query: Query) -> bytes:
        from kerneltide.reports.exports.perfetto.export import export_perfetto

        result, logged_ms = self._chosen(query, MAX_REPLAY_EVENTS)
        graphs = self._details(result, logged_ms, Graph, MAX_REPLAY_EVENTS)
        captures = [
            CaptureResult(capture.info, "", capture.summaries, own)
            for capture, own in zip(result.captures, graphs, strict=True)
        ]
        export_perfetto(trace := io.BytesIO(), Result(captures, [], [], WhatIf()))
        return trace.getvalue()

    def _recent(self, query: Query) -> tuple[str, view.WorkloadDetail, list[ListedCapture]]:
        name = text_of(query, "workload")
        detail = view.workload(self._fleets.holding(name), name, _now_ms())
        if detail is None:
            raise Refusal(404, f"No workload named {name} has reported.")
        read_back = partial(before_the_index, self._log, name, detail.earlier_ms)
        earlier = self._earlier.get(name, read_back) if detail.earlier_ms else []
        return name, detail, joined(earlier, captures_of(detail.indexed))

    def _chosen(self, query: Query, max_events: float = math.inf) -> tuple[Result, dict[str, int]]:
        """The captures asked for, or else a round; and when each was logged.

        Of a round with over `max_events`, only the first ranks are taken.
        """
        name, at_ms = text_of(query, "workload"), integer_of(query, "at")
        ids = list(dict.fromkeys(filter(None, query.get("capture", "").split(","))))
        if len(ids) > MAX_NAMED:
            raise Refusal(400, f"At most {MAX_NAMED} captures can be taken together.")
        if ids and at_ms is not None:
            logged_ms = dict.fromkeys(ids, at_ms)
        else:
            _, detail, captures = self._recent(query)
            known = {capture.id: capture.logged_ms for capture in captures}
            ranks = [] if ids else round_of(captures, detail, query.get("round"))
            fits = sum(c.cpu_events + c.gpu_events for c in ranks) <= max_events
            ids = ids or [capture.id for capture in ranks[: None if fits else MAX_NAMED]]
            if not ids:
                raise Refusal(404, f"The log has no recent capture of {name}.")
            logged_ms = {key: known.get(key, detail.overview.last_ms) for key in ids}
        try:
            return self._results.get((name, *ids), lambda: self._read(name, logged_ms)), logged_ms
        except _Unfinished as unfinished:
            return unfinished.result, logged_ms

    def _read(self, name: str, logged_ms: dict[str, int]) -> Result:
        allowance, key = Allowance(logged_ms), name.encode()
        found = find_windows(self._log, "summaries", key, Summary, logged_ms, allowance.keep)
        if missing := logged_ms.keys() - found.keys():
            raise Refusal(404, f"Capture {min(missing)} of {name} was not found in the log.")
        kept = [own for each, own in found.items() if each not in allowance.emptied]
        captures = [CaptureResult(own[0].capture, "", own) for own in kept]
        if not allowance.thinned:
            self._hold_windows(captures, logged_ms)
        result = _result_of(captures)
        result.captures = [c for c in result.captures if c.info.id not in allowance.thinned]
        if not all(own[-1].last and len(own) == own[-1].index + 1 for own in found.values()):
            raise _Unfinished(result)
        return result

    def _hold_windows(self, captures: list[CaptureResult], logged_ms: dict[str, int]) -> None:
        """The live stage simulates each rank alone. With its windows, `finish` joins the ranks.

        A rank whose windows have left the log stays alone, and the report warns of that.
        """
        meeting = [
            c for c in captures if any((s.collectives.device >= 0).any() for s in c.summaries)
        ]
        if len(meeting) < 2 or sum(c.info.events for c in meeting) > MAX_UNASKED_EVENTS:
            return
        holder = Holder(Options())
        for capture in meeting:
            key, wanted = capture.info.source.key, capture.info.id
            found = find_windows(self._log, "linked", key, Window, {wanted: logged_ms[wanted]})
            for window in found.get(wanted, ()):
                holder.defers(capture, window)

    def _details(
        self, result: Result, logged_ms: dict[str, int], kind: type[_Detail], max_events: int
    ) -> list[list[_Detail]]:
        """Each capture's graphs or windows."""
        infos = [capture.info for capture in result.captures]
        if not all(info.timed for info in infos):
            raise Refusal(404, "This profile has durations but no start times.")
        if (events := sum(info.events for info in infos)) > max_events:
            advice = "Choose one rank, or use `kerneltide replay` or `kerneltide export`."
            raise Refusal(413, f"{events:,} events are over the limit of {max_events:,}. {advice}")
        topic: Topic = "graphs" if kind is Graph else "linked"
        details = []
        for info in infos:
            found = find_windows(
                self._log, topic, info.source.key, kind, {info.id: logged_ms[info.id]}
            )
            if not found:
                advice = "`kerneltide replay` can rebuild it from the raw topics."
                raise Refusal(404, f"This capture was not found on the {topic} topic. {advice}")
            details.append(found[info.id])
        return details


class _Unfinished(Exception):
    """Carries past the cache a result that has more windows to come."""

    def __init__(self, result: Result) -> None:
        self.result = result


def _result_of(captures: list[CaptureResult]) -> Result:
    # No reader is here to warn of what was dropped before the capture was published.
    notices = [
        notice(f"rank {capture.info.source.rank}", code, count)
        for capture in captures
        for code, count in capture.info.bad_records.items()
        if code in REASONS
    ]
    kernels = [summary.kernels for capture in captures for summary in capture.summaries]
    operators = [table.op[table.graph_position >= 0] for table in kernels]
    if any(len(own) and not own.any() for own in operators):
        notices.append(notice("the agent", "graph_without_operators"))
    return finish(captures, notices, Options())


def _result_bytes(result: Result) -> int:
    return sum(summary_bytes(s) for capture in result.captures for s in capture.summaries)


def _now_ms() -> int:
    return time.time_ns() // 10**6
