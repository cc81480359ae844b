"""Reports memory that grows steadily, and will reach its limit.

Assumptions: a leak raises the *floor*, the least memory in use during a stretch of time, and does
so at an even pace. Buffers that come and go leave the floor alone, and a cache slows as it fills.

Method: each process keeps its last seven floors at three scales. Growth is steady if each third
of them rises by a like amount. The longer scales see a leak in rare steps, or under a sawtooth. A
rise that was later given back is remembered, and the next must pass it before it counts.
"""

from itertools import pairwise

from kerneltide.base.wording import counted
from kerneltide.events.causes import Cause
from kerneltide.events.pulse import Pulse
from kerneltide.fleet.detectors.failure_words import rounded_time, who
from kerneltide.fleet.detectors.protocol import Detector
from kerneltide.fleet.findings import Finding
from kerneltide.fleet.processes import place_of
from kerneltide.fleet.stored import Floors, Growth, Impact, Process

#: In the order of a process's `used_bytes`.
MEMORIES = ("host", "device")
#: The stretch of one floor. Seven of the shortest give a finding in under five minutes.
_SCALES_NS = (30 * 10**9, 240 * 10**9, 1_920 * 10**9)
_FLOORS = 7
#: Judgements of "a like amount": the least third over the greatest, and the last over the first.
_EVEN, _NOT_SLOWING = 0.4, 0.7
#: An allocator's own creep is below this, over any of the scales.
_LEAST_BYTES = 16 << 20
#: Growth that would take longer than this to reach the limit is not reported.
_HORIZON_NS = 7 * 86_400 * 10**9
#: A cache can fill evenly for minutes. So growth is critical only once it has lasted this long,
#: or a quarter of the time that is left.
_PROVEN_NS = 15 * 60 * 10**9
#: Other processes of the node may use up the headroom too, at up to this many times the rate.
_SHARERS = 16


class MemoryDetector(Detector):
    kind = "memory"

    def on_pulse(self, pulse: Pulse, until_ms: int) -> None:
        for _, process in self.state.processes.of(pulse):
            if process.ended:
                for at in range(len(MEMORIES)):
                    self._withdraw(process, at)
            # Before its first step a job loads its data and its model.
            elif (process.steps or process.serving) and not process.silent:
                process.growth = process.growth or tuple(
                    Growth([Floors() for _ in _SCALES_NS]) for _ in MEMORIES
                )
                for at, growth in enumerate(process.growth):
                    if process.limit_bytes[at] and _note(growth, process, at):
                        self._judge(process, at, until_ms)

    def on_time(self, final: bool) -> None:
        incidents, now_ms = self.context.incidents, self.context.now_ms
        for key in (("memory", name) for name in MEMORIES):
            members = incidents.open[key].members if key in incidents.open else {}
            for member in [each for each, impact in members.items() if impact.until_ms < now_ms]:
                incidents.withdraw(key, member, now_ms)

    def _judge(self, process: Process, at: int, until_ms: int) -> None:
        growth = process.growth[at]
        if growth.scale < 0 or not _goes_on(growth.floors[growth.scale]):
            steady = (scale for scale, floors in enumerate(growth.floors) if _is_steady(floors))
            scale = next(steady, -1)
            if growth.scale < 0 <= scale:
                growth.since_ns = process.end_ns - _FLOORS * _SCALES_NS[scale]
            growth.scale = scale
        if growth.scale >= 0:
            floors = growth.floors[growth.scale]
            span_ns = (len(floors.used_bytes) - 1) * _SCALES_NS[growth.scale]
            risen_bytes = max(floors.used_bytes[-1] - floors.used_bytes[0], 1)
            free_bytes = max(process.limit_bytes[at] - process.used_bytes[at], 0)
            left_ns = free_bytes * span_ns / _taken_bytes(floors, risen_bytes)
            # Once it is reported it gets some slack, so that it does not come and go.
            if left_ns <= _HORIZON_NS * (2 if growth.reported else 1):
                self._report(process, at, risen_bytes / span_ns, left_ns, until_ms)
                return
        self._withdraw(process, at)

    def _withdraw(self, process: Process, at: int) -> None:
        if process.growth and process.growth[at].reported:
            key, process.growth[at].reported = ("memory", MEMORIES[at]), False
            self.context.incidents.withdraw(key, (place_of(process), key), self.context.now_ms)

    def _report(
        self, process: Process, at: int, bytes_per_ns: float, left_ns: float, until_ms: int
    ) -> None:
        context, incidents, growth = self.context, self.context.incidents, process.growth[at]
        key, place, name = ("memory", MEMORIES[at]), place_of(process), f"{MEMORIES[at]} memory"
        finding = Finding(
            workload=context.workload,
            kind=self.kind,
            name=name,
            onset_ns=growth.since_ns,
            fired_ns=process.end_ns,
            first_window=0,
            first_places=(place,),
        )
        if not incidents.start(key, finding):
            return
        growth.reported, used = True, process.used_bytes[at] / process.limit_bytes[at]
        proven = process.end_ns - growth.since_ns >= min(_PROVEN_NS, left_ns / 4)
        # A critical alert goes by the slowest third, which one jump of the floor cannot raise.
        rises = _thirds(growth.floors[growth.scale].used_bytes)
        soon_ns = context.config.memory_hours * 3_600e9
        sure = proven and min(rises) > 0 and left_ns * sum(rises) <= soon_ns * 3 * min(rises)
        impact = Impact(used, 0.0, 0, until_ms)
        incidents.report(key, (place, key), impact, sure=sure and not process.paused)
        incidents.plot(key, (place, key), process.end_ns, used)
        # The text is of the process that will run out first.
        full_ms = context.now_ms + round(left_ns / 1e6)
        soonest_ms, said_ms = self.state.memory_full_ms.get(name, (0, 0))
        others = len(incidents.open[key].members) - 1
        is_stale = context.now_ms - said_ms > 2 * _SCALES_NS[0] / 1e6
        if not others or full_ms <= soonest_ms or is_stale:
            self.state.memory_full_ms[name] = full_ms, context.now_ms
            text = (
                f"The {name} of {who([place])} grows by {_size(bytes_per_ns * 3_600e9)} an hour, "
                f"and will reach its limit of {_size(process.limit_bytes[at])} in about "
                f"{rounded_time(left_ns)}."
            ) + f" It grows in {counted(others, 'other rank')} too." * bool(others)
            incidents.describe(key, text=text, causes=[Cause("memory", name)])


