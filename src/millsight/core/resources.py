"""The cores and the memory that this process may use, within affinity and cgroup limits."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from millsight.core.errors import ConfigError

CORES_VARIABLE = "MILLSIGHT_CORES"
_PROCESS_COUNT_VARIABLE = "MILLSIGHT_SIBLING_PROCESS_COUNT"
_ROOT = Path("/")


def count_allowed_cores(root: Path = _ROOT) -> int:
    """Return this process's share of the cores. `root` is the parent of `proc` and `sys`.

    The total is the least of the CPU affinity, the cgroup's CPU quota and $MILLSIGHT_CORES.
    """
    limits = [_count_affinity_cores(), *_read_cpu_quotas(root), _read_count(CORES_VARIABLE)]
    total_count = min(filter(None, limits))
    return math.ceil(total_count / (_read_count(_PROCESS_COUNT_VARIABLE) or 1))


def build_worker_environment(process_count: int) -> dict[str, str]:
    """Return the environment in which `process_count` child processes share the allowed cores."""
    return {_PROCESS_COUNT_VARIABLE: str(process_count)}


def get_available_memory(root: Path = _ROOT) -> int:
    """Return the bytes that new processes may take. `root` is the parent of `proc` and `sys`."""
    import psutil

    limits = [psutil.virtual_memory().available]
    for directory in _list_cgroup_directories(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # The file is absent, or says "max".
                limits.append(int((directory / name).read_text()))
    return int(min(limits))


def _read_count(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ConfigError(f"{variable} must be a positive integer, not {text!r}")
    return int(text) if text else None


def _count_affinity_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    elif sys.platform == "win32":  # noqa: RET505  # mypy skips only the branches of other platforms.
        import psutil

        return len(psutil.Process().cpu_affinity())
    else:
        return os.cpu_count() or 1


def _read_cpu_quotas(root: Path) -> Iterator[float]:
    """Yield each CPU quota, in cores, from cgroup v2's file or cgroup v1's pair of files."""
    for directory in _list_cgroup_directories(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # The file is absent, or says "max".
                text = " ".join((directory / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period


def _list_cgroup_directories(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup for `controller`, and its ancestors, whose limits also apply."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount_point = root / "sys/fs/cgroup" / (controller if controllers else "")
            cgroup = PurePosixPath(path.lstrip("/"))
            yield from (mount_point / ancestor for ancestor in (cgroup, *cgroup.parents))
