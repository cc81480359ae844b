"""What runs inside a job, on a real Python 3.9. The full framework matrix adds PyTorch to that."""

from tests.agent.helpers import reports
from tests.support import tools

PROGRAM = """
import importlib, os, pkgutil, sys
import kerneltide
from kerneltide.agent import job
from kerneltide.agent.job import courier, sampler, settings, taps

assert sys.version_info[:2] == (3, 9) and kerneltide.Agent and kerneltide.trace_handler
for module in pkgutil.iter_modules(job.__path__):
    importlib.import_module(f"{job.__name__}.{module.name}")

own = courier.Courier(settings.Settings.from_json(os.environ[settings.VARIABLE]))
own.start()
own.heart.steps.extend([sampler.Step(0, 5, False, 5), sampler.Step(1, 7, True, 12)])
own.close()

class Tap:
    def __setitem__(self, key, argument):
        seen.add(key.stop & 0xFF)

    def __delitem__(self, key):
        pass

seen, states = set(), taps._ThreadStates()
sys.setprofile(theirs := lambda *_: None)
states.fill_empty_slots(states.current(), Tap(), lines=True)
kept = sys.getprofile() is theirs
sys.settrace(None)
print(kept, 2 in seen)
"""


def test_step_times_flow_and_a_tap_leaves_the_jobs_profile_function(
    cli, location, spool, wait_until
):
    python = tools.cached("envs/python39/bin/python", "Python 3.9")
    done = cli("agent", "--data", location.data, "--spool", spool, "--", python, "-c", PROGRAM)
    assert (done.returncode, done.stdout) == (0, "True True\n"), done.stderr
    assert "could not" not in done.stderr
    (times,) = wait_until(lambda: [i.step_times for i in reports(location) if i.step_times])
    assert (times.wall_ns, times.profiled) == ((5, 7), (False, True))
