"""The camera + LiDAR estimator that needs no weights."""

from collections.abc import Sequence

import numpy as np

from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.classical_flow import dense_flow, resize_flow
from sceneflow_perception.estimators.piecewise.view import View, observe
from sceneflow_perception.estimators.quality import preset
from sceneflow_perception.estimators.refinement import refine_with_lidar
from sceneflow_perception.estimators.threads import together
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera


class GeometricEstimator(Estimator[View]):
    """Classical optical flow suggests motions; the refinement fits ego-motion and rigid movers to both sensors."""

    name = "geometric"
    uses_points = True
    window_size = 2

    def __init__(self, camera: Camera, *, quality: str = "high") -> None:
        super().__init__(camera)
        self._pixels = preset(quality).working_pixels

    def _prepare(self, frame: Frame) -> View:
        return observe(self.camera, frame, self._pixels)

    def _estimate(self, window: Sequence[View]) -> SceneFlow:
        view, next_view = window
        flow, _ = together(lambda: dense_flow(view.grey, next_view.grey, rough=True), lambda: view.layout)
        unknown = np.full_like(view.points, np.nan)
        raw = SceneFlow.unrefined(view.frame, next_view.frame, resize_flow(flow, self.camera), view.points, unknown)
        return refine_with_lidar(view, next_view, raw)
