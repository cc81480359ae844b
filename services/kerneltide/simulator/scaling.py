"""Applies what-if rules to a model's durations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.base.errors import InputError
from kerneltide.columns.scans import where
from kerneltide.columns.table import Array
from kerneltide.events.raw import CpuKind
from kerneltide.events.simulation import Savings
from kerneltide.events.vendors import Work
from kerneltide.events.words import marked
from kerneltide.measure.advice.table import Advice
from kerneltide.measure.stacks import selection
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Solution, Timing
from kerneltide.simulator.what_if import Rule, WhatIf

#: About 70 years: sums of this size still fit in 64 bits with room to compare them.
_MAX_TOTAL_NS = 2.0**61


class Factors(NamedTuple):
    #: By event of the model's streams.
    gpu: Array
    #: By host row; the extra last one is for time outside every row.
    host: Array
    matched: tuple[str, ...]


class Outcome(NamedTuple):
    """A model's simulations, before and after a what-if."""

    model: Model
    baseline: Solution
    #: The same as `baseline` without a what-if.
    simulated: Solution
    factors: Factors | None
    saved: Savings
    #: Only where ranks are simulated together; else it is left to those who need it.
    advice: Advice | None = None


def factors_of(what_if: WhatIf, threads: Threads, streams: Streams) -> Factors:
    gpu, host = np.ones(streams.count), np.ones(len(threads.events) + 1)
    matched = set()
    for rule in what_if.rules:
        if rule.target == "host":
            factors, found = host, _within(rule, threads, with_calls=True)
        else:
            factors, found = gpu, _gpu_events(rule, threads, streams)
        factors[found] *= rule.factor
        if found.any() and (rule.target != "host" or len(threads.events)):
            matched.add(rule.label)
    return Factors(gpu, host, tuple(sorted(matched)))


def scaled_timing(model: Model, timing: Timing, factors: Factors) -> Timing:
    """Scale GPU durations and host time. Latencies stay as they are."""
    threads, links = model.threads, model.links
    step_ns, delay_ns = timing.step_ns.copy(), timing.delay_ns
    ends = slice(threads.points + 1, None, 2)
    step_ns[ends] = scaled(step_ns[ends], factors.gpu)
    if (factors.host != 1).any():
        by_point = factors.host[threads.owner]
        host = slice(threads.points)
        step_ns[host] = scaled(step_ns[host] - model.past_ns, by_point) + model.past_ns
        thinking = where(links.think_ns[model.crossing] > 0)
        edges = model.crossing[thinking]
        source, target, think_ns = links.source[edges], links.target[edges], links.think_ns[edges]
        during = np.where(target < threads.points, target, source + 1)
        delay_ns = delay_ns.copy()
        delay_ns[thinking] += scaled(think_ns, by_point[during]) - think_ns
    return Timing(step_ns, delay_ns)


def scaled(durations_ns: Array, factors: Array) -> Array:
    """Multiply, leaving a duration exact where its factor is 1."""
    change = durations_ns * (factors - 1)
    if not change.sum() < _MAX_TOTAL_NS:
        raise InputError("the what-if makes the run too long to simulate: use smaller factors")
    result: Array = np.maximum(durations_ns + np.rint(change).astype(np.int64), 0)
    return result


def _gpu_events(rule: Rule, threads: Threads, streams: Streams) -> Array:
    names = _found_in(rule, streams.events.strings)
    if rule.target == "op":
        rows = _within(rule, threads, with_calls=False)
        within: Array = np.logical_or(rows[streams.launch], names[streams.op_name])
        if (window := threads.window).capture.with_stacks:
            stacks = selection.named(window, rule.name)
            if not (rows.any() or within.any() or stacks.any()):
                stacks = selection.found(window, rule.finds)
            within |= streams.column(stacks[window.stacks.gpu], False)
        return within
    found: Array = names[streams.name]
    if rule.pattern is None:
        found[:] = True
    return found & (streams.work == int(Work.COMM)) if rule.target == "comm" else found


def _within(rule: Rule, threads: Threads, *, with_calls: bool) -> Array:
    """Mark the rows that the rule finds, and all that they enclose; then one for no row."""
    host = threads.events
    if rule.pattern is None:
        return np.ones(len(host) + 1, np.bool_)
    found = _found_in(rule, host.strings)[host.name]
    if not with_calls:
        found &= host.kind < int(CpuKind.API)
    found, ancestor = np.append(found, False), np.append(threads.parent, -1)
    for _ in range(len(host).bit_length()):
        if ancestor.max() < 0:
            break
        found |= found[ancestor]
        ancestor = ancestor[ancestor]
    return found


def _found_in(rule: Rule, strings: Sequence[str]) -> Array:
    return marked(strings, lambda word: word and rule.finds(word))
