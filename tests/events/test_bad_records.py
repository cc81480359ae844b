"""Records that the rest of a capture contradicts, and unusual ones that it does not."""

import numpy as np
import pytest

from kerneltide.agent.columns import capture_of
from kerneltide.events.capture import seal
from kerneltide.events.raw import CpuKind

US, MS, SECOND, T0 = 10**3, 10**6, 10**9, 10**18
#: What the first release, which mended nothing, gives for one test's records.
RELEASED_HASH = "b9306963022a59bc0c2da1745ec977e0"


def call(name, start_ns, correlation, dur_ns=4 * US, thread="1", kind="api"):
    return {
        "name": name,
        "start_ns": T0 + start_ns,
        "dur_ns": dur_ns,
        "correlation": correlation,
        "thread": thread,
        "kind": kind,
    }


def job(launches=40, every_ns=500 * US, stream=7):
    """Host rows and GPU rows of kernels that take 100 us, and start 10 us after their launch."""
    cpu = [call("cudaLaunchKernel", i * every_ns, i + 1) for i in range(launches)]
    gpu = [
        {"name": f"k{i % 4}", "start_ns": row["start_ns"] + 10 * US, "dur_ns": 100 * US}
        | {"correlation": i + 1, "stream": stream}
        for i, row in enumerate(cpu)
    ]
    return cpu, gpu


def sealed(cpu, gpu):
    """Through the columns that `publish_columns` takes, which no reader has screened."""
    sides = [
        {key: [r[key] for r in rows] for key in rows[0]} if rows else None for rows in (cpu, gpu)
    ]
    return capture_of(*sides)


def faults(cpu, gpu):
    info = sealed(cpu, gpu).info
    return info.dropped | info.mended


@pytest.mark.parametrize("row", [0, 17, 39])
@pytest.mark.parametrize("off_ns", [-45 * SECOND, -300 * MS, 300 * MS, 45 * SECOND, 10**15])
@pytest.mark.parametrize("side", [0, 1])
def test_a_stray_timestamp_is_dropped(side, row, off_ns):
    rows = job()
    rows[side][row]["start_ns"] += off_ns
    info = sealed(*rows).info
    assert (info.dropped if side else info.mended) == {"stray_timestamp": 1}
    assert (info.events, info.end_ns - info.start_ns < 20 * MS) == (79, True)


@pytest.mark.parametrize("off_ns", [-45 * SECOND, 45 * SECOND])
def test_without_launches_the_order_of_ids_shows_a_stray(off_ns):
    _, gpu = job()
    gpu[17]["start_ns"] += off_ns
    assert faults([], gpu) == {"stray_timestamp": 1}


@pytest.mark.parametrize("off_ns", [-5 * SECOND, 5 * SECOND])
@pytest.mark.parametrize("with_launches", [True, False])
def test_a_stray_within_a_long_capture(off_ns, with_launches):
    cpu, gpu = job(400, 100 * MS)
    gpu[200]["start_ns"] += off_ns
    assert faults(cpu * with_launches, gpu) == {"stray_timestamp": 1}


def test_a_late_launch_within_a_long_capture_costs_no_kernel():
    cpu, gpu = job(400, 100 * MS)
    cpu[200]["start_ns"] += 5 * SECOND
    info = sealed(cpu, gpu).info
    assert (info.mended, info.gpu_events) == ({"stray_timestamp": 1}, 400)


def test_long_pauses_and_a_shifted_clock_are_believed():
    cpu, gpu = job()
    for rows in (cpu, gpu):
        rows[0]["start_ns"] -= 45 * SECOND
        rows[-1]["start_ns"] += 45 * SECOND
    assert faults(cpu, gpu) == faults([], gpu) == {}
    cpu, gpu = job()
    assert faults(cpu, [row | {"start_ns": row["start_ns"] - 3 * SECOND} for row in gpu]) == {}


def test_long_kernels_that_run_after_the_host_has_finished_are_believed():
    cpu, gpu = job(300)
    for nth, row in enumerate(gpu[-3:]):
        row |= {"start_ns": row["start_ns"] + nth * 2 * SECOND, "dur_ns": 2 * SECOND}
    assert faults(cpu, gpu) == {}


@pytest.mark.parametrize(("name", "dur_us"), [("k0", 100), ("called once", 500)])
def test_a_wrong_end_becomes_the_usual_one_or_the_next_start(name, dur_us):
    cpu, gpu = job()
    gpu[8] |= {"name": name, "dur_ns": 9 * MS}
    gpu[9]["dur_ns"] = 12 * MS
    capture = sealed(cpu, gpu)
    assert capture.info.mended == {"wrong_end": 2}
    assert capture.gpu.dur_ns[8:10].tolist() == [dur_us * US, 100 * US]


