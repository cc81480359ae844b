import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.support.processes import KERNELTIDE, checkout_env

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]

# Stands in for a command, to be at a known point when the signal comes.
COMMAND = """
import signal, sys
from kerneltide.cli import main
from kerneltide.base.atomic import atomic_output

def command(arguments):
    number = int(arguments[0])
{body}
    return 0

main._dispatch = command
main.main()
"""


def heed_signals():
    """A shell starts its background jobs, such as a CI run, with some of them ignored."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def status_after(number):
    return 128 + number if number == signal.SIGINT else -number


def run(body, number, folder, before=heed_signals):
    command = [sys.executable, "-c", COMMAND.format(body=body), str(int(number))]
    done = subprocess.run(
        command, env=checkout_env(), cwd=folder, preexec_fn=before, capture_output=True, timeout=60
    )
    return done.returncode, done.stderr


WRITING = """
    with atomic_output("out") as file:
        file.write(b"new")
        signal.raise_signal(number)
"""


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_writing_leaves_the_old_file_and_no_draft(tmp_path, number):
    (tmp_path / "out").write_text("old")
    assert run(WRITING, number, tmp_path) == (status_after(number), b"")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_nor_does_one_that_comes_as_the_draft_is_opened(tmp_path):
    body = """
    from pathlib import Path

    open_file = Path.open
    Path.open = lambda *given: (open_file(*given).close(), signal.raise_signal(number))
    with atomic_output("out"):
        pass
    """
    assert run(body, signal.SIGINT, tmp_path) == (status_after(signal.SIGINT), b"")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("later_s", "status"), [(0, 0), (1.2, -signal.SIGTERM)])
def test_a_service_takes_a_signal_that_comes_twice_at_once_for_one(tmp_path, later_s, status):
    body = f"""
    import threading, time
    from kerneltide.serve.signals import stop_on_signals

    stop = stop_on_signals(threading.Event())
    signal.raise_signal(number)
    time.sleep({later_s})
    signal.raise_signal(number)
    stop.wait()
    """
    assert run(body, signal.SIGTERM, tmp_path) == (status, b"")


def test_a_signal_that_was_ignored_stays_ignored(tmp_path):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    assert run(WRITING, signal.SIGHUP, tmp_path, nohup) == (0, b"")
    assert (tmp_path / "out").read_text() == "new"


def test_ctrl_c_is_quiet_even_if_an_import_makes_another_error_of_it(tmp_path):
    body = """
    try:
        signal.raise_signal(number)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None
    """
    assert run(body, signal.SIGINT, tmp_path) == (128 + signal.SIGINT, b"")


@contextmanager
def analysis_with_busy_workers(folder):
    """Yield the process, and the two named pipes from which its workers are reading."""
    paths = [folder / "rank0.json", folder / "rank1.json"]
    for path in paths:
        os.mkfifo(path)
    command = [*KERNELTIDE, "analyze", *paths, "--processes", "2"]
    options = {"stderr": subprocess.PIPE, "start_new_session": True, "preexec_fn": heed_signals}
    with subprocess.Popen(command, env=checkout_env(), **options) as process:
        try:
            with paths[0].open("wb") as first, paths[1].open("wb") as second:
                yield process, (first, second)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_ends_the_workers_too(tmp_path, number, send):
    with analysis_with_busy_workers(tmp_path) as (process, _):
        send(process.pid, number)
        # Standard error ends only once every process that has it has ended.
        assert process.communicate(timeout=60) == (None, b"")
        assert process.returncode == status_after(number)


def test_workers_of_a_killed_parent_end_with_their_files(tmp_path):
    with analysis_with_busy_workers(tmp_path) as (process, pipes):
        process.kill()
        for pipe in pipes:
            pipe.close()
        assert process.communicate(timeout=60) == (None, b"")
