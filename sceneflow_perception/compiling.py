"""Numba, set up so that kernels compile quickly and are kept on disk wherever that is possible."""

import logging
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

log = logging.getLogger(__name__)

# Kernels allocate nothing, and so need no reference counts, which would be most of the code that LLVM has to optimise.
_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A function for Python to call. It releases the GIL."""
    options = _LEAN | {"nogil": True} | options
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        _warn_of_no_cache()
        return numba.njit(function, **options)


def compile_helper(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only kernels may call. It is kept on disk as a part of them."""
    return register_jitable(**_LEAN | options)(function)


@contextmanager
def compiling_ahead(code: str) -> Iterator[None]:
    """If the block has to compile, run `code` in a second process, which leaves its kernels on disk for this one.

    A thread would not do, as Numba compiles one function at a time. If that process fails, the block only takes longer.
    """
    listener = _StartOnCompile(
        [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; {code}"]
    )
    try:
        with event.install_listener("numba:compile", listener):
            yield
    finally:
        if listener.process:
            listener.process.kill()
            listener.process.wait()


class _StartOnCompile(event.Listener):
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, event: event.Event) -> None:
        self.process = self.process or subprocess.Popen(self._command, stderr=subprocess.DEVNULL)

    def on_end(self, event: event.Event) -> None:
        pass


@cache
def _warn_of_no_cache() -> None:
    log.warning("every start compiles the kernels anew; set NUMBA_CACHE_DIR to a folder that can be written")
