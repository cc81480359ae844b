"""A real job's faults, from the moment that each begins to the notification, with default options.

It takes a quarter of an hour, so it runs only with KT_REAL_TIME=1. With -s it prints the delays.
"""

import os
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.monitoring.stack import Stack

JOB = Path(__file__).with_name("faulty_job.py")
HEALTHY_S = 240
#: Each fault's alert, and the function that it must name.
FAULTS = {
    "slow": ("KerneltideSlowSteps", "augment"),
    "hang": ("KerneltideHang", "save_shard"),
    "crash": ("KerneltideCrash", "save_shard"),
}
#: The chart's scrape interval, and Alertmanager's default wait before a first notification.
TIMING = {"scrape": "15s", "route": {"group_wait": "30s", "group_interval": "30s"}}

pytestmark = pytest.mark.skipif(not os.environ.get("KT_REAL_TIME"), reason="set KT_REAL_TIME=1")


def frame(fault):
    lines = enumerate(JOB.read_text().splitlines(), 1)
    return next(f"{JOB.name}:{number}" for number, line in lines if line.endswith(f"# {fault}"))


@pytest.mark.timeout(1800)
def test_each_fault_is_one_notification(kafka, prefix, service, torch_python, tmp_path):
    with ExitStack() as started:
        stack = Stack(started, tmp_path, kafka.bootstrap, prefix, **TIMING)
        agent = ["agent", "--workload", "llm", "--spool", tmp_path / "spool"]
        service(*agent, "--", torch_python.executable, JOB, tmp_path, env=stack.env)
        stack.settle('kerneltide_step_wall_seconds_count{workload="llm"}')
        time.sleep(HEALTHY_S)
        for fault, (name, function) in FAULTS.items():
            (tmp_path / fault).touch()
            began_s = time.time()
            alert = stack.wait_for("llm", name, "firing", timeout_s=360)
            summary = alert["annotations"]["summary"]
            print(f"\n{fault}: notified after {time.time() - began_s:.0f} s: {summary}")
            assert function in summary and frame(fault) in summary
            if fault != "crash":
                (tmp_path / fault).unlink()
                ended_s = time.time()
                stack.wait_for("llm", name, "resolved", timeout_s=360)
                print(f"{fault}: resolved after {time.time() - ended_s:.0f} s")
        sent = [a["labels"]["alertname"] for a in stack.delivered("llm") if a["status"] == "firing"]
        assert sent == [name for name, _ in FAULTS.values()]
