import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.readers.files import read_file


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_a_written_capture_reads_back_the_same(tmp_path, name):
    capture = DemoJob(ranks=2, layers=2).round(1)[1]
    (read,), notices = read_file(write_kineto(capture, tmp_path / name))
    assert notices == []
    assert read.gpu == capture.gpu
    # The reader adds which forward operator each backward one belongs to.
    assert read.cpu.replace(frames=capture.cpu.frames) == capture.cpu
    assert read.info == capture.info
