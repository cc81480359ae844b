"""Real pairs link, convert and simulate, and MLCommons Chakra reads the result."""

import gzip
import json
from collections import Counter

import pytest

from kerneltide.base.errors import InputError
from kerneltide.chakra.convert import convert_file
from kerneltide.chakra.et_file import write_et
from kerneltide.chakra.link import link_traces, write_linked
from kerneltide.chakra.simulation import simulate
from tests.support.chakra_reader import check_for_astra_sim, check_runnable, read_et

RECORD = """
import sys, torch, torch.distributed as dist
from torch.profiler import ExecutionTraceObserver, profile, schedule

folder = sys.argv[1]
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for run in ("first", "second"):
    observer = ExecutionTraceObserver().register_callback(f"{folder}/{run}-host.json")
    with profile(
        record_shapes=True,
        schedule=schedule(wait=1, warmup=1, active=2, repeat=1),
        execution_trace_observer=observer,
        on_trace_ready=lambda p: p.export_chrome_trace(f"{folder}/{run}-kineto.json"),
    ) as profiler:
        for _ in range(4):
            mask = torch.zeros(8, 16, dtype=torch.bool)
            model(torch.randn(8, 16).masked_fill(mask, float("-inf"))).sum().backward()
            optimizer.step()
            profiler.step()
    observer.unregister_callback()
dist.destroy_process_group()
"""


@pytest.fixture
def through(chakra_python, tmp_path):
    def run(host, device, rank):
        trace = link_traces(host, device, rank=rank).trace
        with (tmp_path / "linked.json").open("wb") as out:
            write_linked(out, trace)
        conversion = convert_file(tmp_path / "linked.json")
        assert (conversion.broken_dependencies, conversion.unknown_transfers) == (0, 0)
        with (tmp_path / "out.et").open("wb") as out:
            write_et(out, conversion.metadata, conversion.nodes)
        nodes = read_et(chakra_python, tmp_path / "out.et")[0]["nodes"]
        check_runnable(nodes)
        check_for_astra_sim(nodes, rank)
        assert {node.id for node in trace.nodes} <= {node["id"] for node in nodes}
        return trace.kerneltide.links, nodes, simulate(conversion.nodes)

    return run


@pytest.mark.parametrize("rank", range(8))
def test_dlrm(shared, through, rank):
    host, device = (shared / f"traces/{side}/dlrm/rank{rank}.json.gz" for side in ("host", "jobs"))
    links, nodes, simulated = through(host, device, rank)
    (expected,) = json.loads((shared / "traces/expected.json").read_text())[
        f"jobs/dlrm/rank{rank}.json.gz"
    ]["gpus"]
    assert (links["order"], links["correlation"]) == (1672, expected["linked"])
    assert "host_trace_only" not in links
    events = json.loads(gzip.decompress(device.read_bytes()))["traceEvents"]
    on_gpu = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    assert Counter((n["name"], n["stream"], n["dur_us"]) for n in nodes if not n["is_cpu_op"]) == (
        Counter((e["name"], e["args"]["stream"], e["dur"]) for e in on_gpu)
    )
    transfers = [node for node in nodes if node["type"] == "COMM_COLL_NODE"]
    assert Counter(node["comm_type"] for node in transfers) == {"ALL_TO_ALL": 5, "ALL_REDUCE": 3}
    reduced = [node["comm_size"] for node in transfers if node["comm_type"] == "ALL_REDUCE"]
    assert reduced == [394_241 * 4, 112 * 4, 226_960 * 4]
    assert abs(simulated.error) < 0.03


def test_simple_add(shared, through):
    folder = shared / "traces/host/simple-add"
    links, nodes, simulated = through(folder / "host.json.gz", folder / "kineto.json.gz", 0)
    assert links == {"external_id": 36, "correlation": 4}
    names = {node["id"]: node["name"] for node in nodes}
    launchers = [names[node["ctrl_deps"][0]] for node in nodes if not node["is_cpu_op"]]
    assert launchers == ["aten::uniform_"] * 2 + ["aten::add"] * 2
    assert abs(simulated.error) < 0.001


def test_freshly_recorded_with_pytorch(torch_python, through, tmp_path):
    torch_python.run("-c", RECORD, tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"})
    host, device = tmp_path / "first-host.json", tmp_path / "first-kineto.json"
    links, nodes, simulated = through(host, device, 0)
    events = json.loads(device.read_text())["traceEvents"]
    assert links["rf_id"] == sum(e.get("cat") in ("cpu_op", "user_annotation") for e in events) > 50
    transfers = [node for node in nodes if node["type"] == "COMM_COLL_NODE"]
    assert [(n["comm_type"], n["comm_size"]) for n in transfers] == [("ALL_REDUCE", 68 * 4)] * 2
    assert sum(node["type"] == "METADATA_NODE" for node in nodes) == 1
    assert abs(simulated.error) < 0.03
    with pytest.raises(InputError, match="not a pair: by rf_id and name only 0 of"):
        link_traces(host, tmp_path / "second-kineto.json")
