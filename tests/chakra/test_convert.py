import json
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from kerneltide.chakra.convert import HOST_TIME, convert, convert_file
from kerneltide.chakra.et_file import NodeType, write_et
from kerneltide.chakra.execution_trace import parse_execution_trace
from kerneltide.chakra.link import link_traces, trace_of_window, write_linked
from kerneltide.chakra.simulation import simulate
from kerneltide.linker.capture import link
from kerneltide.measure.collectives import collectives_of
from tests.support.chakra_reader import check_runnable, read_et
from tests.support.execution_pair import write_pair
from tests.support.machine import World

FROZEN = Path(__file__).parents[1] / "frozen" / "linked-trace-v1.json"


@pytest.fixture
def linked(tmp_path):
    return link_traces(*write_pair(tmp_path)).trace


def named(conversion):
    return {node.name: node for node in conversion.nodes}


def ends_us(conversion):
    return {lane.name: lane.simulated_end_us for lane in simulate(conversion.nodes).lanes}


def test_dependencies(linked):
    conversion = convert(linked)
    nodes, names = named(conversion), {node.id: node.name for node in conversion.nodes}

    def after(name):
        return {names[dep] for dep in nodes[name].data_deps}

    assert after("gemm") == {"aten::mm"}
    assert after("relu") == {"aten::relu", "gemm"}
    assert after("ncclDevKernel_AllReduce_Sum_f32") == {"nccl:all_reduce", "gemm"}
    assert after("aten::add") == {HOST_TIME, "aten::mm", "aten::relu"}
    assert nodes["nccl:all_reduce"].ctrl_deps == [nodes["c10d::allreduce_"].id]
    assert nodes["gemm"].ctrl_deps == [nodes["aten::mm"].id]
    assert (nodes["aten::mm"].dur_us, nodes["gemm"].dur_us) == (20, 200)
    assert conversion.broken_dependencies == 0


def test_simulation_runs_streams_side_by_side_and_follows_durations(linked):
    conversion = convert(linked)
    # The gemm follows its operator at 20. The all-reduce and the relu both follow it at 220. The
    # host resumes at 320 and has 15 left of aten::item and 10 of aten::add; then the add takes 10.
    assert ends_us(conversion) == {"thread 42": 345, "GPU 0 stream 7": 355, "GPU 0 stream 9": 320}
    named(conversion)["gemm"].dur_us -= 100
    named(conversion)["relu"].dur_us += 50
    for node in conversion.nodes:
        node.start_us = 0
    assert ends_us(conversion) == {"thread 42": 245, "GPU 0 stream 7": 255, "GPU 0 stream 9": 220}


def as_chakra_links(linked):
    """Keep only the keys that Chakra's own linker writes."""
    ours = (
        "link",
        "start_ns",
        "dur_ns",
        "thread",
        "device",
        "launch_ns",
        "stream_deps",
        "transfer",
    )
    trace = msgspec.to_builtins(linked)
    del trace["kerneltide"]
    trace["nodes"] = [{k: v for k, v in n.items() if k not in ours} for n in trace["nodes"]]
    return trace


def converted(trace):
    return convert(parse_execution_trace(json.dumps(trace).encode(), "linked.json"))


def test_output_of_chakras_linker(linked):
    conversion = converted(as_chakra_links(linked))
    all_reduce = named(conversion)["ncclDevKernel_AllReduce_Sum_f32"]
    assert (all_reduce.type, all_reduce.attributes["comm_size"]) == (NodeType.COLLECTIVE, 256)
    # That format has no waits between streams, so the all-reduce follows its operator at 45.
    assert ends_us(conversion) == {"thread tid 1": 170, "GPU stream 7": 250, "GPU stream 9": 145}


def test_a_cycle_in_the_input_is_broken_and_counted(linked):
    gemm, *_, add = (node for node in linked.nodes if node.on_gpu)
    gemm.stream_deps = [add.id]
    conversion = convert(linked)
    assert conversion.broken_dependencies == 1
    assert add.id not in named(conversion)["gemm"].data_deps
    assert simulate(conversion.nodes).simulated_us == 355


