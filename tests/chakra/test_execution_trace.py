import gzip
import json
import re

import pytest

from kerneltide.base.errors import InputError
from kerneltide.chakra.execution_trace import read_execution_trace
from tests.support.execution_pair import SCHEMAS, device_trace, host_trace

TEXT = json.dumps(host_trace(), indent=1)


def read(tmp_path, content):
    path = tmp_path / "host.json"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_execution_trace(path)


def essentials(trace):
    return [
        (n.id, n.name, n.ctrl_deps, n.inputs, n.outputs, n.number("rf_id")) for n in trace.nodes
    ]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_schemas_give_the_same_nodes(tmp_path, schema):
    nodes = essentials(read(tmp_path, json.dumps(host_trace(schema))))
    assert nodes == essentials(read(tmp_path, TEXT))
    assert [node[:3] for node in nodes[3:5]] == [
        (4, "c10d::allreduce_", 2),
        (5, "nccl:all_reduce", 4),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(TEXT.encode(), mtime=0),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n") + "\r\n",
    ],
    ids=["gzip", "bom", "utf-16", "crlf"],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, TEXT)


@pytest.mark.parametrize("spelling", [r"\1: \2.0", r'\1: "\2"'])
def test_numbers_as_other_tools_rewrite_them(tmp_path, spelling):
    rewritten = re.sub(r'("id"|"ctrl_deps"|"value"): (\d+)', spelling, TEXT)
    assert essentials(read(tmp_path, rewritten)) == essentials(read(tmp_path, TEXT))


def test_non_finite_arguments_as_pytorch_prints_them(tmp_path):
    trace = host_trace()
    trace["nodes"][1]["inputs"]["values"] = ["VALUES", 'say "inf", nan']
    text = json.dumps(trace).replace('"VALUES"', "-inf, nan, 1.5")
    assert read(tmp_path, text).nodes[2].inputs.values == ["-inf", "nan", 1.5, 'say "inf", nan']


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (TEXT[:-200], "unregister_callback"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-20], "gzip stream is truncated"),
        (json.dumps(device_trace()), "a Kineto"),
        ("[1]", "not a PyTorch execution trace"),
        ("name,id\n", "not valid JSON"),
        ('{"schema": "2.0.0", "nodes": []}', "schema '2.0.0' is not supported"),
        ('{"schema": "1.0.1", "nodes": [{"id": -1}]}', r"nodes\[0\]"),
        (TEXT.replace('"id": 3', '"id": 4'), "two nodes have the id 4"),
        (TEXT.replace('"id": 3', f'"id": {2**62}'), "node id .* is over"),
        (TEXT.replace('"pid"', '"kerneltide": {"version": 9}, "pid"'), "version 9"),
        ('{"schema": "1.0.1", "nodes": [' + "[" * 100_000, "nested deeper"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"host.json: .*{cause}"):
        read(tmp_path, content)
