"""The services as an operator meets them: start, probes, logs, outages and stop."""

import json
import signal
import socket
import urllib.error

import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from tests.support.pipeline import Scrape, publish
from tests.support.waiting import http_get

JOB = DemoJob(ranks=8, steps=1, layers=1)


def status_of(port, path):
    try:
        http_get(f"http://127.0.0.1:{port}{path}")
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def gpu_events(port, **labels):
    return Scrape(port).total("kerneltide_gpu_events_total", **labels)


def test_the_demo_and_a_watched_folder_are_served_until_ctrl_c(service, free_port, tmp_path):
    port, folder = free_port(), tmp_path / "traces"
    folder.mkdir()
    homes = {"XDG_DATA_HOME": tmp_path / "data", "XDG_STATE_HOME": tmp_path / "state"}
    run = service("run", "--demo", "--watch", folder, "--workload", "w", "--port", port, env=homes)
    capture = JOB.round(0)[0]
    write_kineto(capture, folder / "rank0.json")
    run.wait_until(lambda: gpu_events(port, workload="w") == len(capture.gpu), 120)
    run.wait_until(lambda: gpu_events(port, workload="demo-simulated"), 120)
    assert [status_of(port, path) for path in ("/healthz", "/readyz")] == [200, 200]
    run.send_signal(signal.SIGINT)
    assert run.wait() == 0
    assert "simulated" in run.output
    events = [json.loads(line) for line in run.output.splitlines() if line.startswith("{")]
    assert {event["level"] for event in events} == {"info"}
    assert events[-1]["message"] == "stopped"


def test_a_second_run_of_the_same_folder_shows_it_again_despite_a_bad_file(
    service, free_port, tmp_path
):
    folder, scratch = tmp_path / "job", tmp_path / "scratch"
    folder.mkdir()
    scratch.mkdir()
    capture = JOB.round(0)[0]
    write_kineto(capture, folder / "rank0.json")
    (folder / "rank1.json").write_bytes(b"")
    for port in (free_port(), free_port()):
        run = service("run", folder, "--port", port, env={"TMPDIR": scratch})
        run.wait_until(lambda port=port: gpu_events(port) == len(capture.gpu), 120)
        run.wait_for_output("rank1.json")
        assert run.stop() == 0
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("run", "absent.json"), "absent.json: no such file"),
        (("run", "empty.json"), "empty.json"),
        (("run", "--watch", "absent"), "--watch needs a folder"),
        (("linker", "--silence", "soon"), "--silence"),
        (("simulator", "--session-timeout", "1ms"), "at least 1s"),
    ],
)
def test_bad_input_is_one_message_and_status_2(cli, tmp_path, arguments, complaint):
    (tmp_path / "empty.json").touch()
    done = cli(*arguments, "--data", "log", "--port", 0)
    assert done.returncode == 2
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


def test_a_taken_port_is_a_clear_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("linker", "--data", "log", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert "--port" in done.stderr


def test_a_clean_stop_hands_over_without_waiting_for_the_session(kafka, prefix, service, free_port):
    log = KafkaLog(KafkaConfig(kafka.bootstrap), prefix=prefix)
    options = "--kafka", kafka.bootstrap, "--prefix", prefix, "--session-timeout", "10m"
    ports = free_port(), free_port()
    leaving, staying = (service("linker", *options, "--port", port) for port in ports)

    def readings(name, ports=ports):
        return [Scrape(port).total(name) for port in ports]

    staying.wait_until(lambda: readings("kerneltide_stage_partitions") == [6, 6], 120)
    publish(log, JOB.round(0))
    staying.wait_until(lambda: sum(readings("kerneltide_linker_windows_total")) == 8)
    before = readings("kerneltide_linker_windows_total")
    assert min(before) > 0
    assert leaving.stop() == 0
    publish(log, JOB.round(0) + JOB.round(1))
    staying.wait_until(lambda: readings("kerneltide_stage_repeats_total", ports[1:]) == [16])
    staying.wait_until(
        lambda: readings("kerneltide_linker_windows_total", ports[1:]) == [before[1] + 8]
    )


def test_a_linker_is_unready_during_an_outage_and_carries_on_after_it(
    kafka_broker, prefix, service, free_port
):
    broker, port = kafka_broker(), free_port()
    options = "--kafka", broker.bootstrap, "--prefix", prefix, "--partitions", 2
    linker = service("linker", *options, "--port", port)
    linker.wait_until(lambda: status_of(port, "/readyz") == 200, 120)
    broker.stop()
    linker.wait_until(lambda: status_of(port, "/readyz") == 503)
    assert status_of(port, "/healthz") == 200
    assert Scrape(port).total("kerneltide_stage_ready") == 0
    broker.start()
    linker.wait_until(lambda: status_of(port, "/readyz") == 200, 120)
    publish(KafkaLog(KafkaConfig(broker.bootstrap), prefix=prefix), JOB.round(0))
    linker.wait_until(lambda: Scrape(port).total("kerneltide_linker_windows_total") == 8)
