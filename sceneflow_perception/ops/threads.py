"""Running Numba's parallel kernels on torch's threads."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# With OpenMP the two libraries share one pool. A second pool would compete with torch's workers, which spin when idle.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a `numba.prange` loop over arrays into a function of CPU tensors. Outputs must be contiguous."""
    # These two flags let sums vectorise. The rest of fastmath would assume that no value is NaN.
    compiled = numba.njit(function, cache=True, nogil=True, parallel=True, fastmath={"reassoc", "contract"})

    @wraps(function)
    def launch(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        if torch.get_num_threads() != threads:  # Numba resizes the shared pool when it starts
            torch.set_num_threads(threads)
        compiled(*(value.detach().contiguous().numpy() if isinstance(value, Tensor) else value for value in arguments))

    return launch


def empty(*shape: int) -> Tensor:
    """A float32 tensor for a kernel to fill. NumPy asks for huge pages, which makes first use several times faster."""
    return torch.from_numpy(np.empty(shape, np.float32))
