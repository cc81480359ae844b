"""The embedded log on a disk that is really full: it recovers once its limit is lowered."""

import json
import sys

import pytest

from tests.support.processes import run

#: Each part opens the log anew, as a restarted service does.
PROGRAM = """
import contextlib, itertools, json, os, resource, sqlite3, sys
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.protocol import LogFull, Partition
from kerneltide.log.scan import scan

folder, how, size, at_once = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
CPU = Partition("cpu", 0)

def write(numbers, **limit):
    with contextlib.closing(EmbeddedLog(folder, **limit)) as log:
        log.ensure_topics()
        with contextlib.closing(log.producer()) as producer:
            for number in numbers:
                producer.send("cpu", b"%8d" % number + bytes(size))
                if (number + 1) % at_once == 0:
                    producer.flush()
                    flushed[0] = number + 1

flushed = [0]
if how == "file size limit":
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000_000,) * 2)
try:
    write(itertools.count())
except LogFull as error:
    message, before = str(error), flushed[0]
if how == "filled by another":
    with contextlib.suppress(OSError), open(folder + "/other", "wb", 0) as other:
        while other.write(bytes(4096)):
            pass
more = range(before, before + 5_000_000 // size // at_once * at_once)
write(more, max_bytes=3_000_000)
log = EmbeddedLog(folder)
span = log.beginning_offsets([CPU])[CPU], log.end_offsets([CPU])[CPU]
kept = [int(record.value[:8]) for record in scan(log, {CPU: span})]
(check,) = sqlite3.connect(folder + "/log.sqlite3").execute("PRAGMA integrity_check").fetchone()
print(json.dumps([message, before, more.stop, kept, check]))
"""
_ON_SMALL_DISK = 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"'


@pytest.mark.parametrize(("size_bytes", "at_once"), [(2_000, 50), (900_000, 2)])
@pytest.mark.parametrize("how", ["filled by the log", "filled by another", "file size limit"])
def test_a_lower_limit_frees_a_full_disk(how, size_bytes, at_once, tmp_path):
    small_disk = []
    if how != "file size limit":
        small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", _ON_SMALL_DISK, tmp_path]
        if run([*small_disk, "true"]).returncode:
            pytest.skip("this user may not mount a tmpfs")
    command = [*small_disk, sys.executable, "-c", PROGRAM, tmp_path, how, size_bytes, at_once]
    done = run(command, check=True)
    message, before, end, kept, integrity = json.loads(done.stdout)
    assert "full" in message and "--data-limit" in message and done.stderr == ""
    assert before * size_bytes > 14_000_000, "most of the disk was used"
    assert (before - kept[0]) * size_bytes <= 3_000_000 and len(kept) * size_bytes > 2_000_000
    assert kept == list(range(kept[0], end)) and integrity == "ok"
