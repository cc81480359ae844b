"""The generated files are current, and every rule has a unit test and a runbook."""

import re
import sys
from pathlib import Path

import pytest
import yaml

from monitoring.alerts import ALERTS
from monitoring.files import FOLDERS, render
from monitoring.records import RECORDS
from monitoring.rules import Site
from tests.support.processes import checkout_env, run
from tests.support.tools import ROOT

UNIT_TESTS = sorted((Path(__file__).parent / "rules").glob("*.yaml"))


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def checks(kind):
    tests = [test for path in UNIT_TESTS for test in yaml.safe_load(path.read_text())["tests"]]
    return [check for test in tests for check in test.get(kind, ())]


def generate(*args):
    return run([sys.executable, "-m", "monitoring", *args], env=checkout_env())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_generated_files_are_current(folder):
    found, expected = files_in(folder), render(Site())
    stale = [name for name in found | expected if found.get(name) != expected.get(name)]
    assert not stale, "run `python -m monitoring`"


@pytest.mark.parametrize("path", UNIT_TESTS, ids=lambda path: path.stem)
def test_promtool(tool, path):
    assert "SUCCESS" in run([tool("promtool"), "test", "rules", path], check=True).stdout


def test_every_rule_is_tested_firing_and_quiet():
    names = {alert.name for alert in ALERTS}
    assert {c["alertname"] for c in checks("alert_rule_test") if c["exp_alerts"]} == names
    assert {c["alertname"] for c in checks("alert_rule_test") if not c["exp_alerts"]} == names
    assert {check["expr"] for check in checks("promql_expr_test")} == set(RECORDS)


def test_every_alert_has_a_runbook():
    manual = (ROOT / "docs" / "alerts.md").read_text()
    assert re.findall(r"^### (Kerneltide\w+)$", manual, re.MULTILINE) == [a.name for a in ALERTS]
    for alert in ALERTS:
        assert f"(#{alert.name.lower()}) | {alert.severity} |" in manual
    assert all(f"`{name}`" in manual for name in RECORDS)


def test_links_of_one_s_own_go_to_a_folder_of_one_s_own(tmp_path):
    assert generate("--output", tmp_path, "--page-url", "https://gpus.example/").returncode == 0
    assert files_in(tmp_path) == render(Site(page_url="https://gpus.example"))
    assert "https://gpus.example/#/workload/" in files_in(tmp_path)["prometheus/alerts.yaml"]

    refused = generate("--page-url", "https://gpus.example")
    assert refused.returncode == 2 and "--output" in refused.stderr
    refused = generate("--output", tmp_path, "--page-url", "http://a/{{ b }}")
    assert refused.returncode == 2 and "URL" in refused.stderr
