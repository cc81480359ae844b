import gzip
import json
import random
from decimal import Decimal

import msgspec
import pytest

from kerneltide.base.errors import InputError
from kerneltide.columns.dictionaries import Memo
from kerneltide.events.capture import Device, Source
from kerneltide.events.raw import Collective, CpuKind, GpuKind
from kerneltide.events.vendors import Vendor, VendorTable
from kerneltide.readers import numbers
from kerneltide.readers.files import read_file, read_with_record_ids
from tests.support.trace_text import BASE_NS, HEADER, LAYOUTS, event, events, kernel, trace

TOKEN = "hf_planted_secret"


def rows(table, *names):
    specs = table.columns()
    columns = [getattr(table, name) for name in names]
    spelled = [
        table.text(c) if specs[n].text else c.tolist() for n, c in zip(names, columns, strict=True)
    ]
    return list(zip(*spelled, strict=True))


def test_every_column_is_filled(read):
    comm = {"Collective name": "recv", "Process Group Name": "4", "Group size": 2, "dtype": "Half"}
    comm |= {"Process Group Ranks": "[1, 3]", "In msg nelems": 5, "Out msg nelems": 6, "Seq": 41}
    comm |= {"Src Rank": 1}
    wait = {"wait_on_stream": 20, "wait_on_cuda_event_record_corr_id": 2}
    gloo = {"Input Dims": [[4, 5]], "Input type": ["float"]}
    listed = [
        event("cuda_sync", "Stream Wait Event", 14, correlation=4, device=1, stream=7, **wait),
        event("cpu_op", "mm", 10, 9, **{"Input Dims": [[2, 3], []], "Sequence number": 8}),
        event("user_annotation", "gloo:all_reduce", 11, correlation=9, **gloo),
        event("cpu_op", "record_param_comms", 12, **comm),
        event("cuda_runtime", "hipLaunchKernel", 13, tid=78, correlation=3, kernel="gemm"),
        event("cuda_runtime", "cudaStreamWaitEvent", 14, pid=9, correlation=4),
        kernel("nccl", 15, 2.5, correlation=3, grid=[56, 2, 1], block=[384, 1, 1], **comm),
        event("gpu_memcpy", "Memcpy", 16, pid="1", tid="stream 24", bytes=2**33),
        event("gpu_memset", "Memset", 17, device=1, **{"sycl queue": 64}),
        event("gpu_user_annotation", "step", 15),
    ]
    capture, notices = read(trace(listed))
    described = Collective("recv", "4", 2, "[1, 3]", "Half", 5, 6, 1).to_text()
    sized = Collective(dtype="float", in_elements=20).to_text()
    assert rows(capture.cpu, "kind", "thread", "shapes", "correlation", "sequence") == [
        (CpuKind.OP, "77", "[[2,3],[]]", 0, 8),
        (CpuKind.ANNOTATION, "77", "[[4,5]]", 0, -1),
        (CpuKind.OP, "77", "", 0, 41),
        (CpuKind.API, "78", "", 3, -1),
        (CpuKind.API, "9/77", "", 4, -1),
    ]
    assert capture.cpu.text(capture.cpu.collective) == ["", sized, described, "", ""]
    assert rows(capture.cpu, "kernel", "device", "stream", "wait_stream", "wait_correlation")[
        3:
    ] == [
        ("gemm", -1, -1, -1, -1),
        ("", 1, 7, 20, 2),
    ]
    assert rows(capture.gpu, "kind", "device", "stream", "grid", "size_bytes", "sequence") == [
        (GpuKind.KERNEL, 0, 7, "56x2x1/384x1x1", 0, 41),
        (GpuKind.MEMCPY, 1, 24, "", 2**33, -1),
        (GpuKind.MEMSET, 1, 64, "", 0, -1),
    ]
    assert rows(capture.gpu, "start_ns", "dur_ns", "collective")[0] == (
        BASE_NS + 15_000,
        2500,
        described,
    )
    assert capture.info.source == Source(rank=3, pid=77)
    assert capture.info.devices == (Device(0, "GPU A"), Device(1, "GPU B"))
    assert (capture.info.world_size, capture.info.backend, notices) == (8, "nccl", {})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_chunking_change_nothing(read, any_chunking, layout):
    frames = [event("python_function", 'f "X", }, {"ph"', 6e9, nested=[{"a": 1}, {"ph": "X"}])]
    plain = [event("python_function", "g", 6e9)] * 150
    listed = frames * 20 + events(40) + plain + [kernel()] + plain
    after = HEADER | {"metadata": [{"ph": "M"}] * 3}
    capture, notices = read(trace(listed, layout, {"big": [[1, 2], {"a": "]"}] * 900}, after))
    plain, _ = read(trace([*events(40), kernel()]))
    assert (capture.info, notices) == (plain.with_info(with_stacks=True).info, {})
    assert (capture.cpu, capture.gpu) == (plain.cpu, plain.gpu)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: b"\xfe\xff" + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-32"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: gzip.compress(gzip.compress(text.encode())),
        lambda text: (
            b"".join(gzip.compress(ln.encode()) for ln in text.splitlines(True)) + bytes(9)
        ),
    ],
)
def test_ways_of_saving_change_nothing(read, any_chunking, save):
    clean = trace([*events(9), kernel("é😀")], "indented")
    text = json.dumps(json.loads(clean), indent=1, ensure_ascii=False)
    assert read(save(text), "saved") == read(clean)


