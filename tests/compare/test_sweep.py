"""`report` on a tree of configurations."""

import pytest

from kerneltide.demo.kineto import write_job
from tests.support import recordings


@pytest.fixture
def tree(trace):
    def write(kernel_us):
        for (threads, channels), dur_us in kernel_us.items():
            for rank in range(2):
                folder = f"sweep/{threads}thread/nccl_{channels}channels/torch_profiler/rank{rank}"
                steps = [{"gemm": dur_us + jitter_us} for jitter_us in (-20, 0, 20)]
                trace(f"{folder}/trace.json", steps, rank=rank, world_size=2)

    return write


def test_folder_names_become_keys_and_configurations_are_ranked(kt, sheets, tree):
    tree({(256, 28): 1300, (256, 56): 1000, (512, 28): 1200, (512, 56): 1300})
    report = kt("report", "sweep", "--format", "json").json
    ranking = report["sheets"]["Ranking"]
    assert [(r["place"], r["thread"], r["nccl_channels"], r["num_ranks"]) for r in ranking] == [
        (1, 256, 56, 2),
        (2, 512, 28, 2),
        (3, 256, 28, 2),
        (4, 512, 56, 2),
    ]
    assert (report["best"], report["best_within_noise"]) == ("256thread/nccl_56channels", False)
    alone = sheets("report", "sweep/512thread/nccl_28channels")["Summary"]
    within = [
        r for r in report["sheets"]["Summary"] if r["full_config"] == ranking[1]["full_config"]
    ]
    assert [{column: row[column] for column in alone[0]} for row in within] == alone


def test_it_says_when_the_best_is_within_noise_of_the_next(kt, tree):
    tree({(256, 28): 1010, (256, 56): 1000, (512, 28): 2000})
    ran = kt("report", "sweep", *(f"--output=out.{kind}" for kind in ("xlsx", "html", "md", "csv")))
    assert "The best is within noise of the next, 256thread/nccl_28channels" in ran.said


@pytest.mark.parametrize(
    "args",
    [
        ["--group-by", "threads", "channels"],
        ["--group-by", "threads,channels"],
        ["--group-by", "threads", "--group-by", "channels"],
    ],
)
def test_keys_can_be_given_in_any_way(sheets, tree, args):
    tree({(256, 28): 1000, (512, 56): 1200})
    ranking = sheets("report", "sweep", *args)["Ranking"]
    assert [(row["threads"], row["channels"]) for row in ranking] == [(256, 28), (512, 56)]


def test_fewer_keys_pool_configurations_and_an_unknown_key_is_refused(kt, sheets, tree):
    tree({(256, 28): 1000, (256, 56): 1200, (512, 28): 1150})
    ranking = sheets("report", "sweep", "--group-by", "thread")["Ranking"]
    assert [(row["thread"], row["steps"]) for row in ranking] == [(256, 6), (512, 3)]
    assert "thread, nccl_channels" in kt("report", "sweep", "--group-by", "batch", status=2).err


@pytest.mark.parametrize(
    ("folders", "args", "keys"),
    [
        (["bs32_seq128", "bs64_seq128"], [], {"bs": 32}),
        (["dtype=bf16,tp=2", "dtype=fp8,tp=4"], [], {"dtype": "bf16", "tp": 2}),
        (["eager", "compiled"], [], {"folder": "eager"}),
        (["llama/bf16", "qwen/fp8"], ["--group-by", "model,dtype"], {"dtype": "bf16"}),
        (["type=a", "type=b"], [], {"group_type": "a"}),
        (["run-1", "run_1"], [], {"folder": "run-1"}),
    ],
)
def test_keys_from_other_styles_of_folder(sheets, trace, folders, args, keys):
    for at, folder in enumerate(folders):
        trace(f"sweep/{folder}/rank0.json", [{"gemm": 100 + at}])
    best, _ = sheets("report", "sweep", *args)["Ranking"]
    assert keys.items() <= best.items()


def test_labels_are_keys(sheets, trace):
    for name, dur_us in (("v1", 200), ("v2", 100)):
        trace(f"runs/{name}.json", [{"gemm": dur_us}], labels={"release": name})
    ranking = sheets("report", "runs", "--group-by", "release")["Ranking"]
    assert [row["release"] for row in ranking] == ["v2", "v1"]


def test_folders_of_nodes_are_one_job(sheets, tmp_path):
    captures = recordings.job(ranks=4).round(0)
    write_job(captures[:2], tmp_path / "job/node0")
    write_job(captures[2:], tmp_path / "job/node1")
    found = sheets("report", "job")
    assert "Ranking" not in found
    assert found["Summary"][0]["num_ranks"] == 4


def test_aortas_tree_of_workbooks_and_our_workbook_of_it(kt, sheets, tracelens):
    for channels, idle, ranks in ((28, 1.0, 3), (56, 1.1, 2)):
        for rank in range(ranks):
            name = f"256thread/individual_reports/perf_{channels}ch_rank{rank}.xlsx"
            tracelens(f"sweep/{name}", idle=idle + rank)
    ran = kt("report", "sweep", "-o", "out.xlsx")
    assert "Best: 56ch" in ran.said
    assert "within noise of the next, 28ch" in ran.said
    assert "over ranks" in ran.said
    assert "56ch: Missing ranks that others have: 2." in ran.said
    assert sheets("report", "out.xlsx")["Pivot_Time_ms"] == [
        pytest.approx(row) for row in sheets("report", "sweep")["Pivot_Time_ms"]
    ]
    refused = kt("compare", "--baseline", "out.xlsx", "--test", "sweep", status=2)
    assert "more than one config (28ch, 56ch)" in refused.err


@pytest.mark.parametrize(
    "layout", ["{ch}ch/node{node}", "node{node}/{ch}ch", "{ch}ch/rack{node}/host-{ch}{node}x"]
)
def test_a_sweep_on_several_nodes_has_one_row_for_each_setting(kt, trace, layout):
    for ch in (28, 42):
        for rank in range(4):
            folder = layout.format(ch=ch, node=rank // 2)
            trace(f"sweep/{folder}/rank{rank}.json", [{"gemm": 100 * ch}], rank, world_size=4)
    report = kt("report", "sweep", "--format", "json").json
    ranking = [(row["full_config"], row["num_ranks"]) for row in report["sheets"]["Ranking"]]
    assert ranking == [("28ch", 4), ("42ch", 4)]
    assert report["warnings"] == []


def test_folders_that_may_be_two_jobs_are_not_merged_in_silence(kt, trace):
    trace("sweep/28ch/rank1.json", [{"gemm": 100}], 1, world_size=3)
    trace("sweep/42ch/rank2.json", [{"gemm": 200}], 2, world_size=3)
    said = kt("report", "sweep").said
    assert "taken as one job: 28ch, 42ch." in said
    assert "Rank 0 is missing (of 3)." in said
    assert "Sweep of 2" in kt("report", "sweep", "--group-by", "ch").said
