"""Puts Chakra nodes in an order in which they can run."""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from kerneltide.chakra.et_file import EtNode


def dependency_order(nodes: Mapping[int, EtNode]) -> tuple[list[EtNode], int]:
    """Order nodes by dependency and then by time, and count the dependencies removed to do so.

    A simulator hangs on a cycle, so one is broken at the node that started first.
    """
    followers: dict[int, list[int]] = defaultdict(list)
    unmet: dict[int, set[int]] = {}
    for node in nodes.values():
        node.data_deps = list(dict.fromkeys(node.data_deps))
        unmet[node.id] = {*node.data_deps, *node.ctrl_deps}
        for dep in unmet[node.id]:
            followers[dep].append(node.id)
    by_time = sorted((node.start_us, node.id) for node in nodes.values())
    ready = [key for key in by_time if not unmet[key[1]]]
    earliest = (node_id for _, node_id in by_time if unmet[node_id])
    ordered: list[EtNode] = []
    broken = 0
    while len(ordered) < len(nodes):
        if ready:
            node = nodes[heapq.heappop(ready)[1]]
        else:
            node = nodes[next(earliest)]
            broken += _release(node, unmet[node.id])
        ordered.append(node)
        for follower in followers[node.id]:
            if node.id in unmet[follower]:
                unmet[follower].remove(node.id)
                if not unmet[follower]:
                    heapq.heappush(ready, (nodes[follower].start_us, follower))
    return ordered, broken


def _release(node: EtNode, unmet: set[int]) -> int:
    node.data_deps = [dep for dep in node.data_deps if dep not in unmet]
    node.ctrl_deps = [dep for dep in node.ctrl_deps if dep not in unmet]
    removed = len(unmet)
    unmet.clear()
    return removed
