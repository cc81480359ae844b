"""The manual against the product: its links, its list of reasons, and the README's commands."""

import re
import shlex

import pytest

from kerneltide.cli.commands import COMMANDS, load_command
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from kerneltide.events.losses import REASONS
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(page):
    blocks = re.findall(r"^```(?:sh|bash|console)\n(.*?)^```", page.read_text(), re.M | re.S)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line.removeprefix("$ "), comments=True) for line in lines if _is_command(line)
    ]


def _is_command(line):
    return line.removeprefix("$ ").startswith(("kerneltide ", "make "))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_targets_and_flags_that_exist(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    for program, name, *arguments in commands_in(page):
        if program == "make":
            assert name in targets
            continue
        command = load_command(name)
        command = getattr(command, "commands", {}).get((arguments and arguments[0]) or "", command)
        known = {flag for option in command.params for flag in option.opts} | {"--config", "--help"}
        ours = re.split(r" (?:--|\||>) ", " ".join(["", *arguments, ""]))[0]
        assert set(re.findall(r" (--[\w-]+)", ours)) <= known, (name, arguments)


def test_the_readme_lists_every_page_and_the_manual_every_command():
    readme, manual = (ROOT / "README.md").read_text(), (ROOT / "docs/cli.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [command for command in COMMANDS if f"| `{command}" not in manual] == []


def test_the_list_of_reasons_is_the_registry():
    rows = re.findall(
        r"^\| `(\w+)` \| (\w+) \| (.*) \|$", (ROOT / "docs/losses.md").read_text(), re.M
    )
    assert rows == [(name, *reason) for name, reason in REASONS.items()]


def test_the_readmes_commands_for_trace_files_run(cli, tmp_path):
    for folder, seed in (("traces", 0), ("before", 1), ("after", 1)):
        (tmp_path / folder).mkdir()
        write_job(DemoJob(ranks=2, layers=1, steps=6, seed=seed).round(0), tmp_path / folder)
    offline = [
        arguments
        for program, *arguments in commands_in(ROOT / "README.md")
        if program == "kerneltide" and arguments[0] in ("analyze", "report", "compare", "export")
    ]
    assert len(offline) >= 4
    for arguments in offline:
        assert cli(*arguments).returncode == 0, arguments
    assert {"job.html", "job.xlsx"} <= {path.name for path in tmp_path.iterdir()}
