"""Optical flow and scene flow from a camera, with or without a LiDAR."""

import importlib
from typing import TYPE_CHECKING

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.spinning import limit_spinning

__all__ = [
    "Camera",
    "CameraImage",
    "Estimator",
    "Frame",
    "ImageFlow",
    "MovingObject",
    "SceneFlow",
    "SceneFlowError",
    "create_estimator",
    "limit_spinning",
]

if TYPE_CHECKING:
    from sceneflow_perception.estimators.estimator import Estimator, create_estimator
    from sceneflow_perception.frames import CameraImage, Frame, ImageFlow, MovingObject, SceneFlow
    from sceneflow_perception.geometry.camera import Camera
else:
    # Imported on first use, so that `limit_spinning` can come before NumPy.
    _MODULES = {
        "Camera": "geometry.camera",
        "CameraImage": "frames",
        "Estimator": "estimators.estimator",
        "Frame": "frames",
        "ImageFlow": "frames",
        "MovingObject": "frames",
        "SceneFlow": "frames",
        "create_estimator": "estimators.estimator",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
