"""What holds for every simulation, and the traces on which its accuracy is judged."""

from collections import Counter

import numpy as np

from kerneltide.events.graph import Flag
from kerneltide.linker.capture import link
from kerneltide.linker.config import LONGEST_NS, LinkerConfig
from kerneltide.measure.timeline import timeline
from kerneltide.readers.files import read_file

MIN_GPU_EVENTS = 50


def judged_windows(traces):
    """Each capture with launches and enough GPU events, as one window, by path."""
    patterns = ("kineto/*", "jobs/dlrm/*", "jobs/diff/*", "nsys/*", "host/*/kineto*")
    for path in sorted(path for pattern in patterns for path in traces.glob(pattern)):
        for capture in read_file(path).captures:
            if len(capture.gpu) >= MIN_GPU_EVENTS and capture.info.first_correlation:
                (window,) = link(capture, LinkerConfig(window_ns=LONGEST_NS))
                yield path.relative_to(traces).as_posix(), window


def replay_error(replay):
    return abs(replay.baseline_ns / replay.measured_ns - 1)


def anchored_share(replay):
    return (replay.anchored - replay.anchored_by_cause["before_capture"]) / replay.nodes


def step_errors(simulation):
    steps = simulation.steps
    return abs(steps.baseline_ns - steps.measured_ns) / np.maximum(steps.measured_ns, 1)


def totals(table, column):
    found = Counter()
    for key, total_ns in zip(table.text(column), table.total_ns.tolist(), strict=True):
        found[key] += total_ns
    return found


def check_sums(window, graph, simulation):
    assert [r.device for r in simulation.replays] == sorted(s.device for s in window.spans)
    spans = {span.device: span for span in window.spans}
    path, idle = simulation.path, simulation.idle
    for replay in simulation.replays:
        measured = timeline(window, spans[replay.device])
        assert replay.measured_ns == measured.total_ns
        assert sum(replay.critical_path_ns.values()) == replay.simulated_ns
        assert min(replay.critical_path_ns.values()) >= 0
        assert path.total_ns[path.device == replay.device].sum() == replay.simulated_ns
        assert idle.total_ns[idle.device == replay.device].sum() == measured.idle_ns
        assert sum(replay.anchored_by_cause.values()) == replay.anchored <= replay.nodes
        assert simulation.matched or replay.simulated_ns == replay.baseline_ns
    assert (idle.total_ns > 0).all()
    assert (simulation.savings.saved_ns >= 0).all()
    nodes, edges = graph.nodes, graph.edges
    own = (window.host.start_ns >= window.t0_ns) & (window.host.start_ns < window.t1_ns)
    assert len(nodes) == own.sum() + len(window.gpu)
    assert (nodes.simulated_dur_ns >= 0).all()
    assert (nodes.flags & Flag.ANCHORED > 0).sum() <= sum(r.anchored for r in simulation.replays)
    for end in (edges.source, edges.target):
        assert len(end) == len(edges.kind) == len(edges.flags)
        assert ((end >= 0) & (end < len(nodes))).all()
