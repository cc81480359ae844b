"""Two simulators on Kafka: either one shows the workloads of both."""

from contextlib import closing

from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.partitioner import partition_for
from kerneltide.log.topics import TopicsConfig
from tests.support import pages, pipeline
from tests.support.pages import get

ROUNDS = 16


def test_any_simulator_shows_any_workload(kafka, prefix, service, free_port, wait_until):
    by_partition = {partition_for(f"job{n}".encode(), 2): f"job{n}" for n in range(10)}
    jobs = [pages.drifting_job(name) for name in sorted(by_partition.values())]
    topics = TopicsConfig(partitions=2)
    with closing(KafkaLog(KafkaConfig(kafka.bootstrap), prefix=prefix, topics=topics)) as log:
        log.ensure_topics()
        ports = [free_port(), free_port()]
        for port in ports:
            service(
                "simulator", "--kafka", kafka.bootstrap, "--prefix", prefix, "--port", str(port)
            )

        def owns_one(port):
            return pipeline.Scrape(port).total("kerneltide_stage_partitions", stage="fleet") == 1

        wait_until(lambda: all(map(owns_one, ports)), timeout_s=120)
        pipeline.publish(log, [capture for job in jobs for capture in pages.rounds(job, ROUNDS)])
        pipeline.drain(log, LinkerStage(log, LinkerConfig(), LinkerLimits()))

    def counted():
        return [pipeline.Scrape(port).total("kerneltide_captures_total") for port in ports]

    wait_until(lambda: counted() == [2 * ROUNDS] * 2)
    wait_until(lambda: get(ports[0], "fleet") == get(ports[1], "fleet"))
    alerts = get(ports[0], "fleet")[1]["alerts"]
    assert sorted(alert["workload"] for alert in alerts) == [job.workload for job in jobs]
    for job in jobs:
        latest = job.round(ROUNDS - 1)[1].info.id
        for view, parameters in {
            "workload": {},
            "report": {},
            "timeline": {"capture": latest},
            "what-if": {"capture": latest, "target": "comm", "factor": 0.5},
        }.items():
            first, second = (get(p, view, workload=job.workload, **parameters) for p in ports)
            assert first[0] == 200 and first == second
