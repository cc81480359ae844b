import gc

import pytest

from kerneltide.readers import content
from kerneltide.readers.columns import CaptureBuilder
from kerneltide.readers.files import read_file


@pytest.fixture
def read(tmp_path):
    """Save bytes and read them. Return the one capture, and the notices' counts by code."""

    def read(data, name="trace.json", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        (capture,), notices = read_file(path, **options)
        return capture, {notice.code: notice.count for notice in notices}

    return read


@pytest.fixture(params=[61, 3001, content.CHUNK_BYTES])
def any_chunking(request, monkeypatch):
    monkeypatch.setattr(content, "CHUNK_BYTES", request.param)


@pytest.fixture
def builders_left():
    """Count the builders that reference counting alone has not freed since the test began."""

    def alive():
        return sum(type(each) is CaptureBuilder for each in gc.get_objects())

    gc.disable()
    before = alive()
    yield lambda: alive() - before
    gc.enable()
