"""Makes a trace look as it would with programmatic dependent launch."""

from collections import defaultdict
from itertools import pairwise


def start_early(events, by_us):
    """Each kernel that closely follows another starts inside it, and ends when it did."""
    streams = defaultdict(list)
    for event in events:
        if event.get("cat") == "kernel":
            streams[event["pid"], event["tid"]].append((event["ts"], event["dur"], event))
    for kernels in streams.values():
        kernels.sort(key=lambda kernel: kernel[0])
        for (before_us, length_us, _), (start_us, dur_us, event) in pairwise(kernels):
            if start_us - (before_us + length_us) < 10:
                early_us = min(by_us, length_us / 2) + start_us - (before_us + length_us)
                event.update(ts=start_us - early_us, dur=dur_us + early_us)
