"""First guesses at the ego-motion, when nothing predicts it: correlative scan matching, seen from above."""

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid

SIDE = 192  # cells
MAX_SPEED = 40.0  # m/s
MAX_TURN_RATE = 2.0  # rad/s
TURN_STEP = np.radians(2)
GUESSES = 3


def guess_motions(points: np.ndarray, following: np.ndarray, dt: float) -> list[np.ndarray]:
    """The planar 4×4 motions that lay most of N×3 levelled `points` on `following`, best first."""
    if min(len(points), len(following)) == 0:
        return []
    cell = max(0.1, 3 * float(np.percentile(np.hypot(points[:, 0], points[:, 1]), 90)) / SIDE)
    target = cv2.dft(cv2.GaussianBlur(_from_above(following, cell), (0, 0), 1))
    offsets = np.fft.fftfreq(SIDE, 1 / SIDE) * cell
    too_far = np.hypot(offsets[:, None], offsets) > MAX_SPEED * dt + cell
    steps = round(min(MAX_TURN_RATE * dt, np.pi) / TURN_STEP)
    peaks, image = [], _from_above(points, cell)
    for yaw in np.arange(-steps, steps + 1) * TURN_STEP:
        turn = rigid.from_vectors(np.array([0, 0, yaw]), np.zeros(3))
        warp = cv2.getRotationMatrix2D((SIDE / 2 - 0.5, SIDE / 2 - 0.5), np.degrees(yaw), 1)
        source = cv2.dft(cv2.warpAffine(image, warp, image.shape))
        scores = cv2.idft(cv2.mulSpectrums(target, source, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)
        scores[too_far] = 0
        for _ in range(GUESSES):
            x, y = np.unravel_index(scores.argmax(), scores.shape)
            peaks.append((scores[x, y], rigid.compose(turn[:3, :3], np.array([offsets[x], offsets[y], 0]))))
            scores[np.ix_(*((centre + np.arange(-1, 2)) % SIDE for centre in (x, y)))] = 0
    return [motion for _, motion in sorted(peaks, key=lambda peak: -peak[0])[:GUESSES]]


def _from_above(points: np.ndarray, cell: float) -> np.ndarray:
    cells = np.floor(points[:, :2] / cell).astype(np.intp) + SIDE // 2
    image = np.zeros((SIDE, SIDE), np.float32)
    image[tuple(cells[((cells >= 0) & (cells < SIDE)).all(1)].T)] = 1
    return image
