"""Runs a command so that each of its PyTorch processes gets an agent."""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from kerneltide.agent.job.folder import short_hash
from kerneltide.agent.job.pauses import disabled
from kerneltide.agent.job.settings import VARIABLE, Settings
from kerneltide.base.errors import InputError
from kerneltide.events.vendors import Vendor, VendorTable

if TYPE_CHECKING:
    from kerneltide.log.location import LogLocation

_BOOTSTRAP = Path(__file__).parent / "job" / "bootstrap"


def launch(command: Sequence[str], settings: Settings) -> NoReturn:
    """Become the command, so that its signals and exit status are its own."""
    path = os.pathsep.join(filter(None, [str(_BOOTSTRAP), os.environ.get("PYTHONPATH")]))
    added = {} if disabled() else {"PYTHONPATH": path, VARIABLE: settings.to_json()}
    # Python ignores these, and that would be inherited.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), os.environ | added)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run: {error.strerror}") from None


def shipper_command(arguments: Sequence[str]) -> list[str]:
    """A shipper is `kerneltide ARGUMENTS`, so it finds secrets as any command does."""
    return [sys.executable, "-P", "-m", "kerneltide", *arguments]


def destination_of(location: "LogLocation") -> str:
    place = sorted(location.kafka.servers) if location.kafka else str(location.directory.resolve())
    return short_hash(place, location.prefix)


def device_types(device: str, vendors: Iterable[Vendor] = ()) -> dict[str, tuple[list[str], str]]:
    """Return what a job needs of the vendor table, once `device` is known to be in it."""
    table = VendorTable(vendors)
    if device:
        table.for_device(device)
    rows = {kind: table.for_device(kind) for row in table.rows for kind in row.device_types}
    return {kind: (list(row.activities), row.backend) for kind, row in rows.items()}
