import shutil

import pytest

from kerneltide.log.location import LogLocation
from kerneltide.log.topics import TopicsConfig


@pytest.fixture
def location(tmp_path):
    location = LogLocation(data=str(tmp_path / "log"), topics=TopicsConfig(partitions=2))
    log = location.open()
    log.ensure_topics()
    log.close()
    return location


@pytest.fixture
def log(location):
    log = location.open()
    yield log
    log.close()


@pytest.fixture
def spool(tmp_path):
    """A shipper that is still waiting ends when its folder goes."""
    yield tmp_path / "spool"
    for path in tmp_path.glob("spool/*/shipper.log"):
        print(f"--- {path}\n{path.read_text()[-4000:]}")
    shutil.rmtree(tmp_path / "spool", ignore_errors=True)
