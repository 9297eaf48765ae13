"""The allocator's settings for processes that are compogen's own."""

import ctypes
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MOST_KEPT, LARGEST_REUSED = 2**29, 2**25


def keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the system, and faulting them in again can take a third of the next step.

    This lasts for the whole process, so the library never calls it in a user's program.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        libc.mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
