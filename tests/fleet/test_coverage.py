"""What the fleet stage makes of an agent's reasons for not capturing."""

from typing import get_args

from benchmarks.series import summary_of
from kerneltide.agent.job import status
from kerneltide.agent.publish import without_events
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.events.status import CUT_SHORT, NOT_CAPTURED, OTHER
from kerneltide.fleet import view
from kerneltide.fleet.core import Fleet
from tests.support.summaries import by_label, demo_rounds, scrape

START_MS = 1_800_000_000_000


def report(fleet, at_s, source=None, *, ongoing=True, **fields):
    now_ms = START_MS + at_s * 1000
    times = dict.fromkeys(("start_ns", "end_ns"), now_ms * 10**6)
    info = CaptureInfo(source=source or Source("w", "node", 0), ongoing=ongoing, **times, **fields)
    fleet.add(summary_of(without_events(info)), now_ms)


def reasons(fleet, **options):
    samples = scrape(fleet, **options).get("source_not_captured", [])
    return [(labels["rank"], labels["reason"]) for labels, _ in samples]


def test_every_code_of_the_agent_has_its_sentence_in_the_manual(pytestconfig):
    assert NOT_CAPTURED.keys() - {OTHER} == set(get_args(status.NotCaptured)) - {""}
    assert CUT_SHORT.keys() - {OTHER} == set(get_args(status.CutShort))
    manual = (pytestconfig.rootpath / "docs/metrics.md").read_text()
    rows = [f"| `{code}` | {text} |" for code, text in (*NOT_CAPTURED.items(), *CUT_SHORT.items())]
    assert [row for row in rows if row not in manual] == []


def test_a_source_shows_its_latest_reason_until_it_captures_again_or_ends():
    fleet = Fleet()
    for at_s, reason in enumerate(["no_steps", "paused", "", "spool_full"]):
        report(fleet, at_s, not_captured=reason)
        assert reasons(fleet) == ([("0", reason)] if reason else [])
    assert reasons(fleet, after_s=3600) == []
    assert view.workloads([fleet], START_MS + 3_600_000)[0].not_captured == []
    restarted = Fleet.restore(fleet.config, fleet.snapshot())
    assert view.workloads([restarted], START_MS)[0].not_captured[0].reason == "spool_full"
    report(fleet, 9, ongoing=False)
    assert reasons(fleet) == []


def test_unknown_reasons_share_one_series_and_a_repeat_counts_once():
    fleet = Fleet()
    for at_s in [*range(20), 19]:
        report(fleet, at_s, not_captured=f"new-{at_s}", cut_short={f"new-{at_s}": 1, "fork": 2})
    assert reasons(fleet) == [("0", OTHER)]
    counts = by_label(scrape(fleet)["agent_captures_cut_short_total"], "reason")
    assert counts == {OTHER: 20, "fork": 40}


def test_a_long_pause_is_neither_silence_nor_the_usual_time_between_captures():
    fleet, captures = Fleet(), [summaries[0] for summaries in demo_rounds(3, ranks=1)]
    source = captures[0].capture.source
    fleet.add(captures[0], START_MS)
    fleet.add(captures[1], START_MS + 60_000)
    for at_s in range(600, 36_001, 600):
        report(fleet, at_s, source, not_captured="paused")
    ((_, heard_s),) = scrape(fleet)["workload_last_report_timestamp_seconds"]
    assert heard_s == START_MS / 1000 + 36_000
    report(fleet, 36_010, source)
    fleet.add(captures[2], START_MS + 36_020_000)
    assert scrape(fleet)["workload_capture_interval_seconds"][0][1] == 60
