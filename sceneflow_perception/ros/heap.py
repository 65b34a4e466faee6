"""A heap for a node's process that is ready before the first frames, whose fresh pages would cost several more."""

import ctypes
import platform
from contextlib import suppress

import numpy as np

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # mallopt's
_BLOCK = 30 << 20  # bytes; glibc keeps no larger one
_BLOCKS, _BLOCKS_WITH_IMAGES = 3, 9


def prepare_heap(with_images: bool) -> None:
    """Call it before threads start, so that they share it."""
    if platform.libc_ver()[0] != "glibc":
        return
    for name, value in {_ARENA_MAX: 1, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 512 << 20}.items():
        ctypes.CDLL(None).mallopt(name, value)
    with suppress(MemoryError):
        [np.ones(_BLOCK, np.uint8) for _ in range(_BLOCKS_WITH_IMAGES if with_images else _BLOCKS)]
