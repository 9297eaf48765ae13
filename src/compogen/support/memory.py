"""What this machine's memory can hold, so that work that cannot fit is refused before the system kills it."""

import atexit
import ctypes
import gc
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from compogen.support.errors import CompogenError

CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# torch has no class for this on a CPU or on MPS.
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc")
REMEDY = "Use a smaller batch or --micro-batch, a lower resolution, fewer slots, or a narrower model."


def memory_limit() -> int:
    """In bytes, with swap: the least that the machine, its container and `ulimit` allow."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    if psutil.LINUX:
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def require_memory(work: str, needed: float, remedy: str = REMEDY, limit: int | None = None) -> None:
    if needed > (limit := limit or memory_limit()):
        raise CompogenError(
            f"{work} needs more than the {limit / 2**30:,.1f} GiB of memory that this machine allows: "
            f"{needed / 2**30:,.1f} GiB at the least. {remedy}"
        )


@contextmanager
def needing_memory() -> Iterator[None]:
    """Turn a refused allocation, on any device, into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise CompogenError(f"There is not enough memory. What was finished is kept. {REMEDY} {cause}") from error


# The allocator's settings for processes that are compogen's own.


# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MOST_KEPT, LARGEST_REUSED = 2**29, 2**25
ALLOCATIONS_BETWEEN_COLLECTIONS = 30_000


def keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the system, and faulting them in again can take a third of the next step.

    Python's collector is also kept from walking all that torch has imported, again and again and at the exit.

    This lasts for the whole process, so the library never calls it in a user's program.
    """
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        libc.mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
