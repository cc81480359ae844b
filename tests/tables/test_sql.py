"""`kerneltide sql` and `kerneltide.load`, on simulated captures."""

import csv
import io
import os
import re
import sys
from datetime import UTC, datetime

import nbformat
import pytest
from nbclient import NotebookClient

import kerneltide
from kerneltide.demo.faults import Straggler
from kerneltide.demo.kineto import write_job
from kerneltide.tables.schema import PARTITION, SOURCE, TABLES
from tests.support.processes import checkout_env, run
from tests.support.recordings import job
from tests.support.tools import ROOT


@pytest.fixture
def traces(tmp_path):
    (tmp_path / "traces").mkdir()
    late = Straggler(ranks=(1,), delay_ns=5_000_000)
    write_job(job(steps=4, faults=(late,)).round(0), tmp_path / "traces")
    return tmp_path / "traces"


def test_text_csv_and_json(traces, kt):
    query = "SELECT rank, count(*) AS n, '=1+1' AS f, 0.5 AS d, 'nan'::DOUBLE AS x"
    query += " FROM steps GROUP BY 1 ORDER BY 1"
    assert kt("sql", query, traces).out.splitlines()[:2] == [
        "rank  n  f       d    x",
        "   0  4  =1+1  0.5  nan",
    ]
    rows = list(csv.reader(io.StringIO(kt("sql", query, traces, "--format", "csv").out)))
    assert rows[2] == ["1", "4", "'=1+1", "0.5", "nan"]
    first, _ = kt("sql", query, traces, "--format", "json").json
    assert first == {"rank": 0, "n": 4, "f": "=1+1", "d": 0.5, "x": None}
    assert kt("sql", "FROM steps WHERE false", traces, "--format", "json").json == []
    long = kt("sql", "SELECT chr(27) || repeat('x', 500) AS t FROM range(2000)", traces).out
    assert "\x1b" not in long and max(map(len, long.splitlines())) == 120
    assert long.endswith("The first 1,000 rows; --format csv and json have all.\n")


def test_labels_steps_and_stragglers_join(traces, kt):
    query = """
    SELECT labels['release'] AS release, count(*) AS n, any_value(s.gpu_events) AS expected
    FROM gpu_events e JOIN captures USING (capture_id)
    JOIN steps s ON (s.capture_id, s.start_ns) = (e.capture_id, e.step_start_ns)
    WHERE e.rank = 0 AND e.step = 2 GROUP BY ALL"""
    (row,) = kt("sql", query, traces, "--format", "json").json
    assert row["release"] == "v1" and row["n"] == row["expected"] > 0
    late = "SELECT rank FROM findings WHERE kind = 'straggler'"
    assert kt("sql", late, traces, "--format", "json").json == [{"rank": 1}]


def test_an_export_and_its_traces_count_once_and_can_be_selected(traces, kt):
    kt("export", traces, "--rank", "0", "--output", "out.parquet")
    count = ("sql", "SELECT count(*) AS n FROM steps", "--format", "json")
    assert kt(*count, "out.parquet", traces).json == [{"n": 8}]
    assert kt(*count, "out.parquet@release=v1").json == [{"n": 4}]
    assert kt(*count, "out.parquet", "--since", "2026-01-02").json == [{"n": 0}]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELEC 1", "syntax error"),
        (" ", "the query is empty"),
        ("FROM events", "The tables are gpu_events, "),
        ("INSTALL httpfs", "extensions are not loaded"),
        ("SET autoinstall_known_extensions = true", "locked"),
        ("FROM sqlite_scan('none.db', 't')", "sqlite_scanner extension"),
    ],
)
def test_a_bad_query_is_refused_and_nothing_is_installed(
    traces, kt, tmp_path, monkeypatch, query, cause
):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cause in kt("sql", query, traces, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["traces"]


def test_a_bad_file_hides_no_other(traces, kt):
    (traces / "rank9.json").write_text('{"traceEvents": [')
    ran = kt("sql", "SELECT count(*) AS n FROM captures", traces, "--format", "json", status=2)
    assert ran.json == [{"n": 2}] and "rank9.json" in ran.err
    with pytest.warns(UserWarning, match=r"rank9\.json.*bad_file"):
        assert len(kerneltide.load(traces).captures) == 2
    with pytest.raises(kerneltide.InputError, match=r"rank9\.json"):
        kerneltide.load(traces / "rank9.json")


def test_load_selects_reports_and_simulates_as_analyze_does(traces, kt):
    profile = kerneltide.load(traces, rank=0, since=datetime(2025, 1, 1, tzinfo=UTC))
    analyze = ("analyze", traces, "--rank", "0", "--format", "json")
    assert set(profile.gpu_events["rank"].to_pylist()) == {0}
    assert profile.report == kt(*analyze).json
    changed = profile.what_if(scale={"gemm": 0.5}, scale_comm=2)
    assert (
        changed == kt(*analyze, "--scale", "gemm=0.5", "--scale-comm", "2").json != profile.report
    )
    with pytest.raises(kerneltide.InputError, match="--since takes a time"):
        kerneltide.load(traces, since="soon")


def test_analyze_and_the_agent_import_neither_library(traces, tmp_path):
    program = "import atexit, sys; from kerneltide.cli.main import main\n"
    program += "atexit.register(lambda: print(*sys.modules)); main()"
    for command in (["analyze"], ["agent", "--data", "log", "--spool", "spool"]):
        done = run(
            [sys.executable, "-c", program, *command, traces],
            cwd=tmp_path,
            env=checkout_env(),
            check=True,
        )
        assert {"numpy", "pyarrow", "duckdb"} & set(done.stdout.split()) == {"numpy"}


def test_the_notebook_runs(traces, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples/tables.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [cell.outputs[-1].data["text/plain"] for cell in notebook.cells if cell.get("outputs")]
    assert len(shown) == sum(cell.cell_type == "code" for cell in notebook.cells)
    assert sum("aten::" in text for text in shown) >= 2


def test_the_manual_lists_every_column_and_its_queries_run(traces, kt):
    manual = (ROOT / "docs/tables.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \| [a-z]+ \| (.*) \|$", manual, re.M)
    fields = [*PARTITION, *SOURCE, *(field for own in TABLES.values() for field in own)]
    assert listed == [(field.name, field.help) for field in fields]
    queries = re.findall(r"^```sql\n(.*?)^```", manual, re.M | re.S)
    assert len(queries) >= 3
    assert all(kt("sql", query, traces, "--format", "json").json for query in queries)
