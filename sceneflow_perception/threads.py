"""Using a second core for work that releases the GIL: OpenCV, NumPy and our kernels."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

First = TypeVar("First")
Second = TypeVar("Second")


def together(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Both results, computed side by side. `second` must not call this function itself."""
    pending = start(second)
    return first(), pending.result()


def start(work: Callable[[], First]) -> Future[First]:
    """For work whose result is needed much later. It must not call `together` itself."""
    return _pool(os.getpid()).submit(work)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, as a new thread starts too late for a few milliseconds' work; per process, as a fork has no threads."""
    return ThreadPoolExecutor(thread_name_prefix="sceneflow")
