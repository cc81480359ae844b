"""The text report, as a model team reads it."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.pages import column, opened, settle

CPU_JOB = """
import sys, time, torch

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        time.sleep(float(sys.argv[2]))
        return torch.ones(64)

model = torch.nn.Linear(64, 64)
model(torch.ones(2, 64))
schedule = torch.profiler.schedule(wait=0, warmup=0, active=8)
with torch.profiler.profile(schedule=schedule) as profiler:
    for batch in torch.utils.data.DataLoader(Slow(), batch_size=2):
        model(batch)
        time.sleep(float(sys.argv[3]))
        profiler.step()
profiler.export_chrome_trace(sys.argv[1])
"""


def table(text, title):
    return text.partition(f"\n{title}")[2].partition("\n\n")[0].splitlines()[2:]


def test_the_idle_finding_is_the_first_row_of_its_table(kt, shared, tmp_path, browser):
    ran = kt("analyze", shared / "traces/kineto/nccl.json.gz", "--html", "page.html")
    place = "waiting for the host in DistributedDataParallel.forward"
    assert f"{place}: 262 ms in at least 1,100 waits, 52% of the idle time" in ran.said
    first, second = (" ".join(row.split()) for row in table(ran.out, "Why the GPU was idle")[:2])
    assert first == f"262 ms 52.0% 1,100+ {place}"
    assert second == "33.5 ms 6.7% 1,100 of which outside its operators"
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        settle(page)
        page.get_by_role("tab", name="Idle time").click()
        row = page.get_by_role("table", name="Causes of idle time").locator("tbody tr").first
        expect(row).to_contain_text(re.compile(f"{place}1,100262 ms52.0%"))
        parts = column(page, "Idle time by operator", "Cause, by operator")
        assert parts[0] == f"{place}, outside its operators"


@pytest.mark.parametrize(
    ("sleeps_s", "words"),
    [((0.15, 0), "spent most in enumerate(DataLoader)"), ((0, 0.3), "outside any operator")],
)
def test_a_cpu_job_leads_with_what_holds_its_time(kt, torch_python, tmp_path, sleeps_s, words):
    torch_python.run("-c", CPU_JOB, tmp_path / "job.json", *map(str, sleeps_s))
    ran = kt("analyze", "job.json")
    headline = " ".join(ran.out.partition("\n\n* ")[2].partition("\n\n")[0].split())
    assert words in headline
    assert float(re.search(r"([\d.]+) s ", headline)[1]) > 1
    assert "DataLoader" in table(ran.out, "Operators by host time")[0] or not sleeps_s[0]


def test_answers_come_first_and_diagnostics_last(kt, shared):
    ran = kt("analyze", shared / "traces/jobs/dlrm")
    assert "84.3% 64 all-to-all and all-reduce" in ran.said
    body, _, last = ran.out.rpartition("\n\n")
    assert last.startswith("About these figures")
    assert "128 were launched before recording began" in " ".join(last.split())
    assert not re.search(r"(?i)replay|before_capture|anchored|\bvoid |at::native", body + last)


def test_the_hosts_many_small_delays_outweigh_a_single_larger_row(kt, shared):
    ran = kt("analyze", shared / "traces/kineto/mi300-bert.json.gz")
    assert "above all waiting for the host outside any operator: 25 waits" in ran.said
    assert "All waiting for the host is 72% of it." in ran.said
    assert "outside any operator" in table(ran.out, "Why the GPU was idle")[0]


def test_shares_without_the_start_skew_are_reconciled_with_the_tables(kt, shared):
    said = kt("analyze", shared / "traces/jobs/dlrm").said
    assert "GPUs idle 63%" in said and "so show 40% communication and 52% idle" in said
