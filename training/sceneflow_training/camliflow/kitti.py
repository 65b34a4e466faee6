"""KITTI 2015, with clouds made of its labels."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.kitti_padding import pad, padded_camera
from sceneflow_perception.io.kitti_scenes import VALIDATION_SCENES, KittiScene, true_clouds
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.samples import Reader, pair_data
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.kitti2015 import labelled_scenes
from sceneflow_training.preparation import Sources
from sceneflow_training.task import Data

FRAMES = (10, 11)


def kitti_pairs(settings: CamLiFlowSettings, sources: Sources) -> Data:
    scenes = labelled_scenes(sources.root, FRAMES)
    training = scene_readers(scene for scene in scenes if scene.index not in VALIDATION_SCENES)
    validation = scene_readers(scene for scene in scenes if scene.index in VALIDATION_SCENES)
    if not training:
        raise SceneFlowError(f"{sources.root} has only validation scenes, whose numbers divide by 5; get the others")
    return pair_data(training, validation, settings)


def scene_readers(scenes: Iterable[KittiScene]) -> dict[str, Reader]:
    return {f"KITTI scene {scene.index}": partial(read_scene, scene) for scene in scenes}


def read_scene(scene: KittiScene) -> Pair:
    """Padded at the bottom and right, to one size for all days."""
    truth, camera = scene.truth(), padded_camera(scene.camera)
    assert truth.flow is not None
    points, displacement, next_points = true_clouds(scene.camera, truth)
    image, next_image = (pad(scene.image(frame), camera) for frame in FRAMES)
    flow = pad(truth.flow, camera, np.nan)
    return Pair(camera, image, next_image, points, next_points, flow, displacement)
