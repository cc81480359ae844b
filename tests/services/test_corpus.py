"""Real traces through the services, on the embedded log and through Kafka into Prometheus."""

import gzip
import json
import shutil
from collections import Counter, defaultdict
from decimal import Decimal

import msgspec
import pytest

from kerneltide.events.summary import Summary
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.topics import TOPICS
from kerneltide.wire import codec
from tests.support import processes
from tests.support.pipeline import Scrape, records_of, stored, stored_values

KINDS = ("computation", "exposed_comm", "exposed_memcpy", "idle")
#: The MTIA trace's device events, which we cannot read and so count as lost.
UNREAD = {"kineto-mtia-inference": 1313}
TOKEN = "hf_planted0token0for0this0test"


@pytest.fixture(scope="module")
def corpus(shared, tmp_path_factory):
    """Each Kineto file in a folder that makes it a workload, with what is expected of its GPUs."""
    entries = json.loads((shared / "traces/expected.json").read_text(), parse_float=Decimal)
    folder, expected = tmp_path_factory.mktemp("corpus"), {}
    for name, entry in entries.items():
        if not name.startswith(("rocprof/", "nsys/")):
            workload = name.removesuffix(".json.gz").replace("/", "-")
            (folder / workload).mkdir()
            shutil.copy(shared / "traces" / name, folder / workload)
            (folder / workload / "kerneltide.json").write_text(json.dumps({"workload": workload}))
            expected[workload] = entry["gpus"]
    assert len(expected) > 30
    return folder, expected


def all_events(expected):
    read = sum(gpu["gpu_events"] for gpus in expected.values() for gpu in gpus)
    return read + sum(UNREAD.values())


def assert_metrics(expected, value):
    """`value(name, **labels)` sums the series that have those labels."""
    for workload, gpus in expected.items():
        events = value("kerneltide_gpu_events_total", workload=workload)
        linked = value("kerneltide_gpu_events_total", workload=workload, outcome="linked")
        unread = value(
            "kerneltide_gpu_events_total", workload=workload, outcome="unsupported_device"
        )
        assert unread == UNREAD.get(workload, 0), workload
        assert events - unread == sum(gpu["gpu_events"] for gpu in gpus), workload
        assert linked == sum(gpu["linked"] for gpu in gpus), workload
        for gpu, kind in ((gpu, kind) for gpu in gpus for kind in KINDS):
            labels = {"workload": workload, "gpu": str(gpu["device"]), "kind": kind}
            seconds = value("kerneltide_gpu_time_seconds_total", **labels)
            assert round(seconds * 1e9) == gpu["timeline_us"][kind] * 1000, labels


def assert_summaries(expected, log):
    totals = defaultdict(Counter)
    for summary in stored(log, "summaries", Summary):
        kernels = summary.kernels
        for gpu in summary.gpus:
            total = totals[summary.capture.source.workload, gpu.device]
            total.update(msgspec.structs.asdict(gpu.timeline))
            for row, op in enumerate(kernels.text(kernels.op)):
                if kernels.device[row] == gpu.device:
                    total["op", op] += int(kernels.total_ns[row])
    for workload, gpus in expected.items():
        for gpu in gpus:
            wanted = {f"{kind}_ns": us * 1000 for kind, us in gpu["timeline_us"].items()}
            wanted |= {("op", op["name"]): op["gpu_us"] * 1000 for op in gpu["top_ops"]}
            assert {key: totals[workload, gpu["device"]][key] for key in wanted} == wanted


def assert_clean(promtool, port):
    checked = processes.run([promtool, "check", "metrics"], input=Scrape(port).text)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def has_summarised(port, workloads):
    return Scrape(port).total("kerneltide_stage_messages_total", stage="fleet") >= workloads


