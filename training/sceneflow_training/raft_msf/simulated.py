"""Simulated stereo clips. Training sees their images and objects' outlines; only validation sees the truth."""

from functools import partial
from pathlib import Path

import numpy as np

from sceneflow_perception.io.kitti_scenes import BASELINE, Maps
from sceneflow_perception.io.stereo_clouds import depth_to_disparity
from sceneflow_training.preparation import Sources, open_arrays, stored_camera
from sceneflow_training.raft_msf.clip import ClipBatch, StereoClip, Triplet
from sceneflow_training.raft_msf.settings import RaftMsfSettings
from sceneflow_training.simulated import render
from sceneflow_training.task import Data, Randomness


def simulated_clips(settings: RaftMsfSettings, sources: Sources) -> Data:
    assert settings.simulation is not None
    drives, held_out = render(settings.simulation, sources, stereo=True)
    starts = range(settings.simulation.frames - 3)
    training = [partial(_draw, frames[start : start + 4], settings) for frames in drives for start in starts]
    return Data(training, [partial(_read_triplet, frames[:3]) for frames in held_out])


def read_clip(files: list[Path]) -> StereoClip:
    """The right images have no regions, so a mirrored clip goes without the occlusion regularisation."""
    images, segments = [], []
    for file in files:
        with open_arrays(file) as frame:
            images.append((frame["image"], frame["right_image"]))
            segments.append(frame["segments"])
            camera, baseline = stored_camera(frame), float(frame["baseline"])
    return StereoClip(camera, np.stack(images, 1), np.stack([segments[1:3], np.zeros_like(segments[1:3])]), baseline)


def _draw(files: list[Path], settings: RaftMsfSettings, random: Randomness) -> list[ClipBatch]:
    return [settings.augment(read_clip(files), settings.size, random)]


def _read_triplet(files: list[Path]) -> Triplet:
    """The sky is unlabelled, as in KITTI."""
    images = []
    for file in files:
        with open_arrays(file) as frame:
            images.append(frame["image"])
    with open_arrays(files[1]) as frame:
        camera, depths = stored_camera(frame), np.stack([frame["depth"], frame["next_depth"]]).astype(np.float32)
        sky = np.isinf(depths[0])
        disparities = depth_to_disparity(camera, BASELINE, np.where(sky, np.nan, depths))
        flow = np.where(sky[..., None], np.float32("nan"), frame["flow"])
        return Triplet(camera, images, Maps(disparities[0], disparities[1], flow), foreground=frame["moving"])
