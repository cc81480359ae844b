"""Adding a format takes one module and one line. The example is the manual's own."""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from kerneltide.readers import formats, registry
from kerneltide.readers.files import NotATrace, read_file
from tests.support import processes
from tests.support.tools import ROOT
from tests.support.trace_text import events, trace

SECTION = (ROOT / "docs/extending.md").read_text().split("## A reader")[1].split("\n## ")[0]
PROFILE, MODULE, LINE = re.findall(r"^```\w+\n(.*?)^```", SECTION, re.M | re.S)
ANALYZE = f"""
import atexit, sys
from kerneltide.cli.main import main
from kerneltide.readers import formats
from kerneltide.readers.registry import READERS, Reader

formats.__path__.append(".")
READERS.append({LINE})
atexit.register(lambda: print(*(m for m in sys.modules if ".formats." in m), file=sys.stderr))
main()
"""


def analyze(folder, data):
    """Return the finished process, and the readers that it imported."""
    (folder / "toy.py").write_text(MODULE)
    (folder / "profile").write_bytes(data)
    command = [sys.executable, "-c", ANALYZE, "analyze", "profile", "--format", "json"]
    env = processes.checkout_env()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    return done, set(re.findall(r"formats\.([a-z]+)", done.stderr))


def test_the_manuals_reader_takes_its_file_through_analyze(tmp_path):
    done, imported = analyze(tmp_path, gzip.compress((PROFILE + "cut sh").encode("utf-16")))
    report = json.loads(done.stdout)
    (gpu,) = report["gpus"]
    assert {row["name"]: row["gpu_us"] for row in gpu["kernels"]} == {"matmul": 6, "relu": 1}
    assert gpu["timeline_us"]["idle"] == 2
    assert [(each["code"], each["count"]) for each in report["warnings"]] == [("unreadable", 1)]
    assert imported == {"toy"}


def test_a_readers_refusal_names_the_file(tmp_path):
    done, _ = analyze(tmp_path, b"# toy profile\n")
    assert (done.returncode, "profile: it lists no kernels" in done.stderr) == (2, True)


def test_only_the_reader_that_is_needed_is_imported(tmp_path):
    done, imported = analyze(tmp_path, trace(events(2)))
    assert (done.returncode, imported) == (0, {"kineto"})


def test_two_formats_can_share_sqlite(tmp_path, monkeypatch):
    with closing(sqlite3.connect(path := tmp_path / "run.db")) as database:
        database.execute("CREATE TABLE other_kernels (start_timestamp, end_timestamp)")
    with pytest.raises(NotATrace, match="SQLite database, but no Nsight Systems"):
        read_file(path)
    (tmp_path / "other.py").write_text(
        "def read(database, file):\n    file.tally.add('repaired', len(database.tables))\n"
        "    return []\n"
    )
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    registry.READERS.append(registry.Reader("Other", ".other", table="other_"))
    try:
        assert [(each.code, each.count) for each in read_file(path).notices] == [("repaired", 1)]
    finally:
        registry.READERS.pop()


def test_a_header_key_that_another_reader_knows_does_not_hide_the_events(read):
    capture, notices = read(trace(events(2), before={"calls": [1], "configuration": {}}))
    assert (capture.info.format, len(capture.gpu), notices) == ("kineto", 2, {})
