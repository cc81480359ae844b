"""`kerneltide ARGS`, with two things done to it from outside for the fault tests.

SIGUSR1 makes it `kill -9` itself at the worst moment: just after a checkpoint is stored, in a turn
that made output. KT_WRONG_ORDER=1 swaps the first two steps of the commit order.
"""

import os
import signal

from kerneltide.cli.main import main
from kerneltide.log.consume.loop import Loop


def commit_in_the_wrong_order(loop, numbers):
    changed = [number for number in numbers if loop._owned[number].changed]
    loop.write_checkpoints(changed)
    loop.flush_output()
    loop.commit_offsets(changed)


def add_crash_point(commit):
    armed, with_output = [], {}
    write_checkpoints = Loop.write_checkpoints

    def watched_commit(loop, numbers):
        with_output[loop] = bool(loop._outbox.waiting)
        commit(loop, numbers)

    def write_then_die(loop, numbers):
        write_checkpoints(loop, numbers)
        if armed and numbers and with_output[loop]:
            os.kill(os.getpid(), signal.SIGKILL)

    Loop.commit, Loop.write_checkpoints = watched_commit, write_then_die
    signal.signal(signal.SIGUSR1, lambda *_: armed.append(True))


if __name__ == "__main__":
    add_crash_point(commit_in_the_wrong_order if os.environ.get("KT_WRONG_ORDER") else Loop.commit)
    main()
