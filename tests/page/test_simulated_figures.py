"""Savings and what-ifs are the same on the page as in the terminal, on real traces."""

import json
import re
from contextlib import contextmanager

import pytest

from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.readers.files import read_file
from tests.page.test_api import new_log, serving, simulate
from tests.support import pipeline
from tests.support.pages import get, opened


@contextmanager
def served(folder, paths):
    """Give the port, and the parameters that choose all these traces."""
    captures = [read_file(path).captures[0].with_source(workload="real") for path in paths]
    for log in new_log(folder):
        simulate(log, captures)
        pipeline.drain(log, FleetStage(FleetConfig()))
        for port in serving(log):
            ids = ",".join(capture.info.id for capture in captures)
            yield port, {"workload": "real", "capture": ids}


def view(server, route, **more):
    port, parameters = server
    status, body = get(port, route, **parameters, **more)
    assert status == 200, body
    return body


def analyzed(kt, *arguments):
    return json.loads(kt("analyze", *arguments, "--format", "json").out)


@pytest.mark.parametrize("ranks", [1, 8])
def test_savings_and_their_warning(shared, tmp_path, kt, ranks):
    paths = sorted((shared / "traces/jobs/dlrm").iterdir())[:ranks]
    with served(tmp_path, paths) as server:
        report, answer = view(server, "report"), view(server, "what-if", target="comm", factor=0.5)
    expected = {}
    for row in (row for gpu in analyzed(kt, *paths)["gpus"] for row in gpu["savings"]):
        expected[row["name"]] = expected.get(row["name"], 0) + row["saved_us"] * 1000
    found = {
        row["name"]: row["saved_ns"] for row in report["kernels"] if row["saved_ns"] is not None
    }
    assert any("SendRecv" in name for name in found)
    assert found == pytest.approx(expected)
    assert ("without the other ranks" in report["savings_warning"]) == (ranks == 1)
    findings = analyzed(kt, *paths, "--scale-comm", "0.5")["findings"]
    assert answer["warnings"] == [f["text"] for f in findings if f["kind"] == "replay"]
    assert ("without the other ranks" in "".join(answer["warnings"])) == (ranks == 1)


def test_the_page_answers_a_what_if_as_the_terminal_does(shared, tmp_path, kt, browser):
    path = shared / "traces/kineto/h100-qwen.json.gz"
    with served(tmp_path, [path]) as server:
        top = view(server, "report")["kernels"][0]
        with opened(browser, f"http://127.0.0.1:{server[0]}/#/workload/real") as page:
            page.get_by_role("button", name="Simulate").click()
            headline = page.locator(".outcome strong").inner_text()
            shown = page.locator(".outcome").inner_text().replace("\u2212", "-")
    said = analyzed(kt, path, "--scale", f"^{re.escape(top['name'])}$=0.5")["findings"][0]["text"]
    changes = re.findall(r"-\d+\.\d%", said)
    assert changes == re.findall(r"-\d+\.\d%", shown) == ["-8.7%", "-6.7%"]
    assert headline.startswith("The capture")
