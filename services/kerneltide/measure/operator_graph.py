"""The execution graph, folded down to its largest operators and the dependencies between them."""

from collections import Counter

import msgspec
import numpy as np

from kerneltide.events.simulation import OperatorEdges
from kerneltide.measure.operators import OPERATORS
from kerneltide.measure.scope import Scope
from kerneltide.measure.totals import totals

#: More than these cannot be told apart in a drawing.
_MAX_NODES = 20
_MAX_EDGES = 60


class Node(msgspec.Struct):
    name: str
    gpu_ns: int


class Edge(msgspec.Struct):
    source: str
    target: str
    kind: str
    count: int
    total_ns: int


def operator_graph(scope: Scope) -> tuple[list[Node], list[Edge]]:
    nodes = {op.name: op.total_ns for op in scope[OPERATORS][:_MAX_NODES]}
    table = OperatorEdges.concat(scope.parts(lambda summary: summary.simulation.edges))
    is_node = np.array([name in nodes for name in table.strings])
    between = is_node[table.source] & is_node[table.target] & (table.source != table.target)
    edges = totals([table.take(between)], Edge, by=["source", "target", "kind"])
    # A host thread's order repeats the stream's, and would hide it.
    edges = [edge for edge in edges if edge.kind != "thread"][:_MAX_EDGES]
    return [Node(name, nodes[name]) for name in _flow_order(list(nodes), edges)], edges


def _flow_order(names: list[str], edges: list[Edge]) -> list[str]:
    """Follow the most travelled edge each time, so that most edges lead to the next in order."""
    weights: Counter[tuple[str, str]] = Counter()
    for edge in edges:
        weights[edge.source, edge.target] += edge.count
    order, left = names[:1], names[1:]
    while left:
        order.append(max(left, key=lambda name: weights[order[-1], name]))
        left.remove(order[-1])
    return order
