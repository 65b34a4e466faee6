"""Rigid motions from points and their optical flow: perspective-n-point under RANSAC (Fischler and Bolles, 1981)."""

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera

MIN_POINTS = 20
MAX_SAMPLES = 600
VOXELS_PER_MEDIAN_DEPTH = 12


def spread_in_space(points: np.ndarray) -> np.ndarray:
    """Indices of samples among N×3 points, drawn evenly over space and not over the image.

    A truck that fills half the view occupies little of the space that the sensors see, so it gives few samples.
    """
    shuffled = np.random.default_rng(0).choice(len(points), min(len(points), 8 * MAX_SAMPLES), replace=False)
    candidates = np.take(points, shuffled, axis=0)
    x, y, z = np.floor(candidates * (VOXELS_PER_MEDIAN_DEPTH / np.median(candidates[:, 2]))).astype(np.int64).T
    keys = (x * 1259 + y * 97 + z).astype(np.uint16)  # 16 bits sort in linear time; few voxels share a key
    order = np.argsort(keys, kind="stable")
    ranks, places = np.empty_like(keys), np.arange(len(keys))
    ranks[order] = places - np.maximum.accumulate(places * (np.diff(keys[order], prepend=0) != 0))  # in their voxels
    return shuffled[np.argsort(ranks, kind="stable")[:MAX_SAMPLES]]


def reprojection_error(camera: Camera, motion: np.ndarray, points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """N pixels between where the motion takes N×3 points and their N×2 observed ends."""
    return np.linalg.norm(camera.project(rigid.apply(motion, points)) - ends, axis=1)


def rigid_motions(
    camera: Camera, points: np.ndarray, ends: np.ndarray, count: int, tolerance: float = 1.5
) -> list[np.ndarray]:
    """Up to `count` motions that take N×3 points to within `tolerance` pixels of their N×2 ends.

    The first explains the most points, the second the most of the rest, and so on.
    """
    search = cv2.UsacParams()
    search.threshold, search.maxIterations, search.confidence = tolerance, 150, 0.999
    search.loMethod = cv2.LOCAL_OPTIM_NULL  # the least-squares fit below does that job
    usable = np.isfinite(points).all(1) & camera.contains(ends)
    points, ends = points[usable].astype(np.float64), ends[usable].astype(np.float64)
    motions: list[np.ndarray] = []
    enough = max(MIN_POINTS, len(points) // 10)
    while len(motions) < count and len(points) >= enough:
        found, _, rotation, translation, inliers = cv2.solvePnPRansac(points, ends, camera.matrix, None, params=search)
        if not found or inliers is None or len(inliers) < MIN_POINTS:
            break
        inliers = inliers.ravel()
        rotation, translation = cv2.solvePnPRefineLM(
            points[inliers], ends[inliers], camera.matrix, np.zeros(4), rotation, translation
        )
        motions.append(rigid.from_vectors(rotation, translation))
        rest = ~(reprojection_error(camera, motions[-1], points, ends) < tolerance)
        points, ends = points[rest], ends[rest]
        enough = max(enough, len(inliers) // 2)  # a motion of far fewer points is no candidate
    return motions
