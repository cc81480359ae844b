"""One message of each type as each of its versions was written. The files never change."""

import json

import pytest

from kerneltide.events.batch import Batch, EndMarker
from kerneltide.linker.capture import CaptureLinker
from kerneltide.linker.config import LinkerConfig
from kerneltide.wire.codec import HEADER_BYTES, decode
from kerneltide.wire.messages import message_types
from kerneltide.wire.schemas import folder, header_of
from tests.support.random_captures import rows_of
from tests.support.tools import ROOT

FOLDER = ROOT / "tests/frozen/messages-v1"
CAPTURE_ID = "24d0daafc1068d8e65dcaeab"


def frozen(name):
    return decode((FOLDER / f"{name}.bin").read_bytes())


def test_every_type_has_a_sample():
    samples = [path.read_bytes() for path in FOLDER.parent.glob("messages-v*/*.bin")]
    assert {type(decode(sample)) for sample in samples} == set(message_types())
    versions = {header_of(json.loads(path.read_text())) for path in folder().glob("*.avsc")}
    assert {sample[:HEADER_BYTES] for sample in samples} == versions


@pytest.mark.parametrize("name", ["batch-cpu", "end-marker", "window", "graph", "summary"])
def test_version_2_adds_the_agents_status(name):
    old, new = frozen(name), decode((FOLDER.with_name("messages-v2") / f"{name}.bin").read_bytes())
    assert (old.capture.not_captured, old.capture.cut_short) == ("", {})
    assert (new.capture.not_captured, new.capture.cut_short) == ("paused", {"fork": 2})
    assert (old.capture.turn_ms, new.capture.turn_ms) == (0, 2_160_000)
    assert new.capture.id == old.capture.id


def test_raw_batches_keep_their_id_and_link_to_the_stored_window():
    cpu, gpu, window = frozen("batch-cpu"), frozen("batch-gpu"), frozen("window")
    assert isinstance(cpu, Batch) and (cpu.side, gpu.side) == ("cpu", "gpu")
    assert cpu.capture.id == window.capture.id == CAPTURE_ID
    linker = CaptureLinker(cpu.capture, LinkerConfig())
    assert [*linker.add(cpu), *linker.add(gpu)] == [window]
    assert [(r["name"], r["dur_ns"], r["op_name"], r["outcome"]) for r in rows_of(window.gpu)] == [
        ("earlier", 500, "", "before_capture"),
        ("gemm_é", 7001, "aten::mm", "linked"),
    ]
    assert frozen("end-marker") == EndMarker(cpu.capture, "gpu", 1)


def test_graph_and_summary():
    nodes, summary = frozen("graph").nodes, frozen("summary")
    assert nodes.text(nodes.name[nodes.on_gpu]) == ["earlier", "gemm_é"]
    assert (summary.gpus[0].timeline.busy_ns, summary.gpus[0].timeline.idle_ns) == (7501, 4500)
    assert summary.kernels.total_ns.tolist() == [500, 7001]
    assert summary.steps.number.tolist() == [4]
    assert summary.simulation.replays[0].measured_ns == 12001


def test_the_small_messages():
    assert (frozen("loss").reason, frozen("loss").count) == ("late", 3)
    assert frozen("dead-letter").value == b"garbage"
    assert (frozen("capture-request").workload, frozen("capture-request").steps) == ("sample", 5)
    assert (frozen("pause").workload, frozen("pause").paused) == ("sample", True)
    assert frozen("follow-up").ranks == (7, 4096)
    assert frozen("accept-baseline").reason == "new driver"
    assert (frozen("part").index, frozen("part").count, frozen("part").data) == (1, 2, b"tail")


def test_a_pulse():
    pulse = frozen("pulse")
    (rank,) = pulse.ranks
    assert (rank.step_times.wall_ns, rank.groups[0].entered) == ((100, 200), 85)
    assert (rank.ending.name, rank.ending.stack) == ("ValueError", ("main (train.py:9)",))
    assert pulse.stacks.text(pulse.stacks.stack) == ["main (train.py:9)\naugment (data.py:88)"]
