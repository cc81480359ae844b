"""The recording as a file: plain Avro, versioned, and readable when cut or damaged."""

import copy
import io
import random

import fastavro
import pytest

from kerneltide.analysis.replay import replay_windows
from kerneltide.base.errors import InputError
from kerneltide.linker.config import LinkerConfig
from kerneltide.log.protocol import LogUnavailable
from kerneltide.log.recording.container import VERSION_KEY
from kerneltide.log.recording.reader import entries_of
from kerneltide.log.recording.sniff import is_recording
from kerneltide.log.recording.topics import read_topics
from kerneltide.log.recording.writer import write_recording
from tests.support.recordings import EVERYTHING, as_bytes, job, linked, new_log, publish, record

CAPTURES = job().round(0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    log = new_log(folder)
    publish(log, *CAPTURES)
    record(log, folder / "r.avro")
    return (folder / "r.avro").read_bytes()


@pytest.fixture
def replay(tmp_path):
    def run(data):
        path, notices = tmp_path / "given.avro", []
        path.write_bytes(data)
        return list(replay_windows(path, EVERYTHING, LinkerConfig(), notices)), notices

    return run


def read(data):
    notices = []
    entries = list(entries_of(io.BytesIO(data), "r.avro", notices))
    return entries, [notice.code for notice in notices]


def rewritten(data, edit=lambda schema, rows: None, **options):
    """The file as another Avro writer would save it, after `edit`."""
    reader = fastavro.reader(io.BytesIO(data))
    schema, rows, out = copy.deepcopy(reader.writer_schema), list(reader), io.BytesIO()
    schema = {key: value for key, value in schema.items() if not key.startswith("__")}
    edit(schema, rows)
    fastavro.writer(out, schema, rows, **options)
    return out.getvalue()


def field(record_schema, name):
    return next(entry for entry in record_schema["fields"] if entry["name"] == name)


def capture_schema(schema):
    return field(field(schema, "batch")["type"][1], "capture")["type"]


def block_ends(data):
    return [block.offset + block.size for block in fastavro.block_reader(io.BytesIO(data))]


def test_a_plain_avro_reader_sees_sources_and_event_counts(data):
    reader = fastavro.reader(io.BytesIO(data))
    batches = [row["batch"] for row in reader if row["origin"]["topic"] == "gpu"]
    assert reader.metadata[VERSION_KEY] == "1"
    assert {batch["capture"]["source"]["workload"] for batch in batches} == {"train"}
    rows = sum(batch["events"]["table"]["rows"] for batch in batches)
    assert rows == sum(len(capture.gpu) for capture in CAPTURES)


def test_a_copy_that_an_avro_tool_compressed_replays_the_same(data, replay):
    windows, notices = replay(rewritten(data, codec="deflate"))
    assert (as_bytes(windows), notices) == (linked(*CAPTURES), [])


def test_a_writer_may_add_fields_and_may_lack_ones_that_have_defaults(data, replay):
    def edit(schema, rows):
        capture = capture_schema(schema)
        capture["fields"].remove(field(capture, "backend"))
        capture["fields"].insert(0, {"name": "rack", "type": {"type": "array", "items": "string"}})
        schema["fields"].insert(0, {"name": "note", "type": "string"})
        for row in rows:
            row["note"], row["batch"]["capture"]["rack"] = "newer", ["r1"]

    windows, notices = replay(rewritten(data, edit))
    assert (as_bytes(windows), notices) == (
        linked(*(c.with_info(backend="") for c in CAPTURES)),
        [],
    )


def test_any_cut_yields_exactly_the_whole_messages_and_a_warning(data):
    whole, ends = read(data)[0], block_ends(data)
    header_end = next(fastavro.block_reader(io.BytesIO(data))).offset
    cuts = {end + shift for end in (header_end, *ends) for shift in (-17, -1, 0, 1, 2)}
    cuts |= set(random.Random(0).sample(range(len(data)), 30))
    for cut in sorted(cut for cut in cuts if cut < len(data)):
        if cut < header_end:
            with pytest.raises(InputError, match=r"r\.avro: not a usable recording"):
                read(data[:cut])
        else:
            assert read(data[:cut]) == (whole[: sum(end <= cut for end in ends)], ["truncated"])


def test_a_cut_capture_is_replayed_as_far_as_it_goes_and_its_loss_counted(data, replay):
    windows, notices = replay(data[:-20])
    kept, lost = sum(len(w.gpu) for w in windows), sum(sum(w.lost_gpu.values()) for w in windows)
    assert kept and lost and kept + lost == sum(len(capture.gpu) for capture in CAPTURES)
    assert [notice.code for notice in notices] == ["truncated"]


def test_reading_goes_on_after_a_damaged_block(data):
    whole, at = read(data)[0], block_ends(data)[1]
    damaged = data[:at] + b"\xff" * 9 + data[at + 9 :]
    assert read(damaged) == (whole[:2] + whole[3:], ["unreadable"])


def test_random_damage_ends_in_windows_or_a_clear_error(data, replay):
    chance, outcomes = random.Random(1), set()
    for _ in range(120):
        damaged = bytearray(data)
        for _ in range(chance.choice([1, 1, 5])):
            damaged[chance.randrange(len(data))] = chance.randrange(256)
        try:
            outcomes.update(notice.code for notice in replay(damaged)[1])
        except InputError as error:
            assert "given.avro" in str(error)
            outcomes.add("refused")
    assert outcomes >= {"refused", "unreadable", "undecodable"}


def _retype(schema, rows):
    field(capture_schema(schema), "start_ns")["type"] = "string"
    rows.clear()


def _add(kind):
    def edit(schema, rows):
        schema["fields"].append({"name": "extra", "type": kind})
        rows.clear()

    return edit


@pytest.mark.parametrize(
    ("edit", "options", "cause"),
    [
        (_retype, {}, "start_ns is a string, not a long"),
        (_add({"type": "array", "items": "null"}), {}, "list of nothing"),
        (_add(["null", "kerneltide.RecordedMessage"]), {}, "recursive"),
        (_add("long"), {"codec": "bzip2"}, "codec is b'bzip2'"),
        (_add("long"), {"metadata": {VERSION_KEY: "2"}}, "format 2 .* upgrade kerneltide"),
    ],
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_cause(data, edit, options, cause):
    with pytest.raises(InputError, match=cause):
        read(rewritten(data, edit, **options))


def test_other_files_are_told_from_recordings(data, tmp_path):
    other = io.BytesIO()
    fastavro.writer(other, "string", ["hello"])
    with pytest.raises(InputError, match="an Avro file of something else"):
        read(other.getvalue())
    with pytest.raises(InputError, match="use `analyze`"):
        read(b'{"traceEvents": []}')
    (tmp_path / "trace.avro").write_text("{}")
    (tmp_path / "recording.json").write_bytes(data)
    names = ["recording.json", "trace.avro", "absent", "."]
    assert [is_recording(tmp_path / name) for name in names] == [True, False, False, False]


def test_an_empty_recording_is_not_taken_for_a_cut_one(tmp_path):
    record(new_log(tmp_path), tmp_path / "r.avro")
    assert read((tmp_path / "r.avro").read_bytes()) == ([], [])


def test_a_recording_that_fails_halfway_leaves_the_old_file(tmp_path):
    log = new_log(tmp_path / "data")
    publish(log, *CAPTURES)

    def failing():
        yield from read_topics(log, EVERYTHING, [])
        raise LogUnavailable("gone")

    (tmp_path / "r.avro").write_text("old")
    with pytest.raises(LogUnavailable):
        write_recording(tmp_path / "r.avro", failing(), EVERYTHING)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "r.avro"}
    assert (tmp_path / "r.avro").read_text() == "old"
