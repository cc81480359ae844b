"""Gets an agent into each PyTorch process of a job: around its command, or through a folder."""

import os
import shutil
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from kerneltide.agent.job.folder import short_hash, write_whole
from kerneltide.agent.job.pauses import disabled
from kerneltide.agent.job.settings import VARIABLE, Settings
from kerneltide.base.errors import InputError
from kerneltide.events.vendors import Vendor, VendorTable

if TYPE_CHECKING:
    from kerneltide.log.location import LogLocation

_BOOTSTRAP = Path(__file__).parent / "job" / "bootstrap"
_PACKAGE = Path(__file__).parents[1]
#: The bootstrap looks for this file beside itself.
_INSTALLED_SETTINGS = "kerneltide-job.json"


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


def install(folder: Path, settings: Settings) -> None:
    """Fill `folder`, so that any Python that has it on its PYTHONPATH runs under the agent."""
    if (folder / _PACKAGE.name).resolve() == _PACKAGE.resolve():
        raise InputError(f"{folder}: kerneltide itself is installed here; name another folder")
    sources = {folder / _PACKAGE.name / p.relative_to(_PACKAGE): p for p in _PACKAGE.rglob("*")}
    sources = {to: p for to, p in sources.items() if "__pycache__" not in p.parts and p.is_file()}
    # The job may run as another user.
    umask = os.umask(0o022)
    try:
        for target, source in sources.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        write_whole(folder / _INSTALLED_SETTINGS, settings.to_json().encode())
        # Last and whole, so that a job never finds half an agent.
        write_whole(folder / "sitecustomize.py", (_BOOTSTRAP / "sitecustomize.py").read_bytes())
    except OSError as error:
        raise InputError(f"{folder}: cannot install here: {error.strerror}") from None
    finally:
        os.umask(umask)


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
