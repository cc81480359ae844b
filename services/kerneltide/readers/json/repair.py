"""Rewrites one damaged JSON value as sound JSON.

Profilers print names and numbers into JSON without escaping them. That leaves raw quotes,
backslashes, control characters and foreign bytes in strings, and `nan` or nothing for a number.
"""

import json
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import msgspec

from kerneltide.readers import limits

Buffer = bytes | bytearray
UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError)


class _Beyond(Exception):
    """The damage is beyond repair."""


_EVENT_KEY = rb'"(?:ph|cat|name|pid|tid|ts|dur|args|id|bp|s|cname)"\s*+:'
_ANY_KEY = rb'"[^"\\\n]{0,200}+"\s*+:'
_AFTER_BRACKET = rb'\s*+(?:[}\]]|,\s*+(?:[}\]\[]|\{\s*+"|' + _ANY_KEY + rb')|\{\s*+"|\Z)'
_OBJECT_ENDS = rb"(?:,\s*+)?\}" + _AFTER_BRACKET
_ARRAY_ENDS = rb"(?:,\s*+)?\]" + _AFTER_BRACKET

# A quote ends a string only where what follows makes sense after one.
_ENDS_NAME = re.compile(rb'"\s*+(?:,\s*+' + _EVENT_KEY + rb"|" + _OBJECT_ENDS + rb")")
_ENDS_MEMBER = re.compile(rb'"\s*+(?:,?\s*+' + _ANY_KEY + rb"|" + _OBJECT_ENDS + rb")")
_ENDS_ITEM = re.compile(rb'"\s*+(?:,\s*+(?:["\[{]|[-\w.]++\s*+[,\]])|' + _ARRAY_ENDS + rb")")
_NAME_GOES_ON = re.compile(rb"[(\[{]")

