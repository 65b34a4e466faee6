"""One example for CamLiFlow."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sceneflow_perception.evaluation.metrics import interpolate
from sceneflow_perception.flow.network_cloud import network_cloud
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.stereo_clouds import draw_indices


class PairBatch(NamedTuple):
    """Arrays of one example or, once collated, tensors with a leading batch axis."""

    image: Any
    next_image: Any
    points: Any
    next_points: Any
    intrinsics: Any
    flow: Any
    displacement: Any
    prior_flow: Any
    prior_ends: Any
    """With `prior_flow`, a `RigidPrior`; both are empty for a network that takes none."""


@dataclass(frozen=True, eq=False)
class Pair:
    """Two frames and the motion between them. Labels are NaN where unknown."""

    camera: Camera
    image: np.ndarray
    """H×W×3 uint8 RGB."""
    next_image: np.ndarray
    points: np.ndarray
    """N×3 metres."""
    next_points: np.ndarray
    """M×3, in the next camera's frame."""
    flow: np.ndarray
    """H×W×2 pixels."""
    displacement: np.ndarray
    """N×3 metres."""
    scanned: bool = False
    """Whether the clouds are a LiDAR's sweeps, and not drawn from depth maps."""
    movers: np.ndarray | None = None
    """K×2 pixels that show something moving, on which a crop may be centred."""
    occluded: np.ndarray | None = None
    """N bool, where a benchmark scores the other points apart."""
    ego_motion: np.ndarray | None = None
    """4×4, from which a rigid prior is made. It need not be the true one, nor rigid after a flip or a zoom."""
    prior_flow: np.ndarray | None = None
    """H×W×2 pixels that `ego_motion` gives. Augmentations do not keep it, so it is made after them."""

    def with_points(self, count: int, random: np.random.RandomState) -> "Pair | None":
        """This pair with `count` points in each cloud, or None if a cloud has too few to stand for a scene."""
        if not (len(self.points) and len(self.next_points)):
            return None
        if self.scanned:  # as a node prepares them
            points, next_points = (network_cloud(self.camera, each, count) for each in (self.points, self.next_points))
            if points is None or next_points is None:
                return None
            return replace(self, points=points, next_points=next_points, displacement=self._labels_at(points))
        drawn, next_drawn = (draw_indices(random, len(cloud), count) for cloud in (self.points, self.next_points))
        return self.subset(drawn, next_drawn)

    def subset(self, rows: np.ndarray, next_rows: np.ndarray) -> "Pair":
        return replace(
            self,
            points=self.points[rows],
            next_points=self.next_points[next_rows],
            displacement=self.displacement[rows],
            occluded=None if self.occluded is None else self.occluded[rows],
        )

    def arrays(self) -> PairBatch:
        camera = self.camera
        numbers = self.points, self.next_points, [camera.fx, camera.fy, camera.cx, camera.cy], self.flow
        prior = np.zeros(0), np.zeros(0)
        if self.prior_flow is not None and self.ego_motion is not None:
            prior = self.prior_flow, rigid.apply(self.ego_motion, self.points)
        floats = (np.ascontiguousarray(values, np.float32) for values in (*numbers, self.displacement, *prior))
        return PairBatch(np.ascontiguousarray(self.image), np.ascontiguousarray(self.next_image), *floats)

    def _labels_at(self, points: np.ndarray) -> np.ndarray:
        """Points that fill a sparse sweep take their neighbours' labels, if those have any."""
        unknown = np.broadcast_to(np.isnan(self.displacement).any(1, keepdims=True), self.points.shape)
        doubt = interpolate(self.points, unknown.astype(np.float32), points) if unknown.any() else 0
        return np.where(doubt > 0.01, np.float32("nan"), interpolate(self.points, self.displacement, points))
