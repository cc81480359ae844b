"""What ASTRA-sim asks of a graph, as its workload layer reads one."""

from collections import Counter

import pytest

from kerneltide.chakra.convert import convert
from kerneltide.chakra.export import export_chakra
from kerneltide.chakra.link import trace_of_window
from kerneltide.chakra.messages import conversion_warnings
from kerneltide.chakra.simulation import simulate
from kerneltide.events.members import group_ranks
from kerneltide.events.raw import Collective
from kerneltide.linker.capture import link
from kerneltide.readers.files import read_file
from tests.support import programs
from tests.support.chakra_reader import check_for_astra_sim, read_et
from tests.support.machine import World


def transfer(t, name, group, ranks, peer=-1):
    about = Collective(name, group, len(ranks) or 3, str(ranks), "Float", 64, 64, peer)
    with t.span("record_param_comms"):
        yield from t.launch([("ncclDevKernel_SendRecv", 50)], 20)
    t.host.gpu[-1]["about"] = about.to_text()


def windows_of(program, ranks):
    hosts = World().run(program, ranks).hosts
    # Set only now, since the model knows no groups, and would have all ranks meet.
    for row in (row for host in hosts for row in host.gpu):
        row["collective"] = row.get("about", "")
    return [window for host in hosts for window in link(host.capture())]


def pipeline(t):
    """Three stages of two ranks. The stages' groups go by hashes, as PyTorch's can."""
    stage, column = divmod(t.rank, 2)
    line = [column, column + 2, column + 4]
    if stage:
        yield from transfer(t, "recv", str(1 + column), line, stage - 1)
    yield from t.op("aten::mm", "gemm", 100)
    if stage < 2:
        yield from transfer(t, "send", str(1 + column), line, stage + 1)
    yield from transfer(t, "allreduce", f"9f3c{stage}e", [2 * stage, 2 * stage + 1])
    yield from transfer(t, "allreduce", "0", list(range(6)))


def test_sub_groups_and_sends(chakra_python, tmp_path):
    written = dict(export_chakra(windows_of(pipeline, 6), tmp_path / "job.et"))
    assert not any(map(conversion_warnings, written.values()))
    ends, reduced = {"COMM_SEND_NODE": [], "COMM_RECV_NODE": []}, Counter()
    for rank, file in enumerate(read_et(chakra_python, *written)):
        groups = check_for_astra_sim(file["nodes"], rank)
        assert file["nodes"][0]["type"] == "METADATA_NODE"
        for node in file["nodes"]:
            if node["type"] in ends:
                ends[node["type"]].append((node["comm_src"], node["comm_dst"], node["comm_tag"]))
            elif node["type"] == "COMM_COLL_NODE":
                reduced[node["pg_name"], *groups[node["pg_name"]]] += 1
    sends, receives = map(sorted, ends.values())
    assert sends == receives == [(0, 2, 1), (1, 3, 2), (2, 4, 1), (3, 5, 2)]
    assert sorted(key[1:] for key in reduced) == [(0, 1), (0, 1, 2, 3, 4, 5), (2, 3), (4, 5)]
    assert all(count == len(key) - 1 for key, count in reduced.items())
    assert len({key[0] for key in reduced}) == 4


def test_what_astra_sim_cannot_run_is_warned_of():
    def program(t):
        yield from transfer(t, "send", "0", [0, 1, 2, 3])
        yield from transfer(t, "allreduce", "7", [])
        yield from transfer(t, "barrier", "0", [0, 1, 2, 3])

    warnings = conversion_warnings(convert(trace_of_window(windows_of(program, 4)[0])))
    assert [text.split()[:2] for text in warnings] == [
        ["1", "transfers"],
        ["1", "process"],
        ["1", "collectives"],
    ]


def test_a_real_trace_with_process_groups(shared, chakra_python, tmp_path):
    (capture,) = read_file(shared / "traces/jobs/two-rank/rank1.json.gz").captures
    ((path, _),) = export_chakra(list(link(capture)), tmp_path / "job.et")
    nodes = read_et(chakra_python, path)[0]["nodes"]
    check_for_astra_sim(nodes, 1)
    assert any(node["type"] == "COMM_COLL_NODE" for node in nodes)


@pytest.mark.parametrize(
    ("members", "size", "expected"),
    [
        ("[4, 6]", 2, [4, 6]),
        ("[]", 64, list(range(64))),
        ("[]", 8, []),
        ("[1, 3, 5, ..., 63]", 32, list(range(1, 64, 2))),
        ("[0, 1, 4, ..., 61]", 32, []),
        ("[0, 1, 2, ..., 63]", 32, []),
    ],
)
def test_members_are_read_or_filled_in_but_never_guessed(members, size, expected):
    assert group_ranks(members, size, 64) == expected


@pytest.mark.parametrize("program", [programs.spins, programs.polls_an_event])
def test_polling_is_in_no_node(program):
    nodes = convert(trace_of_window(windows_of(program, 1)[0])).nodes
    before = simulate(nodes)
    for node in nodes:
        node.dur_us //= 2 if node.name == "gemm" else 1
    assert abs(before.error) < 0.02
    assert simulate(nodes).simulated_us < 0.65 * before.simulated_us