def _note(growth: Growth, process: Process, at: int) -> bool:
    """Take a sample. True if it has completed a floor."""
    used_bytes, completed = process.used_bytes[at], False
    for floors, scale_ns in zip(growth.floors, _SCALES_NS, strict=True):
        stretch = process.end_ns // scale_ns
        if stretch != floors.stretch:
            # The first stretch is partial, and holds the warm-up.
            if stretch == floors.stretch + 1 and floors.whole:
                _complete(floors)
            floors.whole, floors.stretch, completed = floors.stretch > 0, stretch, True
        elif used_bytes >= floors.least_bytes:
            continue
        floors.least_bytes = used_bytes
        floors.least_free_bytes = process.limit_bytes[at] - used_bytes
    return completed


def _complete(floors: Floors) -> None:
    used = floors.used_bytes
    if len(used) >= 3 and used[-3] < used[-2] < used[-1] and floors.least_bytes < used[-3]:
        floors.given_back_bytes = used[-1] + 2 * (used[-1] - used[-3])
    floors.used_bytes = [*used[1 - _FLOORS :], floors.least_bytes]
    floors.free_bytes = [*floors.free_bytes[1 - _FLOORS :], floors.least_free_bytes]


def _thirds(values: list[int]) -> list[int]:
    return [after - before for before, after in pairwise(values[::2])]


def _is_steady(floors: Floors) -> bool:
    if len(floors.used_bytes) < _FLOORS or floors.used_bytes[-1] <= floors.given_back_bytes:
        return False
    rises = _thirds(floors.used_bytes)
    even = min(rises) >= _EVEN * max(rises) and rises[-1] >= _NOT_SLOWING * rises[0]
    return even and sum(rises) >= _LEAST_BYTES


def _goes_on(floors: Floors) -> bool:
    """A leak that has been found need not stay even. It ends when the floor stops rising."""
    used = floors.used_bytes
    return min(used[-3:]) - min(used[-6:-3]) >= _LEAST_BYTES / 4


def _taken_bytes(floors: Floors, risen_bytes: int) -> int:
    """How much headroom went. More than the process's own growth counts only if it was steady."""
    steadily_bytes = -3 * max(_thirds(floors.free_bytes))
    return min(max(steadily_bytes, risen_bytes), _SHARERS * risen_bytes)


def _size(size_bytes: float) -> str:
    """To two digits, so that the text seldom changes."""
    unit, scale = ("GiB", 2**30) if size_bytes >= 2**30 else ("MiB", 2**20)
    return f"{float(f'{size_bytes / scale:.2g}'):,g} {unit}"
