"""Tells whether a path is on a network file system."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mountinfo")
#: As Linux names them, less the "fuse." that starts the name of one in user space.
_NETWORK = frozenset(
    (
        *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "9p", "virtiofs", "sshfs"),
        *("lustre", "gpfs", "beegfs", "wekafs", "panfs", "daos", "dvs", "pvfs2", "gfs2", "ocfs2"),
        *("ceph", "ceph-fuse", "glusterfs", "juicefs", "quobyte"),
        *("gcsfuse", "s3fs", "blobfuse2", "rclone"),
    )
)


def network_file_system(path: Path) -> str:
    """Return its type, such as "nfs4", or "" for a local disk. The path need not exist yet."""
    try:
        lines = os.fsdecode(MOUNTS.read_bytes()).split("\n")
    except OSError:
        return ""
    real = Path(os.path.realpath(path))
    kinds = {}
    for line in lines:
        mount, _, source = line.partition(" - ")
        if source:
            # A later mount at the same place hides the earlier one.
            kinds[Path(_unescaped(mount.split(" ")[4]))] = source.split(" ")[0]
    kind = next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "")
    return kind if kind.removeprefix("fuse.") in _NETWORK else ""


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), text)
