"""A file that a tool has merged gives what the ranks' own files give."""

import pytest

from kerneltide.base.errors import InputError
from kerneltide.readers.files import read_file, read_with_record_ids
from tests.support.trace_text import event, kernel, trace


def rank_events(rank, first_id=1):
    pid, made = 100 + rank, []
    for i in range(first_id, first_id + 6):
        ts = 5e9 + 100 * (i - first_id) + rank
        made += [
            event("cpu_op", f"op of {rank}", ts, 30, pid, pid),
            event("cuda_runtime", "cudaLaunchKernel", ts + 1, 5, pid, pid, correlation=i),
            kernel(f"kernel of {rank}", ts + 9, 20, correlation=i, device=rank) | {"pid": rank},
        ]
    wait = {"correlation": first_id + 6}
    return [
        *made,
        event("overhead", "Lazy Function Loading", 5e9 + rank + 2, 3, -1, 0),
        event("cuda_runtime", "cudaStreamSynchronize", ts + 40, 5, pid, pid, **wait),
        event("cuda_sync", "Stream Sync", ts + 40, 5, rank, 7, stream=20 + rank, **wait),
    ]


MERGES = {
    "args": lambda e, rank: e | {"args": e["args"] | {"rank": rank}},
    "sglang": lambda e, rank: e | {"pid": f"[TP{rank:02}] {e['pid']}"},
    "stages": lambda e, rank: e | {"pid": f"[TP{rank % 2:02}-PP{rank // 2:02}] {e['pid']}"},
    "prefix": lambda e, rank: e | {"pid": f"rank{rank}_{e['pid']}"},
}


def saved(tmp_path, listed):
    (path := tmp_path / "merged.json").write_bytes(trace(listed))
    return path


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("interleaved", [False, True])
def test_labelled_ranks_equal_their_own_files(tmp_path, read, merge, interleaved):
    listed = [MERGES[merge](e, rank) for rank in range(4) for e in rank_events(rank)]
    listed.sort(key=lambda e: e["ts"] * interleaved)
    captures, notices = read_file(saved(tmp_path, listed))
    assert ([c.info.source.rank for c in captures], notices) == ([0, 1, 2, 3], [])
    for rank, capture in enumerate(captures):
        alone, _ = read(trace(rank_events(rank)))
        assert (capture.cpu, capture.gpu) == (alone.cpu, alone.gpu)
        assert (capture.info.source.pid, capture.info.overhead_events) == (100 + rank, 1)


def test_without_labels_correlation_ids_tell_the_processes_apart(tmp_path):
    captures, notices = read_file(saved(tmp_path, rank_events(0) + rank_events(1, first_id=50)))
    found = [(c.info.source.pid, set(c.gpu.text(c.gpu.name))) for c in captures]
    assert (found, notices) == ([(100, {"kernel of 0"}), (101, {"kernel of 1"})], [])


def test_processes_that_cannot_be_told_apart_get_a_warning(read):
    assert read(trace(rank_events(0) + rank_events(1)))[1] == {"merged_ranks": 1}


def test_operators_with_an_argument_called_rank_split_nothing(read):
    listed = [
        e | {"args": {"rank": i % 2}} if e["cat"] == "cpu_op" else e
        for i, e in enumerate(rank_events(0))
    ]
    assert read(trace(listed)) == read(trace(rank_events(0)))


def test_a_merged_trace_cannot_be_joined_to_an_execution_trace(tmp_path):
    listed = [MERGES["args"](e, rank) for rank in range(2) for e in rank_events(rank)]
    with pytest.raises(InputError, match="merged from several ranks"):
        read_with_record_ids(saved(tmp_path, listed))


def test_a_real_merged_job(shared):
    captures, notices = read_file(shared / "more-traces/merged-4-ranks.json.gz")
    found = [(c.info.source.rank, c.info.gpu_events) for c in captures]
    assert (found, notices) == ([(0, 4095), (1, 4064), (2, 4064), (3, 4064)], [])
