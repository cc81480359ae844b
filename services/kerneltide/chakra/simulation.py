"""Orders and simulates Chakra nodes with the simulator's network.

Only what the file holds is used: durations, dependencies, and the recorded start of an anchored
node.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.base.errors import InputError
from kerneltide.chakra.et_file import EtNode
from kerneltide.columns.scans import NEVER
from kerneltide.columns.table import Array
from kerneltide.simulator.network import Network, Shape, Timing, topological_rank


class Lane(NamedTuple):
    """A host thread or a GPU stream. Its nodes depend on each other, so it runs one at a time."""

    name: str
    nodes: int
    busy_us: int
    measured_end_us: int
    simulated_end_us: int


class Simulated(NamedTuple):
    lanes: list[Lane]
    #: Nodes that were held back to their recorded starts, and how long for in all.
    anchored: int = 0
    anchored_us: int = 0
    measured_us: int = 0
    simulated_us: int = 0

    @property
    def error(self) -> float:
        return self.simulated_us / self.measured_us - 1 if self.measured_us else 0.0


def dependency_order(unordered: Iterable[EtNode]) -> tuple[list[EtNode], int]:
    """Order nodes by dependency and then by time, and count the dependencies removed to do so.

    A simulator hangs on a cycle, so one is broken at the node that started first.
    """
    nodes = sorted(unordered, key=lambda node: (node.start_us, node.id))
    source, target = _edges(nodes, ({*node.data_deps, *node.ctrl_deps} for node in nodes))
    rank = topological_rank(len(nodes), source, target, np.ones(len(nodes), np.bool_))
    backward = rank[source] >= rank[target]
    for node in nodes:
        node.data_deps = list(dict.fromkeys(node.data_deps))
    for dep, at in zip(source[backward].tolist(), target[backward].tolist(), strict=True):
        for deps in (nodes[at].data_deps, nodes[at].ctrl_deps):
            deps[:] = [other for other in deps if other != nodes[dep].id]
    return [nodes[at] for at in rank.argsort().tolist()], int(backward.sum())


def simulate(nodes: Sequence[EtNode]) -> Simulated:
    """`nodes` are in dependency order. Each one's end is a point, on a lane of its own."""
    if not nodes:
        return Simulated([])
    if sum(node.dur_us for node in nodes) > -NEVER // 2:
        raise InputError("the nodes' durations are too long to simulate")
    rows = [(n.start_us, n.dur_us, bool(n.attributes.get("anchored"))) for n in nodes]
    start_us, dur_us, anchored = np.array(rows, np.int64).T
    source, target = _edges(nodes, (node.data_deps for node in nodes))
    points = np.arange(len(nodes))
    shape = Shape(len(nodes), points, source, target, points, start_us * anchored + dur_us, target)
    end_us = Network(shape, points).solve(Timing(np.zeros_like(points), dur_us[target])).time_ns
    ready_us = np.zeros_like(points)
    np.maximum.at(ready_us, target, end_us[source])
    held_us = (end_us - dur_us - ready_us).tolist()
    by_name: dict[str, list[int]] = {}
    for at, node in enumerate(nodes):
        by_name.setdefault(_lane_name(node), []).append(at)
    ends_us = start_us + dur_us, end_us
    lanes = [
        Lane(name, len(own), int(dur_us[own].sum()), *(int(end[own].max()) for end in ends_us))
        for name, own in sorted(by_name.items())
        if dur_us[own].any() or name.startswith("GPU")
    ]
    measured_us = max((lane.measured_end_us for lane in lanes), default=0)
    simulated_us = max((lane.simulated_end_us for lane in lanes), default=0)
    return Simulated(lanes, sum(map(bool, held_us)), sum(held_us), measured_us, simulated_us)


def _edges(nodes: Sequence[EtNode], deps: Iterable[Iterable[int]]) -> Array:
    """Rows of sources and targets, as positions in `nodes`."""
    place = {node.id: at for at, node in enumerate(nodes)}
    ends = [end for at, own in enumerate(deps) for dep in own for end in (place[dep], at)]
    return np.array(ends, np.int64).reshape(-1, 2).T


def _lane_name(node: EtNode) -> str:
    said = node.attributes
    if "stream" not in said:
        return f"thread {said.get('thread', '')}"
    device = f" {said['device']}" if "device" in said else ""
    return f"GPU{device} stream {said['stream']}"
