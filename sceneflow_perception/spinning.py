"""Keeping the numerical libraries' idle threads from holding on to cores that other programs need."""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

# By default an idle thread spins for milliseconds. Where the cores are shared, it does so on the very core that the
# thread it waits for needs, at each of a network's thousands of operations. These spin for tens of microseconds.
_OPENMP = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}  # GNU's, and LLVM's and Intel's
_OPENBLAS = {"OPENBLAS_THREAD_TIMEOUT": "16"}  # log2 of clock cycles


def limit_spinning() -> None:
    """For a program's first line: the libraries read these settings as they load. The user's own are kept."""
    for name, value in (_OPENBLAS if "OMP_WAIT_POLICY" in os.environ else _OPENBLAS | _OPENMP).items():
        os.environ.setdefault(name, value)


def share_cores() -> None:
    """The same for the OpenMP libraries that are loaded already, unless the environment has told them how to wait."""
    if "OMP_WAIT_POLICY" in os.environ:
        return
    for pool in thread_pools().select(user_api="openmp").lib_controllers:
        if hasattr(pool.dynlib, "kmp_set_blocktime"):
            if "KMP_BLOCKTIME" not in os.environ:
                pool.dynlib.kmp_set_blocktime(0)
        elif pool.prefix == "libgomp" and "GOMP_SPINCOUNT" not in os.environ:
            _throttle(pool.filepath)
    if "torch" not in sys.modules:  # a network is a fifth faster with these settings than throttled
        limit_spinning()


def thread_pools() -> Any:
    """Those of the loaded libraries."""
    return _thread_pools("torch" in sys.modules)


@cache
def _thread_pools(with_torch: bool) -> Any:
    from threadpoolctl import ThreadpoolController  # launch files import this module, and may lack it

    return ThreadpoolController()  # a search of milliseconds


@cache
def _throttle(library: str) -> None:
    """GNU's has no call for it, but spins only 100 times while it has more threads than CPUs: keep some asleep."""
    openmp, started = ctypes.CDLL(library), threading.Event()

    def keep_team() -> None:
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, openmp.omp_get_num_procs() + 1, 0)
        started.set()
        threading.Event().wait()  # a team ends with its thread

    threading.Thread(target=keep_team, name="sceneflow-idle", daemon=True).start()
    started.wait()
