import io
import json
import random
import secrets
import sys

import fastavro
import numpy as np
import pytest
import zstandard

from kerneltide.columns.table import Code, Float, Id, Int, Rising, Row, Table, Text
from kerneltide.events.batch import Batch, batches_of
from kerneltide.linker.capture import CaptureLinker, link
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import read_file
from kerneltide.wire import columns, schemas
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import WireError, codec_for, decode, encode
from kerneltide.wire.parts import MAX_MESSAGE_BYTES, Assembler, split
from tests.support.processes import checkout_env, run
from tests.support.random_captures import capture_of, random_capture


class Few(Table):
    plain: Int
    word: Text


class Every(Few):
    rising: Rising
    id: Id
    row: Row
    code: Code
    real: Float


@pytest.mark.parametrize("seed", range(60))
def test_any_column_survives_packing(seed):
    rng = np.random.default_rng(seed)
    rows, bits = int(rng.choice([0, 1, 2, 300])), int(rng.integers(1, 64))
    extremes = [0, -1, 2**63 - 1, -(2**63)]

    def integers():
        pool = [*rng.integers(-(2**bits), 2**bits - 1, 5).tolist(), *extremes[: seed % 5]]
        return rng.choice(np.array(pool), rows)

    table = Every.of(
        plain=integers(),
        rising=integers(),
        id=integers(),
        row=rng.integers(-1, 2 ** min(bits, 20), rows),
        code=rng.integers(0, 256, rows),
        real=rng.choice([0.0, -1.5, np.inf, np.nan, 1e-300], rows),
        word=rng.choice(["", "é", "\n", "x" * 500], rows).tolist(),
    )
    assert columns.unpack(Every, columns.pack(table)) == table
    received = columns.unpack(Every, columns.pack(table), to_send_on=True)
    assert columns.pack(received) == columns.pack(table)


@pytest.mark.parametrize(
    "changed",
    [
        {"plain": np.array([7, 8, 9])},
        {"word": np.array([3, 3, 1], np.int32)},
        {"strings": ("", "w", "x", "y", "z")},
    ],
    ids=lambda changed: next(iter(changed)),
)
def test_what_was_changed_since_it_was_received_is_packed_again(changed):
    sent = Few.of(plain=[1, 2, 3], word=["a", "b", "c"])
    received = columns.unpack(Few, columns.pack(sent), to_send_on=True)
    table = received.replace(**changed)
    with_old_bytes = Few.made(table.strings, table.arrays(), received.received)
    assert columns.pack(with_old_bytes) == columns.pack(sent.replace(**changed))


@pytest.mark.parametrize("seed", range(10))
def test_a_window_has_the_same_bytes_whether_or_not_its_batches_crossed_the_wire(seed):
    capture = random_capture(seed)
    linker = CaptureLinker(capture.info, LinkerConfig())
    windows = [w for _, message in encode_capture(capture) for w in linker.add(decode(message))]
    assert list(map(encode, windows)) == list(map(encode, link(capture)))


@pytest.mark.parametrize("index", [1, 3, 6])
def test_a_text_index_is_neither_negative_nor_past_the_dictionary(index):
    data = zstandard.compress(bytes([2, index]) + np.array([1, 1], "<u4").tobytes() + b"ab")
    record = {"rows": 2, "layout": "word:p1", "strings": 2, "data": data}
    with pytest.raises(WireError, match="index that is out of range"):
        columns.unpack(Few, record)


@pytest.mark.parametrize("letters", ["ab", "aé😀", "a\0"])
@pytest.mark.parametrize("rows", [5, 500, 20_000])
def test_any_dictionary_survives_packing(letters, rows):
    rng = random.Random(rows)
    words = ["".join(rng.choices(letters, k=rng.randrange(12))) for _ in range(rows)]
    table = columns.unpack(Few, columns.pack(Few.of(plain=np.arange(rows), word=words)))
    assert table.text(table.word) == words
    assert table.plain.tolist() == list(range(rows))


def test_a_column_that_one_side_lacks_is_no_error():
    every = Every.of(plain=[1, 2], rising=[7, 9], word=["a", "b"])
    few = Few.of(plain=[1, 2], word=["a", "b"])
    assert columns.unpack(Few, columns.pack(every)) == few
    assert columns.unpack(Every, columns.pack(few)) == Every.of(plain=[1, 2], word=["a", "b"])


def test_every_message_type_has_its_schema_file():
    assert [schema["name"] for schema in schemas.without_a_file()] == []


