"""A file that is shipped before and after an upgrade counts once, and loses nothing."""

from kerneltide.events.batch import batches_of
from kerneltide.events.delivery import Origin
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.partition import PartitionLinker
from kerneltide.readers.files import read_file
from tests.support.trace_text import event, events, trace


def test_overhead_records_that_an_older_agent_left_out_are_not_late(tmp_path):
    linker, outputs = PartitionLinker(LinkerConfig()), []
    for more in ([], [event("overhead", "Lazy Function Loading", 5e9 + 203, 2)]):
        (tmp_path / "t.json").write_bytes(trace(events(3) + more))
        (capture,) = read_file(tmp_path / "t.json").captures
        assert capture.info.overhead_events == len(more)
        for batch in batches_of(capture):
            outputs += linker.add(batch, Origin(batch.side, 0, len(more)))
    assert ([type(output).__name__ for output in outputs], linker.repeats) == (["Window"], 2)
