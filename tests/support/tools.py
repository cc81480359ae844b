"""Finds the programs that scripts/install-tools.sh provides."""

import os
import shutil
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Fixed at import, so that a test may move HOME or XDG_CACHE_HOME and still find its tools.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerneltide"

_OTHER_NAMES = {
    "alertmanager": ("prometheus-alertmanager",),
    "chromium": ("chromium-browser", "google-chrome"),
}


def missing(what, remedy="run scripts/install-tools.sh") -> NoReturn:
    """Skip the test. In CI fail it, because there a skip would pass unseen."""
    message = f"{what} is missing: {remedy}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def tool(name):
    """The path of a program, from PATH or else from the cache."""
    for folders in (None, CACHE / "bin"):
        for candidate in (name, *_OTHER_NAMES.get(name, ())):
            if found := shutil.which(candidate, path=folders):
                return found
    missing(name)


def cached(relative, what):
    """The path of something that is installed only in the cache."""
    path = CACHE / relative
    if not path.exists():
        missing(what)
    return path


def shared_folder():
    """The corpus beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "traces").is_dir():
        missing("the corpus", "put it in ../shared")
    return folder
