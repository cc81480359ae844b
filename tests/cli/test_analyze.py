import json
import os
import pty
import signal
import subprocess

import pytest

from kerneltide.cli.commands import COMMANDS
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job, write_kineto
from tests.support.processes import KERNELTIDE, checkout_env
from tests.support.random_captures import capture_of


@pytest.fixture
def job(tmp_path):
    folder = tmp_path / "job"
    folder.mkdir()
    write_job(DemoJob(ranks=2, steps=2, layers=1).round(0), folder)
    return folder


def windows(process):
    return json.loads(process.stdout)["captures"][0]["windows"]


def test_a_bad_file_hides_no_other_and_sets_the_status(cli, job):
    (job / "config.json").write_text('{"hidden_size": 8}')
    assert cli("analyze", job).returncode == 0
    (job / "rank2.json.gz").write_bytes(b"")
    done = cli("analyze", job, "--format", "json", check=False)
    report = json.loads(done.stdout)
    assert done.returncode == 2
    assert "rank2.json.gz" in done.stderr and "empty" in done.stderr
    assert [gpu["rank"] for gpu in report["gpus"]] == [0, 1]
    assert [warning["code"] for warning in report["warnings"]] == ["skipped_file", "bad_file"]


def test_several_processes_and_a_copied_file_change_nothing(cli, job):
    alone = json.loads(cli("analyze", job, "--format", "json").stdout)
    (job / "rank0 copy.json.gz").write_bytes((job / "rank0.json.gz").read_bytes())
    forked = json.loads(cli("analyze", job, "--format", "json", "--processes", "2").stdout)
    assert (forked["gpus"], forked["stragglers"]) == (alone["gpus"], alone["stragglers"])
    assert [warning["code"] for warning in forked["warnings"]] == ["duplicate_capture"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.json"], "missing.json: No such file"),
        (["job", "--window", "60"], "--window: '60' is not a duration"),
        (["job", "--window", "0s"], "window must be between"),
        (["job", "--scale", "nothing_like_it=0.5"], "matches no GPU event"),
        (["job", "--scale", "gemm"], "REGEX=FACTOR"),
        (["job", "--format", "xml"], "--format"),
        (["job", "--config", "missing.toml"], "missing.toml: No such file"),
        (["job", "--graph-capture", "job"], "no CUDA or HIP graph was captured"),
        ([], "PATH"),
    ],
)
def test_bad_usage_is_one_message_and_status_two(cli, job, arguments, cause):
    done = cli("analyze", *arguments, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_a_flag_beats_a_variable_beats_the_file(cli, job, tmp_path):
    settings = '\ufeffformat = "json"\r\n[analyze]\r\nwindow = "1ms"\r\n'
    (tmp_path / "kerneltide.toml").write_text(settings, encoding="utf-8")
    variable = {"KERNELTIDE_WINDOW": "5ms"}
    assert (
        windows(cli("analyze", job))
        > windows(cli("analyze", job, env=variable))
        > windows(cli("analyze", job, "--window", "1h", env=variable))
        == 1
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('windw = "1s"', "unknown key 'windw'; did you mean 'window'"),
        ("[analyze]\nport = 1", "in analyze: unknown key 'port'"),
        ("clock_skew = 5", "in clock_skew: Expected `str`"),
        ("window = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(cli, job, tmp_path, text, cause):
    (tmp_path / "kerneltide.toml").write_text(f'kafka = "for-other-commands:9092"\n{text}')
    done = cli("analyze", job, check=False)
    assert done.returncode == 2
    assert f"kerneltide.toml: {cause}" in done.stderr


def test_a_what_if_and_simulated_data_are_labelled(cli, job):
    lines = cli("analyze", job, "--scale", "gemm=0.5").stdout.splitlines()
    assert lines[0] == "Simulated data"
    assert lines[1].startswith("* Simulated with --scale 'gemm=0.5'")


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    name = "\x1b]0;owned\x07[red]k\nnext"
    capture = capture_of(gpu=[{"start_ns": 10**18, "dur_ns": 5000, "name": name, "correlation": 1}])
    write_kineto(capture, tmp_path / "trace.json")
    text = cli("analyze", "trace.json").stdout
    assert "\x1b" not in text and r"\x1b]0;owned\x07[red]k\nnext" in text


@pytest.mark.parametrize("command", ["analyze --html", "replay --openmetrics", "export --output"])
def test_an_output_without_a_folder_is_refused_before_any_input_is_read(cli, command):
    done = cli(*command.split(), "absent/out.json", "missing.json")
    assert done.returncode == 2
    assert "absent/out.json: cannot write here: there is no folder absent" in done.stderr


def test_a_closed_pipe_ends_quietly(job):
    command = [*KERNELTIDE, "analyze", job, "--format", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=checkout_env(), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


def test_long_input_shows_progress_and_ctrl_c_ends_quietly(tmp_path):
    os.mkfifo(tmp_path / "trace.json")
    terminal, their_end = pty.openpty()
    os.set_blocking(terminal, False)
    event = b'{"ph":"X","cat":"python_function","name":"f","ts":1,"dur":1,"pid":1,"tid":1},\n'
    command, shown = [*KERNELTIDE, "analyze", tmp_path / "trace.json"], b""
    env = checkout_env() | {"TERM": "xterm"}
    with (
        subprocess.Popen(command, env=env, stderr=their_end, preexec_fn=_heed_ctrl_c) as process,
        (tmp_path / "trace.json").open("wb", buffering=0) as pipe,
    ):
        pipe.write(b'{"traceEvents": [\n')
        while b"Reading" not in shown:
            pipe.write(event * 5000)
            shown += _waiting_on(terminal)
        process.send_signal(signal.SIGINT)
        pipe.close()
        assert process.wait() == 128 + signal.SIGINT
    assert b"Traceback" not in shown + _waiting_on(terminal)


def _heed_ctrl_c():
    """A shell starts its background jobs, such as a CI run, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _waiting_on(terminal):
    try:
        return os.read(terminal, 2**16)
    except BlockingIOError:
        return b""


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    assert f"Usage: kerneltide {command}" in cli(command, "--help").stdout


@pytest.mark.parametrize("at", range(3))
def test_the_configuration_file_may_be_named_anywhere_in_a_command(cli, tmp_path, at):
    (tmp_path / "own.toml").write_text("[baseline]\nformatt = 'json'\n")
    words = ["baseline", "show"]
    done = cli(*words[:at], "--config", "own.toml", *words[at:])
    assert done.returncode == 2
    assert "own.toml: in baseline: unknown key 'formatt'; did you mean 'format'?" in done.stderr


def test_a_misspelt_command_gets_a_suggestion(cli):
    done = cli("anlyze")
    assert done.returncode == 2
    assert "Did you mean 'analyze'?" in done.stderr
