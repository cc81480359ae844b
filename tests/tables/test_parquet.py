"""The Parquet export, on simulated captures."""

import fcntl
import json
import os
import shutil
import sys
import time
from contextlib import closing

import duckdb
import pyarrow.parquet as pq
import pytest

import kerneltide
from kerneltide.tables import parquet
from kerneltide.tables.schema import TABLES
from kerneltide.wire.batches import encode_capture
from tests.support.processes import checkout_env, run
from tests.support.recordings import MINUTE_NS, START_NS, job, new_log, publish, send
from tests.support.tools import ROOT

EXPORT = ("export", "--data", "log", "--format", "parquet", "--output", "out")
#: Two rounds before midnight, and one after it.
LATE = job(start_ns=START_NS - 2 * MINUTE_NS)


@pytest.fixture
def log(tmp_path):
    with closing(new_log(tmp_path / "log")) as opened:
        yield opened


def query(folder, table, columns="*"):
    files = folder / table / "**/*.parquet"
    return duckdb.connect().execute(f"SELECT {columns} FROM '{files}' ORDER BY ALL").fetchall()


def test_a_later_range_adds_only_what_is_new(log, kt, tmp_path):
    publish(log, *(capture for index in range(3) for capture in LATE.round(index)))
    assert "4 new captures" in kt(*EXPORT, "--until", "2026-01-01T00:00Z").err
    again = kt(*EXPORT, "--since", "2025-12-31T23:59Z").err
    assert "2 new captures" in again and "already held 2" in again
    assert "0 new captures" in kt(*EXPORT).err
    out, whole = tmp_path / "out", kerneltide.load(data=tmp_path / "log")
    days = sorted(path.name for path in (out / "gpu_events/workload=train").iterdir())
    assert days == ["day=2025-12-31", "day=2026-01-01"]
    assert sorted(path.name for path in out.iterdir()) == sorted(["_kerneltide.json", *TABLES])
    for name in TABLES:
        table, database = getattr(whole, name), duckdb.connect()
        database.register("loaded", table)
        loaded = database.execute("FROM loaded ORDER BY ALL").fetchall()
        assert query(out, name, ", ".join(table.column_names)) == loaded != [], name
    assert len(pq.read_table(out / "gpu_events")) == len(whole.gpu_events)


def test_windows_and_row_groups_change_no_row(log, kt, tmp_path, monkeypatch):
    publish(log, *job().round(0), *job().round(1))
    kt(*EXPORT)
    (tmp_path / "kerneltide.toml").write_text("max_window_events = 50")
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 70)
    monkeypatch.setattr(parquet, "_PART_CAPTURES", 3)
    kt(*EXPORT[:-1], "cut")
    assert len(list((tmp_path / "cut/captures").rglob("*.parquet"))) == 2
    columns = "capture_id, start_ns, dur_ns, name, op, stack, step, shapes"
    for name in ("gpu_events", "host_events"):
        assert query(tmp_path / "cut", name, columns) == query(tmp_path / "out", name, columns)


@pytest.mark.parametrize("workload", ["../a/b=c d'*[x]%41\n", "007", "NULL", "训练"])
def test_any_workload_stays_one_folder_and_keeps_its_name(log, kt, tmp_path, workload):
    publish(log, job(workload).round(0)[0])
    kt(*EXPORT)
    assert {len(p.relative_to(tmp_path).parts) for p in tmp_path.rglob("*.parquet")} == {5}
    rows = kt("sql", "SELECT DISTINCT workload FROM gpu_events", "out", "--format", "json").json
    assert rows == [{"workload": workload}]


def test_long_workloads_stay_apart(log, kt):
    publish(log, *(job("é" * 200 + end).round(0)[0] for end in "ab"))
    kt(*EXPORT)
    assert (
        len(kt("sql", "SELECT DISTINCT workload FROM steps", "out", "--format", "json").json) == 2
    )


def test_a_run_that_was_killed_leaves_no_repeats(log, kt, tmp_path):
    publish(log, *job().round(0))
    dying = """
import os, pathlib
from kerneltide.cli.main import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda a, b: os._exit(9) if a.name == "captures" else replace(a, b)
main()
"""
    assert (
        run([sys.executable, "-c", dying, *EXPORT], cwd=tmp_path, env=checkout_env()).returncode
        == 9
    )
    assert query(tmp_path / "out", "steps", "count(*)") == [(4,)]
    kt(*EXPORT, "--rank", "1")
    assert query(tmp_path / "out", "steps", "rank") == [(1,), (1,)]


def test_a_capture_that_is_still_arriving_waits_for_the_next_export(log, kt, tmp_path):
    capture = job(start_ns=time.time_ns()).round(0)[0]
    *early, last = encode_capture(capture, 100)
    send(log, capture, early)
    assert "left for the next export: 1" in kt(*EXPORT).err
    send(log, capture, [last])
    kt(*EXPORT)
    assert query(tmp_path / "out", "gpu_events", "count(*)") == [(len(capture.gpu),)]


def test_what_cannot_be_written_is_refused(log, kt, tmp_path):
    publish(log, job().round(0)[0])
    (tmp_path / "out").write_text("")
    assert "out: is a file" in kt(*EXPORT, status=2).err
    (tmp_path / "out").unlink()
    (tmp_path / "bad.json").write_text("{")
    kt(*EXPORT, "bad.json", status=2)
    assert not (tmp_path / "out").exists()
    kt(*EXPORT)
    held = os.open(tmp_path / "out", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    assert "another export is writing" in kt(*EXPORT, status=1).err
    os.close(held)
    next((tmp_path / "out/captures").rglob("*.parquet")).write_bytes(b"PAR1")
    assert ".parquet: damaged" in kt(*EXPORT, status=2).err
    (tmp_path / "out/_kerneltide.json").write_text(json.dumps({"format": "", "version": 2}))
    assert "upgrade kerneltide" in kt(*EXPORT, status=2).err
    assert "upgrade kerneltide" in kt("sql", "SELECT 1", "out", status=2).err


def test_the_frozen_export_is_read_and_added_to(log, kt, tmp_path):
    shutil.copytree(ROOT / "tests/frozen/parquet-v1", tmp_path / "out")
    counts = ", ".join(f"(SELECT count(*) FROM (FROM {name})) AS {name}" for name in TABLES)
    (before,) = kt("sql", f"SELECT {counts}", "out", "--format", "json").json
    assert (before["captures"], before["steps"], before["gpu_events"]) == (1, 2, 60)
    publish(log, job("other").round(0)[0])
    kt(*EXPORT)
    for name in TABLES:
        workloads = kt("sql", f"FROM {name}", "out", "--format", "json").json
        assert {row["workload"] for row in workloads} == {"frozen", "other"}
