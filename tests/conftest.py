"""Fixtures for every test. docs/contributing.md lists them."""

import itertools
import json
import os
import sys
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from kerneltide.cli.main import main
from kerneltide.fleet.listing import readable
from tests.support import bare_torch, processes, tools, waiting
from tests.support.kafka import KafkaBroker, RunningBroker
from tests.support.prometheus import Alertmanager, Prometheus

#: Tests with these run jobs and servers in real time, on cores that other tests compete for.
IN_REAL_TIME = {"torch_python", "service", "kafka", "kafka_broker", "prometheus", "browser"}


def pytest_configure():
    # Here and not in a fixture, so that it also holds at import and for session fixtures.
    for name in [name for name in os.environ if name.startswith("KERNELTIDE_")]:
        del os.environ[name]
    # Or what a command prints would depend on the terminal that runs the tests.
    os.environ["COLUMNS"] = "120"


def pytest_collection_modifyitems(items):
    for item in items if os.environ.get("CI") else ():
        if IN_REAL_TIME.intersection(item.fixturenames):
            item.add_marker(pytest.mark.flaky(reruns=1))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A log line with a file name that is not UTF-8 would end the worker that reports it."""
    report = yield
    report.sections = [(name, readable(text)) for name, text in report.sections]
    return report


@pytest.fixture(scope="session")
def shared():
    return tools.shared_folder()


@pytest.fixture(scope="session")
def tool():
    return tools.tool


@pytest.fixture(scope="session")
def free_port():
    return waiting.free_port


@pytest.fixture(scope="session")
def wait_until():
    return waiting.wait_until


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The broker that all tests share. A test that harms its broker uses `kafka_broker`."""
    if bootstrap := os.environ.get("KT_TEST_KAFKA"):
        yield RunningBroker(bootstrap)
        return
    with KafkaBroker(tmp_path_factory.mktemp("kafka"), heap_mb=1024) as broker:
        yield broker


@pytest.fixture
def prefix():
    """A topic prefix that no other test or run uses."""
    return f"t{uuid.uuid4().hex[:12]}"


def _servers(server_type, tmp_path_factory):
    with ExitStack() as started:

        def start(*args, **options):
            directory = tmp_path_factory.mktemp(server_type.__name__.lower())
            return started.enter_context(server_type(directory, *args, **options))

        yield start


@pytest.fixture
def kafka_broker(tmp_path_factory):
    """Starts a private KafkaBroker, which ends with the test."""
    yield from _servers(KafkaBroker, tmp_path_factory)


@pytest.fixture
def prometheus(tmp_path_factory):
    """Starts a Prometheus, which ends with the test."""
    yield from _servers(Prometheus, tmp_path_factory)


@pytest.fixture
def alertmanager(tmp_path_factory):
    """Starts an Alertmanager, which ends with the test."""
    yield from _servers(Alertmanager, tmp_path_factory)


@pytest.fixture(scope="session")
def torch_python():
    """A Python with PyTorch that imports this checkout."""
    own = os.environ.get("KT_TEST_TORCH_PYTHON")
    executable = Path(own) if own else tools.cached("envs/torch/bin/python", "PyTorch")
    return processes.Interpreter(executable, processes.checkout_env())


@pytest.fixture(scope="session")
def bare_python(torch_python, tmp_path_factory):
    """The bin folder of a Python that has PyTorch, and neither our code nor our dependencies."""
    return bare_torch.make(torch_python, tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="session")
def chakra_python():
    """A Python with MLCommons Chakra and nothing of this project."""
    return processes.Interpreter(tools.cached("envs/chakra/bin/python", "mlc-chakra"), {})


@pytest.fixture(scope="session")
def jax_python():
    """A Python with JAX, on the CPU, and nothing of this project."""
    environment = {"JAX_PLATFORMS": "cpu"}
    return processes.Interpreter(tools.cached("envs/jax/bin/python", "JAX"), environment)


# Not for the session: while Playwright runs, it owns the thread's event loop.
@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, as a Playwright Browser."""
    from playwright.sync_api import sync_playwright

    executable = tools.tool("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])
        yield chromium
        chromium.close()


@pytest.fixture
def cli(tmp_path):
    """Runs `kerneltide ARGS` to its end, in tmp_path."""

    def run(*args, env=None, cwd=tmp_path, **options):
        env = processes.checkout_env() | (env or {})
        return processes.run([*processes.KERNELTIDE, *args], env=env, cwd=cwd, **options)

    return run


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def said(self):
        return " ".join(self.out.split())


@pytest.fixture
def kt(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in tmp_path, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELTIDE_PROCESSES", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def run(*args, status=0):
        monkeypatch.setattr(sys, "argv", ["kerneltide", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        ran = Ran(stop.value.code, *capsys.readouterr())
        assert ran.status == status, ran
        return ran

    return run


@pytest.fixture
def service(tmp_path, tmp_path_factory):
    """Starts `kerneltide ARGS` in the background, in tmp_path. It ends with the test."""
    logs = tmp_path_factory.mktemp("logs")
    numbers = itertools.count(1)

    def finish(process):
        process.stop(timeout_s=10)
        print(f"--- {process.log_path}\n{process.output[-4000:]}")  # pytest shows it on failure.

    with ExitStack() as started:

        def start(*args, env=None, cwd=tmp_path):
            env = processes.checkout_env() | {"PYTHONUNBUFFERED": "1"} | (env or {})
            log_path = logs / f"service-{next(numbers)}.log"
            process = processes.Process([*processes.KERNELTIDE, *args], log_path, env=env, cwd=cwd)
            started.callback(finish, process)
            return process

        yield start
