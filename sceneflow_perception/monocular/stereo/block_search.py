"""Block matching, for what a coarse-to-fine flow loses: things that move further than their own height."""

import cv2
import numpy as np

from sceneflow_perception.compiling import kernel
from sceneflow_perception.monocular.photometry import texture_of

BLOCK, REACH = 12, 32  # pixels at half of the size: a block's side, and the search to each side


def search_blocks(grey: np.ndarray, next_grey: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The N×2 flow that best matches the blocks around N×2 pixels."""
    image, next_image = (
        np.pad(cv2.convertScaleAbs(texture_of(cv2.pyrDown(each)) * 40 + 128), REACH + BLOCK // 2, constant_values=128)
        for each in (grey, next_grey)
    )
    flow, differences = np.empty(pixels.shape, np.float32), np.empty((2 * REACH, 2 * REACH), np.uint16)
    for index, (column, row) in enumerate((pixels / 2).astype(int).tolist()):
        _compare(image, next_image, row, column, differences)
        x, y = (1 + inner for inner in cv2.minMaxLoc(differences[1:-1, 1:-1])[2])
        flow[index] = x + _fraction(differences[y, x - 1 : x + 2]), y + _fraction(differences[y - 1 : y + 2, x])
    return 2 * (flow - REACH)


def _fraction(differences: np.ndarray) -> float:
    """Where the tip of a V through three values lies."""
    before, least, after = differences.tolist()
    return (before - after) / max(2 * (max(before, after) - least), abs(before - after), 1)


@kernel
def _compare(image: np.ndarray, next_image: np.ndarray, row: int, column: int, differences: np.ndarray) -> None:
    for down in range(2 * REACH):
        sums = differences[down]
        sums[:] = 0
        for y in range(BLOCK):
            block, line = image[row + REACH + y, column + REACH :], next_image[row + down + y, column:]
            for across in range(len(sums)):
                total = sums[across]
                for x in range(BLOCK):
                    total += max(line[across + x], block[x]) - min(line[across + x], block[x])
                sums[across] = total