def test_times_are_exact_however_they_are_spelled():
    rng = random.Random(5)
    wholes = [rng.randrange(9 * 10 ** rng.randrange(16)) for _ in range(2000)]
    plain = [f"{whole}{rng.choice(['', '.5', '.07', '.001', '.999'])}" for whole in wholes]
    odd = ["-3.25", "1.5e3", "1E-3", "4.3000000000000007", "0.0004", "1712195495505.5829", "0e30"]
    for texts in (plain, [f'"{text}"' for text in plain], plain + odd):
        found = numbers.microseconds_to_ns([text.encode() for text in texts])
        assert found.tolist() == [round(Decimal(text.strip('"')) * 1000) for text in texts]


@pytest.mark.parametrize("below_us", [1, 10**6, 2**42, numbers.EXACT_DOUBLE_US])
def test_times_that_were_decoded_as_doubles_lose_no_nanosecond(below_us):
    rng = random.Random(below_us)
    times_ns = [rng.randrange(500 * below_us, 1000 * below_us) for _ in range(5000)]
    text = ",".join(f"{Decimal(ns).scaleb(-3):.3f}" for ns in times_ns)
    doubles = msgspec.json.decode(f"[{text}]", type=list[float])
    assert numbers.doubles_to_ns(doubles).tolist() == times_ns


@pytest.mark.parametrize("start_us", [5e9, 2**43 - 5_000, 1.7e15])
def test_runs_of_python_calls_are_read_like_calls_among_other_events(read, any_chunking, start_us):
    ops, calls = [], []
    for at in range(100):
        ts = start_us + 100 * at + 0.25
        calls.append(event("python_function", f"a.py({at % 7}): f", ts, 90.5, tid=at % 2))
        ops.append(event("cpu_op", "aten::mm", ts + at % 2 * 95, 1, tid=at % 2))
    mixed = [each for pair in zip(ops, calls, strict=True) for each in pair]
    (one, _), (other, notices) = (read(trace(listed)) for listed in (mixed, ops + calls))
    assert (one.cpu, one.details, notices) == (other.cpu, other.details, {})
    assert (other.cpu.frames >= 0).tolist() == [True, False] * 50


@pytest.mark.parametrize("near_ns", [0, 10**9, 2**51, 2**52, 2**53, 2**54, 1_700 * 10**15])
@pytest.mark.parametrize("more_decimals", ["", "0", "4", "5", "4999999999", "9999999999"])
def test_a_column_of_times_equals_each_on_its_own(near_ns, more_decimals):
    for low_ns in (near_ns - 40, near_ns - 20, near_ns):
        times_us = [Decimal(ns).scaleb(-3) for ns in range(low_ns, low_ns + 40)]
        texts = [f"{time_us:.3f}{more_decimals}".encode() for time_us in times_us]
        assert numbers.microseconds_to_ns(texts).tolist() == list(map(numbers.one_time_ns, texts))


