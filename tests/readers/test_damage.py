"""Each kind of damage, at random places, in every layout and across chunk boundaries."""

import gzip
import json
import random
import zlib

import pytest

from kerneltide.base.errors import InputError
from kerneltide.readers.files import NotATrace
from kerneltide.readers.json import cursor
from kerneltide.readers.json.repair import repair_names
from tests.support.trace_text import HEADER, LAYOUTS, event, events, kernel, trace

layouts = pytest.mark.parametrize("layout", LAYOUTS)

#: What a profiler printed between the quotes, and the name that it meant.
NAMES = {
    b'fused_"gelu"_kernel': 'fused_"gelu"_kernel',
    b'odd"quote': 'odd"quote',
    b'"all quoted"': '"all quoted"',
    b'ends"': 'ends"',
    b'print("a", "b")': 'print("a", "b")',
    b'f({"a": "b", "c": "d"})': 'f({"a": "b", "c": "d"})',
    b'f({"name": "b", "id": 4})': 'f({"name": "b", "id": 4})',
    b'{"name": "b", "ts": 17.5}': '{"name": "b", "ts": 17.5}',
    b'log [{"cat": "io"}, {"ts": 2}]': 'log [{"cat": "io"}, {"ts": 2}]',
    b'd["k"], e["l"]': 'd["k"], e["l"]',
    b'open({"x': 'open({"x',
    rb"jit\cache\new\table.py": r"jit\cache\new\table.py",
    rb"C:\users\x": r"C:\users\x",
    b"C:\\dir\\": "C:\\dir\\",
    b"tab\tand\nnewline\r\n\x01\x00": "tab\tand\nnewline\r\n\x01\x00",
    b"x = {\n  },\n  {\n": "x = {\n  },\n  {\n",
    b"mu_\xb5_\xff\xfe": r"mu_\xb5_\xff\xfe",
    b"cut \xe2\x82": r"cut \xe2\x82",
    b'all\t"of\\ them"\xb5 \xc3\xa9': 'all\t"of\\ them"\\xb5 é',
    rb"half \ud800 pair": "half ? pair",
    b'escaped \\"and\\" raw\t': 'escaped "and" raw\t',
}
VALUES = [
    *(b"", b"nan", b"NaN", b"-nan", b"inf", b"-inf", b"Infinity", b"-Infinity", b"-nan(ind)"),
    *(b"1.#INF", b"1e999", b"9" * 5000, b"0x7f12", b"default_pg", b"True", b"007", b"[1, , nan,]"),
    *(b'"a "b" c"', b'"{"a": "b", "c": 1}"', b'["", ""a"", "b"c"]', rb'"C:\x\"', b'"\xff\n"'),
]
LOG_LINES = [
    b'["started", "saw record "event_id": 12, "stream": 7"]',
    b'["x ["a"], y"]',
    b'["x "]} y"]',
    b'["one " quote"]',
    b'["{"ph": "X", "name": "n"}", "\xff\n"]',
    b'"C:\\dir\\"',
    b'"say "hi""',
    b"nan",
]


def _spoil(text, rng, mark, choices):
    """Put a choice in place of every `mark`; return the text and the choices made."""
    first, *rest = text.split(mark)
    made = [rng.choice(choices) for _ in rest]
    return first + b"".join(a + b for a, b in zip(made, rest, strict=True)), made


@layouts
def test_damaged_names_come_out_as_meant(read, any_chunking, layout):
    rng, listed = random.Random(layout), events(150)
    spoiled = [
        e for e in listed if (e["cat"] == "kernel" and rng.random() < 0.7) or e is listed[-1]
    ]
    for each in spoiled:
        each["name"] = "@"
    text, made = _spoil(trace(listed, layout), rng, b"@", list(NAMES))
    for each, raw in zip(spoiled, made, strict=True):
        each["name"] = NAMES[raw]
    capture, notices = read(text)
    assert capture == read(trace(listed))[0]
    assert notices == {"repaired": len(spoiled)}


@pytest.mark.parametrize("layout", ["minified", "one line", "indented"])
def test_names_are_mended_in_bulk(layout):
    listed = [kernel("@"), kernel('sound "é"'), kernel("@")]
    for raw in (
        b'fused_"gelu"_kernel',
        b"C:\\dir\\",
        b'{"name": "b", "ts": 17.5}',
        b"cut \xe2\x82",
    ):
        text, repaired = repair_names(trace(listed, layout).replace(b"@", raw))
        names = [each["name"] for each in json.loads(text)["traceEvents"]]
        assert (names, repaired) == ([NAMES[raw], 'sound "é"', NAMES[raw]], 2)


def test_mending_in_bulk_equals_mending_each_event(read, monkeypatch):
    pieces = [*(bytes([byte]) for byte in b'"""\\{}[],: \n\0\xffa'), b'"pid"', b'", "', b"}, {"]
    rng, sound = random.Random(2), trace([kernel(), kernel("@"), kernel(), kernel()])
    names = [b"".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(400)]
    in_bulk = [read(sound.replace(b"@", name)) for name in names]
    monkeypatch.setattr(cursor, "repair_names", lambda text: (text, 0))
    assert in_bulk == [read(sound.replace(b"@", name)) for name in names]


@layouts
@pytest.mark.parametrize("key", ["note", "zz last", "Process Group Description"])
def test_damaged_values_lose_no_event(read, any_chunking, layout, key):
    rng, listed = random.Random(layout + key), events(60)
    clean, _ = read(trace(listed))
    for each in listed:
        if "args" in each and rng.random() < 0.6:
            each["args"][key] = "@"
    capture, notices = read(_spoil(trace(listed, layout), rng, b'"@"', VALUES)[0])
    assert capture == clean
    assert set(notices) == {"repaired"}


