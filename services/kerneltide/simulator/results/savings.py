"""What halving each of the longest kernels would save."""

from collections.abc import Sequence

import numpy as np

from kerneltide.columns.dictionaries import merged
from kerneltide.columns.scans import NEVER, sum_by
from kerneltide.columns.table import Array
from kerneltide.events.simulation import Savings
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.model import Model
from kerneltide.simulator.network import Network, Solution, Timing

TOP_KERNELS = 10


def savings(
    models: Sequence[Model], solutions: Sequence[Solution], network: Network, timing: Timing
) -> list[Savings]:
    """Simulate once for each top kernel. `network` holds the models' points, one after another."""
    times_ns = [_kernel_times(m.streams, s.timing) for m, s in zip(models, solutions, strict=True)]
    if len(models) == 1:
        strings, codes = models[0].words.strings, [models[0].words.gpu]
    else:
        strings, codes = merged(*(model.streams.events.strings for model in models))
    totals_ns = np.zeros(len(strings), np.int64)
    for own, by_gpu_ns in zip(codes, times_ns, strict=True):
        totals_ns[own] += by_gpu_ns.sum(axis=0)
    totals_ns[0] = 0
    top = (-totals_ns).argsort(kind="stable")[:TOP_KERNELS]
    top = top[totals_ns[top] > 0]
    if not len(top):
        return [Savings.of() for _ in models]
    label_of = np.full(len(strings), -1, np.int8)
    label_of[top] = np.arange(len(top))
    label = np.full(network.shape.points, -1, np.int8)
    lasts, offset = [], 0
    for model, own in zip(models, codes, strict=True):
        streams = model.streams
        ends = slice(offset + streams.first_point + 1, offset + len(model.measured_ns), 2)
        label[ends] = label_of.take(own).take(streams.name)
        lasts.append(offset + streams.end_point(streams.lane_lasts))
        offset += len(model.measured_ns)
    ends_ns = network.times_if_halved(timing, label, len(top), np.concatenate(lasts))
    names, tables = [strings[code] for code in top.tolist()], []
    for i, own in enumerate(codes):
        at = np.minimum(own.searchsorted(top), len(own) - 1)
        top_ns = times_ns[i][:, at] * (own[at] == top)
        own_ns, ends_ns = ends_ns[:, : len(lasts[i])], ends_ns[:, len(lasts[i]) :]
        tables.append(_table(names, models[i].streams, solutions[i], own_ns, top_ns))
    return tables


def _kernel_times(streams: Streams, timing: Timing) -> Array:
    """Simulated time by GPU and name."""
    names, gpus = len(streams.events.strings), len(streams.spans)
    dur_ns = timing.step_ns[streams.first_point + 1 :: 2]
    return sum_by(streams.gpu * names + streams.name, dur_ns, gpus * names).reshape(gpus, names)


def _table(
    names: list[str], streams: Streams, solution: Solution, ends_ns: Array, top_ns: Array
) -> Savings:
    from_ns, to_ns = streams.spans_at(solution.time_ns)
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
