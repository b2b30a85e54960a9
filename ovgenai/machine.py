"""What this machine has room for."""

import ctypes
import gc
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ovgenai.errors import InputError

TERMINATE = getattr(signal, "SIGBREAK", signal.SIGTERM)
"""The signal with which a service is asked to end. Windows never delivers SIGTERM."""
_CGROUP = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    total: int
    available: int


def memory() -> Memory:
    """Total and available memory, within a container's limit, of which psutil knows nothing."""
    system = psutil.virtual_memory()
    with suppress(OSError, ValueError, KeyError):
        limit = int((_CGROUP / "memory.max").read_text("ascii"))
        used = int(dict(map(str.split, (_CGROUP / "memory.stat").read_text("ascii").splitlines()))["anon"])
        return Memory(min(system.total, limit), min(system.available, limit - used))
    return Memory(system.total, system.available)


def usable_cores(*, counts_siblings: bool = False) -> int:
    """The cores that this process may use, within its affinity and its container's quota.

    A core's second hardware thread counts only with `counts_siblings`.
    """
    allowed = len(psutil.Process().cpu_affinity())
    if not counts_siblings:
        allowed = min(allowed, psutil.cpu_count(logical=False) or allowed)
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text("ascii").split())
            if quota > 0:
                allowed = min(allowed, max(1, round(quota / period)))
    return allowed


def memory_to_run(package_bytes: int) -> int:
    """The memory that running a package takes, as measured with short prompts on packages of 0.3 to 3.5 GB."""
    return round(1.15 * package_bytes) + 250_000_000


def release_memory() -> None:
    """Returns freed memory to the system after a model is dropped. glibc keeps it until it is asked."""
    gc.collect()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def free_disk(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def share_a_disk(one: Path, other: Path) -> bool:
    return _existing(one).stat().st_dev == _existing(other).stat().st_dev


def _existing(path: Path) -> Path:
    whole = path.absolute()
    found = next((each for each in (whole, *whole.parents) if os.path.exists(each)), None)
    if found is None:
        raise InputError(f"{path} is on the drive {whole.anchor}, which is not there. Connect it, or choose another.")
    return found


def amount(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 995e6 else f"{size / 1e6:.{0 if size >= 1e7 else 1}f} MB"
