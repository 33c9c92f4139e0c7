"""Freed memory goes back to the system."""

import platform

import psutil
import pytest

from millsight.core import memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no trimming")
def test_trim_if_due_fragmented_heap_lowers_resident_memory(monkeypatch):
    monkeypatch.setattr(memory, "_TRIM_INTERVAL_SECONDS", 0)
    trimmer = memory.MallocTrimmer()
    blocks = [b"x" * (50_000 + index % 2) for index in range(2000)]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    trimmer.trim_if_due()
    assert before - psutil.Process().memory_info().rss > 25e6
