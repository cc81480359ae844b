"""Turns a window's outcome into its `Simulation`."""

from collections.abc import Iterator

import numpy as np

from kerneltide.columns.groups import lookup
from kerneltide.columns.scans import NEVER, groups, sum_by, where
from kerneltide.columns.table import Array
from kerneltide.events.graph import EdgeKind
from kerneltide.events.simulation import (
    ANCHOR_CAUSES,
    PATH_KINDS,
    OperatorEdges,
    PathOperators,
    Replay,
    Simulation,
    StepReplays,
)
from kerneltide.events.words import block
from kerneltide.simulator.model import Model
from kerneltide.simulator.results.critical_path import Path, path_times
from kerneltide.simulator.results.idle import idle_causes
from kerneltide.simulator.scaling import Outcome


def findings(outcome: Outcome, paths: list[Path]) -> Simulation:
    model, words = outcome.model, outcome.model.words
    times = [path_times(model, outcome.simulated, path) for path in paths]
    by_operator = [
        block(span.device, words.path_kinds[kind], op, total_ns)
        for span, (kind, op, total_ns) in zip(model.streams.spans, times, strict=True)
    ]
    return Simulation(
        replays=tuple(_by_gpu(outcome, times)),
        path=words.ranked(PathOperators, by_operator, amounts=1),
        idle=idle_causes(model),
        steps=_steps(outcome),
        savings=outcome.saved,
        edges=_operator_edges(model),
        matched=outcome.factors.matched if outcome.factors else (),
    )


def _by_gpu(outcome: Outcome, times: list[Array]) -> Iterator[Replay]:
    model = outcome.model
    streams, links = model.streams, model.links
    gpus = len(streams.spans)
    from_ns, to_ns = streams.spans_at(outcome.baseline.time_ns)
    served = _served_gpus(model)
    events, rows = model.anchors
    nodes = np.bincount(streams.gpu[streams.row >= 0], minlength=gpus)
    served[rows] = np.maximum(served[rows], 0)
    own = np.zeros(len(served), np.bool_)
    own[model.threads.own_rows] = own[rows] = True
    nodes += np.bincount(served[own & (served >= 0)], minlength=gpus)
    cells = np.concatenate([streams.gpu[events], served[rows]]) * len(ANCHOR_CAUSES)
    cells += _anchor_causes(model, events, rows)
    anchored = np.bincount(cells, minlength=gpus * len(ANCHOR_CAUSES)).reshape(gpus, -1).tolist()
    point = np.maximum(links.source[links.inferred], links.target[links.inferred])
    guessed = streams.gpu[np.maximum(streams.event_of(point), 0)]
    inferred = np.bincount(guessed, minlength=gpus)
    for gpu, span in enumerate(streams.spans):
        kinds, _, total_ns = times[gpu]
        sums_ns = sum_by(kinds, total_ns, len(PATH_KINDS)).tolist()
        by_kind = dict(zip(PATH_KINDS, sums_ns, strict=True))
        yield Replay(
            device=span.device,
            measured_ns=span.to_ns - span.from_ns,
            simulated_ns=sum(by_kind.values()),
            baseline_ns=int(to_ns[gpu] - from_ns[gpu]),
            nodes=int(nodes[gpu]),
            anchored=sum(anchored[gpu]),
            anchored_by_cause=dict(zip(ANCHOR_CAUSES, anchored[gpu], strict=True)),
            inferred_edges=int(inferred[gpu]),
            critical_path_ns=by_kind,
        )


def _served_gpus(model: Model) -> Array:
    """By host row: a GPU that it launches on or waits for, or -1."""
    threads, streams, links = model.threads, model.streams, model.links
    served = np.full(len(threads.events), -1)
    waits = model.returns
    served[threads.row_of(links.target[waits])] = streams.gpu[streams.event_of(links.source[waits])]
    served[model.launches.call] = streams.gpu[model.launches.linked]
    return served


def _anchor_causes(model: Model, events: Array, rows: Array) -> Array:
    before, other, unexplained = range(len(ANCHOR_CAUSES))
    threads, launches = model.threads, model.launches
    calls = np.concatenate([model.streams.launch[events], rows])
    own = threads.own_rows
    elsewhere = (calls >= 0) & ((calls < own.start) | (calls >= own.stop))
    if model.window.index:
        # What woke a thread, or what it waited for, may have been in the window before.
        elsewhere[len(events) :] |= model.binding[threads.end_point[rows]] < 0
    causes: Array = np.where(elsewhere, other, unexplained)
    causes[: len(events)][launches.before_capture[events]] = before
    return causes


def _steps(outcome: Outcome) -> StepReplays:
    model = outcome.model
    host, streams, launches = model.threads.events, model.streams, model.launches
    step = host.step[launches.call].astype(np.int64)
    events = launches.linked[step >= 0]
    if not len(events):
        return StepReplays.of()
    keys, key = groups(step[step >= 0] * len(streams.spans) + streams.gpu[events])
    rows, gpus = np.divmod(keys, len(streams.spans))
    starts = streams.start_point(events)

    def span_ns(time_ns: Array) -> Array:
        first_ns, last_ns = np.full(len(keys), -NEVER), np.full(len(keys), NEVER)
        np.minimum.at(first_ns, key, time_ns[starts])
        np.maximum.at(last_ns, key, time_ns[starts + 1])
        spans: Array = last_ns - first_ns
        return spans

    baseline_ns = span_ns(outcome.baseline.time_ns)
    return StepReplays(
        host_start_ns=host.start_ns[rows],
        number=host.step_number[rows],
        device=np.array([span.device for span in streams.spans], np.int64)[gpus],
        measured_ns=span_ns(model.measured_ns),
        baseline_ns=baseline_ns,
        simulated_ns=span_ns(outcome.simulated.time_ns) if outcome.factors else baseline_ns,
    )


def _operator_edges(model: Model) -> OperatorEdges:
    """Fold the edges that leave GPU events. A node outside every operator goes by its name."""
    threads, streams, links = model.threads, model.streams, model.links
    words, host = model.words, threads.events
    label = np.where(streams.op_name > 0, streams.op_name, streams.name)
    label = words.gpu.take(label).astype(np.int64)
    edges = where(links.source >= threads.points)
    target, source = links.target[edges], label[streams.event_of(links.source[edges])]
    events = np.maximum(streams.event_of(target), -1)
    to, dur_ns = lookup(label, events, 0), lookup(streams.dur_ns, events, 0)
    waits = where(events < 0)
    if len(waits):
        rows = threads.row_of(target[waits])
        op = threads.op_name[rows]
        to[waits] = words.host[np.where(op > 0, op, host.name[rows])]
        dur_ns[waits] = host.dur_ns[rows]
    size = len(words.strings)
    keys, key = groups((source * size + to) * len(EdgeKind) + links.kind[edges])
    pair, kind = np.divmod(keys, len(EdgeKind))
    source, to = np.divmod(pair, size)
    counts, totals_ns = np.bincount(key), sum_by(key, dur_ns, len(keys))
    folded = block(source, to, words.edge_kinds[kind], counts, totals_ns)
    kept = where((source > 0) & (source != to))
    return words.ranked(OperatorEdges, [folded.take(kept, 1)], amounts=2)
