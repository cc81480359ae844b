import gzip
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing

import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Device, Source
from kerneltide.events.raw import CpuKind
from kerneltide.readers.files import NotATrace, read_file

EPOCH_NS = 1_779_782_330_176_752_435
A, B, LOADER = (1 << 48 | pid << 24 for pid in (144, 145, 200))
EXPORT = f"""
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
INSERT INTO StringIds VALUES (1, 'void gemm<1>()'), (2, 'cudaLaunchKernel_v7000'), (3, 'step'),
    (4, 'cudaStreamWaitEvent_v3020'), (5, 'stdout: planted');
CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT {EPOCH_NS} utcEpochNs;
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'planted'), ('Hostname', 'node7');
CREATE TABLE TARGET_INFO_GPU (id, name, uuid);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'H100', 'aa'), (1, 'H200', 'bb');
CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 0 cudaId, 1 gpuId, 145 pid;
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid,
    demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (50, 90, 0, 7, 1, {A}, 1, 8, 2, 1, 64, 1, 1),
    (51, 95, 0, 7, 1, {B}, 1, 8, 2, 1, 64, 1, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS SELECT 91 start, 93 end, 0 deviceId, 9 streamId,
    NULL correlationId, {A} globalPid, 4096 bytes, 2 copyKind;
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (20, 25, {A + 9}, 1, 2), (40, 41, {A + 9}, 3, 4);
CREATE TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT AS SELECT {A} globalPid, 2 correlationId, 7 streamId,
    11 eventId, 12 eventSyncId;
CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION AS SELECT {A} globalPid, 3 correlationId,
    0 deviceId, 9 streamId, 11 eventId, 12 eventSyncId;
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
INSERT INTO NVTX_EVENTS VALUES (5, NULL, 59, NULL, 3, {A + 9}),
    (6, NULL, 34, 'mark', NULL, {A + 9}),
    (10, 30, 59, 'aten::mm, seq = 4, op_id = 9, sizes = [[2, 3], []]', NULL, {A + 9}),
    (1, 2, 59, 'load', NULL, {LOADER + 1});
"""


def _database(path, script=EXPORT):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_each_cuda_process_is_a_capture(tmp_path):
    (first, second), notices = read_file(_database(tmp_path / "what? 100%#.db"))
    assert [c.info.source for c in (first, second)] == [
        Source(host="node7", pid=pid) for pid in (144, 145)
    ]
    assert first.info.devices == (Device(0, "H100", "GPU-aa"),)
    assert second.info.devices == (Device(0, "H200", "GPU-bb"),)
    cpu, gpu = first.cpu, first.gpu
    assert list(zip(cpu.kind.tolist(), cpu.text(cpu.name), cpu.dur_ns.tolist(), strict=True)) == [
        (CpuKind.ANNOTATION, "step", 88),
        (CpuKind.OP, "step", 88),
        (CpuKind.OP, "aten::mm", 20),
        (CpuKind.API, "cudaLaunchKernel", 5),
        (CpuKind.API, "cudaStreamWaitEvent", 1),
    ]
    assert (cpu.text(cpu.shapes)[2], cpu.sequence[2]) == ("[[2,3],[]]", 4)
    assert (cpu.stream[4], cpu.wait_stream[4], cpu.wait_correlation[4]) == (9, 7, 2)
    assert gpu.text(gpu.name) == ["void gemm<1>()", "Memcpy DtoH"]
    assert (gpu.text(gpu.grid), gpu.size_bytes.tolist()) == (["8x2x1/64x1x1", ""], [0, 4096])
    assert gpu.start_ns.tolist() == [EPOCH_NS + 50, EPOCH_NS + 91]
    assert (len(second.cpu), notices) == (0, [])
    assert "planted" not in repr([first, second])


def test_gzip_gives_the_same_and_leaves_no_file(tmp_path, monkeypatch):
    plain = _database(tmp_path / "r.sqlite")
    (tmp_path / "r.gz").write_bytes(gzip.compress(plain.read_bytes()))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert read_file(tmp_path / "r.gz") == read_file(plain)
    assert {path.name for path in tmp_path.iterdir()} == {"r.gz", "r.sqlite"}


def test_a_cut_export_and_another_database(tmp_path, read):
    with pytest.raises(InputError, match="truncated or damaged"):
        read(_database(tmp_path / "r.sqlite").read_bytes()[:20_000])
    with pytest.raises(NotATrace, match="no Nsight Systems or rocpd export"):
        read_file(_database(tmp_path / "other.db", "CREATE TABLE t (x)"))


def test_real_ranges_become_operators_without_their_counters(shared, tmp_path):
    packed = shared / "traces/nsys/mfu-2gpu-before.sqlite.gz"
    (plain := tmp_path / "r.sqlite").write_bytes(gzip.decompress(packed.read_bytes()))
    query = "SELECT coalesce(text, value) FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId"
    with closing(sqlite3.connect(plain)) as connection:
        expected = Counter(text.partition(", ")[0] for (text,) in connection.execute(query))
    tables = [capture.cpu for capture in read_file(packed).captures]
    found = Counter(name for t in tables for name in t.text(t.name[t.kind == CpuKind.OP]))
    assert found == expected
    assert found["aten::addmm"] == 336


def test_overhead_is_kept_and_unread_work_is_counted(tmp_path):
    more = f"""
    INSERT INTO StringIds VALUES (6, 'Lazy function loading');
    CREATE TABLE PROFILER_OVERHEAD (start, end, globalTid, nameId);
    INSERT INTO PROFILER_OVERHEAD VALUES (21, 24, {A + 9}, 6), (21, 24, {A + 10}, 6);
    CREATE TABLE VULKAN_WORKLOAD AS SELECT 50 start, 60 end, {B + 9} globalTid;
    """
    plain = read_file(_database(tmp_path / "plain.db")).captures
    (first, second), notices = read_file(_database(tmp_path / "more.db", EXPORT + more))
    assert [first.info.id, second.info.id] == [capture.info.id for capture in plain]
    kept = first.cpu.take(first.cpu.kind == CpuKind.OVERHEAD)
    assert (kept.text(kept.name), kept.dur_ns.tolist()) == (["Lazy function loading"], [3])
    assert second.info.dropped == {n.code: n.count for n in notices} == {"unsupported_device": 1}
