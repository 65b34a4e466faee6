"""Telling raw images from rectified ones by their long edges, of which many are straight in the world."""

import cv2
import numpy as np

from sceneflow_perception.stream.brightness import levels_of, to_eight_bits
from sceneflow_perception.stream.calibration import Calibration

_WIDTH = 1280  # pixels; wider images are scaled down, and the lengths below are at that scale
_MIN_LENGTH, _MAX_BEND = 50, 6.0
_ROUGHNESS, _MIN_SAG = 0.3, 0.3  # an edge's RMS distance from a parabola, and the least change of sag that tells
_MIN_BORDER_SAG = 8.0  # a milder lens shows in too few edges, and does little harm
_PLACE = 24  # edges count once a cell, or a standing camera would count the same ones again
_FIRST_LOOKS, _MAX_IMAGES, _STRIDE = 5, 150, 5
_TO_CONFIRM, _TO_OVERRULE = 4, 8  # edges, beyond twice those against


class RectificationCheck:
    """Which of its two readings a calibration's images bear out. The topic's name counts until they clearly differ."""

    def __init__(self, named: Calibration) -> None:
        self.named = self.calibration = named
        self._images, self._open = 0, named.alternative is not None
        self._straight: tuple[set[tuple], set[tuple]] = set(), set()  # places: as sent, and once undistorted

    def look(self, colors: np.ndarray) -> None:
        self._images += 1
        if not self._open or (self._images > _FIRST_LOOKS and self._images % _STRIDE):
            return
        assert self.named.alternative is not None
        named_raw = self.named.raw_matrix is not None
        lens, scale = self.named if named_raw else self.named.alternative, min(_WIDTH / colors.shape[1], 1.0)
        grey = cv2.cvtColor(to_eight_bits(colors, levels_of(colors)), cv2.COLOR_RGB2GRAY)
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        borders = (np.linspace((0, 0), end, 20) for end in np.diag(grey.shape[::-1]))
        if not any(abs(_undistorted_sag(border, lens, scale)) > _MIN_BORDER_SAG for border in borders):
            self._open = False
            return
        for edge in _edges(grey):
            _, sag, roughness = _parabola(edge)
            sags = sag, _undistorted_sag(edge, lens, scale) if roughness < _ROUGHNESS else sag
            for places, each in zip(self._straight, sags, strict=True):
                if abs(sags[0] - sags[1]) > max(_MIN_SAG, 4 * abs(each)):
                    places.add(tuple(edge.mean(0) // _PLACE))
        agreeing, against = len(self._straight[named_raw]), len(self._straight[not named_raw])
        if against >= 2 * agreeing + _TO_OVERRULE:
            self.calibration = self.named.alternative
        self._open = self.calibration is self.named and agreeing < 2 * against + _TO_CONFIRM
        self._open &= self._images < _MAX_IMAGES


def _undistorted_sag(edge: np.ndarray, lens: Calibration, scale: float) -> float:
    assert lens.raw_matrix is not None
    undistort = cv2.fisheye.undistortPoints if lens.fisheye else cv2.undistortPoints
    length, sag, _ = _parabola(undistort(edge[:, None] / scale, lens.raw_matrix, np.array(lens.distortion))[:, 0])
    return sag * float(np.linalg.norm(edge[-1] - edge[0])) / length


def _edges(grey: np.ndarray) -> list[np.ndarray]:
    """Long and nearly straight runs of N×2 points, each where the gradient peaks across the run."""
    smooth = cv2.GaussianBlur(grey, (0, 0), 1.0)
    gradients = cv2.spatialGradient(smooth)
    marked, edges = cv2.Canny(*gradients, 20, 50, L2gradient=True) > 0, []
    marked[:4] = marked[-4:] = marked[:, :4] = marked[:, -4:] = False
    slopes = [np.abs(each.astype(np.float32)) for each in gradients]
    for axis, across in enumerate(np.eye(2, dtype=int)):  # steep edges, then level ones: corners cut the runs
        runs = (marked & (slopes[axis] > 0.7 * slopes[1 - axis])).astype(np.uint8)
        for contour in cv2.findContours(runs, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            if len(contour) < 2 * _MIN_LENGTH:  # it goes there and back
                continue
            pixels = contour[:, 0]
            first, last = sorted((pixels[:, 1 - axis].argmin(), pixels[:, 1 - axis].argmax()))
            pixels = pixels[first : last + 1]
            corners = cv2.approxPolyDP(pixels, _MAX_BEND, False)[:, 0]
            for run in np.split(pixels, [(pixels == corner).all(1).argmax() for corner in corners[1:-1]]):
                if len(run := run[5:-5]) >= _MIN_LENGTH:
                    before, peak, after = (slopes[axis][tuple((run + step * across).T[::-1])] for step in (-1, 0, 1))
                    offsets = (before - after) / (2 * np.minimum(before + after - 2 * peak, -1))
                    edges.append(run + np.outer(offsets.clip(-1, 1), across))
    return edges


def _parabola(points: np.ndarray) -> tuple[float, float, float]:
    """The length, the signed sag and the RMS residual of the parabola through N×2 points."""
    chord = points[-1] - points[0]
    length = float(np.hypot(*chord)) + 1e-12
    along, aside = ((points - points[0]) @ np.array([[chord[0], -chord[1]], [chord[1], chord[0]]]) / length).T
    terms = np.vander(2 * along / length - 1, 3)
    fit = np.linalg.lstsq(terms, aside, rcond=None)[0] if np.isfinite(terms).all() else np.full(3, np.nan)
    return length, float(fit[0]), float(np.std(terms @ fit - aside))
