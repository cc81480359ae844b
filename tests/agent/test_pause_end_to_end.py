"""A real job is paused and resumed through Kafka, as Prometheus and the page see it."""

from playwright.sync_api import expect

from kerneltide.agent.doctor import trial_job
from kerneltide.agent.doctor.trial import OFTEN
from kerneltide.agent.publish import without_events
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from tests.agent.helpers import published
from tests.support import pipeline
from tests.support.pages import get, opened

NAME = "<b>llama</b>"


def test_a_job_that_starts_paused_is_captured_only_between_resume_and_the_next_pause(
    cli, service, torch_python, kafka, prefix, prometheus, browser, free_port, spool, tmp_path
):
    where, port = ["--kafka", kafka.bootstrap, "--prefix", prefix, "--partitions", 1], free_port()
    location = LogLocation(kafka=KafkaConfig(kafka.bootstrap), prefix=prefix)
    cli("capture", "--pause", *where, check=True)
    (tmp_path / "running").touch()
    own = ["--workload", NAME, "--host", "node-7", "--spool", spool, *OFTEN]
    job = service("agent", *own, *where, "--", torch_python, trial_job.__file__, "cpu", tmp_path)
    service("run", *where, "--port", port)
    server = prometheus([port])
    paused = 'kerneltide_source_not_captured{host="node-7",reason="paused"}'

    def captures():
        return sum(bool(info.events) for info in published(location))

    def wait_for_more_steps():
        """Unpaused, this job is captured about every 150 steps."""
        steps = "sum(kerneltide_steps_total{timing='unprofiled'})"
        before = job.wait_until(lambda: server.value(steps), 120)
        job.wait_until(lambda: server.value(steps) > before + 300)

    assert job.wait_until(lambda: server.value(paused), 180) == 1
    wait_for_more_steps()
    assert captures() == 0 and server.value("kerneltide_workload_ongoing") == 1
    with opened(browser, f"http://127.0.0.1:{port}/", ["404"]) as page:
        expect(page.get_by_role("table", name="Workloads")).to_contain_text("Not captured: paused")
        page.get_by_role("link", name=NAME).click()
        card = page.get_by_role("region", name="Not being captured")
        expect(card).to_contain_text("The job on node-7: Captures are paused.")
        cli("capture", "--resume", "--workload", NAME, *where, check=True)
        expect(card).to_have_count(0)
    job.wait_until(lambda: captures() and not server.query(paused))

    cli("capture", "--pause", "--workload", NAME, *where, check=True)
    job.wait_until(lambda: server.value(paused))
    before = captures()
    wait_for_more_steps()
    assert captures() == before
    (tmp_path / "running").unlink()
    assert job.wait() == 0


def test_the_page_names_the_ranks_of_each_reason_and_counts_captures_cut_short(
    service, location, log, browser, free_port, wait_until
):
    def report(rank, **status):
        source = Source("train", f"<i>node-{rank // 4}</i>", rank)
        return without_events(CaptureInfo(source=source, ongoing=True, **status))

    forking = [report(rank, not_captured="cut_short", cut_short={"fork": 3}) for rank in (0, 1, 2)]
    pipeline.publish(log, [*forking, report(3), report(4, not_captured="other_profiler")])
    service("run", "--data", location.data, "--port", port := free_port())
    wait_until(lambda: get(port, "workload", workload="train")[1].get("sources") == 5)
    with opened(browser, f"http://127.0.0.1:{port}/", ["404"]) as page:
        badges = page.get_by_role("table", name="Workloads").locator(".badge")
        expect(badges).to_have_text(
            ["3 of 5 not captured: cut short", "1 of 5 not captured: other profiler"]
        )
        page.get_by_role("link", name="train").click()
        lines = page.get_by_role("region", name="Not being captured").locator("li b")
        expect(lines).to_have_text(["Ranks 0-2 on <i>node-0</i>:", "Rank 4 on <i>node-1</i>:"])
        cut = page.get_by_role("region", name="Captures cut short")
        expect(cut).to_contain_text("9 captures: The job forked")
