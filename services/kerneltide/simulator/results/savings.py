"""What halving each of the longest kernels would save."""

from collections.abc import Sequence

import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.scans import NEVER, sum_by
from kerneltide.columns.table import Array
from kerneltide.events.simulation import Savings
from kerneltide.simulator.network import Network, Timing
from kerneltide.simulator.results.outcome import Outcome

TOP_KERNELS = 10


def savings(outcomes: Sequence[Outcome], network: Network, timing: Timing) -> list[Savings]:
    """Replay once for each top kernel. `network` holds the outcomes' points, one after another."""
    times_ns = [_kernel_times(outcome) for outcome in outcomes]
    strings, codes = _all_names(outcomes)
    totals_ns = np.zeros(len(strings), np.int64)
    for own, by_gpu_ns in zip(codes, times_ns, strict=True):
        totals_ns[own] += by_gpu_ns.sum(axis=0)
    totals_ns[0] = 0
    top = (-totals_ns).argsort(kind="stable")[:TOP_KERNELS]
    top = top[totals_ns[top] > 0]
    if not len(top):
        return [Savings.of() for _ in outcomes]
    label_of = np.full(len(strings), -1, np.int8)
    label_of[top] = np.arange(len(top))
    label = np.full(network.shape.points, -1, np.int8)
    lasts, offset = [], 0
    for outcome, own in zip(outcomes, codes, strict=True):
        model, streams = outcome.model, outcome.model.streams
        ends = slice(offset + streams.first_point + 1, offset + model.shape.points, 2)
        label[ends] = label_of.take(own).take(streams.name)
        lasts.append(offset + streams.end_point(streams.lane_lasts))
        offset += model.shape.points
    ends_ns = network.times_if_halved(timing, label, len(top), np.concatenate(lasts))
    names, tables = [strings[code] for code in top.tolist()], []
    for outcome, own, by_gpu_ns, own_lasts in zip(outcomes, codes, times_ns, lasts, strict=True):
        at = np.minimum(own.searchsorted(top), len(own) - 1)
        top_ns = by_gpu_ns[:, at] * (own[at] == top)
        tables.append(_table(names, outcome, ends_ns[:, : len(own_lasts)], top_ns))
        ends_ns = ends_ns[:, len(own_lasts) :]
    return tables


def _all_names(outcomes: Sequence[Outcome]) -> tuple[tuple[str, ...], list[Array]]:
    """The names on all GPUs in order, and where each outcome's are among them."""
    if len(outcomes) == 1:
        words = outcomes[0].model.words
        return words.strings, [words.gpu]
    return merged(*(outcome.model.streams.events.strings for outcome in outcomes))


def _kernel_times(outcome: Outcome) -> Array:
    """Simulated time by GPU and name."""
    streams = outcome.model.streams
    names, gpus = len(streams.events.strings), len(streams.spans)
    dur_ns = outcome.simulated.timing.step_ns[streams.first_point + 1 :: 2]
    return sum_by(streams.gpu * names + streams.name, dur_ns, gpus * names).reshape(gpus, names)


def _table(names: list[str], outcome: Outcome, ends_ns: Array, top_ns: Array) -> Savings:
    streams = outcome.model.streams
    from_ns, to_ns = streams.spans_at(outcome.simulated.time_ns)
    lane_gpu = streams.gpu[streams.lane_lasts]
    rows = []
    for gpu, span in enumerate(streams.spans):
        end_ns = np.where(lane_gpu == gpu, ends_ns, NEVER).max(axis=1)
        saved_ns = (to_ns[gpu] - np.maximum(end_ns, from_ns[gpu])).tolist()
        for name, gpu_ns, gain_ns in zip(names, top_ns[gpu].tolist(), saved_ns, strict=True):
            # A GPU also gains from a kernel that only the GPUs which it waits for run.
            if gpu_ns or gain_ns:
                rows.append((span.device, name, gpu_ns, gain_ns))
    rows.sort(key=lambda row: (-row[-1], row))
    return Savings.of(**dict(zip(Savings.columns(), zip(*rows, strict=True), strict=False)))
