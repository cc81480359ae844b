"""Past a limit the refusal is quick and small; below it, awkward shapes cost linear time."""

import gzip
import subprocess
import sys

import pytest

from kerneltide.base.errors import InputError
from kerneltide.readers import limits
from tests.support.trace_text import events, kernel, trace

MIB = limits.MIB
#: The caps count from after the imports, and in CPU time, so a busy machine changes nothing.
UNDER_CAPS = """
import resource, sys, time
from pathlib import Path
from kerneltide.base.errors import InputError
from kerneltide.chakra.execution_trace import read_execution_trace
from kerneltide.readers.files import read_file
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + int(sys.argv[2]) * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60,) * 2)
try:
    (capture,), notices = globals()[sys.argv[3]](Path(sys.argv[1]))
    print(len(capture.gpu), len(capture.gpu.strings), *(notice.code for notice in notices))
except InputError as error:
    print(error)
"""
EVENT_LIST = b'{"traceEvents": ['


def _under_caps(path, memory_mib=300, reader="read_file"):
    if sys.platform != "linux":
        pytest.skip("the caps need Linux")
    command = [sys.executable, "-c", UNDER_CAPS, str(path), str(memory_mib), reader]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _bomb(start, filler):
    return gzip.compress(start) + gzip.compress(filler * (8 * MIB // len(filler))) * 1000


PAST_A_LIMIT = {
    "spaces": (lambda: _bomb(EVENT_LIST, b" "), "decompression ratio"),
    "zeros": (lambda: _bomb(EVENT_LIST, b"\0"), "decompression ratio"),
    "gzip in gzip": (lambda: gzip.compress(_bomb(EVENT_LIST, b" ")), "decompression ratio"),
    "numbers": (lambda: _bomb(b'{"weights": [', b"10000000,"), "decompression ratio"),
    "sqlite": (lambda: _bomb(b"SQLite format 3\0", b"\0"), "decompression ratio"),
    "endless name": (lambda: _bomb(EVENT_LIST + b'{"name": "', b"a"), "32 MiB"),
    "endless damaged name": (lambda: _bomb(EVENT_LIST + b'{"name": "a"', b"b"), "32 MiB"),
    "endless row": (
        lambda: _bomb(b"Kernel_Name,Agent_Id,Start_Timestamp,End_Timestamp\n", b"a"),
        "32 MiB",
    ),
    "deep args": (lambda: EVENT_LIST + b'{"args": {"a": ' + b"[" * MIB, "nested deeper"),
    "deep and damaged": (lambda: EVENT_LIST + b'{"a": nan, "b": ' + b"[" * MIB, "nested deeper"),
    "deep header": (lambda: b'{"a":' * MIB, "nested deeper"),
    "unending strings": (lambda: EVENT_LIST + b'{"name": "x\n' * 50_000, "too damaged"),
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_refusal_under_caps(tmp_path, kind):
    make, cause = PAST_A_LIMIT[kind]
    (path := tmp_path / "t.json").write_bytes(make())
    assert cause in _under_caps(path)


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "t.json").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "limit of 64 GiB" in _under_caps(path)
    assert "limit of 64 GiB" in _under_caps(path, reader="read_execution_trace")


def test_too_many_events_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EVENTS", 30)
    assert len(read(trace(events(10)))[0].gpu) == 10
    with pytest.raises(InputError, match="limit of 30 events"):
        read(trace(events(11)))


def test_nesting_up_to_the_limit_is_read_even_when_damaged(read):
    deep = b"[" * (limits.MAX_NESTING - 2) + b"nan" + b"]" * (limits.MAX_NESTING - 2)
    assert len(read(trace([kernel(x="@")]).replace(b'"@"', deep))[0].gpu) == 1


def test_long_names_are_shortened_and_stay_apart(read):
    fits = "é" * (limits.MAX_NAME_BYTES // 2)
    names = [fits, fits + "a", fits + "b", fits + "a", "x" * 3 * MIB]
    capture, notices = read(trace([kernel(name, 1 + i) for i, name in enumerate(names)]))
    kept = capture.gpu.text(capture.gpu.name)
    assert (kept[0], kept[1], len(set(kept))) == (fits, kept[3], 4)
    assert max(len(name.encode()) for name in kept) == limits.MAX_NAME_BYTES
    assert notices == {"name_shortened": 3}


def _write_kernels(path, name, count, filler=b""):
    line = b'{"ph":"X","cat":"kernel","name":"' + name + b'","ts":%d,"dur":1,"args":{"device":0,'
    line += b'"stream":7,"other":"' + filler + b'"}},'
    with path.open("wb") as file:
        file.write(EVENT_LIST)
        file.writelines(line % (i, i) for i in range(1, count + 1))
        file.write(b"]}")
    return path


def test_a_million_distinct_names(tmp_path):
    path = _write_kernels(tmp_path / "t.json", b"k%d", 10**6)
    assert _under_caps(path, 600) == "1000000 1000001"


def test_a_damaged_name_in_every_event(tmp_path):
    path = _write_kernels(tmp_path / "t.json", b'k"%d"\xff', 20_000)
    assert _under_caps(path) == "20000 20001 repaired"


def test_memory_follows_the_columns_and_not_the_file(tmp_path):
    path = _write_kernels(tmp_path / "t.json", b"k%d", 30_000, b"x" * 5000)
    assert _under_caps(path, path.stat().st_size // 4 // MIB).startswith("30000 ")
