"""A step is one iteration of the job, whatever its optimizers do."""

import json

import pytest

from tests.agent.helpers import JOBS

LOOPS = (
    *("accumulation_and_evaluation", "many_updates_in_a_row", "gan", "gan_with_a_rare_generator"),
    *("skipped_updates", "wrapped_optimizer", "closures", "updates_inside_nested_passes"),
    *("backward_on_another_thread", "no_backward_at_all", "backward_only_in_warm_up"),
    *("a_short_second_phase", "a_new_optimizer_each_time", "compiled_whole"),
)


@pytest.fixture(scope="module")
def counts(torch_python):
    done = torch_python.run(JOBS / "loops.py", *LOOPS)
    assert "kerneltide" not in done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("loop", LOOPS)
def test_thirty_iterations_are_thirty_steps(counts, loop):
    assert counts[loop] == 30
