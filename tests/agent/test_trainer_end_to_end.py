"""An unmodified Hugging Face Trainer job, through real Kafka into real Prometheus."""

from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from tests.agent import programs


def test_prometheus_has_the_trainers_operators_and_its_count_of_steps(
    kafka, prefix, service, prometheus, free_port, wait_until, tmp_path
):
    where, port = ["--kafka", kafka.bootstrap, "--prefix", prefix, "--partitions", 1], free_port()
    location = LogLocation(kafka=KafkaConfig(kafka.bootstrap), prefix=prefix)
    service("linker", *where, "--port", 0)
    service("simulator", *where, "--port", port)
    server = prometheus([port])
    operators = 'sum(kerneltide_host_op_time_seconds_total{workload="trainer",op=~"aten::.*"})'
    with programs.watched("trainer", tmp_path, *where, location=location) as ran:
        ran.job.wait_until(lambda: server.value(operators), 240, "a capture in Prometheus")

    (result,) = programs.results(tmp_path)
    steps = 'sum(kerneltide_steps_total{workload="trainer",timing=~"profiled|unprofiled"})'
    wait_until(lambda: (server.value(steps) or 0) >= result["steps"], 120, "the last steps")
    assert server.value(steps) == result["steps"]
    assert "eval_loss" in ran.job.output and "kerneltide:" not in ran.job.output
    programs.check_published("trainer", ran)
    programs.check_unharmed("trainer", ran)
