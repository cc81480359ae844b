from kerneltide.chakra.convert import convert
from kerneltide.chakra.link import trace_of_window
from kerneltide.chakra.messages import describe_simulation
from kerneltide.chakra.simulation import simulate
from kerneltide.linker.capture import link
from kerneltide.readers.files import read_file
from tests.support import programs
from tests.support.machine import World


def simulated(capture):
    (window,) = link(capture)
    return simulate(convert(trace_of_window(window)).nodes)


def test_work_behind_an_unrecorded_backlog_is_anchored_and_counted(shared):
    found = simulated(read_file(shared / "traces/kineto/vllm-decode.json.gz").captures[0])
    assert abs(found.error) < 0.01
    assert found.anchored == 1
    assert f"{found.anchored_us:,} us" in "".join(describe_simulation(found))


def test_a_run_whose_waits_have_causes_has_no_anchor():
    assert simulated(World().run(programs.synchronising).hosts[0].capture()).anchored == 0
