"""Captures with Python stacks, in real PyTorch programs."""

from tests.agent.helpers import traces
from tests.agent.test_in_job import cut_short, ended_well, run_job


def test_the_python_tracer_is_harmless(torch_python, tmp_path):
    _, location = ended_well(run_job(torch_python, tmp_path, "stacks.all"))
    assert [info.agent_stacks for info, _ in traces(location)] == [True, False, True]
    assert cut_short(location) == {"time_limit": 1, "other_profiler": 2}
