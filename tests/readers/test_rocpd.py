"""Made-up rocpd files, with the tables and categories that rocprofv3 writes."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.raw import CpuKind, GpuKind
from kerneltide.readers.files import NotATrace, discover, read_file
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import decode

TOKEN = "hf_planted0token"
STRINGS = (
    *("HIP_RUNTIME_API_EXT", "MARKER_CORE_RANGE_API", "KFD_PAGE_FAULT", "KERNEL_DISPATCH"),
    *("hipLaunchKernel", "hipMemcpyAsync", "roctxThreadRangeA", "MEMORY_COPY_DEVICE_TO_HOST"),
)
SIZES = ", ".join(f"{what}_size_{axis}" for what in ("grid", "workgroup") for axis in "xyz")


def tables(pid):
    span = "pid, tid, start, end, event_id"
    return {
        "string(id, string)": list(enumerate(STRINGS, 1)),
        "info_node(id, hostname)": [(1, "node-3")],
        "info_process(id, pid, command, environment)": [(1, pid, f"train {TOKEN}", TOKEN)],
        "info_thread(id, tid)": [(1, pid + 1)],
        "info_agent(id, type, type_index, product_name)": [
            (0, "CPU", 0, "EPYC"),
            (4, "GPU", 2, "AMD Instinct MI300X"),
        ],
        "info_kernel_symbol(id, kernel_name, display_name)": [(7, "_Z4gemm.kd", "gemm(int)")],
        "event(id, category_id, stack_id, correlation_id, extdata)": [
            (1, 2, 10, 0, '{"message": "ProfilerStep#4"}'),
            (2, 1, 11, 0, "{}"),
            (3, 1, 12, 0, "{}"),
            (4, 3, 0, 0, "{}"),
            (5, 4, 11, 0, "{}"),
            (6, 4, 12, 0, "{}"),
        ],
        f"region({span}, name_id)": [
            (1, 1, 1000, 9000, 1, 7),
            (1, 1, 2000, 2100, 2, 5),
            (1, 1, 3000, 3100, 3, 6),
            (1, 1, 3500, 3600, 4, 3),
        ],
        f"kernel_dispatch({span}, agent_id, kernel_id, stream_id, queue_id, {SIZES})": [
            (1, 1, 2200, 2900, 5, 4, 7, 3, 1, 512, 1, 1, 256, 1, 1)
        ],
        f"memory_copy({span}, name_id, dst_agent_id, src_agent_id, stream_id, size)": [
            (1, 1, 3200, 3300, 6, 8, 0, 4, 3, 4096)
        ],
    }


def write(path, *runs):
    with closing(sqlite3.connect(path)) as database, database:
        for number, run in enumerate(runs):
            for head, rows in run.items():
                name, _, columns = head.partition("(")
                table = f"rocpd_{name}_0000aaaa_7000_{number:012x}"
                database.execute(f"CREATE TABLE {table}({columns}")
                marks = ", ".join("?" * (columns.count(",") + 1))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
    return path


def test_kernels_copies_calls_and_ranges(tmp_path):
    (capture,), notices = read_file(write(tmp_path / "40_results.db", tables(40)))
    info, cpu, gpu = capture.info, capture.cpu, capture.gpu
    assert (notices, info.source.host, info.source.pid) == ([], "node-3", 40)
    assert [(device.index, device.model) for device in info.devices] == [(2, "AMD Instinct MI300X")]
    assert gpu.text(gpu.name) == ["gemm(int)", "MEMORY_COPY_DEVICE_TO_HOST"]
    assert gpu.kind.tolist() == [GpuKind.KERNEL, GpuKind.MEMCPY]
    assert (gpu.correlation.tolist(), gpu.stream.tolist()) == ([11, 12], [3, 3])
    assert (gpu.text(gpu.grid)[0], gpu.size_bytes[1]) == ("512x1x1/256x1x1", 4096)
    assert cpu.text(cpu.name) == ["ProfilerStep#4", "hipLaunchKernel", "hipMemcpyAsync"]
    assert cpu.kind.tolist() == [CpuKind.ANNOTATION, CpuKind.API, CpuKind.API]
    assert (cpu.correlation.tolist(), set(cpu.text(cpu.thread))) == ([0, 11, 12], {"41"})
    assert TOKEN not in repr([decode(message) for _, message in encode_capture(capture)])


def test_a_merged_and_gzipped_file_has_a_capture_for_each_run(tmp_path, kt):
    merged = write(tmp_path / "merged.db", tables(40), tables(50))
    (tmp_path / "packed").write_bytes(gzip.compress(merged.read_bytes()))
    report = kt("analyze", "packed", "--format", "json").json
    assert [(gpu["gpu_events"], gpu["linked"]) for gpu in report["gpus"]] == [(2, 2), (2, 2)]
    assert [step["number"] for step in report["gpus"][0]["steps"]] == [4]


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ({"region(track_id, start_id, end_id)": []}, "rocpd convert --output-format csv -i "),
        ({"region(pid, start, end)": []}, "no kernels, copies or calls"),
    ],
)
def test_what_cannot_be_read_says_what_to_do(tmp_path, run, cause):
    with pytest.raises(InputError, match=f"run.db: .*{cause}"):
        read_file(write(tmp_path / "run.db", run))


def test_a_cut_file_is_refused(tmp_path):
    path = write(tmp_path / "run.db", tables(40))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"run\.db: the SQLite file is truncated"):
        read_file(path)


def test_a_folder_gives_a_run_in_one_format(tmp_path):
    for name in ("1_results.db", "1_kernel_trace.csv", "2_results.db"):
        (tmp_path / name).touch()
    assert [path.name for path in discover([tmp_path])] == ["1_kernel_trace.csv", "2_results.db"]


def test_the_database_of_rocprof_v1_points_to_its_csv(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "results.db")) as database:
        database.execute("CREATE TABLE KERN (BeginNs)")
    with pytest.raises(NotATrace, match=r"give the \.csv file"):
        read_file(path)
