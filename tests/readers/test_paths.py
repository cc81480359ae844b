import gzip
import io
import os
import tarfile
import threading

import pytest

from kerneltide.base.errors import InputError
from kerneltide.readers.files import NotATrace, discover, read_file
from tests.support.trace_text import events, trace


def _touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def _found(folder, *more):
    return [str(path.relative_to(folder)) for path in discover([folder, *more])]


def test_a_job_folder_is_walked_in_natural_order(tmp_path):
    wanted = ["rank2.json.gz", "rank10.json.gz", "torch/rank9/t.json", "torch/rank11/t.json"]
    _touch(tmp_path, *wanted, ".DS_Store", ".git/config", "rank3.json.tmp")
    os.mkfifo(tmp_path / "pipe")
    assert _found(tmp_path, tmp_path / "rank2.json.gz") == wanted


def test_links_neither_loop_nor_repeat_nor_lead_upwards(tmp_path):
    _touch(tmp_path, "job/a/t.json", "elsewhere/u.json", "outside.json")
    job = tmp_path / "job"
    links = {
        "a/up": tmp_path,
        "again": job / "a",
        "b": tmp_path / "elsewhere",
        "self": job / "self",
    }
    for name, target in links.items():
        (job / name).symlink_to(target)
    assert _found(job) == ["a/t.json", "b/u.json", "self"]
    with pytest.raises(InputError, match="self"):
        read_file(job / "self")


def test_a_rocprof_run_is_listed_once(tmp_path):
    tables = ["agent_info.csv", "hip_api_trace.csv", "kernel_trace.csv"]
    _touch(tmp_path, *(f"{pid}_{table}" for pid in (7, 8) for table in tables), "8_results.json")
    assert _found(tmp_path) == ["7_kernel_trace.csv", "8_results.json"]


def test_a_missing_path_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="nowhere: No such file"):
        discover([tmp_path / "nowhere"])
    with pytest.raises(InputError, match="no trace files"):
        discover([tmp_path])


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("rank12.json", 12),
        ("rank0/torch_profiler/rank5/trace.json", 5),
        ("rank-34.Jul_15.1074.pt.trace.json", 34),
        ("job_Rank_007.json", 7),
        ("frank3/trace.json", -1),
    ],
)
def test_the_path_gives_the_rank_that_the_header_lacks(read, name, rank):
    source = read(trace(events(1), before={}), name)[0].info.source
    assert (source.rank, source.host) == (rank, "")
    assert read(trace(events(1)), name)[0].info.source.rank == 3


def test_a_trace_can_come_through_a_pipe(tmp_path, read):
    os.mkfifo(pipe := tmp_path / "pipe")
    text = trace(events(500))
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(text)], daemon=True).start()
    assert read_file(pipe).captures == [read(text)[0]]


def _tar():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rank0.json"))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "hint"),
    [
        ("day.bin", b"Obj\x01\x04", "kerneltide replay"),
        ("my run", b"NVIDIA Tegra Profiler Report 2025", "nsys export --type sqlite '.*my run'"),
        ("r.nsys-rep", b"\x01\x02", "nsys export"),
        ("job.tgz", _tar(), "unpack"),
        ("DONE", b"", "empty"),
        ("train.log", b"[INFO] step 1\n", "no PyTorch"),
        ("metrics.jsonl", b'{"loss": 1}\n{"loss": 2}\n', "JSON"),
        ("state.json", b'{"loss": NaN, "calls": [1]}', "JSON"),
        ("rpc.json", b'{"calls": [{"to": "x"}]}', "no TVM report"),
        ("list.json", b"[1, 2]", "JSON"),
        ("chrome.json", b'{"traceEvents": [{"ph": "X", "cat": "v8", "ts": 1}]}', "no operator"),
    ],
    ids=range(11),
)
def test_other_files_get_advice(read, name, data, hint):
    with pytest.raises(NotATrace, match=f"{name}: .*{hint}"):
        read(data, name)
