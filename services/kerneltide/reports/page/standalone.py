"""Writes the page and all its data as one file that opens offline."""

import base64
import io
import itertools
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from kerneltide.analysis.backtest import end_ms, in_time_order
from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.base.outputs import output_file, refuse_overwrite
from kerneltide.events.losses import Notice
from kerneltide.fleet import view
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.listing import listed
from kerneltide.reports.page import assets
from kerneltide.reports.page.fleet_views import (
    View,
    by_source,
    fleet_view,
    rank_view,
    workload_view,
)
from kerneltide.reports.page.report_view import report_view
from kerneltide.reports.page.timeline_view import MAX_EVENTS, lay_out, timeline_view

#: Captures with a view of their own. The workload's figures count all of them.
MAX_CAPTURES = 128
#: Shared out among the timelines. An event takes about twelve bytes of the file.
MAX_FILE_EVENTS = 1_000_000
MAX_PERFETTO_EVENTS = 250_000
_GZIP = 31
#: The folders of an absolute path within a sentence.
_FOLDERS = re.compile(r"(?<![^\s'\"(])/(?:[^\s/]+/)+")

#: A view's name, its parameters in the API, and its content.
_Entry = tuple[str, dict[str, str], View | bytes]


def write_html(result: Result, path: Path, config: FleetConfig | None = None) -> None:
    """Timelines need an analysis that kept its graphs."""
    refuse_overwrite(path, {Path(capture.path) for capture in result.captures})
    result = _without_folders(result)
    script, style, library = assets.script(), assets.style(), assets.chart_library()
    index, blobs = [], []
    for number, (name, parameters, content) in enumerate(_entries(result, config or FleetConfig())):
        index.append({"view": name, "parameters": parameters, "blob": f"blob-{number}"})
        blobs.append(_blob(f"blob-{number}", content))
    blobs += [_blob("blob-index", {"entries": index}), _blob("blob-charts", library)]
    scripts = f"{assets.hash_source(script)} {assets.hash_source(library)}"
    policy = assets.policy(scripts, assets.hash_source(style), "'none'")
    head = f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    head += f"<style>{style.decode()}</style>"
    with output_file(path) as file:
        file.write(assets.document(head, "".join([*blobs, f"<script>{script.decode()}</script>"])))


def _without_folders(result: Result) -> Result:
    """The file is sent to others, so a trace goes by as little of its path as tells it apart."""
    given = {c.path for c in result.captures} | {notice.path for notice in result.notices}
    paths = {path: Path(os.path.abspath(path)) for path in given if os.sep in path}
    if not paths:
        return result
    top = Path(os.path.commonpath(list(paths.values())))
    below = {path: whole.relative_to(top).parts for path, whole in paths.items()}
    distinct = len(set(below.values()))
    count = next(n for n in itertools.count(2) if len({p[-n:] for p in below.values()}) == distinct)
    short = {path: "/".join([top.name or "traces", *p[-count:]]) for path, p in below.items()}

    def cleaned(notice: Notice) -> Notice:
        path = short.get(notice.path, notice.path)
        message = _FOLDERS.sub("", notice.message.replace(notice.path or path, path))
        return msgspec.structs.replace(notice, path=path, message=message)

    captures = [replace(c, path=short.get(c.path, c.path)) for c in result.captures]
    return replace(result, captures=captures, notices=list(map(cleaned, result.notices)))


def _blob(name: str, content: View | bytes) -> str:
    """In base64, no name from a trace can be taken for markup."""
    data = content if isinstance(content, bytes) else msgspec.json.encode(content)
    packed = base64.b64encode(zlib.compress(data, 4, _GZIP)).decode()
    return f'<script type="text/plain" id="{name}">{packed}</script>\n'


def _entries(result: Result, config: FleetConfig) -> Iterator[_Entry]:
    workloads: dict[str, list[CaptureResult]] = defaultdict(list)
    for capture in sorted(result.captures, key=lambda capture: capture.info.start_ns):
        workloads[capture.info.source.workload].append(capture)
    fleets = {name: _judged(captures, config) for name, captures in workloads.items()}
    yield "fleet", {}, fleet_view(list(fleets.values()), 0)
    for name, captures in workloads.items():
        yield from _workload_entries(name, captures, fleets[name], result)
    chosen = _chosen(result.captures)
    for capture, max_events in zip(chosen, _event_budgets(chosen), strict=True):
        parameters = {"workload": capture.info.source.workload, "capture": capture.info.id}
        notices = [notice for notice in result.notices if notice.path == capture.path]
        alone = Result([capture], [], notices, result.what_if)
        yield "report", parameters, report_view(alone)
        if capture.graphs and capture.info.timed:
            layout = lay_out(capture.graphs)
            yield "timeline", parameters, timeline_view(layout, max_events=max_events)


def _workload_entries(
    name: str, captures: list[CaptureResult], fleet: Fleet, result: Result
) -> Iterator[_Entry]:
    listing = [listed(capture.summaries, path=capture.path) for capture in captures]
    detail = view.workload([fleet], name, 0)
    yield "workload", {"workload": name}, workload_view(name, detail, listing, latest_only=False)
    for (host, rank), own in by_source(listing).items():
        yield "rank", {"workload": name, "rank": str(rank), "host": host}, rank_view(name, own)
    whole = replace(
        result,
        captures=[capture for capture in result.captures if capture.info.source.workload == name],
        rounds=[one for one in result.rounds if one.workload == name],
    )
    yield "report", {"workload": name}, report_view(whole)
    timed = [capture for capture in whole.captures if capture.graphs and capture.info.timed]
    if timed and sum(map(_size, timed)) <= MAX_PERFETTO_EVENTS:
        from kerneltide.reports.exports.perfetto.export import export_perfetto

        export_perfetto(trace := io.BytesIO(), replace(whole, captures=timed))
        yield "perfetto", {"workload": name}, trace.getvalue()


def _judged(captures: list[CaptureResult], config: FleetConfig) -> Fleet:
    """Look for drift among a workload's captures, as `kerneltide drift` does."""
    fleet = Fleet(config)
    for summary in in_time_order([s for capture in captures for s in capture.summaries]):
        fleet.add(summary, end_ms(summary))
    fleet.finish()
    return fleet


def _chosen(captures: list[CaptureResult]) -> list[CaptureResult]:
    """Every source's latest capture comes before any source's second latest."""
    seen: dict[object, int] = defaultdict(int)
    ranked: list[tuple[int, int, int, CaptureResult]] = []
    for capture in sorted(captures, key=lambda capture: -capture.info.start_ns):
        source = capture.info.source
        seen[key := (source.workload, source.host, source.rank)] += 1
        ranked.append((seen[key], source.rank, len(ranked), capture))
    return [entry[-1] for entry in sorted(ranked)[:MAX_CAPTURES]]


def _event_budgets(captures: list[CaptureResult]) -> list[int]:
    """Small captures stay whole, and the large ones share what is left."""
    sizes = list(map(_size, captures))
    budgets, left = [0] * len(sizes), MAX_FILE_EVENTS
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        budgets[index] = min(MAX_EVENTS, left // (len(sizes) - done))
        left -= min(budgets[index], sizes[index])
    return budgets


def _size(capture: CaptureResult) -> int:
    return sum(len(graph.nodes) for graph in capture.graphs)
