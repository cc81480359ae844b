"""Progress and warnings on stderr, with text from traces made harmless."""

import sys

from kerneltide.base.plain import printable
from kerneltide.events.losses import REASONS, Notice


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(notices: list[Notice]) -> None:
    for notice in notices:
        if notice.code == "bad_file":
            line = f"kerneltide: {notice.message}"
        else:
            level = "note" if REASONS[notice.code].severity == "info" else "warning"
            times = f", {notice.count:,} times" if notice.count > 1 else ""
            line = f"{level}: {notice.path}: {notice.message} ({notice.code}{times})"
        say(line)
