"""The examples for Slurm and systemd. The tests with a real Slurm run on request, as root."""

import configparser
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from kerneltide.agent.job.folder import Folder
from kerneltide.agent.launch import destination_of
from kerneltide.agent.spool import Spool, pack
from kerneltide.cli.commands import load_command
from kerneltide.demo.job import DemoJob
from kerneltide.log.location import LogLocation
from tests.agent.helpers import JOBS, endings, published, traces
from tests.support import bare_torch
from tests.support.processes import Process, run
from tests.support.tools import CACHE, ROOT, cached

EXAMPLES = ROOT / "examples"
UNITS = sorted(EXAMPLES.glob("systemd/*.service"))
NOBODY, AGENT_USER = 65534, 1
on_request = pytest.mark.skipif(not os.environ.get("KT_SLURM"), reason="set KT_SLURM=1")


def service_of(unit):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(unit)
    return parser["Service"]


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_unit_is_valid_and_its_command_exists(unit, tmp_path):
    _, name, *options = service_of(unit)["ExecStart"].split()
    known = {flag for option in load_command(name).params for flag in option.opts}
    assert {option.partition("=")[0] for option in options} <= known
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is missing")
    (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/kerneltide", sys.prefix))
    done = run(["systemd-analyze", "verify", tmp_path / unit.name], check=True)
    assert unit.name not in done.stdout + done.stderr


@pytest.mark.parametrize("log_works", [True, False])
def test_the_epilogue_drains_the_spool_and_never_fails(log_works, tmp_path):
    location = LogLocation(data=str(tmp_path / "log"))
    if not log_works:
        (tmp_path / "log").write_text("not a folder")
    root = tmp_path / f"kerneltide-{os.getuid()}"
    folder, (capture,) = (
        Folder.for_destination(root, destination_of(location)),
        DemoJob(ranks=1, layers=1).round(0),
    )
    with Spool(folder, 2**30) as spool:
        spool.put(pack(capture))
    (tmp_path / "jobs.toml").write_text(f'data = "{location.data}"')
    script = (EXAMPLES / "slurm/epilog.sh").read_text().replace("/opt/kerneltide", sys.prefix)
    script = script.replace("/etc/kerneltide", str(tmp_path)).replace("=/tmp\n", f"={tmp_path}\n")
    script = re.sub(r"\| logger .*", "", script)
    slurm = [f"SLURM_JOB_UID={os.getuid()}", f"SLURM_JOB_GID={os.getgid()}"]
    done = run(["env", "-i", *slurm, "/bin/bash", "-c", script], check=True)
    assert ("Delivered 1" in done.stdout) == log_works
    assert len(list(folder.queue.iterdir())) == (not log_works)
    assert not log_works or [info.id for info in published(location)] == [capture.info.id]


class Cluster:
    def __init__(self, work, first):
        self.work, self.first = work, first
        self.job = work / "job"
        children = Path(f"/proc/{first.pid}/task/{first.pid}/children")
        self._pid = first.wait_until(children.read_text).strip()

    def command(self, *words, user=NOBODY):
        enter = ["nsenter", f"--target={self._pid}", "--mount", "--net", "--pid", "--uts"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        path = f"PATH={self.work}/bare/bin:/opt/kerneltide/bin:/usr/bin:/bin"
        return [
            *enter,
            *become,
            "env",
            "-i",
            f"--chdir={self.job}",
            path,
            "MASTER_PORT=2950",
            *words,
        ]

    def run(self, *words, **options):
        return run(self.command(*words, **options)).stdout.strip()


@pytest.fixture
def cluster(torch_python):
    debs = cached("debs/slurm-client", "Slurm (scripts/install-tools.sh slurm)")
    # Not in tmp_path, which other users cannot enter.
    with tempfile.TemporaryDirectory() as name:
        (work := Path(name)).chmod(0o755)
        bare_torch.make(torch_python, work / "bare")
        (work / "job").mkdir()
        (work / "job").chmod(0o777)
        for source in (JOBS / "train.py", EXAMPLES / "slurm/train.sbatch"):
            shutil.copy(source, work / "job")
        shutil.copy(EXAMPLES / "slurm/epilog.sh", work)
        (work / "jobs.toml").write_text(f'data = "{work}/job/log"\nspool = "{work}/job/spool"')
        (work / "kerneltide.toml").write_text(f'data = "{work}/job/fleet"')
        own = ["unshare", "--mount", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        shown = [sys.base_prefix, CACHE / "envs/torch", ROOT]
        command = [*own, "bash", Path(__file__).with_name("cluster.sh"), work, debs, sys.prefix]
        first = Process([*command, *shown], work / "slurm.log")
        try:
            started = Cluster(work, first)
            first.wait_until(lambda: started.run("sinfo", "-ho", "%t") == "idle", 120)
            yield started
        finally:
            first.kill()
            print(first.output[-3000:], *map(Path.read_text, work.glob("job/*.out")))


@on_request
def test_sbatch_and_the_epilogue_deliver_what_a_cancelled_job_left(cluster):
    number = cluster.run("sbatch", "--parsable", "-N1", "--ntasks-per-node=2", "train.sbatch")

    def queued():
        return [
            path for path in cluster.job.glob("spool/*/inbox/*.entry") if "beat" not in path.name
        ]

    # With its shipper stopped, all that the job writes stays in the spool.
    shipper = cluster.first.wait_until(lambda: cluster.run("pgrep", "-f", "[-]-ship"), 240)
    cluster.run("kill", "-STOP", shipper)
    cluster.first.wait_until(lambda: len(queued()) >= 2, 120, "both ranks' captures")
    cluster.run("scancel", "--signal=KILL", "--full", number)
    cluster.first.wait_until(lambda: cluster.run("sinfo", "-ho", "%t") == "idle", 120)

    assert queued() == []
    location = LogLocation(data=str(cluster.job / "log"))
    infos = [info for info, _ in traces(location)]
    assert {
        (i.source.workload, i.source.host, i.source.rank, i.labels["slurm_job"]) for i in infos
    } == {("llama", "node-7", rank, number) for rank in (0, 1)}
    assert len(endings(location)) == 2


@on_request
def test_srun_writes_to_the_node_agent_of_the_unit(cluster):
    unit = service_of(EXAMPLES / "systemd/kerneltide-agent.service")
    served = f"/var/lib/{unit['StateDirectory']}"
    for path, kind in ((served, "State"), (f"/var/cache/{unit['CacheDirectory']}", "Cache")):
        cluster.run(
            "install", "-d", "-o", AGENT_USER, "-m", unit[f"{kind}DirectoryMode"], path, user=0
        )
    start = cluster.command(unit["Environment"], *unit["ExecStart"].split(), user=AGENT_USER)
    srun = ["srun", "--ntasks=2", "kerneltide", "agent", "--workload=llama"]
    srun = cluster.command(*srun, f"--node-agent={served}", "--", "python", "train.py")
    location = LogLocation(data=str(cluster.job / "fleet"))
    with Process(start, cluster.job / "agent.out"), Process(srun, cluster.job / "srun.out") as job:
        job.wait_until(lambda: len(traces(location)) >= 2, 240, "both ranks' captures")
        assert cluster.run("ls", served) == "" != cluster.run("ls", served, user=AGENT_USER)
        (cluster.job / "stop").touch()
        assert job.wait() == 0 and job.output.count("finished") == 2
        assert "kerneltide:" not in job.output
        cluster.first.wait_until(lambda: endings(location) == [("clean", "")] * 2)
    assert {info.source.rank for info, _ in traces(location)} == {0, 1}
