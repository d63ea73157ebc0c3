"""The cores and memory that this process may use, which can be far less than its host has."""

import math
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NO_LIMIT = 2**62  # version 1 writes a number above this, and version 2 the word "max"


@cache
def _control_groups(controller: str) -> list[Path]:
    """Return the folders of this process's Linux control group and of those above it."""
    folders = []
    for names, path in re.findall(r"\d+:([^:\s]*):(\S*)", " ".join(_read(_MEMBERSHIP))):
        if not names or controller in names.split(","):  # version 2 names none
            own = Path(path.lstrip("/"))
            folders += [_CGROUPS / (names and controller) / part for part in (own, *own.parents)]
    return folders


def _read(*files: Path) -> list[str]:
    """Return the words in those of the files that exist."""
    words = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return words


@cache
def _cpu_quota() -> float:
    quotas = [math.inf]
    for group in _control_groups("cpu"):
        words = _read(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # "max" and -1 are no limit
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas)


def usable_cores() -> int:
    """Return the number of cores within the affinity mask and any container's quota."""
    return int(min(os.process_cpu_count() or 1, _cpu_quota()))


@cache
def _blas_libraries() -> list[Any]:
    controller = sys.modules["threadpoolctl"].ThreadpoolController()
    return list(controller.select(user_api="blas").lib_controllers)


def thread_limit() -> int:
    """Return the usable cores, within `OMP_NUM_THREADS` and any limit set by threadpoolctl."""
    limits = [usable_cores()]
    if (text := os.environ.get("OMP_NUM_THREADS", "").split(",")[0]).isdigit():
        limits.append(int(text))
    if hasattr(sys.modules.get("threadpoolctl"), "threadpool_limits"):  # else it has set none
        limits += [library.num_threads or limits[0] for library in _blas_libraries()]
    return max(min(limits), 1)


def available_memory() -> int:
    """Return the bytes left on the host, in any container, and under `ulimit -v` and `-d`."""
    import psutil

    left = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        limit = _read(group / "memory.max", group / "memory.limit_in_bytes")
        if not (limit and limit[0].isdigit() and int(limit[0]) < _NO_LIMIT):
            continue
        if used := _read(group / "memory.current", group / "memory.usage_in_bytes"):
            words = _read(group / "memory.stat")
            counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            prefix = "total_" if "total_active_file" in counts else ""  # in version 1
            cached = sum(counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
            left.append(int(limit[0]) - int(used[0]) + cached)  # the page cache gives way
    if sys.platform == "linux":
        process = psutil.Process()
        sizes = process.memory_info()
        for resource, size in (psutil.RLIMIT_AS, sizes.vms), (psutil.RLIMIT_DATA, sizes.data):
            if (most := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                left.append(most - size)
    return int(min(left))