def test_the_totals_arrive_through_the_embedded_log(corpus, service, free_port, tool, tmp_path):
    folder, expected = corpus
    port = free_port()
    run = service("run", folder, "--data", tmp_path / "log", "--port", port, "--window", "1s")
    run.wait_for_output('"published"', 240)
    log = EmbeddedLog(tmp_path / "log")

    def is_done():
        summaries = [codec.peek(value)[1] for value in stored_values(log, "summaries")]
        ended = sum(summary["last"] for summary in summaries)
        return ended == len(expected) and has_summarised(port, len(summaries))

    run.wait_until(is_done, 240)
    run.wait_until(
        lambda: Scrape(port).total("kerneltide_gpu_events_total") == all_events(expected)
    )
    assert_clean(tool("promtool"), port)
    scrape = Scrape(port)
    assert run.stop() == 0
    assert_metrics(expected, scrape.total)
    assert_summaries(expected, log)
    assert f"http://127.0.0.1:{port}/metrics" in run.output


def test_the_totals_arrive_through_kafka_in_prometheus_and_count_once(
    corpus, shared, kafka, prefix, prometheus, cli, service, free_port, tool
):
    folder, expected = corpus
    connection = "--kafka", kafka.bootstrap, "--prefix", prefix
    linker_port, simulator_port = free_port(), free_port()
    cli("agent", folder, *connection, check=True)
    linker = service("linker", *connection, "--port", linker_port)
    simulator = service("simulator", *connection, "--port", simulator_port)
    server = prometheus([linker_port, simulator_port])
    simulator.wait_until(lambda: has_summarised(simulator_port, len(expected)), 240)
    cli("agent", folder / "kineto-h100-bert", *connection, check=True)

    def value(name, **labels):
        selector = ",".join(f'{label}="{text}"' for label, text in labels.items())
        # On a busy machine a scrape can time out, which hides the series from a plain query.
        return server.value(f"sum(last_over_time({name}{{{selector}}}[5m]))") or 0

    linker.wait_until(lambda: value("kerneltide_stage_repeats_total", stage="linker") == 2)
    simulator.wait_until(lambda: value("kerneltide_gpu_events_total") >= all_events(expected), 240)
    assert_metrics(expected, value)
    assert value("kerneltide_stage_lost_total") == sum(UNREAD.values())
    assert value("kerneltide_stage_partitions") == 3 * 12
    for port in (linker_port, simulator_port):
        assert_clean(tool("promtool"), port)
    assert (linker.stop(), simulator.stop()) == (0, 0)
    assert_summaries(expected, KafkaLog(KafkaConfig(kafka.bootstrap), prefix=prefix))


def test_a_token_in_a_header_reaches_no_topic_log_metric_or_report(
    shared, service, cli, free_port, tmp_path
):
    trace = json.loads(gzip.decompress((shared / "traces/kineto/nccl.json.gz").read_bytes()))
    secret = {"HF_TOKEN": TOKEN}
    trace |= {"metadata": {"env": secret}, "traceName": TOKEN, **secret}
    trace["distributedInfo"] |= secret
    trace["deviceProperties"][0] |= secret
    path = tmp_path / "trace.json"
    path.write_text(json.dumps(trace))
    port, data = free_port(), tmp_path / "log"
    run = service("run", path, "--data", data, "--port", port, "--log-level", "debug")
    run.wait_until(lambda: Scrape(port).total("kerneltide_gpu_events_total"), 120)
    texts = [Scrape(port).text]
    assert run.stop() == 0
    texts.append(run.output)
    for command in (("analyze", path), ("replay", "--data", data)):
        for output in ("text", "json"):
            done = cli(*command, "--format", output, check=True)
            texts += [done.stdout, done.stderr]
    log = EmbeddedLog(data)
    texts += [repr(record) for record in records_of(log, *TOPICS)]
    # Names are compressed on the wire, so a search of the bytes alone would prove little.
    for topic in ("cpu", "gpu", "linked", "graphs", "summaries"):
        messages = [codec.decode(value) for value in stored_values(log, topic)]
        assert messages
        texts += map(repr, messages)
    assert any("aten::" in text for text in texts[-1:])
    assert not [text[:200] for text in texts if TOKEN in text]
