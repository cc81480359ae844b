"""Real frameworks, unmodified, under the agent with its default options."""

import pytest

from tests.agent import programs
from tests.agent.helpers import traces
from tests.agent.programs import FULL, NOT_IN_OLDEST, STEPPED, TIMED

#: The test of random moments has some more.
SHORT = ("deepspeed", "train_compiled_step")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [*STEPPED, *TIMED] if FULL else SHORT)
def test_a_program_is_captured_and_unharmed(name, tmp_path):
    if FULL == "frameworks_oldest" and name in NOT_IN_OLDEST:
        pytest.skip(f"PyTorch 2.0 cannot run this: {NOT_IN_OLDEST[name]}")
    timed = ["--duration", "500ms"] if name in TIMED else []
    with programs.watched(name, tmp_path, *timed) as ran:
        ran.job.wait_until(lambda: traces(ran.location), 400, "a capture")
    assert "kerneltide:" not in ran.job.output
    programs.check_published(name, ran)
    programs.check_unharmed(name, ran)
