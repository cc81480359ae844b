"""`record` and `replay` as a user runs them."""

import json
import time
from contextlib import closing
from pathlib import Path

import pytest

from kerneltide.demo.kineto import write_job
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.scan import all_partitions
from kerneltide.log.topics import RAW_TOPICS, TOPICS
from tests.support.logs import read_partition
from tests.support.recordings import START_NS, job, new_log, publish, record

FROZEN = Path(__file__).parents[1] / "frozen" / "recording.v1.avro"


@pytest.fixture
def report(cli):
    return lambda *args: json.loads(cli(*args, "--format", "json", check=True).stdout)


@pytest.fixture
def log(tmp_path):
    log = new_log(tmp_path / "data")
    publish(log, *job().round(0), *job().round(1), *job("serve").round(1))
    return log


def measures(report):
    return report["gpus"], report["stragglers"], report["findings"]


def test_a_recording_of_a_real_job_replays_as_its_files_analyse(shared, kafka, prefix, cli, report):
    from kafka import KafkaAdminClient

    traces = shared / "traces" / "jobs" / "dlrm"
    live = ["--kafka", kafka.bootstrap, "--prefix", prefix]
    cli("agent", traces, "--workload", "dlrm", "--partitions", 3, *live, check=True)
    cli("record", "--output", "dlrm.avro", "--workload", "dlrm", *live, check=True)

    analysed = report("analyze", traces)
    assert len(analysed["gpus"]) == 8 and analysed["stragglers"]
    assert measures(report("replay", "dlrm.avro")) == measures(analysed)
    assert measures(report("replay", *live)) == measures(analysed)

    with KafkaAdminClient(bootstrap_servers=kafka.bootstrap) as admin:
        assert not [group for group in admin.list_groups() if prefix in str(group)]
    with closing(KafkaLog(KafkaConfig(kafka.bootstrap, timeout_s=60), prefix=prefix)) as log:
        ends = log.end_offsets(all_partitions(log, *TOPICS))
    assert {partition.topic for partition, end in ends.items() if end} == set(RAW_TOPICS)


def test_replay_takes_the_options_of_analyze_and_prints_what_it_prints(tmp_path, cli, report):
    write_job(job().round(0), tmp_path / "traces")
    cli("agent", "traces", "--workload", "train", "--data", "data", check=True)
    options = ["--window", "5ms", "--scale", "gemm=0.5"]
    replayed = report("replay", "--data", "data", *options)
    assert measures(replayed) == measures(report("analyze", "traces", *options))
    assert measures(replayed) != measures(report("analyze", "traces"))
    assert cli("replay", "--data", "data").stdout == cli("analyze", "traces").stdout != ""


def test_record_and_replay_narrow_by_typed_times_and_names(log, cli, report):
    since = ["--since", "2026-01-01 01:00:30+01:00"]
    done = cli(
        "record", "--data", "data", "-o", "r.avro", *since, "--workload", "train", check=True
    )
    assert (done.stdout, done.stderr.startswith("Recorded 2 captures")) == ("", True)
    assert [gpu["rank"] for gpu in report("replay", "r.avro")["gpus"]] == [0, 1]
    first = report("replay", "--data", "data", "--until", "2026-01-01T00:00:30Z", "--rank", 1)
    assert [gpu["rank"] for gpu in first["gpus"]] == [1]
    nothing = report("replay", "r.avro", "--host", "elsewhere")
    assert (nothing["gpus"], nothing["warnings"][0]["code"]) == ([], "nothing_selected")


def test_a_truncated_recording_is_a_warning_and_not_a_failure(log, tmp_path, cli):
    record(log, tmp_path / "r.avro")
    whole = (tmp_path / "r.avro").read_bytes()
    (tmp_path / "cut.avro").write_bytes(whole[: len(whole) // 2])
    done = cli("replay", "cut.avro", "--format", "json", check=True)
    found = json.loads(done.stdout)
    assert found["gpus"] and ("cut.avro", "truncated") in {
        (warning["path"], warning["code"]) for warning in found["warnings"]
    }
    assert "warning: cut.avro" in done.stderr


def test_publishing_under_another_prefix_keeps_the_messages_and_their_pace(tmp_path, cli):
    now_ms = [time.time_ns() // 10**6 - 600_000]
    log = new_log(tmp_path / "data", clock_ms=lambda: now_ms[0])
    publish(log, job().round(0)[0])
    now_ms[0] += 600_000
    publish(log, job().round(1)[0])
    cli("replay", "--data", "data", "--to-prefix", "again.", "--speed", 400, check=True)

    live, again = (
        [r for p in all_partitions(each, *RAW_TOPICS) for r in read_partition(each, p)]
        for each in (log, EmbeddedLog(tmp_path / "data", prefix="again."))
    )
    assert [(r.key, r.value) for r in again] == [(r.key, r.value) for r in live]
    assert max(r.time_ms for r in again) - min(r.time_ms for r in again) > 750


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay absent.avro", "absent.avro: No such file"),
        ("replay --data elsewhere", "elsewhere has no topics"),
        ("replay r.avro --since 1h --until 2h", "is not before --until"),
        ("replay r.avro --openmetrics r.avro", "is also an input"),
        ("replay r.avro --speed 2", "--speed needs --to-prefix"),
        ("replay r.avro --data data --to-prefix x --speed nan", "above 0"),
        ("replay r.avro --data data --to-prefix kerneltide.", "never writes there"),
        ("record --data data --output data/log.sqlite3", "the log itself"),
        ("record r.avro --output r.avro", "is also an input"),
        ("record --data data --output absent/r.avro", "cannot write here"),
    ],
)
def test_bad_input_is_one_message_and_status_2(log, tmp_path, cli, command, cause):
    record(log, tmp_path / "r.avro")
    done = cli(*command.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert cause in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"data", "r.avro"}


def test_the_frozen_first_format_replays(report):
    found = report("replay", FROZEN, "--since", START_NS)
    events = [(gpu["rank"], gpu["gpu_events"], gpu["linked"]) for gpu in found["gpus"]]
    assert events == [(0, 30, 30), (1, 20, 20)]
    warnings = {(warning["code"], warning["count"]) for warning in found["warnings"]}
    assert warnings == {("never_arrived", 10), ("undecodable", 1)}
