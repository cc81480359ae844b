"""Times as people type them."""

import time

import pytest

from kerneltide.base.errors import InputError
from kerneltide.base.times import parse_time_ns
from kerneltide.base.wording import utc_text

#: 2026-07-01T12:00:00Z, which is 14:00 in the zone below.
NOW_NS = 1_782_907_200 * 10**9


@pytest.fixture(autouse=True)
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("2026-07-01T12:00:00Z", ["now", " NOW ", "0s"]),
        ("2026-07-01T10:00:00Z", ["2h", "-2h", "2h ago", "now-2h", "2 hours ago", "120min"]),
        ("2026-07-01T10:30:00Z", ["1h30m", "1.5h", "1 hour 30 minutes ago"]),
        ("2026-07-01T11:00:00Z", ["an hour ago", "last hour", "1pm", "today 1:00 PM", "11am UTC"]),
        ("2026-06-30T22:05:00Z", ["12:05am", "2026-7-1 0:05", "2026/07/01, 00:05"]),
        ("2026-07-01T10:00:00Z", ["12pm", "2026-07-01 12:00 pm"]),
        ("2026-06-24T12:00:00Z", ["7d", "1w", "1 week ago"]),
        ("2026-07-01T07:05:00Z", ["09:05", "9:05", "today 9:05:00", "07:05Z", "7:05 UTC"]),
        ("2026-06-29T22:00:00Z", ["yesterday", "2026-06-30", "20260630"]),
        (
            "2026-03-01T13:30:00Z",
            [
                "2026-03-01T14:30",
                "2026-03-01 14:30:00",
                "2026-03-01t13:30z",
                "2026-03-01 13:30:00 UTC",
                "2026-03-01T08:30:00-05:00",
                "2026-03-01 19:00:00 +0530",
                "2026-03-01 13:30:00.123 +0000 UTC",
                "2026-03-01 14:30:00 +0100 CET",
                "2026-03-01 17:30:00 +0400 +04",
                "Sun Mar  1 13:30:00 UTC 2026",
                "Sun Mar  1 01:30:00 PM UTC 2026",
                "20260301T133000Z",
                "1772371800",
                "@1772371800",
                "1772371800000",
                "1772371800000000000",
            ],
        ),
    ],
)
def test_spellings(expected, spellings):
    for text in spellings:
        assert utc_text(parse_time_ns(text, now_ns=NOW_NS)) == expected, text


@pytest.mark.parametrize("text", ["03/01/2026", "13pm", "14:30 CST", "Sun Mar 1 13:30:00 IST 2026"])
def test_an_ambiguous_time_is_refused_and_not_guessed(text):
    with pytest.raises(InputError):
        parse_time_ns(text)


def test_no_nanosecond_is_lost():
    for text in ("2026-07-01T12:00:00.123456789Z", "1782907200.123456789"):
        assert parse_time_ns(text) == NOW_NS + 123_456_789


@pytest.mark.parametrize(
    "text", ["", "2", "2 parsecs", "2026-13-01", "25:00", "0001-01-01", "9999-01-01", "99999999w"]
)
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(InputError, match="--since takes a time such as 2h"):
        parse_time_ns(text, "--since")
