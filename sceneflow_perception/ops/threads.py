"""Running Numba's parallel kernels on torch's threads."""

import math
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from sceneflow_perception.compiling import compile_helper, compile_kernel
from sceneflow_perception.ops import backend

# With OpenMP the two libraries share one pool. A second pool would compete with torch's workers, which spin when idle.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]

_FAST_MATH = {"reassoc", "contract"}  # these let sums vectorise; the other flags would assume that nothing is NaN
_ARRAY_PASSES = "comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"  # slow to run
_ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function for kernels to call. That is much quicker than compiling it as part of a parallel loop."""
    return compile_helper(function, fastmath=_FAST_MATH)


def allocating(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `compiled`, for a function that makes scratch arrays."""
    return compile_helper(function, fastmath=_FAST_MATH, _nrt=True)


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a `numba.prange` loop over arrays into a function of CPU tensors. Outputs must be contiguous."""
    only_prange: Any = dict.fromkeys(_ARRAY_PASSES, False)
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_serial"  # Numba's cache goes by the name, and not by the options
    kernels = (
        compile_kernel(function, parallel=only_prange, fastmath=_FAST_MATH),
        compile_kernel(twin, fastmath=_FAST_MATH),
    )

    @wraps(function)
    def launch(*arguments: Any) -> None:
        if not (serial := backend.serial.get()):
            threads = torch.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            if torch.get_num_threads() != threads:  # Numba resizes the shared pool when it starts
                torch.set_num_threads(threads)
        kernel = kernels[serial]
        kernel(*(value.detach().contiguous().numpy() if isinstance(value, Tensor) else value for value in arguments))

    return launch


def empty(*shape: int) -> Tensor:
    """A float32 tensor for a kernel to fill. NumPy asks for huge pages, which makes first use several times faster."""
    size = math.prod(shape)
    memory = torch.from_numpy(np.empty(size + _ALIGNMENT // 4, np.float32))
    return memory[-memory.data_ptr() % _ALIGNMENT // 4 :][:size].view(shape)
