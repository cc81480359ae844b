"""Replays Chakra nodes from what the file holds: durations and data dependencies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kerneltide.chakra.et_file import EtNode


@dataclass
class Lane:
    """A host thread or a GPU stream. Its nodes depend on each other, so it runs one at a time."""

    name: str
    nodes: int = 0
    busy_us: int = 0
    measured_end_us: int = 0
    simulated_end_us: int = 0


@dataclass
class Replay:
    lanes: list[Lane] = field(default_factory=list)
    #: Simulated starts, by node id.
    start_us: dict[int, int] = field(default_factory=dict)
    #: Nodes that were held back to their recorded starts, and how long for in all.
    anchored: int = 0
    anchored_us: int = 0

    @property
    def measured_us(self) -> int:
        return max((lane.measured_end_us for lane in self.lanes), default=0)

    @property
    def simulated_us(self) -> int:
        return max((lane.simulated_end_us for lane in self.lanes), default=0)

    @property
    def error(self) -> float:
        return self.simulated_us / self.measured_us - 1 if self.measured_us else 0.0


def replay(nodes: Sequence[EtNode]) -> Replay:
    """`nodes` are in dependency order. Only an anchored one waits for its recorded start."""
    held_us = []
    lanes: dict[str, Lane] = {}
    start_us: dict[int, int] = {}
    end_us: dict[int, int] = {}
    for node in nodes:
        start_us[node.id] = max((end_us[dep] for dep in node.data_deps), default=0)
        if node.attributes.get("anchored") and node.start_us > start_us[node.id]:
            held_us.append(node.start_us - start_us[node.id])
            start_us[node.id] = node.start_us
        end_us[node.id] = start_us[node.id] + node.dur_us
        name = lane_name(node)
        lane = lanes.get(name) or lanes.setdefault(name, Lane(name))
        lane.nodes += 1
        lane.busy_us += node.dur_us
        lane.measured_end_us = max(lane.measured_end_us, node.start_us + node.dur_us)
        lane.simulated_end_us = max(lane.simulated_end_us, end_us[node.id])
    used = [lane for name, lane in sorted(lanes.items()) if lane.busy_us or name.startswith("GPU")]
    return Replay(used, start_us, len(held_us), sum(held_us))


def lane_name(node: EtNode) -> str:
    said = node.attributes
    if said["is_cpu_op"]:
        return f"thread {said.get('thread', '')}"
    device = f" {said['device']}" if "device" in said else ""
    return f"GPU{device} stream {said['stream']}"
