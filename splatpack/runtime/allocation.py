"""Hints to the allocators of disk and memory. They change no result, and may be ignored."""

from __future__ import annotations

import ctypes
import sys
from typing import IO

import numpy as np

_KEEP_SIZE = 1


def reserve_disk(file: IO[bytes], size: int) -> None:
    """Claim a new file's blocks at once, which makes writing them about a third cheaper on ext4 and XFS."""
    # os.posix_fallocate would write to every block where the file system cannot do this.
    if sys.platform == "linux" and (fallocate := getattr(ctypes.CDLL(None), "fallocate64", None)):
        fallocate(file.fileno(), _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))


def reuse_freed_blocks() -> None:
    """Stop glibc from handing each block's arrays back to the system, and faulting them in again.

    It keeps twice the largest allocation that it has seen freed, so this frees a larger, untouched one.
    """
    np.empty(15 << 20, np.uint8)


def release_freed_blocks() -> None:
    """Hand what glibc has kept back to the system, before a step whose arrays would not reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
