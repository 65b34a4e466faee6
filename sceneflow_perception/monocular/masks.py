"""Morphology of H×W bool masks, with squares of a side in pixels."""

import cv2
import numpy as np


def dilated(mask: np.ndarray, side: int) -> np.ndarray:
    return _morphed(mask, cv2.MORPH_DILATE, side)


def opened(mask: np.ndarray, side: int) -> np.ndarray:
    return _morphed(mask, cv2.MORPH_OPEN, side)


def closed(mask: np.ndarray, side: int) -> np.ndarray:
    return _morphed(mask, cv2.MORPH_CLOSE, side)


def _morphed(mask: np.ndarray, operation: int, side: int) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), operation, np.ones((side, side), np.uint8)) > 0
