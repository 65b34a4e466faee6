"""Telling a slow driver from a wrong clock.

Both show as stamps that differ between messages that arrive together. After a mere delay, the sweep with an image's
stamp has its silhouettes on that image's edges. With a wrong clock it was measured at another time, and has not.
"""

import statistics
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from sceneflow_perception.estimators.deskewing import deskewed
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import points_in_view, visible_to_camera
from sceneflow_perception.imaging import at_pixels, grey, is_blank, working_camera
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.stream.observation import Observation
from sceneflow_perception.stream.pairing import Capture, Stamped
from sceneflow_perception.timeline import MAX_DELAY_NS, MS

# Alignment is 0.5 by chance, and 0.65 to 0.8 on a calibrated rig. One frame's scatters by about 0.06.
_LEAST_ALIGNMENT, _SCATTER, _CONCURRENT_MARGIN = 0.54, 0.06, 0.02
_PIXELS = 120_000
_MIN_SILHOUETTE_POINTS = 15
_ASIDE = np.array([-0.04, -0.03, -0.02, 0.02, 0.03, 0.04])  # radians to the places that a silhouette is compared with
_SAMPLES, _MEMORY_NS, _PAUSE_NS = 20, 15_000_000_000, 500_000_000


class _Sample(NamedTuple):
    stamp_ns: int
    paired: float
    concurrent: float


class ConcurrentSweeps:
    """For waiting images, the sweep that arrived with each: the next one or, until that has come, the one before."""

    def __init__(self) -> None:
        self._latest: Stamped | None = None
        self._since_latest: deque[int] = deque(maxlen=16)
        self._by_image: dict[int, Message] = {}

    def add_image(self, stamp: int) -> None:
        self._by_image = {at: cloud for at, cloud in self._by_image.items() if abs(at - stamp) <= MAX_DELAY_NS}
        self._since_latest.append(stamp)
        self._offer(stamp)

    def add_cloud(self, stamp: int, cloud: Message) -> None:
        self._latest = Stamped(stamp, cloud)
        while self._since_latest:
            self._offer(self._since_latest.pop())

    def take(self, stamp: int) -> Message | None:
        return self._by_image.pop(stamp, None)

    def _offer(self, stamp: int) -> None:
        # A sweep nearer to the image's stamp is its own or a neighbour, and no alternative.
        if self._latest and 150 * MS < abs(self._latest.stamp - stamp) <= MAX_DELAY_NS:
            self._by_image[stamp] = self._latest.message


class ClockCheck:
    """Weighs the last seconds' frames, since one says little. It does no work while the stamps raise no doubt."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLES)

    def add(self, capture: Capture, seen: Observation, twist: np.ndarray | None) -> None:
        """`twist` is the LiDAR's latest, if known."""
        if not (capture.clock_offset and seen.first and seen.sweep and self._wants_sample(capture.stamp_ns)):
            return
        camera, image, points = (
            working_camera(seen.first.rectifier.camera, _PIXELS),
            seen.first.image(),
            seen.sweep.points,
        )
        if is_blank(grey(image, camera)) or len(points) == 0:
            return
        if twist is not None and seen.point_times is not None:
            points = deskewed(points, np.broadcast_to(seen.point_times, len(points)), twist)
        edges = _upright_edges(image, camera)
        if (paired := _alignment(camera, edges, rigid.apply(seen.cloud_to_camera, points))) is not None:
            concurrent = _alignment(camera, edges, _concurrent_points(capture, seen))
            self._samples.append(_Sample(capture.stamp_ns, paired, 0.5 if concurrent is None else concurrent))

    @property
    def contradicts_stamps(self) -> bool:
        """Whether the paired sweeps fit their images no better than chance, or worse than those that came with them."""
        if not self._samples:
            return False
        _, paired, concurrent = map(statistics.fmean, zip(*self._samples, strict=True))
        return paired < max(_LEAST_ALIGNMENT + _SCATTER / len(self._samples) ** 0.5, concurrent - _CONCURRENT_MARGIN)

    def _wants_sample(self, stamp_ns: int) -> bool:
        if not self._samples:
            return True
        since = abs(stamp_ns - self._samples[-1].stamp_ns)
        if since > _MEMORY_NS:
            self._samples.clear()
        known = any(sample.stamp_ns == stamp_ns for sample in self._samples)
        return not known and (len(self._samples) < _SAMPLES or since >= _PAUSE_NS)


def _concurrent_points(capture: Capture, seen: Observation) -> np.ndarray:
    if capture.concurrent_cloud is None:
        return np.empty((0, 3), np.float32)
    return rigid.apply(seen.cloud_to_camera, decode_cloud(capture.concurrent_cloud).points)


def _upright_edges(rgb: np.ndarray, camera: Camera) -> np.ndarray:
    small = cv2.resize(rgb, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return cv2.blur(np.abs(cv2.Sobel(small, cv2.CV_32F, 1, 0)).max(2), (3, 3))


def _alignment(camera: Camera, edges: np.ndarray, sweep: np.ndarray) -> float | None:
    """How often the image has a stronger edge on a silhouette than beside it. None if there are too few to tell."""
    pixels = _silhouettes(camera, sweep)
    if len(pixels) < _MIN_SILHOUETTE_POINTS:
        return None
    beside = [at_pixels(edges, pixels + np.array([step, 0])) for step in _ASIDE * camera.fx]
    return float(np.sign(at_pixels(edges, pixels) - beside).mean() + 1) / 2


def _silhouettes(camera: Camera, sweep: np.ndarray) -> np.ndarray:
    """N×2 pixels where a beam leaves a surface for something well behind it."""
    points = points_in_view(camera, sweep)
    points = points[visible_to_camera(camera, points)]
    if len(points) < _MIN_SILHOUETTE_POINTS:
        return np.empty((0, 2))
    pixels = camera.project(points)
    stretched = pixels * [1, 3]  # so that the nearest neighbours are those of the same beam
    neighbours = KDTree(stretched).query(stretched, [2, 3])[1]
    depths = points[neighbours, 2] / points[:, 2:]
    behind = np.take_along_axis(neighbours, depths.argmax(1)[:, None], 1)[:, 0]
    jumps = (depths.max(1) > 1.2) & (np.abs(depths.min(1) - 1) < 0.05)
    return (pixels[jumps] + pixels[behind[jumps]]) / 2
