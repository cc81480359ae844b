"""A window's execution graph, cut down to its largest operators."""

from collections import Counter
from typing import NamedTuple

from kerneltide.events.summary import Summary
from kerneltide.fleet.counters import sum_by_name
from kerneltide.fleet.names import OTHER, short_operator
from kerneltide.measure.operators import own_ns


class OperatorGraph(NamedTuple):
    """Both ends of every edge are among the nodes, which a Node Graph panel insists on."""

    node_ns: dict[str, int]
    edge_ns: dict[tuple[str, str], int]


def operator_graph(summary: Summary, max_nodes: int, max_edges: int) -> OperatorGraph:
    """Fold all but the largest operators into `other`. A node's time is GPU time, if any."""
    kernels, host, edges = summary.kernels, summary.host, summary.simulation.edges
    if len(kernels):
        times = dict(sum_by_name(kernels, kernels.op, kernels.total_ns))
    else:
        times = dict(sum_by_name(host, host.name, own_ns(host)))
    largest = sorted((name for name in times if name), key=lambda name: (-times[name], name))
    kept = set(largest[: max_nodes - 1])

    def node(name: str) -> str:
        return name if name in kept else OTHER

    node_ns: Counter[str] = Counter()
    for name, total_ns in times.items():
        node_ns[node(name)] += total_ns
    edge_ns: Counter[tuple[str, str]] = Counter()
    nodes = [node(short_operator(name)) for name in edges.strings]
    columns = (edges.source.tolist(), edges.target.tolist(), edges.total_ns.tolist())
    for source, target, total_ns in zip(*columns, strict=True):
        if nodes[source] != nodes[target]:
            edge_ns[nodes[source], nodes[target]] += total_ns
    shown = dict(edge_ns.most_common(max_edges))
    ends = {end: 0 for edge in shown for end in edge}
    return OperatorGraph(ends | dict(node_ns), shown)
