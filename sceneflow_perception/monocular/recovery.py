"""Finding what the dense flow has lost: things that move further than their own height. Fields are as in `lines`."""

import cv2
import numpy as np

from sceneflow_perception.monocular.photometry import GOOD_MATCH, NOISE, WINDOW, Comparison

SEARCHES = 12
LOST = 0.6  # mismatch
MIN_LOST_SHARE = 0.6  # of a patch
MIN_MATCH = 0.7  # normalised correlation
CLEARLY_BETTER = 0.2  # by this much less mismatch

# Pixels to each side: across, down.
PATCH = np.array([10, 6])
REACH = np.array([48, 12])  # of a search
PEAK = np.array([4, 3])  # beyond which a match is a second peak
EXTENT = np.array([40, 24])  # around a patch that was found, in which its flow is tried


def recover_lost(images: Comparison, ends: np.ndarray) -> np.ndarray:
    """`ends`, with the largest textured areas that match nothing there moved to where a search finds them."""
    mismatch, ends = images.mismatch(ends), ends.copy()
    size = np.array(mismatch.shape[::-1])
    textured = cv2.blur(np.abs(images.image), WINDOW) > 2 * NOISE
    seen = (np.minimum(ends[0], ends[1]) >= 0) & (ends[0] < size[0]) & (ends[1] < size[1])
    lost = cv2.blur(((mismatch > LOST) & textured & seen).astype(np.float32), tuple(2 * PATCH + 1))
    mismatch = cv2.blur(mismatch, (5, 5))
    for _ in range(SEARCHES):
        _, share, _, worst = cv2.minMaxLoc(lost)
        if share < MIN_LOST_SHARE:
            break
        centre = np.clip(worst, PATCH, size - 1 - PATCH)
        lost[_around(centre, 2 * PATCH)] = 0
        if (flow := _search(images, centre)) is None:
            continue
        rows, columns = area = _around(centre, EXTENT)
        first = flow + np.array([columns.start, rows.start])
        tried = (np.indices(mismatch[area].shape)[::-1] + first[:, None, None]).astype(np.float32)
        offered = cv2.blur(Comparison(images.image[area], images.next_image).mismatch(tried), (5, 5))
        better = (offered < GOOD_MATCH) & (offered < mismatch[area] - CLEARLY_BETTER)
        np.copyto(ends[:, rows, columns], tried, where=better)
        mismatch[area][better], lost[area][better] = offered[better], 0
    return ends


def _search(images: Comparison, centre: np.ndarray) -> np.ndarray | None:
    """The whole pixels by which the patch around `centre` has moved, if it has one clear match."""
    rows, columns = window = _around(centre, PATCH + REACH)
    scores = cv2.matchTemplate(images.next_image[window], images.image[_around(centre, PATCH)], cv2.TM_CCOEFF_NORMED)
    _, score, _, peak = cv2.minMaxLoc(scores)
    scores[_around(np.array(peak), PEAK)] = -1
    if score < MIN_MATCH or 1 - scores.max() < 1.3 * (1 - score):
        return None
    return np.array([columns.start, rows.start]) + peak + PATCH - centre


def _around(centre: np.ndarray, reach: np.ndarray) -> tuple[slice, slice]:
    (left, top), (right, bottom) = np.maximum(centre - reach, 0), centre + reach + 1
    return np.s_[top:bottom, left:right]
