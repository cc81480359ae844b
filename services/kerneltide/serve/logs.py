"""Structured logs on stderr: one line for each event, as JSON or as key=value text."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

_BUILT_IN_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_BURST_LINES = 50
_BURST_S = 10.0


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage(),
    }
    fields.update({k: v for k, v in vars(record).items() if k not in _BUILT_IN_FIELDS})
    if record.exc_info:
        fields["traceback"] = logging.Formatter().formatException(record.exc_info)
    return fields


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_fields(record), default=str)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        time, level, _, message = (fields.pop(k) for k in ("time", "level", "logger", "message"))
        # JSON quoting keeps a name's control characters away from the terminal.
        pairs = (f"{key}={json.dumps(value, default=str)}" for key, value in fields.items())
        return " ".join([time[11:19], level.upper(), json.dumps(message)[1:-1], *pairs])


class BurstFilter(logging.Filter):
    """Keeps a flood of bad messages from flooding the log. The metrics still count them all."""

    def __init__(self) -> None:
        super().__init__()
        self._bursts: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        since_s, lines = self._bursts.get(place, (record.created, 0))
        if record.created - since_s > _BURST_S:
            if lines > _BURST_LINES:
                record.suppressed_before = lines - _BURST_LINES
            since_s, lines = record.created, 0
        self._bursts[place] = since_s, lines + 1
        return lines < _BURST_LINES


def configure(log_format: str, level: str) -> None:
    """`log_format` is "json", "text", or "auto" for text on a terminal and JSON elsewhere."""
    as_text = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    handler.addFilter(BurstFilter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("kerneltide").setLevel(level.upper())
    # Its debug lines hold credentials, and it reports each retry that the loop reports once.
    logging.getLogger("kafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
