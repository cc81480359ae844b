"""Finds the forward operator that each node of a backward pass is the gradient of.

Autograd gives both the same sequence number. Several operators can carry one number, and the last
of them to start made the node. Each thread counts for itself, so a thread that recomputes
activations may reuse the main thread's numbers. A node names its forward thread, but by a number
of PyTorch's own: that is taken to be the thread on which most of its nodes find their numbers.
"""

from typing import NamedTuple

import numpy as np

from kerneltide.columns.groups import Groups, lookup
from kerneltide.columns.nesting import Threads
from kerneltide.columns.scans import NO_ROWS, among, expand_ranges, groups, run_ends, where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuEvents, CpuKind
from kerneltide.events.stacks import ACCUMULATE
from kerneltide.events.words import marked

_NODE = "autograd::engine::evaluate_function: "
#: How many threads are tried for one node. `DataParallel` runs forward on one for each GPU.
_MOST_THREADS = 8


class Backward(NamedTuple):
    #: The outermost operator of each node, as a row of the host's events.
    nodes: Array
    #: Its forward operator, or -1 where that is not in the capture.
    forward: Array
    #: For every row, the innermost operator or annotation around it.
    around: Array


def backward_pass(cpu: CpuEvents) -> Backward:
    is_operator = cpu.kind == int(CpuKind.OP)
    is_node = is_operator & _named(cpu, _NODE)
    if not is_node.any():
        # Before PyTorch 1.10 nothing stands around a node's own operator.
        is_node = is_operator & (cpu.forward_thread > 0)
    if not len(nodes := where(is_node)):
        return Backward(nodes, nodes, NO_ROWS)
    threads = Threads(cpu.thread, cpu.end_ns)
    around = threads.innermost(cpu.kind <= int(CpuKind.ANNOTATION))
    in_node = threads.innermost(is_node)
    del threads
    is_forward = is_operator & ~is_node & (cpu.forward_thread <= 0) & (cpu.collective == 0)
    is_forward &= (cpu.sequence >= 0) & (cpu.sequence != lookup(cpu.sequence, in_node, -1))
    forward = _by_sequence(cpu, nodes, where(is_forward), in_node)
    _follow_the_node_before(cpu, nodes, forward)
    # A bucket of gradients is reduced when its last is ready, but it belongs to all their layers.
    reduces = among(nodes, in_node[_named(cpu, "c10d::")]) & _named(cpu, ACCUMULATE).take(nodes)
    forward[reduces] = -1
    return Backward(nodes, forward, around)


def _named(cpu: CpuEvents, start: str) -> Array:
    return marked(cpu.strings, lambda name: name.startswith(start)).take(cpu.name)


def _by_sequence(cpu: CpuEvents, nodes: Array, operators: Array, in_node: Array) -> Array:
    operators = operators.take(cpu.thread.take(operators).argsort(kind="stable"))
    operators = operators[run_ends(cpu.thread.take(operators), cpu.sequence.take(operators))]
    both = np.concatenate((operators, nodes))
    number = np.unique(cpu.sequence.take(both), return_inverse=True)[1] * len(cpu)
    keys, of_node = np.sort(number[: len(operators)] + operators), number[len(operators) :]
    stops = keys.searchsorted(of_node + nodes)
    at, node = expand_ranges(np.maximum(keys.searchsorted(of_node), stops - _MOST_THREADS), stops)
    forward = np.full(len(nodes), -1)
    if len(at):
        found, rows = keys.take(at) % len(cpu), nodes.take(node)
        pairs = Groups(groups(cpu.forward_thread.take(rows).clip(0))[1], cpu.thread.take(found))
        # A checkpoint that runs a backward pass of its own has just run the forward one, too.
        is_beside = in_node.take(found) == in_node.take(rows)
        order = np.lexsort((found, is_beside, pairs.counts.take(pairs.of_row()), node))
        best = order[run_ends(node.take(order))]
        forward[node.take(best)] = found.take(best)
    return forward


def _follow_the_node_before(cpu: CpuEvents, nodes: Array, forward: Array) -> None:
    """`AccumulateGrad` has no number, but runs right after the node that made its gradient."""
    order = cpu.thread.take(nodes).argsort(kind="stable")
    rows = nodes.take(order)
    follows = _named(cpu, ACCUMULATE).take(rows)
    follows[0] = False
    follows[1:] &= cpu.thread.take(rows[1:]) == cpu.thread.take(rows[:-1])
    source = np.maximum.accumulate(np.where(follows, 0, np.arange(len(rows))))
    forward[order] = forward.take(order.take(source))
