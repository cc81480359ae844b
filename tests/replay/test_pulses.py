"""A pulse's way through the stages, recordings, the loader and the backtest."""

from contextlib import closing

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from kerneltide.analysis.backtest import backtest_sources
from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.replay_publish import republish
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Input, Loader
from kerneltide.base.errors import InputError
from kerneltide.demo.pulses import SAVE_SHARD, PulseJob
from kerneltide.events.delivery import DeadLetter
from kerneltide.events.pulse import Ending
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import FleetStage, latest_fleet_state
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.recording.selection import Selection
from kerneltide.simulator.service import SimulateStage
from kerneltide.wire.codec import encode
from tests.support.pipeline import drain, records_of, send, stored, stored_values
from tests.support.processes import run
from tests.support.recordings import START_NS, new_log, record
from tests.support.summaries import firing


@pytest.fixture
def log(tmp_path):
    with closing(new_log(tmp_path / "log")) as opened:
        yield opened


def publish(log, pulses):
    send(log, [("cpu", encode(pulse), pulse.key) for pulse in pulses])


def through_the_stages(log):
    drain(log, LinkerStage(log, LinkerConfig(), LinkerLimits()))
    drain(log, SimulateStage())
    return drain(log, FleetStage(FleetConfig()))


def loaded(path, **selection):
    return list(Loader([Input(path, Selection(**selection))], Options()).pulses())


def test_stages_pass_a_pulse_on_unchanged_and_the_fleet_drops_its_repeat(log):
    pulses = PulseJob("llm", ranks=4, ranks_per_host=2).run(15)
    publish(log, [*pulses, *pulses[:2]])
    status = through_the_stages(log)
    assert sorted(stored_values(log, "summaries")) == sorted(stored_values(log, "cpu"))
    assert {record.key for record in records_of(log, "summaries")} == {b"llm"}
    assert (status.repeats, status.dead_letters) == (2, 0)


@pytest.mark.parametrize(("size", "stage"), [(11, "linker"), (60, "fleet")])
def test_a_damaged_pulse_is_a_dead_letter(log, size, stage):
    (pulse,) = PulseJob().run(5)
    send(log, [("cpu", encode(pulse)[:size], pulse.key)])
    through_the_stages(log)
    assert [letter.stage for letter in stored(log, "dead-letter", DeadLetter)] == [stage]


def test_a_recording_holds_pulses_and_selections_cut_them(log, tmp_path):
    pulses = PulseJob("llm", ranks=4, ranks_per_host=2).run(30)
    others = PulseJob("other").run(5)
    publish(log, [*pulses[1::2], *others, *pulses[::2], pulses[0]])
    path = tmp_path / "r.avro"
    assert str(record(log, path)) == "0 captures, 14 pulses, 14 messages"
    assert loaded(path, workload="llm") == pulses
    assert loaded(path, host="sim-1") == pulses[1::2]
    span = {"since_ns": START_NS + 11 * 10**9, "until_ns": START_NS + 19 * 10**9}
    assert loaded(path, **span) == pulses[4:8]
    for cut, whole in zip(loaded(path, workload="llm", rank=3), pulses[1::2], strict=True):
        assert cut.ranks == whole.ranks[1:]
        assert set(cut.stacks.process) == {0}
        assert cut.stacks.time_ns.sum() == whole.stacks.time_ns[whole.stacks.process == 1].sum()


def test_replay_publishes_pulses_again(log, tmp_path):
    publish(log, PulseJob(ranks=16).run(10))
    record(log, path := tmp_path / "r.avro")
    with closing(new_log(tmp_path / "second")) as target:
        republish(Input(path), target, None, [])
        sent, again = ({(r.key, r.value) for r in records_of(x, "cpu")} for x in (log, target))
    assert len(sent) == 4
    assert again == sent


def test_a_backfill_has_the_metrics_of_pulses(log, tmp_path, cli, tool):
    job = PulseJob()
    publish(log, job.run(90))
    cli("replay", "--data", "log", "--openmetrics", "m.om", check=True)
    families = text_string_to_metric_families((tmp_path / "m.om").read_text())
    counts = next(f for f in families if f.name == "kerneltide_step_wall_seconds_count").samples
    assert (counts[0].value, counts[-1].value) == (0, 8 * job.steps)
    backfill = ["tsdb", "create-blocks-from", "openmetrics", tmp_path / "m.om", tmp_path / "tsdb"]
    run([tool("promtool"), *backfill], check=True)


def test_the_backtest_finds_what_the_live_stages_find(log, tmp_path):
    job = PulseJob("llm", ranks=2)
    pulses = [*job.run(70), *job.hang(80, {1: SAVE_SHARD})]
    publish(log, pulses + job.end({1: Ending(how="signal", name="SIGSEGV", time_ns=job.now_ns)}))
    through_the_stages(log)
    (stored_fleet,) = latest_fleet_state(log, "llm")
    live = firing(Fleet.restore(FleetConfig(), stored_fleet.snapshot))
    record(log, path := tmp_path / "r.avro")
    past = backtest_sources(Loader([path], Options()), FleetConfig()).alerts
    said = [
        sorted((f.kind, f.severity, f.ranks, f.onset_ns) for f in each) for each in (live, past)
    ]
    assert said[0] == said[1]
    assert [kind for kind, *_ in said[0]] == ["crash", "hang"]


def test_pulses_alone_are_enough_for_drift_and_analyze_says_so(log, tmp_path):
    publish(log, PulseJob().run(20))
    record(log, path := tmp_path / "r.avro")
    result = backtest_sources(Loader([path], Options()), FleetConfig())
    assert (result.pulses, result.simulated, result.notices) == (4, True, [])
    with pytest.raises(InputError, match="only pulses"):
        analyze_sources([path], Options())
