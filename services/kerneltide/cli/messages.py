"""Progress and warnings on stderr, with text from traces made harmless."""

import sys
from collections import Counter

from msgspec.structs import replace

from kerneltide.base.plain import printable
from kerneltide.events.losses import REASONS, Notice


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(notices: list[Notice]) -> None:
    # A recording gives the same notice for each of its captures.
    counts: Counter[Notice] = Counter()
    for notice in notices:
        counts[replace(notice, count=0)] += notice.count
    for notice in (replace(each, count=count) for each, count in counts.items()):
        if notice.code == "bad_file":
            line = f"kerneltide: {notice.message}"
        else:
            level = "note" if REASONS[notice.code].severity == "info" else "warning"
            times = f", {notice.count:,} times" if notice.count > 1 else ""
            line = f"{level}: {notice.path}: {notice.message} ({notice.code}{times})"
        say(line)