@pytest.mark.parametrize(
    ("call", "kind", "comm_type", "ends"),
    [
        ("nccl:_reduce_scatter_base", "COMM_COLL_NODE", "REDUCE_SCATTER", {}),
        ("nccl:all_to_all", "COMM_COLL_NODE", "ALL_TO_ALL", {}),
        ("nccl:send 0->3", "COMM_SEND_NODE", None, {"comm_src": 0, "comm_dst": 3}),
        ("nccl:recv 0<-3", "COMM_RECV_NODE", None, {"comm_src": 3, "comm_dst": 0}),
        ("nccl:coalesced", "COMP_NODE", None, {}),
    ],
)
def test_what_a_send_receive_kernel_does_comes_from_its_call(
    linked, chakra_python, tmp_path, call, kind, comm_type, ends
):
    nodes = {node.name: node for node in linked.nodes}
    nodes["c10d::allreduce_"].name, nodes["nccl:all_reduce"].name = "outer", call
    kernel = nodes["ncclDevKernel_AllReduce_Sum_f32"]
    kernel.name, kernel.transfer.name = "ncclDevKernel_SendRecv", "sendrecv"
    kernel.transfer.peer, kernel.transfer.group = 3, "5"
    conversion = convert(linked)
    with (tmp_path / "out.et").open("wb") as out:
        write_et(out, conversion.metadata, conversion.nodes)
    (written,) = read_et(chakra_python, tmp_path / "out.et")
    node = next(node for node in written["nodes"] if node["id"] == kernel.id)
    assert (node["type"], node.get("comm_type")) == (kind, comm_type)
    assert (node["comm_size"], node["pg_name"], node["stream"]) == (256, "5", 9)
    assert {end: node[end] for end in ("comm_src", "comm_dst") if end in node} == ends
    assert all(node["slots"][end] == "int32_val" for end in ends)
    assert conversion.unknown_transfers == (kind == "COMP_NODE")


def test_command_with_chakras_flags(cli, chakra_python, linked, tmp_path):
    with (tmp_path / "linked.json").open("wb") as out:
        write_linked(out, linked)
    flags = ["PyTorch", "--input", "linked.json", "--output", "out.et", "--simulate"]
    done = cli("convert", "--log-filename", "debug.log", *flags, check=True)
    assert "Simulated 355 us, measured 347 us (+2.31%)" in done.stdout
    assert (tmp_path / "debug.log").read_text() == done.stdout
    (written,) = read_et(chakra_python, tmp_path / "out.et")
    check_runnable(written["nodes"])
    assert written["metadata"]["pid"] == 42
    assert Counter(n["stream"] for n in written["nodes"] if not n["is_cpu_op"]) == {7: 3, 9: 1}


def test_command_refuses_a_trace_that_is_not_linked(cli, tmp_path):
    host, _ = write_pair(tmp_path)
    done = cli("convert", "PyTorch", "--input", host, "--output", "out.et")
    assert done.returncode == 2
    assert "`kerneltide link` first" in done.stderr
    assert not (tmp_path / "out.et").exists()


def test_chakras_converter_reads_our_linked_trace(chakra_python, linked, tmp_path):
    with (tmp_path / "linked.json").open("wb") as out:
        write_linked(out, linked)
    flags = ["PyTorch", "--input", "linked.json", "--output", "theirs.et"]
    chakra_python.run("-m", "chakra.src.converter.converter", *flags, cwd=tmp_path)
    (written,) = read_et(chakra_python, tmp_path / "theirs.et")
    on_gpu = [(n["dur_us"], n.get("comm_size")) for n in written["nodes"] if not n["is_cpu_op"]]
    assert on_gpu == [(200, None), (100, 256), (20, None), (10, None)]


def test_frozen_linked_trace():
    assert simulate(convert_file(FROZEN).nodes).simulated_us == 355


@pytest.mark.parametrize("backend", ["gloo", "mpi", "ucc"])
def test_a_collective_of_any_host_backend_communicates(linked, backend):
    (annotation,) = (node for node in linked.nodes if node.name == "nccl:all_reduce")
    annotation.name = f"{backend}:all_reduce"
    node = named(convert(linked))[annotation.name]
    assert (node.type, node.attributes["comm_type"]) == (NodeType.COLLECTIVE, 0)


def test_vllms_own_all_reduce_is_an_all_reduce():
    name = "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>"
    (window,) = link(World().run(lambda t: t.op("all_reduce", name, 50)).hosts[0].capture())
    collectives = collectives_of(window)
    assert collectives.text(collectives.name) == ["allreduce"]
    assert named(convert(trace_of_window(window)))[name].attributes["comm_type"] == 0