@pytest.mark.parametrize(("inside", "expected"), [(4, {}), (5, {"wrong_end": 1})])
def test_five_kernels_inside_make_an_end_wrong(inside, expected):
    cpu, gpu = job()
    gpu[8]["dur_ns"] = (inside + 1) * 500 * US + 50 * US
    assert faults(cpu, gpu) == expected


def test_overlap_that_is_real_is_kept():
    def with_a_long_one(stream=7, **changed):
        _, gpu = job(stream=stream)
        gpu[8] |= {"dur_ns": 9 * MS, **changed}
        return gpu

    other_stream = with_a_long_one()
    other_stream[8]["stream"] = 9
    assert faults([], other_stream) == {}
    assert faults([], [row | {"correlation": 5} for row in with_a_long_one()]) == {}, "a graph"
    assert faults([], with_a_long_one(0, name="ncclDevKernel")) == {}
    assert faults([], with_a_long_one(7, name="ncclDevKernel")) == {"wrong_end": 1}


@pytest.mark.parametrize(
    "gone", [range(10), range(10, 34), range(20, 21), range(10, 40), range(40)]
)
def test_lost_records_are_counted_and_their_launches_marked(gone):
    cpu, gpu = job()
    capture = sealed(
        [*cpu, call("cudaDeviceSynchronize", 22 * MS, 99)],
        [row for i, row in enumerate(gpu) if i not in gone],
    )
    assert capture.info.dropped == {"records_lost": len(gone)}
    assert np.flatnonzero(capture.cpu.lost).tolist() == list(gone)
    assert capture.info.bad_share == len(gone) / 40


def test_launches_that_need_not_have_run_are_not_lost():
    cpu, gpu = job(100)
    assert faults(cpu, gpu[:-6]) == {}, "the GPU's recording stopped first"
    backlog = [row | {"start_ns": T0 + i * MS, "dur_ns": MS} for i, row in enumerate(gpu[:50], 1)]
    assert faults(cpu, backlog) == {}, "the GPU was far behind the host"
    begin = call("cudaStreamBeginCapture", 4900 * US, 200)
    end = call("cudaStreamEndCapture", 24900 * US, 201)
    assert faults([*cpu, begin, end], gpu[:10] + gpu[50:]) == {}
    assert faults([*cpu, end], gpu[50:]) == {}
    inner = [
        call("cuLaunchKernel", r["start_ns"] - T0 + US, 500 + i, US) for i, r in enumerate(cpu)
    ]
    assert faults(cpu + inner, gpu) == {}


def test_the_id_is_of_the_records_as_given_and_sealing_again_counts_nothing_twice():
    cpu, gpu = job()
    gpu[3]["dur_ns"], gpu[30]["start_ns"] = 9 * MS, T0 - 45 * SECOND
    capture = sealed(cpu, gpu[:20] + gpu[25:])
    assert capture.info.bad_records == {"stray_timestamp": 1, "records_lost": 5, "wrong_end": 1}
    again = seal(capture.info, capture.cpu, capture.gpu)
    assert (again.info.bad_records, again.gpu) == (capture.info.bad_records, capture.gpu)
    assert capture.info.content_hash == RELEASED_HASH


def test_overhead_is_kept_where_it_held_a_thread_up_and_changes_no_id():
    cpu, gpu = job()
    cpu[5]["dur_ns"] = cpu[6]["dur_ns"] = cpu[7]["dur_ns"] = 400 * US

    def record(name, launch, dur_us, thread):
        return call(name, launch * 500 * US + US, 0, dur_us * US, thread, "overhead")

    overhead = [
        record("Lazy Function Loading", 4, 2, "1"),
        record("Activity Buffer Request", 5, 390, ""),
        record("Buffer Flush", 6, 20, ""),
        record("Buffer Flush", 6, 390, "the profiler's own"),
        record("Command Buffer Full", 7, 390, "1"),
    ]
    capture = sealed(cpu + overhead, gpu)
    kept = capture.cpu.take(capture.cpu.kind == CpuKind.OVERHEAD)
    assert kept.text(kept.name) == ["Lazy Function Loading", "Activity Buffer Request"]
    assert kept.text(kept.thread) == ["1", "1"]
    assert (capture.info.id, capture.info.cpu_events) == (sealed(cpu, gpu).info.id, 42)
