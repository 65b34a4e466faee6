"""How many threads work, and a second core for what releases the GIL: OpenCV, NumPy and our kernels."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import cv2

from sceneflow_perception.spinning import thread_pools

First = TypeVar("First")
Second = TypeVar("Second")


def usable_cores() -> int:
    """Within the process's affinity and a container's quota."""
    return cv2.getNumberOfCPUs()


@contextmanager
def limited(threads: int) -> Iterator[None]:
    """At most so many threads in each library, or as many as it has for 0. OpenCV's number also sizes our own pool.

    BLAS always gets one: our matrices are small, and its idle threads spin for a tenth of a second.
    """
    with ExitStack() as stack:
        stack.enter_context(thread_pools().select(user_api="blas").limit(limits=1))
        if threads := min(threads, usable_cores()):
            if (torch := sys.modules.get("torch")) and torch.get_num_threads() != threads:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(threads)
            stack.enter_context(openmp_limited(threads))
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(threads)
        yield


def openmp_limited(threads: int) -> AbstractContextManager[object]:
    """For the calling thread alone. Unlike `torch.set_num_threads`, it keeps oneDNN's compiled kernels."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # a thread's first call overwrites the limit
    return thread_pools().select(user_api="openmp").limit(limits=threads)


def has_pool() -> bool:
    """If not, `start` does its work at once."""
    return cv2.getNumThreads() > 1


def together(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Both results, computed side by side if a core is free. `second` must not call this function itself."""
    pending = start(second)
    return first(), second() if pending.cancel() else pending.result()


def start(work: Callable[[], First]) -> Future[First]:
    """For work whose result is needed much later. It must not call `together` itself."""
    if has_pool():
        return _pool(os.getpid(), cv2.getNumThreads()).submit(work)
    done = Future[First]()
    done.set_result(work())
    return done


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Kept, as a new thread starts too late for a few milliseconds' work; per process, as a fork has no threads."""
    return ThreadPoolExecutor(threads - 1 if threads < usable_cores() else None, "sceneflow")
