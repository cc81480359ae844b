"""`compare` and `report` by module and function."""

import json

import pytest

from tests.support.stack_traces import write_job


def compared(kt, tmp_path):
    kt("compare", "--baseline", "old", "--test", "new", "--output", "out.json")
    return json.loads((tmp_path / "out.json").read_text())


def changes(document, noun):
    rows = document["sheets"][f"{noun.title()}_Changes"]
    return {row[noun]: (row["change ms"], row["test total ms"]) for row in rows}


def test_the_slower_function_leads_although_its_line_has_moved(kt, tmp_path):
    write_job(tmp_path / "old/0.json")
    for index in range(2):
        write_job(tmp_path / f"new/{index}.json", index=index, mlp_us=260, line=31)
    document = compared(kt, tmp_path)
    functions, modules = changes(document, "function"), changes(document, "module")
    assert next(iter(functions.items())) == ("Mlp.forward (model.py)", pytest.approx((0.12, 0.52)))
    assert modules["Linear"] == pytest.approx((0.12, 0.72))
    assert modules["Attention"] == pytest.approx((0, 0.3))
    assert any("inflated" in text for text in document["warnings"])


def test_captures_with_stacks_stay_out_of_step_time_where_there_are_others(kt, tmp_path):
    for side, load_us in (("old", 1_000), ("new", 9_000)):
        write_job(tmp_path / side / "0.json", stacks=False)
        write_job(tmp_path / side / "1.json", index=1, load_us=load_us)
    document = compared(kt, tmp_path)
    assert document["sheets"]["Overall_Changes"][0]["change ms"] == 0
    assert changes(document, "module")["Mlp"] == pytest.approx((0, 0.4))
    assert not any("inflated" in text for text in document["warnings"])


def test_stacks_on_one_side_are_not_compared(kt, tmp_path):
    write_job(tmp_path / "old/0.json", stacks=False)
    write_job(tmp_path / "new/0.json")
    document = compared(kt, tmp_path)
    assert "Module_Changes" not in document["sheets"]
    assert any(text.startswith("Only test has Python stacks") for text in document["notes"])


def test_a_workbook_has_the_modules(kt, tmp_path):
    import openpyxl

    kt("report", write_job(tmp_path / "job.json"), "--output", "job.xlsx")
    book = openpyxl.load_workbook(tmp_path / "job.xlsx")
    assert {"Modules", "Module_Instances", "Functions"} <= set(book.sheetnames)
    heads, *rows = book["Modules"].values
    linear = dict(zip(heads, rows[0], strict=True))
    assert (linear["module"], linear["GPU, own ms"]) == ("Linear", 1.8)


def test_work_from_before_the_capture_is_no_part_of_a_step(kt, shared):
    old, new = (shared / f"traces/kineto/{gpu}-qwen.json.gz" for gpu in ("h100", "mi300"))
    document = kt("compare", "--baseline", old, "--test", new, "--format", "json").json
    rows = {row["module"]: row for row in document["sheets"]["Module_Changes"]}
    assert rows["Qwen2MLP"]["baseline total ms"] == pytest.approx(8.042784)
    assert "(no stack)" not in rows
