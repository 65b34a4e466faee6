"""Numba, set up so that kernels compile quickly and are kept on disk wherever that is possible."""

import logging
import pickle
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numba
from numba.core import caching, event, serialize
from numba.extending import register_jitable

log = logging.getLogger(__name__)

# Kernels allocate nothing, and so need no reference counts, which would be most of the code that LLVM has to optimise.
_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_NO_CACHE = "every start compiles the kernels anew; set NUMBA_CACHE_DIR to a folder that can be written"


class _WithChecksum(caching.CompileResultCacheImpl):
    """Damaged machine code would load, and then crash or compute something else."""

    def reduce(self, result: Any) -> tuple[bytes, int]:
        data = serialize.dumps(super().reduce(result))
        return data, zlib.crc32(data)

    def rebuild(self, context: Any, stored: tuple[bytes, int]) -> Any:
        if zlib.crc32(stored[0]) != stored[1]:
            raise ValueError("wrong checksum")
        return super().rebuild(context, pickle.loads(stored[0]))


class _HealingCache(caching.FunctionCache):
    """A file that a power cut or a full disk has damaged is compiled and written anew."""

    _impl_class = _WithChecksum

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling can raise nearly anything
            _warn_once(f"kernels in {self.cache_path} are damaged; compiling them anew")
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:  # the disk is full, or a damaged index could not be replaced
            _warn_once(_NO_CACHE)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A function for Python to call. It releases the GIL."""
    options = _LEAN | {"nogil": True} | options
    kernel: Any = numba.njit(function, **options)
    try:
        kernel._cache = _HealingCache(function)  # as `cache=True` does with Numba's own
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        _warn_once(_NO_CACHE)
    return kernel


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
def _warn_once(text: str) -> None:
    log.warning("%s", text)
