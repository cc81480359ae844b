"""The GPUs as lanes: a start and an end point for each GPU event, stream by stream."""

from functools import cached_property

import numpy as np

from kerneltide.columns.scans import (
    NEVER,
    Ints,
    groups,
    order_by_code,
    run_starts,
    running_max,
    shifted,
    where,
)
from kerneltide.columns.table import Array
from kerneltide.events.window import Window


class Streams:
    """The window's GPU events and those still running, sorted by device, stream and time.

    Times count from t0 and are cut to each GPU's span. An event that overlaps the one before it
    on its stream keeps only the part by which it outlasts it.
    """

    def __init__(self, window: Window, first_point: int) -> None:
        gpu, running = window.gpu, window.running
        self.events, self.first_point = gpu, first_point
        self.count = len(gpu) + len(running)
        self.spans = sorted(window.spans, key=lambda span: span.device)
        self.from_ns = np.array([span.from_ns - window.t0_ns for span in self.spans], np.int64)
        self.to_ns = np.array([span.to_ns - window.t0_ns for span in self.spans], np.int64)
        self._devices = np.array([span.device for span in self.spans], np.int64)

        def both(name: str) -> Array:
            own: Array = getattr(gpu, name)
            return np.concatenate([getattr(running, name), own]) if len(running) else own

        gpu_index, stream = self._devices.searchsorted(both("device")), both("stream")
        self._streams, lane = _lanes(gpu_index, stream)
        #: Each event's place in time over all streams.
        self.rank = order_by_code(lane, self.count)
        self.lane = lane[self.rank]
        self.first = run_starts(self.lane)
        self.lane_firsts = where(self.first)
        self.lane_lasts = np.concatenate([self.lane_firsts[1:], [self.count]])[: self.count] - 1
        #: Position in `spans`.
        self.gpu = gpu_index[self.rank]
        self.work = both("work")[self.rank]
        #: Row of the window's `gpu`; -1 for an event of an earlier window.
        self.row = np.maximum(self.rank - len(running), -1)
        self.launch = self.column(gpu.launch, -1).astype(np.int64)
        self._set_times(both("start_ns")[self.rank] - window.t0_ns, both("dur_ns")[self.rank])

    def _set_times(self, start_ns: Array, dur_ns: Array) -> None:
        self.dur_ns = dur_ns
        from_ns, to_ns = self.from_ns[self.gpu], self.to_ns[self.gpu]
        end_ns = np.maximum(np.minimum(start_ns + dur_ns, to_ns), from_ns)
        self.end_ns = running_max(end_ns, self.lane_firsts)
        self.free_ns = shifted(self.end_ns, NEVER)
        self.free_ns[self.lane_firsts] = NEVER
        self.overlaps = start_ns < self.free_ns
        self.start_ns = np.maximum(np.maximum(start_ns, from_ns), self.free_ns)

    def column(self, values: Array, missing: int) -> Array:
        """Put a column of the window's `gpu` in this order."""
        running = self.count - len(values)
        if running:
            values = np.concatenate([np.full(running, missing, values.dtype), values])
        return values[self.rank]

    def of_row(self) -> Array:
        """The event of each row of the window's `gpu`."""
        events = np.empty(self.count, np.int64)
        events[self.rank] = np.arange(self.count)
        return events[self.count - len(self.events) :]

    def start_point(self, events: Ints) -> Ints:
        return 2 * events + self.first_point

    def end_point(self, events: Ints) -> Ints:
        return 2 * events + (self.first_point + 1)

    def event_of(self, points: Ints) -> Ints:
        return (points - self.first_point) >> 1

    @cached_property
    def name(self) -> Array:
        return self.column(self.events.name, 0)

    @cached_property
    def op_name(self) -> Array:
        return self.column(self.events.op_name, 0)

    def gpu_of_device(self, device: int) -> int:
        return next((i for i, span in enumerate(self.spans) if span.device == device), -1)

    def lane_of(self, device: Array, stream: Array) -> Array:
        """Find streams by id, or give -1. The device only tells apart streams of the same id."""
        lanes = np.full(len(stream), -1)
        lane_devices = self._devices[self.gpu[self.lane_firsts]].tolist()
        for lane in where(np.isin(self._streams, stream)).tolist():
            same = stream == self._streams[lane]
            lanes[same & ((lanes < 0) | (device == lane_devices[lane]))] = lane
        return lanes

    def spans_at(self, time_ns: Array) -> tuple[Array, Array]:
        """Where each GPU's span begins and ends in a simulation, given the time of each point.

        A span that takes over from an earlier window begins where that one ended, as measured.
        """
        firsts, gpu = self.lane_firsts, self.gpu[self.lane_firsts]
        first_ns = np.full(len(self.spans), -NEVER)
        np.minimum.at(first_ns, gpu, time_ns[self.start_point(firsts)])
        opens = np.zeros(len(self.spans), np.bool_)
        opens[gpu[self.start_ns[firsts] == self.from_ns[gpu]]] = True
        from_ns = np.where(opens, first_ns, self.from_ns)
        to_ns = from_ns.copy()
        np.maximum.at(to_ns, gpu, time_ns[self.end_point(self.lane_lasts)])
        return from_ns, to_ns

    def gaps(self, gpu: int) -> tuple[Array, Array]:
        """The events that end an idle stretch of one GPU, and when each stretch began."""
        events = np.arange(*self.gpu.searchsorted([gpu, gpu + 1]))
        events = events[self.start_ns[events].argsort(kind="stable")]
        busy_ns = shifted(np.maximum.accumulate(self.end_ns[events]), self.from_ns[gpu])
        after_gap = self.start_ns[events] > busy_ns
        return events[after_gap], busy_ns[after_gap]

    def last_ended(self, lanes: Array, time_ns: Array) -> Array:
        """Each lane's last event to end by the time; before the lane's first if none has."""
        if len(self.lane_firsts) == 1:
            return self.end_ns.searchsorted(time_ns, "right") - 1 + lanes
        ends, keys = self._end_keys
        wanted = lanes * (self.count + 1) + ends.searchsorted(time_ns, "right")
        found: Array = keys.searchsorted(wanted, "right")
        return found - 1

    @cached_property
    def _end_keys(self) -> tuple[Array, Array]:
        ends = np.sort(self.end_ns, kind="stable")
        return ends, self.lane * (self.count + 1) + ends.searchsorted(self.end_ns, "right")


def _lanes(gpu_index: Array, stream: Array) -> tuple[Array, Array]:
    """Number the (GPU, stream) pairs; return each one's stream id, and each event's number."""
    changes = run_starts(gpu_index, stream)
    ids = np.sort(stream[changes])
    ids = ids[run_starts(ids)]
    pairs, lane = groups(gpu_index[changes] * len(ids) + ids.searchsorted(stream[changes]))
    return ids[pairs % max(len(ids), 1)], lane[changes.cumsum() - 1]
