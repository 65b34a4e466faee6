"""Keeping the numerical libraries' idle threads from holding on to cores that other programs need."""

import os

# By default an idle thread spins for milliseconds. Where the cores are shared, it does so on the very core that the
# thread it waits for needs, at each of a network's thousands of operations. These spin for tens of microseconds.
_OPENMP = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}  # GNU's, and LLVM's and Intel's
_OPENBLAS = {"OPENBLAS_THREAD_TIMEOUT": "16"}  # log2 of clock cycles


def limit_spinning() -> None:
    """For a program's first line: the libraries read these settings as they load. The user's own are kept."""
    for name, value in (_OPENBLAS if "OMP_WAIT_POLICY" in os.environ else _OPENBLAS | _OPENMP).items():
        os.environ.setdefault(name, value)