def test_a_message_is_plain_avro_by_its_schema_file():
    batch = next(batches_of(random_capture(3)))
    message = encode(batch)
    files = (json.loads(path.read_text()) for path in schemas.folder().glob("Batch.*.avsc"))
    (schema,) = [found for found in files if schemas.header_of(found) == message[:10]]
    record = fastavro.schemaless_reader(io.BytesIO(message[10:]), fastavro.parse_schema(schema))
    assert record["events"]["table"]["rows"] == len(batch.events)


def test_a_writers_added_field_is_passed_over(monkeypatch):
    batch, codec = next(batches_of(random_capture(3))), codec_for(Batch)
    newer = {**codec.schema, "fields": [{"name": "new", "type": "long"}, *codec.schema["fields"]]}
    out = io.BytesIO()
    fastavro.schemaless_writer(out, newer, {"new": 7, **codec.to_record(batch)})
    message = schemas.header_of(newer) + out.getvalue()
    with pytest.raises(WireError, match="unknown schema"):
        decode(message)
    monkeypatch.setitem(schemas._stored(), message[:10], ("Batch", fastavro.parse_schema(newer)))
    assert decode(message) == batch


def test_damage_raises_wire_error_and_nothing_else():
    rng, capture = random.Random(0), random_capture(5)
    messages = [encode(message) for message in (*batches_of(capture), *link(capture))]
    refused = 0
    for _ in range(3000):
        data = bytearray(rng.choice(messages))
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 4, 10**6])] = rng.randbytes(rng.randrange(5))
        try:
            decode(bytes(data))
        except WireError:
            refused += 1
    assert refused > 2500


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rows": 10**12}, "out of range"),
        ({"rows": 3}, "cut short|add up|out of range"),
        ({"strings": 1}, "out of range"),
        ({"layout": "plain:x9"}, "unknown encoding"),
        ({"data": zstandard.compress(bytes(2**28))}, "claim to decompress"),
    ],
)
def test_lengths_and_indices_are_checked(change, cause):
    record = columns.pack(Few.of(plain=[1, 2], word=["a", "b"]))
    with pytest.raises(WireError, match=cause):
        columns.unpack(Few, record | change)


def test_long_names_never_make_a_message_too_large():
    rng = random.Random(0)
    names = [rng.randbytes(rng.choice([10, 32_000])).hex() for _ in range(400)]
    capture = capture_of(gpu=[{"start_ns": 1 + at, "name": name} for at, name in enumerate(names)])
    messages = [message for _, message in encode_capture(capture)]
    assert max(map(len, messages)) <= MAX_MESSAGE_BYTES < sum(map(len, messages))
    linker = CaptureLinker(capture.info, LinkerConfig())
    (window,) = [window for message in messages for window in linker.add(decode(message))]
    assert window.gpu.text(window.gpu.name) == names


def test_the_wire_costs_at_most_eight_bytes_an_event(shared):
    (capture,) = read_file(shared / "traces/kineto/h100-owlv2.json.gz").captures
    size = sum(len(message) for _, message in encode_capture(capture))
    assert size <= 8 * (len(capture.cpu) + len(capture.gpu))


def test_a_large_value_counts_only_when_complete():
    value, other = secrets.token_bytes(2_500_000), secrets.token_bytes(1_200_000)
    (a0, a1, a2), (b0, b1) = split(value), split(other)
    assert max(map(len, (a0, a1, a2))) <= MAX_MESSAGE_BYTES
    assembler = Assembler()
    # The first writer dies after two parts, and the next sends the value again.
    stream = [a0, a1, b"small", b0, a0, b1, a1, a2]
    got = [(assembler.add(data, at), assembler.oldest_offset) for at, data in enumerate(stream)]
    assert [whole for whole, _ in got if whole] == [b"small", other, value]
    assert [offset for _, offset in got] == [0] * 7 + [None]
    assert assembler.nbytes == 0


def test_parts_that_never_complete_are_given_up():
    assembler = Assembler(patience=5)
    assembler.add(split(secrets.token_bytes(1_200_000))[0], 0)
    assembler.add(b"later", 100)
    assert (assembler.oldest_offset, assembler.abandoned) == (None, 1)


def test_a_process_without_memory_does_not_call_a_message_damaged():
    script = """
import resource
from kerneltide.base.linux import sizes_bytes
from kerneltide.wire import batches, codec
from tests.support.costly import launches

(_, message), *_ = batches.encode_capture(launches(60_000))
resource.setrlimit(resource.RLIMIT_AS, (sizes_bytes("self")[0] + (40 << 20), -1))
held = []
try:
    while True:
        held.append(codec.decode(message))
except MemoryError:
    held.clear()
"""
    run([sys.executable, "-c", script], env=checkout_env(), check=True)
