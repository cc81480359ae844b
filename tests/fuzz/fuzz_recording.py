"""Fuzzes the reader of recordings, through to linking. Needs atheris.

mkdir corpus && cp tests/frozen/recording.v1.avro corpus
python tests/fuzz/fuzz_recording.py corpus -max_total_time=60
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kerneltide"]):
    from kerneltide.analysis.replay import replay_windows
    from kerneltide.events.errors import InputError
    from kerneltide.linker.config import LinkerConfig
    from kerneltide.log.recording.selection import Selection

FOLDER = tempfile.TemporaryDirectory()


def replay(data):
    path = Path(FOLDER.name) / "fuzzed.avro"
    path.write_bytes(data)
    with suppress(InputError):
        for _ in replay_windows(path, Selection(), LinkerConfig(), []):
            pass


if __name__ == "__main__":
    atheris.Setup(sys.argv, replay)
    atheris.Fuzz()
