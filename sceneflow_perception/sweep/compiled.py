"""The Numba settings of this package's kernels."""

from functools import partial

from sceneflow_perception.compiling import compile_helper, compile_kernel

_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}  # NaN and infinity keep their meaning

kernel = partial(compile_kernel, fastmath=_FAST_MATH)
helper = partial(compile_helper, fastmath=_FAST_MATH, forceinline=True)  # a call would copy every array's header
