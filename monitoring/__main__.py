"""Write the rules and dashboards."""

import argparse
import re
from pathlib import Path

from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import InputError, KerneltideError
from monitoring.files import FOLDERS, render
from monitoring.rules import Site


def _url(text: str) -> str:
    # These end up inside templates. The chart's schema allows the same characters.
    if not re.fullmatch(r"[A-Za-z0-9._~:/?&=%@+\[\]-]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percent-encoded URL without a #")
    return text.removesuffix("/")


def main() -> None:
    default = Site()
    parser = argparse.ArgumentParser(prog="python -m monitoring", description=__doc__)
    parser.add_argument("--output", type=Path, help="a folder, instead of the checkout's own")
    parser.add_argument("--page-url", type=_url, default=default.page_url)
    parser.add_argument("--runbooks-url", type=_url, default=default.runbooks_url)
    parser.add_argument("--datasource-uid", default=default.datasource_uid)
    parser.add_argument("--labels", nargs="*", default=default.labels, help="as in [metrics]")
    given = parser.parse_args()
    site = Site(given.page_url, given.runbooks_url, given.datasource_uid, tuple(given.labels))
    if site != default and not given.output:
        parser.error("settings of your own need --output: the chart relies on the defaults")
    try:
        for folder in [given.output] if given.output else FOLDERS:
            _write(folder, render(site))
    except (OSError, InputError, KerneltideError) as error:
        parser.error(str(error))


def _write(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(path) as file:
            file.write(text.encode())
        print(path)


if __name__ == "__main__":
    main()
