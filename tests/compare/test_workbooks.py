"""Workbooks as people resave them, and workbooks past the limits."""

import zipfile

import openpyxl
import pytest

from kerneltide.readers import workbook_limits


def each_cell(change, kind):
    return lambda rows: [[change(c) if isinstance(c, kind) else c for c in row] for row in rows]


def with_cell(value):
    return lambda rows: [rows[0], [rows[1][0], value], *rows[2:]]


RESAVED = {
    "upper case": each_cell(str.upper, str),
    "words with spaces": each_cell(lambda text: f" {text.replace('_', ' ').title()}\xa0", str),
    "empty rows": lambda rows: [line for row in rows for line in ([], [" "], row)],
    "title": lambda rows: [["GPU timeline, Monday"], ["type"], [], *rows],
    "footer": lambda rows: [*rows, [], ["Total", "=SUM(B2:B9)"], ["checked"]],
    "repeated header": lambda rows: [*rows[:4], rows[0], *rows[4:]],
    "moved": lambda rows: [[None, at, *reversed(row)] for at, row in enumerate(rows)],
    "sorted": lambda rows: [rows[0], *sorted(rows[1:])],
    "numbers as text": each_cell(str, float),
    "units in cells": each_cell(lambda number: f"{number} ms", float),
    "decimal commas": each_cell(lambda number: str(number).replace(".", ","), float),
    "percent as a fraction": lambda rows: [rows[0], *([t, ms, p / 100] for t, ms, p in rows[1:])],
}


@pytest.mark.parametrize("edit", RESAVED.values(), ids=RESAVED)
def test_a_resaved_workbook_gives_the_same_report(sheets, tracelens, edit):
    resaved = tracelens("RESAVED.XLSX", edit=edit, sheet="GPU Timeline")
    assert sheets("report", resaved) == sheets("report", tracelens("clean.xlsx"))


def test_our_own_workbook_resaved_gives_the_same_comparison(kt, sheets, trace, tmp_path):
    trace("a.json", [{"gemm": 1000 + 10 * step, "relu": 100} for step in range(3)])
    kt("report", "a.json", "-o", "clean.xlsx")
    book = openpyxl.load_workbook(tmp_path / "clean.xlsx")
    for sheet in book:
        for cell in sheet[1]:
            cell.value = str(cell.value).upper()
        sheet.insert_rows(2)
        sheet.insert_rows(1, 2)
        sheet["A1"] = "Nightly run"
        sheet.append(["Checked on Monday"])
    book.save(tmp_path / "resaved.xlsx")
    clean, resaved = (
        sheets("compare", "--baseline", name, "--test", "a.json")
        for name in ("clean.xlsx", "resaved.xlsx")
    )
    assert resaved == clean


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sheet": "Sheet1"}, "has no sheet gpu_timeline or All_Ranks_Combined; it has Sheet1"),
        ({"edit": lambda rows: rows[1:]}, "has no header with 'type', 'time ms'"),
        ({"edit": lambda rows: rows[:1] + rows[2:]}, "has no row for computation_time"),
        ({"edit": lambda rows: [*rows, ["idle_time", 9]]}, "row 10: 'type' repeats idle_time"),
        ({"edit": lambda rows: [[*row, row[1]] for row in rows]}, "two columns named 'time ms'"),
        ({"edit": with_cell("1,234")}, "could mark thousands or decimals"),
        ({"edit": with_cell("=1+1")}, "a formula that was saved without its value"),
        ({"edit": with_cell("#REF!")}, "row 2: 'time ms' is '#REF!', not a number"),
        ({"edit": with_cell(-1)}, "not a number from 0 up"),
    ],
)
def test_a_workbook_that_cannot_be_trusted_names_the_cause(kt, tracelens, options, cause):
    message = kt("report", tracelens("a.xlsx", **options), status=2).err
    assert "a.xlsx: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "it is empty"), (b"type,time ms", "no workbook"), (b"\xd0\xcf\x11\xe0", "password")],
)
def test_other_files_named_like_workbooks(kt, tmp_path, content, cause):
    (tmp_path / "a.xlsx").write_bytes(content)
    assert cause in kt("report", "a.xlsx", status=2).err


def with_rows_added(path, rows_xml):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(b"</sheetData>", rows_xml + b"</sheetData>"))
    return path


@pytest.mark.parametrize(
    ("row", "times", "cause"),
    [
        (b" " * 2**20, 16, "decompression ratio is over the limit of 100 to 1"),
        (b'<row r="2000000000"><c><v>1</v></c></row>', 1, "limit of 250,000 rows"),
        (b'<row><c r="XFD20"><v>1</v></c></row>', 300, "4,000,000 cells"),
        # Broken XML shows that the rows were counted, and never parsed.
        (b"<row ", 250_001, "limit of 250,000 rows"),
    ],
    ids=["bomb", "far row", "far column", "many rows"],
)
def test_a_workbook_past_a_limit_is_refused(kt, tracelens, row, times, cause):
    path = with_rows_added(tracelens("a.xlsx"), row * times)
    assert cause in kt("report", path, status=2).err


@pytest.mark.parametrize(
    "limit", ["MAX_UNPACKED_BYTES", "MAX_SHEET_BYTES", "MAX_PARTS", "MAX_ROWS"]
)
def test_each_limit_is_enforced(kt, tracelens, monkeypatch, limit):
    monkeypatch.setattr(workbook_limits, limit, 5)
    assert "the limit of" in kt("report", tracelens("a.xlsx"), status=2).err


@pytest.mark.parametrize("suffix", [" (1)", " - Copy", " - Copy (2)", " copy 2"])
def test_a_second_copy_of_a_workbook_changes_nothing(kt, sheets, tracelens, suffix):
    tracelens("job/perf_rank0.xlsx")
    tracelens("job/perf_rank1.xlsx", computation=9)
    clean = sheets("report", "job")
    tracelens(f"job/perf_rank0{suffix}.xlsx")
    assert sheets("report", "job") == clean
    assert "is a copy of" in kt("report", "job").said


def test_a_part_longer_than_the_whole_is_refused(kt, tracelens):
    error = kt("report", tracelens("perf_rank0.xlsx", edit=with_cell(6500)), status=2).err
    assert "computation_time of 6500 ms, more than its total_time of 10 ms" in error


def test_operators_shares_are_of_all_gpu_time_as_in_tracelens(kt, shared):
    path = shared / "traces/tracelens/vllm-decode.xlsx"
    head, *rows = openpyxl.load_workbook(path)["ops_summary"].values
    theirs = {row[0]: row[head.index("Percentage (%)")] for row in rows}
    report = kt("report", path, "--format", "json").json
    ours = {row["operator"]: row["percent"] for row in report["sheets"]["Operators"]}
    assert "aten::mm" in ours
    assert ours == pytest.approx({name: theirs[name] for name in ours}, rel=1e-3)
    assert "Operators account for only 3% of the GPU time" in report["warnings"][0]


def test_a_workbook_against_its_own_trace_shows_no_change(kt, sheets, shared):
    workbook = shared / "traces/tracelens/mi210-gpu-only.xlsx"
    sides = "--baseline", workbook, "--test", shared / "traces/kineto/mi210-gpu-only.json.gz"
    times_ms = [row["test ms"] for row in sheets("compare", *sides)["Kernel_Changes"]]
    assert times_ms == pytest.approx(sorted(times_ms, reverse=True))
    said = kt("compare", *sides).said
    assert "-0.0" not in said
    assert "Largest" not in said
