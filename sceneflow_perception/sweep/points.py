"""Picking and moving the rows of N×3 float32 points in one pass. NumPy's `take` alone needs three times as long."""

import numpy as np

from sceneflow_perception.compiling import helper, kernel

IN_PLACE = np.eye(4, dtype=np.float32)
FROM_ABOVE = np.diag(np.array([1, 1, 0, 1], np.float32))


def pick(points: np.ndarray, rows: np.ndarray, motion: np.ndarray = IN_PLACE) -> np.ndarray:
    """Those rows, after a 4×4 motion. They must exist, and be finite."""
    picked = np.empty((len(rows), 3), np.float32)
    _pick(points, rows, motion.astype(np.float32, order="C", copy=False), picked)
    return picked


@helper
def transformed(m: np.ndarray, x: float, y: float, z: float) -> tuple:
    return (
        m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3],
        m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3],
        m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3],
    )


@kernel
def _pick(points: np.ndarray, rows: np.ndarray, motion: np.ndarray, picked: np.ndarray) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        picked[i, 0], picked[i, 1], picked[i, 2] = transformed(motion, points[row, 0], points[row, 1], points[row, 2])
