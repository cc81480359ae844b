"""When and where each node of a linked trace ran, whichever linker wrote it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from kerneltide.chakra.execution_trace import ExecutionTrace, Node, Wait
from kerneltide.chakra.threads import Span

#: The `link` of an operator that the host trace lacks.
DEVICE_ONLY = "device_trace_only"


@dataclass
class Timing:
    origin_ns: int
    #: Operators by thread, outermost first where they start together.
    threads: dict[str, list[Span]] = field(default_factory=dict)
    #: The node that stands for a thread.
    roots: dict[str, int] = field(default_factory=dict)
    #: In order of start.
    gpu: list[Span] = field(default_factory=list)
    #: From a GPU node to the thread that launched it, and when.
    launches: dict[int, tuple[str, int]] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)


def timing_of(trace: ExecutionTrace) -> Timing:
    spans = {node.id: span for node in trace.nodes if (span := _span(node))}
    timing = Timing(min((span.start_ns for span in spans.values()), default=0))
    thread_of = _place_operators(trace.nodes, spans, timing)
    gpu_nodes = [node for node in trace.nodes if node.on_gpu]
    for node in gpu_nodes:
        spans.setdefault(node.id, Span(timing.origin_ns, timing.origin_ns, node.id))
        if launch := _launch(node, spans, thread_of):
            timing.launches[node.id] = launch
    timing.gpu = sorted((spans[n.id] for n in gpu_nodes), key=lambda s: (s.start_ns, s.node))
    on_gpu = {span.node: span for span in timing.gpu}
    waits = list(_thread_waits(trace, spans, thread_of, timing))
    waits += trace.kerneltide.waits if trace.kerneltide else _syncs(trace.nodes, spans, thread_of)
    timing.waits = [
        _after_launch(wait, timing)
        for wait in waits
        if wait.gpu_node in on_gpu or wait.other_thread is not None
    ]
    return timing


def _span(node: Node) -> Span | None:
    if node.start_ns is not None:
        return Span(node.start_ns, node.start_ns + (node.dur_ns or 0), node.id)
    if not node.ts:
        return None
    start_ns = round(node.ts * 1000)
    return Span(start_ns, start_ns + max(round((node.inclusive_dur or 0) * 1000), 0), node.id)


def _place_operators(nodes: list[Node], spans: dict[int, Span], timing: Timing) -> dict[int, str]:
    """Put each operator on a thread. One without times goes just before the next that has them."""
    by_tid: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        if not (node.on_gpu or node.lists_groups):
            by_tid[node.number("tid")].append(node)
    thread_of: dict[int, str] = {}
    placed: dict[str, list[tuple[int, bool, int]]] = defaultdict(list)
    for tid, members in by_tid.items():
        named = Counter(node.thread for node in members if node.thread is not None)
        usual = named.most_common(1)[0][0] if named else f"tid {tid}"
        ends_ns = (spans[node.id].end_ns for node in members if node.id in spans)
        next_ns = max(ends_ns, default=timing.origin_ns)
        for node in reversed(members):
            thread = usual if node.thread is None else node.thread
            if node.is_root:
                timing.roots[thread] = node.id
                continue
            next_ns = spans.setdefault(node.id, Span(next_ns, next_ns, node.id)).start_ns
            thread_of[node.id] = thread
            placed[thread].append((next_ns, node.link != DEVICE_ONLY, node.id))
    timing.threads = {t: [spans[key[2]] for key in sorted(keys)] for t, keys in placed.items()}
    return thread_of


def _launch(
    node: Node, spans: dict[int, Span], thread_of: dict[int, str]
) -> tuple[str, int] | None:
    parent = spans[node.ctrl_deps] if node.ctrl_deps in thread_of else None
    if node.thread is not None and node.launch_ns is not None:
        thread, launch_ns = node.thread, node.launch_ns
    elif parent:
        thread, launch_ns = thread_of[parent.node], min(parent.end_ns, spans[node.id].start_ns)
    else:
        return None
    # With timestamps in whole microseconds, a launch can seem to end as its operator starts.
    return thread, max(launch_ns, parent.start_ns + 1) if parent else launch_ns


def _after_launch(wait: Wait, timing: Timing) -> Wait:
    """A thread that waits for work which it launched itself starts to wait after the launch."""
    launch = timing.launches.get(-1 if wait.gpu_node is None else wait.gpu_node)
    if launch is None or launch[0] != wait.thread or launch[1] <= wait.from_ns:
        return wait
    return msgspec.structs.replace(wait, from_ns=launch[1], to_ns=max(wait.to_ns, launch[1]))


def _syncs(nodes: list[Node], spans: dict[int, Span], thread_of: dict[int, str]) -> Iterator[Wait]:
    """Read the `sync_dep` of Chakra's linker, which does not say when the wait began."""
    for node in nodes:
        if node.id in thread_of:
            own = spans[node.id]
            for awaited in (spans[dep] for dep in node.sync_dep or () if dep in spans):
                done_ns = min(max(awaited.end_ns, own.start_ns), own.end_ns)
                yield Wait(thread_of[node.id], own.start_ns, done_ns, gpu_node=awaited.node)


def _thread_waits(
    trace: ExecutionTrace, spans: dict[int, Span], thread_of: dict[int, str], timing: Timing
) -> Iterator[Wait]:
    """Follow a parent on another thread, as Gloo's workers do, and Chakra's `inter_thread_dep`."""
    idle_since_ns = _idle_since(timing)
    for node in trace.nodes:
        if (thread := thread_of.get(node.id)) is None:
            continue
        for other in (node.ctrl_deps, None if trace.kerneltide else node.inter_thread_dep):
            if other is not None and thread_of.get(other, thread) != thread:
                done_ns = min(spans[other].end_ns, spans[node.id].start_ns)
                from_ns = min(idle_since_ns[node.id], done_ns)
                yield Wait(thread, from_ns, done_ns, None, thread_of[other], done_ns)


def _idle_since(timing: Timing) -> dict[int, int]:
    """For each operator, the last moment before it at which another began or ended."""
    since_ns = {}
    for spans in timing.threads.values():
        latest_ns = timing.origin_ns
        open_ends_ns: list[int] = []
        for span in spans:
            while open_ends_ns and open_ends_ns[-1] <= span.start_ns:
                latest_ns = max(latest_ns, open_ends_ns.pop())
            since_ns[span.node], latest_ns = latest_ns, span.start_ns
            open_ends_ns.append(span.end_ns)
    return since_ns