@pytest.mark.parametrize("odd", [7, True, 7.0, 7.5, "7", None, [7], 2**63, -(2**63), -(2**64)])
def test_a_column_of_integers_equals_each_on_its_own(odd):
    assert numbers.integers([3, odd], -1).tolist() == [3, numbers.integer(odd, -1)]


@pytest.mark.parametrize("tids", [[], [1, 1, 1], [1, 2, 1], [1, 1, "1"], [None, None]])
def test_a_steady_column_equals_a_look_up_for_each_row(tids):
    memo, pids = Memo(lambda _: len(memo)), [9] * len(tids)
    assert memo.steady_column(tids).tolist() == [memo[tid] for tid in tids]
    assert memo.steady_column(pids, tids).tolist() == [memo[9, tid] for tid in tids]


def test_times_that_are_no_numbers_or_too_large():
    texts = [b"", b"null", b'"1,5"', b'"nan"', b"[1]", b"9999999999999999.999", b"1e999", b"-1e30"]
    assert [int(numbers.microseconds_to_ns([b"1", text])[1]) for text in texts] == (
        [numbers.NO_TIME] * 5 + [numbers.INT64_MAX] * 2 + [-numbers.INT64_MAX]
    )


def test_ids_link_however_they_are_spelled(read):
    pairs = [("12", 12), (13.0, "0xd"), (2**64 - 1, str(2**64 - 1)), (2**63 + 5, 2**63 + 5)]
    listed = [event("cuda_runtime", "l", 1 + i, correlation=a) for i, (a, _) in enumerate(pairs)]
    listed += [kernel(ts=9 + i, correlation=b) for i, (_, b) in enumerate(pairs)]
    capture, _ = read(trace([*listed, kernel(correlation=None), kernel() | {"args": None}]))
    assert capture.gpu.correlation.tolist() == [*capture.cpu.correlation.tolist(), 0, 0]
    assert len(set(capture.gpu.correlation.tolist())) == 5


def test_sizes_have_one_spelling(read):
    def sized(n):
        return trace([event("cpu_op", "o", 1, **{"Input Dims": [[n]]}), kernel(grid=[n, 1, 1])])

    assert read(sized(80.0)) == read(sized("80")) == read(sized(80))


def test_events_without_usable_times_are_counted(read):
    bad = [kernel(ts=0), kernel(dur=-1), kernel(dur=2**64 / 1000), kernel(dur=1.7e15)]
    bad += [kernel(ts=None), kernel(dur="?"), kernel(ts=2**63), event("cpu_op", "o", 0)]
    call = event("cuda_runtime", "launch", 1e9, -4, correlation=1)
    capture, notices = read(trace([*bad, call, kernel(dur=0)]))
    dropped = {
        "zero_timestamp": 1,
        "negative_duration": 1,
        "overflowed_duration": 2,
        "invalid_time": 3,
    }
    assert capture.info.dropped == dropped
    assert notices == dropped | {"zero_timestamp": 2, "repaired": 1}
    assert (capture.cpu.dur_ns.tolist(), capture.gpu.dur_ns.tolist()) == ([0], [0])


def test_an_operator_at_zero_is_kept_where_the_clock_starts_there(read):
    capture, notices = read(trace([event("cpu_op", "a", 0), event("cpu_op", "b", 5)]))
    assert (len(capture.cpu), notices) == (2, {})