_SPACE = re.compile(rb"[\s,]*+")
_KEY = re.compile(rb'"((?:[^"\\\n]|\\.|"(?!\s*+[:,])){0,1000}+)"\s*+:\s*+')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_PLAIN = re.compile(rb"[ !#-\[\]-~]*+")
_BARE = re.compile(rb'[^,{}\[\]":\n\0]*+')
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d{0,39})(?:\.\d+)?(?:[eE][-+]?\d\d?)?|true|false|null")
_SOUND_ESCAPES = re.compile(r'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_RAW_QUOTE = re.compile(r'(\\.)|"', re.DOTALL)
#: A string with one of these in it has lost its end, and runs on into another event.
_RUNAWAY = re.compile(
    rb'"(?:ph|cat)"\s*+:\s*+"|\}\s*+\]\s*+,\s*+"\w++"\s*+:|"ts"\s*+:\s*+"?\d|\0{8}'
)
#: JSON that a user printed into a name. It may have any key but the one that marks an event.
_PRINTED = re.compile(
    rb'\{(?:"(?!ph")\w{1,200}+": ?+(?:"[^"\n]{0,999}+"|[-+.\w]{1,99}+)(?:, ?+|(?=\})))++\}'
)
#: An event as Kineto begins it, with a name that is not plain. No match passes the next `"ph"`,
#: which keeps a search linear.
_ODD_NAME = re.compile(
    rb'("ph": ?+"\w",\s*+"cat": ?+"\w*+",\s*+"name": ?+)(?!"%s",)' % _PLAIN.pattern
    + rb'("(?:[^"]++|"(?!,\s*+"pid"|ph"))*+")(?=,\s*+"pid":)'
)
_ENDS_EARLY = re.compile(_STRING.pattern + rb"\s*+[,}]", re.DOTALL)


class Repair(NamedTuple):
    #: Sound JSON, or None where the damage is beyond repair.
    value: bytes | None
    end: int
    #: How far the text was searched.
    reached: int


def repair(text: Buffer, start: int) -> Repair:
    """Rewrite the value at `start`. More text can change a result that `reached` near its end."""
    mender = _Mender(text, start)
    try:
        value = mender.value(0, _ENDS_MEMBER)
    except _Beyond:
        value = None
    return Repair(value, mender.at, max(mender.at, mender.reached))


def repair_names(events: Buffer) -> tuple[bytes, int]:
    """Mend the names in a run of events as `repair` would, each once. Count the events changed."""
    pieces = _ODD_NAME.split(bytes(events))
    names = pieces[2::3]
    pieces[2::3] = mended = list(map(cache(_mended_name), names))
    return b"".join(pieces), sum(map(bytes.__ne__, names, mended))


def _mended_name(quoted: bytes) -> bytes:
    """Leave a name as it is if it is sound, or if it may end before its last quote."""
    with suppress(*UNDECODABLE):
        msgspec.json.decode(quoted)
        return quoted
    mender = _Mender(quoted + b', "pid":', 0)
    with suppress(_Beyond):
        mended = mender.value(1, _ENDS_NAME)
        if mender.at == len(quoted) and not _ENDS_EARLY.match(quoted):
            return mended
    return quoted


class _Mender:
    def __init__(self, text: Buffer, at: int) -> None:
        self.text = text
        self.at = self.reached = at

    def value(self, depth: int, ending: re.Pattern[bytes]) -> bytes:
        if depth > limits.MAX_NESTING:
            raise limits.too_deep()
        first = self.text[self.at : self.at + 1]
        if first == b"{":
            return self._object(depth)
        if first == b"[":
            return self._array(depth)
        return self._string(ending) if first == b'"' else self._bare()

    def _closes(self, bracket: bytes) -> bool:
        self.at = after_space(self.text, self.at)
        if self.at >= len(self.text):
            raise _Beyond
        closes = self.text.startswith(bracket, self.at)
        self.at += closes
        return closes

    def _object(self, depth: int) -> bytes:
        self.at += 1
        members: dict[bytes, bytes] = {}
        while not self._closes(b"}"):
            match = _KEY.match(self.text, self.at)
            if not match:
                raise _Beyond
            key, self.at = _quoted(match[1]), match.end()
            names_event = depth == 0 and key == b'"name"'
            value = self.value(depth + 1, _ENDS_NAME if names_event else _ENDS_MEMBER)
            if key in (b'"ts"', b'"cat"') and members.get(key, value) != value:
                # Two events have run together.
                raise _Beyond
            members[key] = value
        return b"{%s}" % b",".join(map(b":".join, members.items()))

    def _array(self, depth: int) -> bytes:
        self.at += 1
        items = bytearray()
        while not self._closes(b"]"):
            before = self.at
            items += self.value(depth + 1, _ENDS_ITEM) + b","
            if self.at == before:
                raise _Beyond
        return b"[%s]" % items[:-1]

    def _string(self, ending: re.Pattern[bytes]) -> bytes:
        start = self.at + 1
        end = self._sound_end(ending)
        end = end or self._likely_end(start, ending)
        if end is None and ending is _ENDS_NAME:
            return self._string(_ENDS_MEMBER)
        if end is None or _RUNAWAY.search(_PRINTED.sub(b"", self.text[start:end])):
            raise _Beyond
        self.at = end + 1
        return _quoted(self.text[start:end])

    def _sound_end(self, ending: re.Pattern[bytes]) -> int | None:
        """The closing quote by JSON's own rule, if what follows bears it out."""
        sound = _STRING.match(self.text, self.at)
        self.reached = max(self.reached, sound.end() if sound else len(self.text))
        if not sound:
            return None
        end = sound.end() - 1
        if ending is _ENDS_NAME and not _NAME_GOES_ON.search(self.text, self.at, end):
            ending = _ENDS_MEMBER
        return end if ending.match(self.text, end) else None

    def _likely_end(self, start: int, ending: re.Pattern[bytes]) -> int | None:
        """Take the first fitting quote that is outside any JSON object printed into the string."""
        text, at, open_objects, first = self.text, start, 0, None
        while (quote := text.find(b'"', at)) >= 0:
            open_objects = max(0, open_objects - text.count(b"}", at, quote))
            self.reached = max(self.reached, quote)
            if quote > start and (printed := _PRINTED.match(text, quote - 1)):
                at = printed.end()
                continue
            if ending.match(text, quote):
                if not open_objects:
                    return quote
                first = first or quote
            # These keys are nowhere else in a name, so the search stays within the event.
            if text.startswith((b'"ph"', b'"ts"'), quote) and _KEY.match(text, quote):
                break
            open_objects += text[quote - 1] == ord("{")
            at = quote + 1
        else:
            self.reached = len(text)
        return first

    def _bare(self) -> bytes:
        start, self.at = self.at, _end_of(_BARE, self.text, self.at)
        word = bytes(self.text[start : self.at]).strip()
        if _LITERAL.fullmatch(word):
            return word
        return _quoted(word) if word else b"null"


def after_space(text: Buffer, at: int) -> int:
    """Commas count as space, since damaged files have too few and too many."""
    return _end_of(_SPACE, text, at)


def _end_of(pattern: re.Pattern[bytes], text: Buffer, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _quoted(raw: Buffer) -> bytes:
    if _PLAIN.fullmatch(raw):
        return b'"%s"' % raw
    text = raw.decode(errors="surrogateescape")
    # One backslash that is no escape shows that the writer escaped none, as in `lib\new\x.py`.
    if "\\" in text and _SOUND_ESCAPES.fullmatch(text):
        escaped = _RAW_QUOTE.sub(lambda match: match[1] or '\\"', text)
        text = json.loads(f'"{escaped}"', strict=False)
    try:
        encoded = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        encoded = text.encode(errors="replace")
    return msgspec.json.encode(encoded.decode(errors="backslashreplace"))
