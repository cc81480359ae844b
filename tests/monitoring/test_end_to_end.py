"""From trace files to a delivered alert, and to its resolution."""

import json
import re
import shlex
from urllib.parse import unquote

import pytest

from kerneltide.demo.faults import KernelDrift, Straggler
from tests.monitoring.stack import job
from tests.support import faulty_pulses
from tests.support.processes import KERNELTIDE, checkout_env, run

CLEAN, SLOW, RECOVERED = range(12), range(12, 17), range(17, 27)
DURING = {"from_round": SLOW.start, "until_round": SLOW.stop}
AWKWARD = '-it\'s "7b"; $(echo x) `y` a/b\\c?d#e+f & {{ .Value }} ü'

DRIFTING = job(AWKWARD, KernelDrift(**DURING), ranks=2)
STRAGGLING = job("straggling", Straggler(ranks=(2,), **DURING))
HEALTHY = job("healthy", ranks=2)
JOBS = (DRIFTING, STRAGGLING, HEALTHY)
EXPECTED = {AWKWARD: "KerneltideKernelDrift", "straggling": "KerneltideStraggler"}


@pytest.fixture(scope="module")
def fired(stack):
    """Takes the jobs through their three phases, and returns the alerts of the second."""
    stack.ship(*JOBS, rounds=CLEAN)
    for each in JOBS:
        stack.wait_for_captures(each, CLEAN.stop)
    assert not stack.prometheus.query('ALERTS{workload!=""}')

    stack.ship(*JOBS, rounds=SLOW)
    alerts = {name: stack.wait_for(name, alert, "firing") for name, alert in EXPECTED.items()}
    for each in JOBS:
        stack.wait_for_captures(each, SLOW.stop)

    # A restart of the simulator must neither resolve them nor page again.
    assert stack.services["simulator"].stop() == 0
    stack.settle("absent(kerneltide_workload_info)")
    stack.start("simulator")
    stack.settle(f"count(kerneltide_workload_info) == {len(JOBS)}")
    assert len(stack.prometheus.query('ALERTS{severity="critical"}')) == len(EXPECTED)
    assert all(alert["status"] == "firing" for name in EXPECTED for alert in stack.delivered(name))

    stack.ship(*JOBS, rounds=RECOVERED)
    return alerts


def replayed(stack, alert):
    """Paste the alert's last line into a shell."""
    command = alert["annotations"]["description"].splitlines()[-1]
    script = f'kerneltide() {{ {shlex.join(KERNELTIDE)} "$@"; }}; {command} --format=json'
    return json.loads(run(["sh", "-c", script], env=stack.env, cwd=stack.folder, check=True).stdout)


def link(alert):
    url, own = alert["annotations"]["page_url"], alert["labels"]["id"]
    pattern = rf"http://localhost:9464/#/workload/([\w%.~-]+)\?alert={own}&(\w+)=([\w%.~-]+)"
    return tuple(map(unquote, re.fullmatch(pattern, url).groups()))


def test_the_drift_alert_says_what_slowed_where_and_by_how_much(fired):
    alert = fired[AWKWARD]
    labels, text = alert["labels"], alert["annotations"]
    assert labels["severity"] == "critical" and "flash_bwd" in labels["name"]
    start = re.escape(f"[simulated] {AWKWARD}: kernel {labels['name']}")
    ratio = re.match(start + r" is (\d+)% slower .*of 2 GPUs \(simulated-00\)$", text["summary"])
    assert float(ratio[1]) == pytest.approx(25, abs=4)
    assert 1 < float(re.match(r"It costs (.*?)% of a step's GPU span", text["description"])[1]) < 10
    assert "Operator: aten::" in text["description"] and "v1 -> v2" in text["description"]
    assert link(alert) == (AWKWARD, "kernel", labels["name"])


