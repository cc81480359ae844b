import uuid
from contextlib import ExitStack

import pytest

from tests.monitoring.stack import Stack


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    with ExitStack() as started:
        folder, prefix = tmp_path_factory.mktemp("stack"), f"t{uuid.uuid4().hex[:12]}"
        yield Stack(started, folder, kafka.bootstrap, prefix)
