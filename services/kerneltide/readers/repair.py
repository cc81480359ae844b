"""Rewrites one damaged JSON value as sound JSON.

Profilers print names and numbers into JSON without escaping them. That leaves raw quotes,
backslashes, control characters and foreign bytes in strings, and `nan` or nothing for a number.
"""

import json
import re

import msgspec

from kerneltide.readers import limits

Buffer = bytes | bytearray


class Incomplete(Exception):
    """The value runs past the end of the buffer."""


class Beyond(Exception):
    """The damage is beyond repair."""


_EVENT_KEY = rb'"(?:ph|cat|name|pid|tid|ts|dur|args|id|bp|s|cname)"\s*+:'
_ANY_KEY = rb'"[^"\\\n]{0,200}+"\s*+:'
_CLOSE = rb'(?:,\s*+)?[}\]]\s*+(?:[}\]]|,\s*+(?:[}\]\[]|\{\s*+"|' + _ANY_KEY + rb')|\{\s*+"|\Z)'

# A quote ends a string only where what follows makes sense after one.
_ENDS_NAME = re.compile(rb'"\s*+(?:,\s*+' + _EVENT_KEY + rb"|(?=\})" + _CLOSE + rb")")
_ENDS_MEMBER = re.compile(rb'"\s*+(?:,?\s*+' + _ANY_KEY + rb"|" + _CLOSE + rb")")
_ENDS_ITEM = re.compile(rb'"\s*+(?:,\s*+(?:["\[{]|[-\w.]++\s*+[,\]])|' + _CLOSE + rb")")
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
_RUNAWAY = re.compile(rb'\{\s*+"ph"\s*+:|"ts"\s*+:\s*+"?\d|\0{8}')
#: A verdict this close to the end of the buffer could change with the next chunk.
_LOOKAHEAD_BYTES = 4096


def repair(text: Buffer, start: int, final: bool) -> tuple[bytes, int]:
    """Return the value at `start` as sound JSON, and its end. `final`: no more text will come."""
    mender = _Mender(text, start)
    try:
        value = mender.value(0, _ENDS_MEMBER)
    except Beyond:
        if not final and mender.at + _LOOKAHEAD_BYTES > len(text):
            raise Incomplete from None
        raise
    if not final and mender.at + _LOOKAHEAD_BYTES > len(text):
        raise Incomplete
    return value, mender.at


class _Mender:
    def __init__(self, text: Buffer, at: int) -> None:
        self.text = text
        self.at = at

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
        self.at = end_of(_SPACE, self.text, self.at)
        if self.at >= len(self.text):
            raise Incomplete
        closes = self.text.startswith(bracket, self.at)
        self.at += closes
        return closes

    def _object(self, depth: int) -> bytes:
        self.at += 1
        members: dict[bytes, bytes] = {}
        while not self._closes(b"}"):
            match = _KEY.match(self.text, self.at)
            if not match:
                raise Beyond
            key, self.at = _quoted(match[1]), match.end()
            value = self.value(depth + 1, _ENDS_NAME if key == b'"name"' else _ENDS_MEMBER)
            if key in (b'"ts"', b'"cat"') and members.get(key, value) != value:
                # Two events have run together.
                raise Beyond
            members[key] = value
        return b"{%s}" % b",".join(map(b":".join, members.items()))

    def _array(self, depth: int) -> bytes:
        self.at += 1
        items = bytearray()
        while not self._closes(b"]"):
            before = self.at
            items += self.value(depth + 1, _ENDS_ITEM) + b","
            if self.at == before:
                raise Beyond
        return b"[%s]" % items[:-1]

    def _string(self, ending: re.Pattern[bytes]) -> bytes:
        start = self.at + 1
        end = self._sound_end(ending)
        if end is None:
            end = self._likely_end(start, ending)
        if _RUNAWAY.search(self.text, start, end):
            raise Beyond
        self.at = end + 1
        return _quoted(self.text[start:end])

    def _sound_end(self, ending: re.Pattern[bytes]) -> int | None:
        """The closing quote by JSON's own rule, if what follows bears it out."""
        if not (sound := _STRING.match(self.text, self.at)):
            return None
        end = sound.end() - 1
        if ending is _ENDS_NAME and not _NAME_GOES_ON.search(self.text, self.at, end):
            ending = _ENDS_MEMBER
        return end if ending.match(self.text, end) else None

    def _likely_end(self, start: int, ending: re.Pattern[bytes]) -> int:
        """Go from quote to quote, so that the search never passes the start of the next event."""
        at = start
        while (quote := self.text.find(b'"', at)) >= 0:
            if ending.match(self.text, quote):
                return quote
            if self.text.startswith((b'"ph"', b'"ts"'), quote) and _KEY.match(self.text, quote):
                self.at = quote
                raise Beyond
            at = quote + 1
        raise Incomplete

    def _bare(self) -> bytes:
        start, self.at = self.at, end_of(_BARE, self.text, self.at)
        word = bytes(self.text[start : self.at]).strip()
        if _LITERAL.fullmatch(word):
            return word
        return _quoted(word) if word else b"null"


def end_of(pattern: re.Pattern[bytes], text: Buffer, at: int) -> int:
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
