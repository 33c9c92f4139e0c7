import os

import pytest

from millsight.core import resources
from millsight.core.errors import ConfigError
from millsight.core.resources import (
    build_worker_environment,
    count_allowed_cores,
    get_available_memory,
)


@pytest.fixture
def make_root(tmp_path, monkeypatch):
    """A file system with the given cgroup files, on a computer with 64 cores."""
    monkeypatch.setattr(resources, "_count_affinity_cores", lambda: 64)
    monkeypatch.delenv("MILLSIGHT_CORES", raising=False)

    def write_files(membership="", files=None):
        contents = {f"sys/fs/cgroup/{name}": text for name, text in (files or {}).items()}
        for name, text in (contents | {"proc/self/cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, 64),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/a/b\n", {"a/cpu.max": "1200000 100000\n", "a/b/cpu.max": "max 100000\n"}, 12),
        ("3:cpu,cpuacct:/docker/1\n", {"cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
    ],
)
def test_count_allowed_cores_cgroup_quota_limits_count(make_root, membership, files, expected):
    root = make_root(membership, files | {"cpu/cpu.cfs_period_us": "100000\n"})
    assert count_allowed_cores(root) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Linux only")
def test_count_allowed_cores_affinity_of_one_core_returns_one():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert count_allowed_cores() == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("process_count", "expected"), [(1, 16), (3, 6), (4, 4), (20, 1)])
def test_count_allowed_cores_worker_environment_divides_cores(
    make_root, monkeypatch, process_count, expected
):
    monkeypatch.setenv("MILLSIGHT_CORES", "16")
    for name, value in build_worker_environment(process_count).items():
        monkeypatch.setenv(name, value)
    assert count_allowed_cores(make_root()) == expected


@pytest.mark.parametrize("text", ["0", "-2", "all"])
def test_count_allowed_cores_invalid_variable_raises_config_error(monkeypatch, text):
    monkeypatch.setenv("MILLSIGHT_CORES", text)
    with pytest.raises(ConfigError, match="MILLSIGHT_CORES must be a positive integer"):
        count_allowed_cores()


def test_get_available_memory_cgroup_limit_bounds_result(make_root):
    root = make_root("0::/a\n", {"memory.max": "1000\n", "a/memory.max": "max\n"})
    assert get_available_memory(root) == 1000
