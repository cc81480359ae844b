"""Cuts a capture's joined events into windows, keeping what later windows need."""

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from kerneltide.columns.groups import Groups, distinct
from kerneltide.columns.table import Array
from kerneltide.events.batch import Batch
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.details import Details, joined
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.events.window import DeviceSpan, HostEvents, LinkedEvents, RunningEvents, Window
from kerneltide.linker.attribution import attribute
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.join import join

#: How many enclosing spans come with a launch from another window.
MAX_CONTEXT_DEPTH = 256
#: How many spans around all of a window's host events come with it. Were there no limit, each
#: window would repeat all of a very deep nest, at a cost quadratic in its depth.
MAX_AROUND_SPANS = 16_384


class WindowCutter:
    """Takes one capture's events in time order, a stretch at a time."""

    def __init__(self, info: CaptureInfo, config: LinkerConfig) -> None:
        self.info = info
        self._config = config
        self._cpu = CpuEvents.of()
        self._gpu = GpuEvents.of()
        self._owned: Array = np.zeros(0, np.int64)
        self._launched: Array = np.zeros(0, np.uint8)
        self._details: Details | None = None
        self._running = RunningEvents.of()
        self._accounted_to_ns: dict[int, int] = {}
        self._emitted = 0
        self._emitted_to_ns = info.start_ns
        #: Every event that starts before this has been put in a window.
        self.closed_ns = info.start_ns

    @property
    def rows(self) -> int:
        return len(self._cpu) + len(self._gpu)

    @property
    def nbytes(self) -> int:
        held = (self._cpu, self._gpu, self._owned, self._launched, self._running, self._details)
        return sum(part.nbytes for part in held if part is not None)

    @property
    def has_emitted(self) -> bool:
        return self._emitted > 0

    def grid_floor(self, time_ns: int) -> int:
        return time_ns - (time_ns - self.info.start_ns) % self._config.window_ns

    def cut(
        self, cpu: list[Batch], gpu: list[Batch], until_ns: int, *, final: bool
    ) -> Iterator[Window]:
        """Add events, and yield the windows before `until_ns`. If `final`, one is the last."""
        all_cpu = CpuEvents.concat([self._cpu, *(cast(CpuEvents, b.events) for b in cpu)])
        all_gpu = GpuEvents.concat([self._gpu, *(cast(GpuEvents, b.events) for b in gpu)])
        self._details = joined([self._details, *(batch.details for batch in (*cpu, *gpu))])
        cpu.clear()
        gpu.clear()
        due = int(all_gpu.start_ns.searchsorted(until_ns))
        owned = np.zeros(len(all_cpu), np.int64)
        owned[: len(self._owned)] = self._owned
        host = attribute(all_cpu, self._config.names)
        linked = join(
            host, all_gpu.take(slice(due)), owned, self.info.first_correlation, self._config
        )
        launched = np.zeros(len(all_cpu), np.uint8)
        launched[: len(self._launched)] = self._launched
        yield from self._windows(host, linked, launched, until_ns, final)
        self.closed_ns = until_ns
        if final:
            self._cpu, self._gpu, self._owned = CpuEvents.of(), GpuEvents.of(), owned[:0].copy()
            self._details = None
            return
        kept = np.flatnonzero(all_cpu.end_ns >= until_ns - self._config.retention_ns)
        self._cpu, self._owned = all_cpu.take(kept).compact(), owned[kept]
        self._launched = launched[kept]
        self._gpu = all_gpu.take(np.arange(due, len(all_gpu))).compact()
        if self._details is not None:
            ids = self._cpu.frames, self._gpu.op_frames
            self._details = self._details.part(None, None, *ids)

    def closing(self, lost_cpu: dict[str, int], lost_gpu: dict[str, int]) -> Window:
        """Make an empty last window, to carry losses and the GPU time not yet accounted for."""
        empty = HostEvents.of(), LinkedEvents.of()
        t0_ns = self._emitted_to_ns
        return self._window(
            t0_ns, t0_ns + self._config.window_ns, *empty, lost=(lost_cpu, lost_gpu)
        )

    def _windows(
        self, host: HostEvents, gpu: LinkedEvents, launched: Array, until_ns: int, final: bool
    ) -> Iterator[Window]:
        host_at, host_stop = host.start_ns.searchsorted([self.closed_ns, until_ns]).tolist()
        gpu_at = 0
        open_rows = np.arange(host_at)
        while host_at < host_stop or gpu_at < len(gpu):
            t0_ns, t1_ns = self._bounds(host.start_ns[host_at:], gpu.start_ns[gpu_at:])
            host_to = int(host.start_ns.searchsorted(t1_ns))
            gpu_to = int(gpu.start_ns.searchsorted(t1_ns))
            last = final and host_to == host_stop and gpu_to == len(gpu)
            own_host, own_gpu = host, gpu.take(slice(gpu_at, gpu_to))
            launches = own_gpu.launch
            if host_to - host_at < len(host):
                open_rows = open_rows[host.start_ns[open_rows] + host.dur_ns[open_rows] > t0_ns]
                own_rows = np.arange(host_at, host_to)
                last_ns = host.start_ns.item(host_to - 1) if len(own_rows) else t0_ns
                rows = np.concatenate([_nearest(host, open_rows, last_ns), own_rows])
                open_rows = np.concatenate([open_rows, own_rows])
                oldest_ns = t0_ns - self._config.retention_ns
                so_far = host.replace(launched_before=launched)
                own_host, own_gpu = _with_context(so_far, rows, own_gpu, oldest_ns)
            else:
                open_rows = np.arange(0 if last else host_to)
                if self._emitted:
                    own_host = host.replace(launched_before=launched.copy())
            if own_host is not host:
                own_host = own_host.compact()
            if own_gpu is not gpu:
                own_gpu = own_gpu.compact()
            details = self._details_of(
                own_host, own_gpu, host.start_ns[host_at:], host_to - host_at
            )
            yield self._window(t0_ns, t1_ns, own_host, own_gpu, ({}, {}) if last else None, details)
            host_at, gpu_at = host_to, gpu_to
            if not last:
                operators = host.op[launches[launches >= 0]]
                launched[operators[operators >= 0]] = 1

    def _details_of(
        self, host: HostEvents, gpu: LinkedEvents, coming_starts_ns: Array, own_rows: int
    ) -> Details | None:
        """Take those that go with the first `own_rows` of the coming host events."""
        if self._details is None:
            return None
        if not own_rows:
            return self._details.part(0, 0, host.frames, gpu.op_frames)
        to_ns = coming_starts_ns.item(own_rows) if own_rows < len(coming_starts_ns) else None
        details, self._details = self._details, self._details.after(to_ns)
        return details.part(None, to_ns, host.frames, gpu.op_frames)

    def _bounds(self, *coming_starts_ns: Array) -> tuple[int, int]:
        """The rest of the grid's cell around the next event, or as much as the limit allows."""
        first_ns = min([start_ns.item(0) for start_ns in coming_starts_ns if len(start_ns)])
        cell_ns, limit = self.grid_floor(first_ns), self._config.max_window_events
        t1_ns = cell_ns + self._config.window_ns
        for start_ns in coming_starts_ns:
            if len(start_ns) > limit:
                t1_ns = min(t1_ns, max(int(start_ns[limit]), first_ns + 1))
        return max(cell_ns, self._emitted_to_ns), t1_ns

    def _window(
        self,
        t0_ns: int,
        t1_ns: int,
        host: HostEvents,
        gpu: LinkedEvents,
        lost: tuple[dict[str, int], dict[str, int]] | None,
        details: Details | None = None,
    ) -> Window:
        """Emit a window, which is the last if `lost` is given."""
        running = self._running
        starting = {name: getattr(gpu, name) for name in RunningEvents.columns()}
        active = RunningEvents.concat([running, RunningEvents.made(("",), starting)])
        window = Window(
            capture=self.info,
            index=self._emitted,
            last=lost is not None,
            t0_ns=t0_ns,
            t1_ns=t1_ns,
            host=host,
            gpu=gpu,
            running=running,
            spans=self._account(active, None if lost else t1_ns),
            lost_cpu=lost[0] if lost else {},
            lost_gpu=dict(sorted({**self.info.dropped, **lost[1]}.items())) if lost else {},
            details=details,
        )
        self._running = RunningEvents.of() if lost else active.take(active.end_ns > t1_ns)
        self._emitted += 1
        self._emitted_to_ns = t1_ns
        return window

    def _account(self, active: RunningEvents, limit_ns: int | None) -> tuple[DeviceSpan, ...]:
        spans = []
        for device, first_ns, to_ns in _extents(active):
            from_ns = self._accounted_to_ns.get(device, first_ns)
            if limit_ns is not None:
                to_ns = min(to_ns, limit_ns)
            self._accounted_to_ns[device] = to_ns
            spans.append(DeviceSpan(device, from_ns, to_ns))
        return tuple(spans)


