"""Winograd's transforms along one axis, for kernels too long for square tiles.

Four outputs of a kernel of length r take r + 3 multiplications in place of 4·r (Toom-Cook; Lavin and Gray, 2016).
Arrays are A×L×N×C, with the transformed axis second and the channels last.
"""

import numba
import numpy as np

from sceneflow_perception.ops.threads import parallel_kernel

TILE = 4  # outputs

# Where the polynomials are evaluated, besides infinity. Small values and their reciprocals lose least to rounding.
_POINTS = {5: (0, 1, -1, 2, -2, 1 / 2, -1 / 2), 7: (0, 1, -1, 7 / 4, -7 / 4, 4 / 7, -4 / 7, 4, -1 / 4)}


def matrices(kernel_length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(input to terms, kernel to terms, terms to output), in float64."""
    points = np.array(_POINTS[kernel_length], np.float64)

    def evaluation(coefficients: int) -> np.ndarray:
        return np.vstack([np.vander(points, coefficients, increasing=True), np.eye(coefficients)[-1]])

    return np.linalg.inv(evaluation(len(points) + 1)).T, evaluation(kernel_length), evaluation(TILE).T


@parallel_kernel
def transform_tiles(lines: np.ndarray, matrix: np.ndarray, terms: np.ndarray) -> None:
    """Write zero-padded A×L×N×C lines into A×tiles×N×terms×C."""
    _, length, across, channels = lines.shape
    span, tiles = len(matrix), terms.shape[1]
    for job in numba.prange(len(lines) * tiles):
        item, tile = job // tiles, job % tiles
        first = tile * TILE - (span - TILE) // 2
        for n in range(across):
            for term in range(span):
                target = terms[item, tile, n, term]
                target[:] = 0
                for k in range(max(0, -first), min(span, length - first)):
                    factor, source = matrix[term, k], lines[item, first + k, n]
                    if factor != 0:
                        for c in range(channels):
                            target[c] += factor * source[c]


@parallel_kernel
def restore_tiles(terms: np.ndarray, matrix: np.ndarray, bias: np.ndarray, lines: np.ndarray) -> None:
    """Write A×tiles×N×terms×C into A×L×N×C lines, adding the bias."""
    _, length, across, channels = lines.shape
    tiles = terms.shape[1]
    for job in numba.prange(len(lines) * tiles):
        item, tile = job // tiles, job % tiles
        for n in range(across):
            for k in range(min(TILE, length - tile * TILE)):
                target = lines[item, tile * TILE + k, n]
                for c in range(channels):
                    target[c] = bias[c]
                for term in range(matrix.shape[1]):
                    factor, source = matrix[k, term], terms[item, tile, n, term]
                    if factor != 0:
                        for c in range(channels):
                            target[c] += factor * source[c]
