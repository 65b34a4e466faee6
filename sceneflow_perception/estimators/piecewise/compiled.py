"""The Numba settings of the geometric kernels."""

import numba

# Cached on disk, and without the GIL so that other threads keep running. NaN and infinity keep their meaning.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"})
