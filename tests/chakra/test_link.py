import gzip
import json

import pytest

from kerneltide.base.errors import InputError
from kerneltide.chakra.alignment import align
from kerneltide.chakra.link import link_traces
from tests.support.execution_pair import SCHEMAS, START_US, device_trace, host_trace, write_pair


def linked(folder, host=None, device=None, **options):
    return link_traces(*write_pair(folder, host, device), **options).trace


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("key", ["rf_id", "external_id", "order"])
def test_every_schema_links_by_every_key(tmp_path, schema, key):
    trace = linked(tmp_path, host_trace(schema), device_trace(key))
    assert trace.kerneltide.links == {key: 6, "correlation": 4}
    by_id = {node.id: node for node in trace.nodes}
    launched = [(by_id[n.ctrl_deps].name, n.stream, n.dur_ns) for n in trace.nodes if n.on_gpu]
    assert launched == [
        ("aten::mm", 7, 200_000),
        ("nccl:all_reduce", 9, 100_000),
        ("aten::relu", 7, 20_000),
        ("aten::add", 7, 10_000),
    ]
    call = next(node for node in trace.nodes if node.name == "c10d::allreduce_")
    assert (call.ts, call.inclusive_dur, call.exclusive_dur) == (START_US + 20, 30, 10)


@pytest.mark.parametrize("key", ["rf_id", "external_id", "order"])
def test_either_trace_may_cover_more_steps(tmp_path, key):
    trace = linked(tmp_path, host_trace(steps=[1]), device_trace(key, steps=[0, 1, 2]))
    assert trace.kerneltide.links == {key: 6, "device_trace_only": 12, "correlation": 12}
    assert min(node.ts for node in trace.nodes if node.link == key) == START_US + 400
    trace = linked(tmp_path, host_trace(steps=[0, 1, 2]), device_trace(key, steps=[1]))
    assert trace.kerneltide.links == {key: 6, "host_trace_only": 12, "correlation": 4}
    assert [node.id for node in trace.nodes if node.link == key] == list(range(9, 15))


def test_traces_of_neighbouring_steps_link_by_order_and_say_so(tmp_path):
    header = linked(tmp_path, host_trace(steps=[1]), device_trace("order")).kerneltide
    assert (header.links["order"], header.other_step) == (6, True)
    assert not linked(tmp_path, host_trace(), device_trace("order")).kerneltide.other_step


def renamed(trace, names):
    for node in trace["nodes"]:
        node["name"] += "_other" * (node["name"] in names)
    return trace


@pytest.mark.parametrize(
    ("host", "device", "evidence"),
    [
        (host_trace(pid=43), device_trace(), "process 43 .* process 42"),
        (host_trace(time="2024-03-01 04:07:00"), device_trace(), "in no time zone"),
        (host_trace(time="2024-03-05 04:00:00"), device_trace(), "in no time zone"),
        (host_trace(width=16), device_trace(), "other input shapes"),
        (host_trace(steps=[1]), device_trace("rf_id"), "only 0 of"),
        (renamed(host_trace(), ["aten::item", "aten::add"]), device_trace(), "only 4 of"),
        (renamed(host_trace(), ["aten::relu"]), device_trace("order"), "only 5 of"),
        (host_trace(), device_trace("order", steps=[0, 1], sequences=False), "several places"),
        (host_trace(), {"traceEvents": device_trace()["traceEvents"][6:]}, "has no operators"),
    ],
)
def test_traces_that_are_no_pair_are_refused(tmp_path, host, device, evidence):
    with pytest.raises(
        InputError, match=f"host.json and .*kineto.json are not a pair.*({evidence})"
    ):
        linked(tmp_path, host, device)


def test_time_zones_and_the_override(tmp_path):
    assert linked(tmp_path, host_trace(time="2024-03-01 17:45:00")).is_linked
    edited = host_trace(pid=1, time="2000-01-01 00:00:00")
    assert linked(tmp_path, edited, check_origin=False).is_linked


def test_rank_must_be_the_recorded_one(tmp_path):
    with pytest.raises(InputError, match="rank 0, but --rank is 3"):
        linked(tmp_path, rank=3)
    assert linked(tmp_path, None, device_trace(rank=None), rank=3).kerneltide.rank == 3


def test_a_truncated_device_trace_is_not_linked_in_part(tmp_path):
    host, device = write_pair(tmp_path)
    device.write_text(device.read_text()[:-300])
    with pytest.raises(InputError, match="truncated or damaged"):
        link_traces(host, device)


def test_command_says_how_it_linked_and_reads_and_writes_gzip(cli, tmp_path):
    host, device = write_pair(tmp_path, None, device_trace("order"))
    host.write_bytes(gzip.compress(host.read_bytes()))
    flags = ["--chakra-host-trace", host, "--chakra-device-trace", device, "--rank", 0]
    done = cli("link", *flags, "--output-file", "out.json.gz", "--log-level", "INFO", check=True)
    assert "6 operators linked by per-thread order and name" in done.stdout
    assert "4 GPU events linked to their launch by correlation id" in done.stdout
    assert len(json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()))["nodes"]) == 12


def test_command_leaves_no_file_and_spares_its_inputs(cli, tmp_path):
    host, device = write_pair(tmp_path, host_trace(pid=7))
    flags = ["--chakra-host-trace", host, "--chakra-device-trace", device]
    for output, cause in (("out.json", "not a pair"), (device, "also an input")):
        done = cli("link", *flags, "--output-file", output)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr
    assert sorted(tmp_path.iterdir()) == [host, device]


def test_another_rank_of_a_real_job_is_refused(shared, tmp_path):
    traces = shared / "traces"
    paths = traces / "host/dlrm/rank0.json.gz", traces / "jobs/dlrm/rank1.json.gz"
    with pytest.raises(InputError, match=r"process 59811 .* process 59812"):
        link_traces(*paths)
    # In containers, the ranks could have had one process id.
    text = gzip.decompress(paths[0].read_bytes()).replace(b'"pid": 59811', b'"pid": 59812')
    (tmp_path / "host.json").write_bytes(text)
    with pytest.raises(InputError, match="other input shapes"):
        link_traces(tmp_path / "host.json", paths[1])
    with pytest.raises(InputError, match="not a pair"):
        link_traces(traces / "host/simple-add/host.json.gz", paths[1], check_origin=False)


def test_alignment_skips_what_one_side_lacks():
    whole = [i * i % 37 for i in range(30)] + list(range(40, 80))
    lacking = whole[3:28] + whole[29:-2]
    assert align(lacking, whole) == [(i, i + 3 + (i >= 25)) for i in range(len(lacking))]
    assert align("abc", "xyz") == []
    assert align("abc", "abcabc") is None