@layouts
@pytest.mark.parametrize("line", LOG_LINES)
def test_damaged_log_lines_hide_neither_events_nor_header(read, layout, line):
    listed = events(5)
    clean, _ = read(trace(listed))
    for before, after in [
        ({"INFO": "@"} | HEADER, {}),
        (HEADER | {"tool": "@"}, {}),
        ({}, {"warnings": "@"} | HEADER),
        (HEADER, {"warnings": "@"}),
    ]:
        capture, notices = read(trace(listed, layout, before, after).replace(b'"@"', line))
        assert capture == clean
        assert notices == {"repaired": 1}


@layouts
def test_a_cut_anywhere_keeps_the_whole_events_before_it(read, any_chunking, layout):
    listed = [kernel(f'k"{i}' if i % 3 else "k", 1e9 + i) for i in range(40)]
    text = trace(listed, layout, {}, HEADER).replace(b'\\"', b'"')
    start = text.index(b'"traceEvents"')
    closers = [at for at in range(start, len(text)) if text[at] == ord("}")]
    ends = closers[1:80:2]
    for cut in random.Random(1).sample(range(ends[0] + 1, len(text)), 25):
        capture, notices = read(text[:cut])
        assert len(capture.gpu) == sum(end < cut for end in ends)
        assert notices["truncated"] == 1
        assert "unreadable" not in notices


def test_a_cut_gzip_stream_keeps_all_that_inflates(read, any_chunking):
    packed = gzip.compress(trace(events(300)))
    for cut in (len(packed) // 3, len(packed) - 100, len(packed) - 3):
        inflated = zlib.decompressobj(31).decompress(packed[:cut])
        capture, notices = read(packed[:cut])
        assert capture == read(inflated)[0]
        assert notices == {"truncated": 1}


def test_a_failed_checksum_is_reported_and_costs_no_event(read):
    packed = bytearray(gzip.compress(trace(events(50))))
    packed[-6] ^= 1
    capture, notices = read(bytes(packed))
    assert (len(capture.gpu), notices) == (50, {"unreadable": 1})


@layouts
@pytest.mark.parametrize("filler", [b"\0" * 40, b""])
def test_a_lost_stretch_is_reported_and_the_rest_is_kept(read, any_chunking, layout, filler):
    text = trace([kernel(f"name_{i}_", 1e9 + i) for i in range(200)], layout)
    for lost in (0, 77, 198):
        start = text.index(b"name_%d_" % lost) + 3
        end = text.index(b"{", text.index(b"}", start))
        capture, notices = read(text[:start] + filler + b"\n" + text[end:])
        kept = set(capture.gpu.text(capture.gpu.name))
        assert kept == {f"name_{i}_" for i in range(200) if i != lost}
        assert notices == {"unreadable": 1}


@layouts
def test_an_array_in_an_unreadable_event_is_not_taken_for_the_end(read, layout):
    listed = [kernel(ts=1e9 + i, a="@" if i == 1 else 0, grid=[1, 1], z=2) for i in range(5)]
    capture, notices = read(trace(listed, layout).replace(b'"@"', b"::"))
    assert (len(capture.gpu), notices) == (4, {"unreadable": 1})


@pytest.mark.parametrize("overwritten", [1, 9, 11])
def test_a_bracket_in_place_of_a_brace_costs_one_event(read, overwritten):
    text = trace([kernel(ts=1e9 + i) for i in range(5)], "indented")
    at = text.index(b'{\n      "ph"', 600)
    capture, notices = read(text[:at] + b"]" + text[at + overwritten :])
    assert (len(capture.gpu), notices["unreadable"]) == (4, 1)


def test_stray_text_and_commas_between_events(read, any_chunking):
    listed = events(20)
    strays = [
        ",",
        ",,",
        "\n",
        ",\nWARNING: 3 [buffers] dropped\n",
        ",\n[W 12:00] slow\n",
        ",null,",
        "],",
    ]
    body = "".join(json.dumps(e) + strays[i % len(strays)] for i, e in enumerate(listed))
    capture, notices = read(trace("@").replace(b'"@"', f"[{body}]".encode()))
    assert capture == read(trace(listed))[0]
    assert set(notices) == {"repaired"}


def test_a_damaged_last_event_does_not_hide_the_header_after_it(read):
    text = trace([kernel(), "@"], before={}, after=HEADER).replace(b'"@"', b'{"ph": "X", ???}')
    capture, notices = read(text)
    assert (len(capture.gpu), capture.info.source.rank, notices) == (1, 3, {"unreadable": 1})


def test_zeroed_bytes_among_python_frames_are_noticed(read, any_chunking):
    text = trace([kernel()] + [event("python_function", "f", 1e9)] * 500)
    _, notices = read(text[:20_000] + bytes(3000) + text[23_000:])
    assert notices == {"unreadable": 1}


def test_a_second_trace_in_one_file_is_not_merged(read):
    capture, notices = read(trace(events(3)) + trace(events(9)))
    assert len(capture.gpu) == 3
    assert notices["unreadable"] == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (gzip.compress(b""), "empty"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x1f\x8b" + b"x" * 99, "gzip"),
        (b"<html>403</html>", "not JSON"),
        (bytes(5000), "not JSON"),
        (trace(events(1))[:250], "truncated"),
        (b'{"schemaVersion": 1, "traceEvents": [{"ph": ???:}]}', "damaged"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_an_error_and_no_mere_stranger(read, data, cause):
    with pytest.raises(InputError, match=rf"trace\.json: .*{cause}") as raised:
        read(data)
    assert not isinstance(raised.value, NotATrace)
