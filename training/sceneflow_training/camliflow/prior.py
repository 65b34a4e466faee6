"""The rigid prior of a training pair, made as a node makes it."""

from dataclasses import replace

import numpy as np

from sceneflow_perception.frames import Frame
from sceneflow_perception.rigid_scene.camera_scene import CameraScene
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import static_surface_flow
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import Exposure, Prediction
from sceneflow_training.camliflow.pair import Pair


def with_ego_motion(pair: Pair) -> Pair:
    """Estimated from the whole frames, where the data does not tell it."""
    if pair.ego_motion is not None:
        return pair
    frames = Frame(0, pair.image, pair.points), Frame(1, pair.next_image, pair.next_points)
    scene = CameraScene(pair.camera, Options())
    motion = scene.ego_motion([Exposure(frame, scene.observe(frame)) for frame in frames], Prediction()).motion
    return replace(pair, ego_motion=np.eye(4) if motion is None else motion)


def with_prior_flow(pair: Pair) -> Pair:
    """From all the pair's points, so before the network's are drawn from them."""
    assert pair.ego_motion is not None
    return replace(pair, prior_flow=static_surface_flow(pair.camera, pair.points, pair.ego_motion))
