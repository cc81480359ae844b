import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.batch import FOREVER_NS, Batch, EndMarker, batches_of
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import Role, Vendor, Work
from kerneltide.linker.capture import CaptureLinker, InvalidBatchError, link
from kerneltide.linker.config import SECOND_NS, LinkerConfig
from tests.support.random_captures import capture_of, rows_of


def steady(seconds):
    """One launch and its kernel each second."""
    times = [{"start_ns": (s + 1) * SECOND_NS, "correlation": s + 1} for s in range(seconds)]
    return capture_of(
        [{**t, "dur_ns": 5, "kind": CpuKind.API, "name": "cudaLaunchKernel"} for t in times],
        [{**t, "dur_ns": 100, "name": "k"} for t in times],
    )


def test_windows_close_on_watermarks_and_state_follows_retention():
    capture = steady(2000)
    linker = CaptureLinker(capture.info, LinkerConfig(window_ns=10 * SECOND_NS))
    sizes, emitted = [], []
    for batch in batches_of(capture, 20):
        emitted.append(len(linker.add(batch)))
        sizes.append(linker.nbytes)
    assert sum(emitted) == 200
    assert max(emitted) <= 8
    assert max(sizes[100:]) <= max(sizes[:20]) < capture.cpu.nbytes / 5
    assert sizes[-1] == 0


def test_a_crowded_window_is_cut_and_the_grid_is_kept():
    windows = list(link(steady(70), LinkerConfig(max_window_events=25)))
    seconds = [(w.t0_ns // SECOND_NS - 1, w.t1_ns // SECOND_NS - 1, len(w.gpu)) for w in windows]
    assert seconds == [(0, 25, 25), (25, 50, 25), (50, 60, 10), (60, 120, 10)]


def test_windows_do_not_each_repeat_a_very_deep_nest(monkeypatch):
    monkeypatch.setattr("kerneltide.linker.windows.MAX_AROUND_SPANS", 5)
    depths = range(1, 201)
    ops = [{"name": f"op{d}", "start_ns": 100 * d, "dur_ns": 10**5 - 200 * d} for d in depths]
    calls = [{"start_ns": 100 * d + 1, "dur_ns": 1, "correlation": d} for d in depths]
    capture = capture_of(ops + [{**call, "kind": CpuKind.API} for call in calls], calls)
    config = LinkerConfig(window_ns=1000, skew_ns=0, retention_ns=1000)
    found = list(link(capture, config))
    assert max(len(window.host) for window in found) == 20 + 5
    assert [op for w in found for op in w.gpu.text(w.gpu.op_name)] == [op["name"] for op in ops]
    linker = CaptureLinker(capture.info, config)
    assert [w for batch in batches_of(capture, 7) for w in linker.add(batch)] == found


def test_a_gap_and_the_limit_are_counted():
    capture = steady(10)
    linker = CaptureLinker(capture.info, LinkerConfig(max_events=7))
    batches = [b for b in batches_of(capture, 2) if (b.side, b.first) != ("gpu", 2)]
    windows = [window for batch in batches for window in linker.add(batch)]
    assert sum(len(window.gpu) for window in windows) == 5
    assert windows[-1].lost_gpu == {"gap": 2, "over_limit": 3}
    assert windows[-1].lost_cpu == {"over_limit": 3}


def test_a_marker_that_its_side_has_passed_is_ignored():
    capture = steady(10)
    linker = CaptureLinker(capture.info, LinkerConfig())
    linker.add(next(batches_of(capture, 4)))
    linker.add(Batch(capture.info, 0, FOREVER_NS, capture.gpu))
    assert linker.end(EndMarker(capture.info, "cpu", 2)) == []
    last = linker.end(EndMarker(capture.info, "cpu", 4))[-1]
    assert last.lost_cpu == {"never_arrived": len(capture.cpu) - 4}


@pytest.mark.parametrize("fault", ["order", "count", "watermark", "duration"])
def test_a_batch_that_contradicts_itself_changes_nothing(fault):
    capture = steady(10)
    info, gpu = capture.info, capture.gpu
    bad = {
        "order": Batch(info, 0, FOREVER_NS, gpu.take(slice(None, None, -1))),
        "count": Batch(info, 1, FOREVER_NS, gpu),
        "watermark": Batch(info, 0, FOREVER_NS, gpu.take(slice(3))),
        "duration": Batch(info, 0, FOREVER_NS, gpu.replace(dur_ns=-gpu.dur_ns)),
    }[fault]
    linker = CaptureLinker(info, LinkerConfig())
    with pytest.raises(InvalidBatchError):
        linker.add(bad)
    assert [w for batch in batches_of(capture) for w in linker.add(batch)] == list(link(capture))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ProfilerStep#12", (12, "")),
        ("execute_context_1(512)_generation_31(31)", (-1, "context=1,tokens=512,batch=31")),
        (
            "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk5127sqsq32sqsk5127)",
            (-1, "context=0,tokens=0,batch=32,kv=5120"),
        ),
        ("step[DECODE bs=8]", (-1, "mode=DECODE,batch=8")),
        ("iteration 7 of size 64", (7, "size=64")),
        ("forward", None),
    ],
)
def test_steps_and_buckets(name, step):
    config = LinkerConfig(step_patterns=(r"iteration (?P<step>\d+) of size (?P<size>\d+)",))
    assert config.names.step(name) == step


def test_a_vendor_row_of_the_users_own():
    row = Vendor(name="npu", roles={"graph_launch": "^aclRunGraph"}, comm_kernels="^hcom_")
    capture = capture_of(
        [{"start_ns": 1, "kind": CpuKind.API, "name": "aclRunGraph", "correlation": 1}],
        [{"start_ns": 2, "name": "hcom_sum", "correlation": 1}],
    )
    (window,) = link(capture, LinkerConfig(vendors=(row,)))
    assert window.host.role.tolist() == [Role.GRAPH_LAUNCH]
    assert [(r["work"], r["graph_position"]) for r in rows_of(window.gpu)] == [(Work.COMM, 0)]
    with pytest.raises(InputError, match="npu: unknown role 'lunch'"):
        LinkerConfig(vendors=(Vendor(name="npu", roles={"lunch": "x"}),))