@pytest.mark.parametrize(("workload", "words"), [(AWKWARD, "flash_bwd"), ("straggling", "Rank 2")])
def test_its_link_opens_the_finding_whose_command_needs_no_settings(
    stack, fired, browser, workload, words
):
    alert, address = fired[workload], f"127.0.0.1:{stack.ports['simulator']}"
    with browser.new_page() as page:
        page.goto(alert["annotations"]["page_url"].replace("localhost:9464", address))
        assert words in page.locator("section.alert h2").inner_text(timeout=60_000)
        assert page.title().startswith(workload)
        command = shlex.split(page.locator("section.alert code.command").inner_text())
    assert shlex.join(command).startswith(alert["labels"]["replay"])
    done = run([*KERNELTIDE, *command[1:], "--format=json"], env=checkout_env(), check=True)
    assert json.loads(done.stdout)["gpus"]


def test_its_command_replays_slow_captures_only(stack, fired):
    def flash_us(names_and_times):
        return sum(us for name, us in names_and_times if "flash_bwd" in name)

    gpu = DRIFTING.round(0)[0].gpu
    clean_us = flash_us(zip(gpu.text(gpu.name), gpu.dur_ns / 1000, strict=True))
    gpus = replayed(stack, fired[AWKWARD])["gpus"]
    assert len(gpus) >= 2
    for gpu in gpus:
        assert flash_us((k["name"], k["gpu_us"]) for k in gpu["kernels"]) > 1.15 * clean_us


def test_the_straggler_alert_names_the_rank_and_so_does_its_command(stack, fired):
    alert = fired["straggling"]
    pattern = r"\[simulated\] straggling: rank 2 keeps the others waiting for (.*)%"
    assert float(re.match(pattern, alert["annotations"]["summary"])[1]) > 10
    assert "Hosts: simulated-00. Ranks: 2." in alert["annotations"]["description"]
    assert link(alert) == ("straggling", "rank", "2")
    assert replayed(stack, alert)["stragglers"][0]["rank"] == 2


@pytest.mark.parametrize("workload", EXPECTED, ids=EXPECTED.values())
def test_one_cause_is_one_alert_and_it_resolves(stack, fired, workload):
    stack.wait_for(workload, EXPECTED[workload], "resolved")
    delivered = {(alert["fingerprint"], alert["startsAt"]) for alert in stack.delivered(workload)}
    assert delivered == {(fired[workload]["fingerprint"], fired[workload]["startsAt"])}


def test_the_healthy_job_raises_nothing_and_no_rule_fails(stack, fired):
    stack.wait_for_captures(HEALTHY, len(RECOVERED))  # Counted since the restart.
    assert stack.delivered("healthy") == []
    groups = stack.prometheus.api("rules")["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def test_a_step_regression_and_a_hang_are_each_one_notification_and_resolve(stack, fired):
    """Minutes of simulated pulses are sent at once. test_real_time.py has a real job."""
    expected = {
        "step": (
            "KerneltideSlowSteps",
            r"step: steps take 1\.3\d?\u00d7 as long since release v42\. \d+% of that is host time "
            r"in `augment` \(data/transforms\.py:88\), on all 16 ranks\.",
        ),
        "hang": (
            "KerneltideHang",
            r"hang has made no step for \d+ s\. Ranks 0-14 wait in all-reduce \d+; rank 15 has not "
            r"entered it, and is in `save_shard` \(ckpt\.py:41\)\.",
        ),
    }
    jobs = {kind: faulty_pulses.pulses_with(kind, kind, ranks=16) for kind in expected}
    for _, pulses in jobs.values():
        stack.send(pulses)
    for kind, (name, words) in expected.items():
        alert = stack.wait_for(kind, name, "firing")
        assert re.fullmatch(rf"\[simulated\] {words}", alert["annotations"]["summary"])

    # The hang goes on. Its text says so, and nobody is notified of that.
    stack.send(faulty_pulses.hanging(jobs["hang"][0], 600))
    stack.settle('kerneltide_incident_text_timestamp_seconds{summary=~"hang has .* minutes.*"}')
    for own, _ in jobs.values():
        stack.send(own.run(240))
    for kind, (name, _) in expected.items():
        stack.wait_for(kind, name, "resolved")
        assert [alert["status"] for alert in stack.delivered(kind)] == ["firing", "resolved"]
