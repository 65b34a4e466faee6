"""Optical flow and scene flow from a camera, with or without a LiDAR."""

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.base import Estimator
from sceneflow_perception.estimators.registry import create_estimator
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera

__all__ = ["Camera", "Estimator", "Frame", "SceneFlow", "SceneFlowError", "create_estimator"]