def test_the_base_time_is_not_added_to_absolute_times(read):
    capture, _ = read(trace([kernel(ts=BASE_NS // 1000 + 7)]))
    assert capture.info.start_ns == BASE_NS + 7000


def test_a_users_vendor_row_adds_an_api_category(read):
    text = trace([event("npu_runtime", "launch", 1, correlation=1), kernel()])
    vendors = VendorTable([Vendor(name="npu", api_categories=("NPU_runtime",))])
    assert (len(read(text)[0].cpu), len(read(text, vendors=vendors)[0].cpu)) == (0, 1)


def test_our_own_header_is_validated_and_bounded(read):
    labels = {"release": "v" * 999, "bad name": "x", "n": 1} | {f"z{i}": "" for i in range(99)}
    ours = {"workload": "w", "host": "h", "round_id": "r", "labels": labels, "simulated": True}
    ours["devices"] = [{"index": 0, "uuid": "GPU-1"}, "junk"]
    for spelled in (ours, json.dumps(ours)):
        info = read(trace([kernel()], after={"kerneltide": spelled, "host_name": "other"}))[0].info
        assert (info.source, info.round_id, info.simulated) == (Source("w", "h", 3), "r", True)
        assert info.devices == (Device(0, "GPU A", "GPU-1"),)
        assert (len(info.labels), len(info.labels["release"])) == (32, 256)
        assert not {"bad name", "n"} & set(info.labels)
    wrong = {"kerneltide": {"workload": 1, "labels": [], "devices": 2}, "distributedInfo": []}
    assert read(trace([kernel()], before=wrong))[0].info.source == Source()


@pytest.mark.parametrize("damage", [bytes, lambda t: t.replace(b"_secret", b'_secret"\xff')])
def test_a_token_in_the_header_goes_nowhere(tmp_path, damage):
    planted = {"metadata": {"HF_TOKEN": TOKEN}, TOKEN: 1, "traceName": TOKEN}
    planted |= {"distributedInfo": {"rank": 1, "pg_config": TOKEN}, "kerneltide": {"env": TOKEN}}
    text = damage(trace([{"ph": "M", "args": {"name": TOKEN}}, *events(2)], before=planted))
    path, outcomes = tmp_path / "trace.json", []
    for end in range(len(text), 0, -13):
        path.write_bytes(text[:end])
        try:
            (capture,), notices = read_file(path)
        except InputError as error:
            outcomes.append(str(error))
        else:
            left = [capture.info, capture.cpu.strings, capture.gpu.strings, notices]
            outcomes.append(msgspec.json.encode(left).decode())
    assert "aten::op1" in outcomes[0]
    assert "planted" not in "".join(outcomes)


def test_record_ids_follow_the_sealed_rows(tmp_path):
    listed = [
        event("cpu_op", f"{i}", 99 - i, -1 if i == 2 else 1, **{"Record function id": i})
        for i in range(4)
    ]
    listed[1]["args"]["External id"] = 50
    (tmp_path / "t.json").write_bytes(trace([kernel(), *listed]))
    ((capture,), _), ids = read_with_record_ids(tmp_path / "t.json")
    assert capture.cpu.text(capture.cpu.name) == ["3", "1", "0"]
    assert (ids.record_function.tolist(), ids.external.tolist()) == ([3, 1, 0], [-1, 50, -1])


def test_progress_adds_up_to_the_stored_size(read, any_chunking):
    packed, steps = gzip.compress(trace(events(200))), []
    read(packed, progress=steps.append)
    assert sum(steps) == len(packed)


def test_the_reader_is_freed_without_the_garbage_collector(read, builders_left):
    read(trace(events(3)))
    assert builders_left() == 0


def test_device_work_of_an_unknown_kind_is_counted_and_host_events_are_not(read):
    others = [
        event(None, "aclnnMatmul", 5e9, pid=800),
        event("new_accelerator", "matmul", 5e9, stream=3),
        event("my_tracer", "load", 5e9),
        event("gpu_user_annotation", "step", 5e9, pid=0),
        event("Trace", "PyTorch Profiler", 5e9, pid="Spans"),
    ]
    capture, notices = read(trace([*events(2), *others]))
    assert notices == capture.info.dropped == {"unsupported_device": 2}
    assert (capture.info.id, capture.info.bad_share) == (read(trace(events(2)))[0].info.id, 0)
