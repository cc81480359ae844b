"""Fuzzes the reader of recordings, through to linking. Needs atheris.

python -m tests.fuzz.fuzz_recording -max_total_time=60
"""

from contextlib import suppress
from pathlib import Path

import atheris

from tests.fuzz.harness import FOLDER, fuzz

with atheris.instrument_imports(include=["kerneltide"]):
    from kerneltide.analysis.replay import replay_windows
    from kerneltide.base.errors import InputError
    from kerneltide.linker.config import LinkerConfig
    from kerneltide.log.recording.selection import Selection

SEED = (Path(__file__).parents[1] / "frozen/recording.v1.avro").read_bytes()


def replay(data):
    path = FOLDER / "fuzzed.avro"
    path.write_bytes(data)
    with suppress(InputError):
        for _ in replay_windows(path, Selection(), LinkerConfig(), []):
            pass


if __name__ == "__main__":
    fuzz(replay, [SEED])
