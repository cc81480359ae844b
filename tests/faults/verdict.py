"""Compares what the disturbed services wrote with an undisturbed replay, and with the generator."""

from collections import Counter, defaultdict

from kerneltide.events.delivery import DeadLetter, Loss
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import latest_fleet_state
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.partition import PartitionLinker
from kerneltide.log.consume.stage import origin_of
from kerneltide.simulator.summary import simulate
from kerneltide.wire import codec
from kerneltide.wire.parts import Assembler
from tests.faults.cluster import WINDOW_S
from tests.support.pipeline import by_id, records_of, stored, stored_values


def replay(log):
    """Link the raw topics in one pass, with no loop, group or checkpoint."""
    config = LinkerConfig(window_ns=WINDOW_S * 10**9)
    cores = defaultdict(lambda: PartitionLinker(config))
    outputs = []
    for topic in ("gpu", "cpu"):
        for record in records_of(log, topic):
            try:
                message = codec.decode(record.value)
            except codec.WireError:
                continue
            if not isinstance(message, Pulse):
                outputs += cores[record.partition.number].add(message, origin_of(record))
    assert not [output for output in outputs if isinstance(output, Loss)]
    return outputs


def without_garbage(log, topic, garbage):
    bad = {value for _, value in garbage}
    return [value for value in stored_values(log, topic) if value not in bad]


def assert_same_values(what, live, expected):
    """Repeats apart, the same bytes."""
    live = {value for value in live if codec.type_of(value) is not Loss}
    expected = set(map(codec.encode, expected))
    missing, extra = len(expected - live), len(live - expected)
    assert not (missing or extra), f"{what} differ from the replay: {missing=}, {extra=}"


def assert_same_as_replay(log, garbage, windows, pulses=()):
    assert_same_values("windows", without_garbage(log, "linked", garbage), windows)
    graphs, summaries = zip(*map(simulate, windows), strict=True)
    assert_same_values("graphs", stored_values(log, "graphs"), graphs)
    assert_same_values(
        "summaries", without_garbage(log, "summaries", garbage), [*summaries, *pulses]
    )


def assert_same_fleets(log, garbage):
    """The last snapshots hold what one undisturbed reader of `summaries` would."""
    fleets, assemblers = defaultdict(Fleet), defaultdict(Assembler)
    bad = {value for _, value in garbage}
    for record in records_of(log, "summaries"):
        value = assemblers[record.partition].add(record.value, record.offset)
        if value and value not in bad:
            fleets[record.partition].handle(codec.decode(value), record.time_ms)
    for snapshot, partition, _ in latest_fleet_state(log):
        same = snapshot == fleets[partition].snapshot()
        assert same, f"the fleet of {partition} differs"
    return list(fleets.values())


def assert_pulses_counted_once(fleets, pulses):
    walls_ns = [ns for p in pulses for r in p.ranks if r.step_times for ns in r.step_times.wall_ns]
    counters = [each for fleet in fleets for each in fleet.counters.values()]
    assert sum(each.steps["unprofiled"] for each in counters) == len(walls_ns) > 0
    assert sum(each.step_ns["unprofiled"] for each in counters) == sum(walls_ns)


def assert_totals(log, agents, filed):
    """`filed` has the GPU events of the workloads that went through files and `agent`."""
    events, gpu_ns, lost = Counter(), Counter(), defaultdict(Counter)
    for value in by_id(without_garbage(log, "summaries", agents.garbage), Summary).values():
        summary = codec.decode(value)
        workload = summary.capture.source.workload
        name = workload if workload in filed else summary.capture.id
        events[name] += sum(sum(gpu.outcomes.values()) for gpu in summary.gpus)
        gpu_ns[name] += int(summary.kernels.total_ns.sum())
        lost[name].update(summary.lost_gpu)
    assert events.keys() == agents.made.keys() | filed.keys()
    for workload, count in filed.items():
        assert (events[workload], lost[workload]) == (count, {})
    for name, made in agents.made.items():
        if made.sent_gpu_events is None:
            assert (events[name], gpu_ns[name], lost[name]) == (made.gpu_events, made.gpu_ns, {})
        else:
            assert events[name] == made.sent_gpu_events
            assert lost[name] == Counter(never_arrived=made.gpu_events - made.sent_gpu_events)


def assert_dead_letters(log, garbage):
    letters = stored(log, "dead-letter", DeadLetter)
    assert {(letter.origin.topic, letter.value) for letter in letters} == set(garbage)


def count_repeats(log, garbage):
    values = without_garbage(log, "linked", garbage)
    return sum(codec.type_of(value) is Window for value in values) - len(by_id(values, Window))
