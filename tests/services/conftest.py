from contextlib import closing

import pytest

from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.topics import TopicsConfig


class Clock:
    """The log's append time, which a test may move."""

    now_ms = 1_800_000_000_000

    def __call__(self):
        return self.now_ms


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def log(tmp_path, clock):
    embedded = EmbeddedLog(tmp_path / "log", topics=TopicsConfig(partitions=1), clock_ms=clock)
    with closing(embedded):
        embedded.ensure_topics()
        yield embedded
