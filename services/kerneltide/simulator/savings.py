"""What halving each of the longest kernels would save."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kerneltide.events.table import Array
from kerneltide.simulator.network import Network, Timing
from kerneltide.simulator.outcome import Outcome
from kerneltide.simulator.scans import NEVER, sum_by, where

TOP_KERNELS = 10

#: Device, kernel, its time, time saved.
SavingRow = tuple[int, str, int, int]


def savings(outcomes: Sequence[Outcome], network: Network, timing: Timing) -> list[list[SavingRow]]:
    """Replay once for each top kernel. `network` holds the outcomes' points, one after another."""
    times_ns = [_kernel_times(outcome) for outcome in outcomes]
    totals: Counter[str] = Counter()
    for outcome, by_gpu_ns in zip(outcomes, times_ns, strict=True):
        strings, total_ns = outcome.model.streams.events.strings, by_gpu_ns.sum(axis=0)
        totals.update({strings[i]: int(total_ns[i]) for i in where(total_ns > 0).tolist() if i})
    top = sorted(totals, key=lambda name: (-totals[name], name))[:TOP_KERNELS]
    if not top:
        return [[] for _ in outcomes]
    label = np.full(network.shape.points, -1, np.int8)
    lasts, codes, offset = [], [], 0
    for outcome in outcomes:
        model, streams = outcome.model, outcome.model.streams
        strings = streams.events.strings
        codes.append({i: strings.index(name) for i, name in enumerate(top) if name in strings})
        by_name = np.full(len(strings), -1, np.int8)
        by_name[list(codes[-1].values())] = list(codes[-1])
        ends = slice(offset + streams.first_point + 1, offset + model.shape.points, 2)
        label[ends] = by_name[streams.name]
        lasts.append(offset + streams.end_point(streams.lane_lasts))
        offset += model.shape.points
    ends_ns = network.times_if_halved(timing, label, len(top), np.concatenate(lasts))
    parts = np.split(ends_ns, np.cumsum([len(own) for own in lasts[:-1]], dtype=np.int64), axis=1)
    return [_rows(top, *each) for each in zip(outcomes, parts, times_ns, codes, strict=True)]


def _kernel_times(outcome: Outcome) -> Array:
    """Simulated time by GPU and name."""
    streams = outcome.model.streams
    names, gpus = len(streams.events.strings), len(streams.spans)
    dur_ns = outcome.simulated.timing.step_ns[streams.first_point + 1 :: 2]
    return sum_by(streams.gpu * names + streams.name, dur_ns, gpus * names).reshape(gpus, names)


def _rows(
    top: list[str], outcome: Outcome, ends_ns: Array, times_ns: Array, codes: dict[int, int]
) -> list[SavingRow]:
    streams = outcome.model.streams
    from_ns, to_ns = streams.spans_at(outcome.simulated.time_ns)
    lane_gpu = streams.gpu[streams.lane_lasts]
    rows = []
    for gpu, span in enumerate(streams.spans):
        end_ns = np.where(lane_gpu == gpu, ends_ns, NEVER).max(axis=1)
        saved_ns = (to_ns[gpu] - np.maximum(end_ns, from_ns[gpu])).tolist()
        for label, name in enumerate(top):
            gpu_ns = int(times_ns[gpu, codes[label]]) if label in codes else 0
            # A GPU also gains from a kernel that only the GPUs which it waits for run.
            if gpu_ns or saved_ns[label]:
                rows.append((span.device, name, gpu_ns, saved_ns[label]))
    return rows