def _extents(events: RunningEvents) -> Iterable[tuple[int, int, int]]:
    """Each GPU, with its first start and its last end."""
    if len(devices := distinct(events.device)) <= 1:
        return [(device, events.start_ns.item(0), int(events.end_ns.max())) for device in devices]
    same = Groups(events.device)
    starts_ns, ends_ns = same.min(events.start_ns).tolist(), same.max(events.end_ns).tolist()
    return zip(devices, starts_ns, ends_ns, strict=True)


def _nearest(host: HostEvents, open_rows: Array, last_ns: int) -> Array:
    """Of the open spans that outlast `last_ns`, leave out the outermost if there are too many."""
    if len(open_rows) <= MAX_AROUND_SPANS:
        return open_rows
    (around,) = (host.start_ns[open_rows] + host.dur_ns[open_rows] > last_ns).nonzero()
    return np.delete(open_rows, around[:-MAX_AROUND_SPANS])


def _with_context(
    host: HostEvents, rows: Array, gpu: LinkedEvents, oldest_ns: int
) -> tuple[HostEvents, LinkedEvents]:
    """Select `rows`, the launches of `gpu`, and what encloses either; renumber to match."""

    def steps_of(some: Array) -> Array:
        # The step of a row this old may no longer be in memory, so it is never given.
        step = host.step[some]
        return np.where((host.start_ns[some] >= oldest_ns) | (step == some), step, -1)

    wanted = np.concatenate([gpu.launch, steps_of(rows)])
    for _ in range(MAX_CONTEXT_DEPTH):
        added = np.unique(wanted[(wanted >= 0) & (_positions(rows, wanted) < 0)])
        if not len(added):
            break
        rows = np.sort(np.concatenate([rows, added]), kind="stable")
        wanted = np.concatenate([host.op[added], host.annotation[added], steps_of(added)])
    chosen = host.take(rows)
    return (
        chosen.replace(
            op=_positions(rows, chosen.op),
            annotation=_positions(rows, chosen.annotation),
            step=_positions(rows, steps_of(rows)),
        ),
        gpu.replace(launch=_positions(rows, gpu.launch)),
    )


def _positions(rows: Array, wanted: Array) -> Array:
    """Where each wanted value is in the sorted `rows`, or -1."""
    if not len(rows):
        return np.full(len(wanted), -1, np.int32)
    # Most of `rows` are consecutive, so counting from the middle one spares most of the search.
    middle = len(rows) // 2
    at = (wanted + (middle - int(rows[middle]))).astype(np.int32, copy=False)
    (missed,) = ((rows.take(at, mode="clip") != wanted) | (at < 0) | (at >= len(rows))).nonzero()
    at[missed] = -1
    missed = missed[wanted.take(missed) >= 0]
    found = rows.searchsorted(wanted.take(missed))
    at[missed] = np.where(rows.take(found, mode="clip") == wanted.take(missed), found, -1)
    return at
