"""Tuning the allocator. It cannot be undone, so the command does it for its own process, and the library never does."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's names for these options


def keep_freed_memory() -> None:
    """Stop glibc from handing back each training step's memory, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, 512 << 20)
