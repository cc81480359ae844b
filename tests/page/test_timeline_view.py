"""The timeline's columns against plain loops over the graphs."""

from collections import Counter

import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.demo.job import DemoJob
from kerneltide.linker.config import LinkerConfig
from kerneltide.reports.page.timeline_view import lay_out, nesting_depth, timeline_view


def graphs_of(**linker):
    options = Options(keep_graphs=True, linker=LinkerConfig(**linker))
    return analyze_captures(DemoJob(ranks=2).round(0)[:1], options).captures[0].graphs


@pytest.fixture(scope="module")
def layout():
    return lay_out(graphs_of())


def rows(columns, *names):
    return list(zip(*(columns[name] for name in names), strict=True))


def named_events(view):
    events = rows(view["events"], "name", "start_ns", "dur_ns")
    return [(view["strings"][name], start_ns, dur_ns) for name, start_ns, dur_ns in events]


@pytest.mark.parametrize("seed", range(5))
def test_depth_counts_the_events_that_are_still_open(seed):
    random = np.random.default_rng(seed)
    lane, start_ns, dur_ns = (random.integers(0, top, 300) for top in (3, 200, 12))
    order = sorted(range(300), key=lambda i: (start_ns[i], -dur_ns[i], i))
    expected = [0] * 300
    for at, i in enumerate(order):
        earlier = [j for j in order[:at] if lane[j] == lane[i]]
        expected[i] = sum(start_ns[j] + max(dur_ns[j], 1) > start_ns[i] for j in earlier)
    assert nesting_depth(lane, start_ns, dur_ns).tolist() == expected


def test_windows_join_into_one_timeline_with_their_edges():
    graphs = graphs_of(window_ns=20_000_000)
    assert len(graphs) > 2
    view = timeline_view(lay_out(graphs))
    origin_ns = min(int(graph.nodes.start_ns.min()) for graph in graphs if len(graph.nodes))
    events, edges = Counter(), Counter()
    for graph in graphs:
        nodes = graph.nodes
        times = (nodes.start_ns - origin_ns).tolist(), nodes.dur_ns.tolist()
        own = list(zip(nodes.text(nodes.name), *times, strict=True))
        events.update(own)
        edges.update((own[s], own[t]) for s, t in rows(graph.edges.arrays(), "source", "target"))
    shown = named_events(view)
    assert Counter(shown) == events
    assert (
        Counter((shown[s], shown[t]) for s, t in rows(view["edges"], "source", "target")) == edges
    )
    places = rows(view["events"], "lane", "depth", "start_ns")
    assert places == sorted(places)


def test_past_the_limit_short_events_merge_and_no_time_is_lost(layout):
    whole, cut = timeline_view(layout), timeline_view(layout, max_events=200)
    events, blocks = cut["events"], cut["blocks"]
    assert whole["merged_events"] == 0
    assert len(events["lane"]) + len(blocks["lane"]) <= 200 < whole["total_events"]
    assert sum(blocks["count"]) == cut["merged_events"] == whole["total_events"] - 150
    assert max(events["dur_ns"]) == max(whole["events"]["dur_ns"])
    left_ns = Counter()
    for lane, depth, dur_ns in rows(whole["events"], "lane", "depth", "dur_ns"):
        left_ns[lane, depth] += dur_ns
    parts = rows(events, "lane", "depth", "dur_ns") + rows(blocks, "lane", "depth", "busy_ns")
    for lane, depth, dur_ns in parts:
        left_ns[lane, depth] -= dur_ns
    assert set(left_ns.values()) == {0}


def test_past_the_limit_every_name_is_counted_and_the_longest_keep_their_neighbours(layout):
    whole, cut = timeline_view(layout), timeline_view(layout, max_events=800)
    counts = Counter(name for name, _, _ in named_events(cut))
    counts.update(dict(zip(cut["strings"], cut["merged_by_name"], strict=True)))
    assert cut["merged_events"] and +counts == Counter(name for name, _, _ in named_events(whole))
    longest = sorted(rows(whole["events"], "dur_ns", "id", "flags"))[-50:]
    assert set(longest) <= set(rows(cut["events"], "dur_ns", "id", "flags"))


def test_a_narrow_range_brings_its_events_back(layout):
    from_ns, to_ns = 10_000_000, 14_000_000
    part = timeline_view(layout, from_ns, to_ns, max_events=200)
    whole = named_events(timeline_view(layout))
    expected = [e for e in whole if e[1] <= to_ns and e[1] + e[2] >= from_ns]
    assert expected and named_events(part) == expected


def test_a_range_past_the_end_is_empty(layout):
    assert timeline_view(layout, 10**17)["events"]["lane"] == []
