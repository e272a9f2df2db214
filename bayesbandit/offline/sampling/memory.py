"""Refuse a fit beforehand if it cannot be held. Running out inside nutpie aborts the process."""

import sys
from pathlib import Path

import psutil

from bayesbandit.errors import InputError

_CGROUP = Path("/sys/fs/cgroup")  # where a Linux container states its limit
_LIMIT_FILES = "memory.max", "memory/memory.limit_in_bytes"  # in versions 2 and 1


def check(
    needed: float, what: str, advice: str = "use fewer arms, features, chains or draws"
) -> None:
    """`needed` is in bytes, beyond what the process holds now."""
    if needed > (free := available()):
        raise InputError(
            f"{what} would take {needed / 2**30:.1f} GB of memory, but only {free / 2**30:.1f} GB "
            f"are free: {advice}"
        )


def available() -> float:
    """The least of the machine's free memory, and the room under any limit on this process."""
    held, rooms = psutil.Process().memory_info(), [psutil.virtual_memory().available]
    if sys.platform != "win32":
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            rooms.append(cap - held.vms)
    for path in (_CGROUP / name for name in _LIMIT_FILES):
        if path.is_file() and (text := path.read_text().strip()).isdigit():
            rooms.append(int(text) - held.rss)
    return max(min(rooms), 0)
