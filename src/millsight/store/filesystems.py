"""Detecting network file systems, which lack the shared memory that SQLite's WAL mode needs."""

import re
from pathlib import Path, PurePath

_MOUNT_TABLE = Path("/proc/self/mounts")
_NETWORK_TYPES = set(
    "nfs nfs4 cifs smb3 smbfs ceph afs lustre glusterfs davfs "
    "fuse.sshfs fuse.glusterfs fuse.rclone fuse.s3fs fuse.gvfsd-fuse".split()
)


def is_network_path(path: PurePath) -> bool:
    """Whether `path` is on a network share. Resolve it first, so a mapped drive is a UNC path."""
    if path.drive:
        return not path.drive.endswith(":")
    if not _MOUNT_TABLE.exists():
        return False
    types_by_mount_point = {}
    for entry in _MOUNT_TABLE.read_text("utf-8", "surrogateescape").split("\n")[:-1]:
        _, escaped, filesystem_type, *_ = entry.split(" ")
        mount_point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped)
        types_by_mount_point[mount_point] = filesystem_type
    for ancestor in map(str, (path, *path.parents)):
        if ancestor in types_by_mount_point:
            return types_by_mount_point[ancestor] in _NETWORK_TYPES
    return False
