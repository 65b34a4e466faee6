"""Numba, set up so that kernels compile quickly and are kept on disk wherever that is possible."""

import gc
import logging
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.extending import register_jitable

log = logging.getLogger(__name__)

# Kernels allocate nothing, and so need no reference counts, which would be most of the code that LLVM has to optimise.
_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}  # NaN and infinity keep their meaning
_HELPERS: list[Callable[..., Any]] = []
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

    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        """Numba only watches the kernel's own file, and not those of the helpers that are compiled into it."""
        files = {each.__code__.co_filename for each in _helpers_in(self._py_func.__globals__)}
        return *super()._index_key(signature, codegen), sum(zlib.crc32(Path(file).read_bytes()) for file in files)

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
    _HELPERS.append(function)
    return register_jitable(**_LEAN | options)(function)


kernel = partial(compile_kernel, fastmath=_FAST_MATH)
helper = partial(compile_helper, fastmath=_FAST_MATH, forceinline=True)  # a call would copy every array's header


@contextmanager
def few_collections() -> Iterator[None]:
    """The compiler makes so many objects that collecting them as often as usual takes an eighth of its time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and 100_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _helpers_in(module: dict[str, Any]) -> Iterator[Callable[..., Any]]:
    """Those that a module's globals hold, and those that their modules do."""
    for each in _HELPERS:
        if module.get(each.__name__) is each and each.__globals__ is not module:
            yield from (each, *_helpers_in(each.__globals__))


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)
