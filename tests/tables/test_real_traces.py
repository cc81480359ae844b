"""Every real trace as tables, against its reference numbers."""

import json
from decimal import Decimal

import duckdb
import pytest

import kerneltide
from kerneltide.readers.files import read_file
from tests.support.tools import ROOT

BY_GPU = """
SELECT capture_id, device, any_value(rank) AS rank, count(*) AS n, count_if(linked) AS linked
FROM gpu_events GROUP BY ALL ORDER BY device, capture_id
"""
BY_OPERATOR = """
SELECT capture_id, device, op, sum(dur_ns) AS ns, count(*) AS n FROM gpu_events
WHERE op IS NOT NULL GROUP BY ALL ORDER BY ns DESC, op, device, capture_id
"""


def references(shared):
    """Each trace, the ids of its captures, and what is expected of its GPUs."""
    ids = json.loads((ROOT / "tests/frozen/corpus-ids-v1.json").read_text())
    for folder in (shared / "traces", shared / "more-traces"):
        entries = json.loads((folder / "expected.json").read_text(), parse_float=Decimal)
        for name, entry in entries.items():
            own = ids.get(name) or [
                capture.info.id for capture in read_file(folder / name).captures
            ]
            yield folder / name, own, entry["gpus"]


def on_its_own(folder, query):
    files = folder / "gpu_events/**/*.parquet"
    result = duckdb.connect().execute(query.replace("gpu_events", f"'{files}'"))
    return [
        dict(zip([c[0] for c in result.description], r, strict=True)) for r in result.fetchall()
    ]


def test_sql_and_duckdb_alone_give_the_counts_and_operator_totals(shared, kt, tmp_path):
    traces, answers = list(references(shared)), []
    for path, _, _ in traces:
        kt("export", path, "--output", "out", "--format", "parquet")
    for query in (BY_GPU, BY_OPERATOR):
        answers.append(kt("sql", query, "out", "--format", "json").json)
        assert answers[-1] == on_its_own(tmp_path / "out", query)
    for path, ids, gpus in traces:
        counts, operators = ([row for row in rows if row["capture_id"] in ids] for rows in answers)
        keys = ("rank", "device", "gpu_events", "linked")
        expected = [tuple(gpu[key] for key in keys) for gpu in gpus]
        assert [(c["rank"], c["device"], c["n"], c["linked"]) for c in counts] == expected, path
        # The reference takes no NVTX range for an operator.
        for gpu in gpus if path.parent.name != "nsys" else ():
            own = [(o["op"], o["ns"], o["n"]) for o in operators if o["device"] == gpu["device"]]
            top = [(op["name"], op["gpu_us"] * 1000, op["gpu_events"]) for op in gpu["top_ops"]]
            assert own[:5] == top, path
    assert len(traces) > 35


@pytest.fixture(scope="module")
def qwen(shared):
    return kerneltide.load(shared / "traces/kineto/h100-qwen.json.gz")


def test_stacks_give_the_time_inside_each_module(qwen):
    database = duckdb.connect()
    database.register("events", qwen.gpu_events)
    inside = "SELECT sum(dur_ns) FROM events WHERE stack LIKE '%nn.Module: ' || ? || '_%'"
    for module, time_ns in {"Qwen2Attention": 15_548_670, "Qwen2MLP": 8_042_784}.items():
        assert database.execute(inside, [module]).fetchone() == (time_ns,)


def test_tables_and_the_report_give_one_answer(qwen):
    (gpu,), (capture,) = qwen.report["gpus"], qwen.captures.to_pylist()
    by_family = qwen.gpu_events.group_by("family").aggregate([("flops", "sum")]).to_pylist()
    flops = {row["family"]: row["flops_sum"] for row in by_family}
    gemms = sum(row["flops"] for row in gpu["efficiency"] if row["family"] == "gemm")
    assert flops["gemm"] == pytest.approx(gemms, rel=1e-9)
    assert capture["idle_ns"] / 1000 == gpu["timeline_us"]["idle"]
    assert capture["utilization"] == gpu["utilization"]["utilization"]
    assert (capture["gpu_events"], capture["host_events"]) == (
        len(qwen.gpu_events),
        len(qwen.host_events),
    )
    assert sum(qwen.kernels["total_ns"].to_pylist()) == sum(qwen.gpu_events["dur_ns"].to_pylist())
    said = [row["text"] for row in qwen.findings.to_pylist() if row["kind"] != "advice"]
    assert said == [finding["text"] for finding in qwen.report["findings"]]


def test_a_servers_steps_have_a_phase_and_tokens(shared, kt):
    paths = [
        shared / "more-traces/vllm-prefill-decode.json.gz",
        shared / "traces/kineto/vllm-decode.json.gz",
    ]
    query = "SELECT phase, tokens FROM steps ORDER BY tokens"
    assert (
        kt("sql", query, *paths, "--format", "csv").out == "phase,tokens\ndecode,32\nmixed,8192\n"
    )
