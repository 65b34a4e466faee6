"""Clips from KITTI raw, and labelled ones from KITTI 2015."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.flow_files import decode_file, read_image
from sceneflow_perception.io.kitti_scenes import KittiScene
from sceneflow_training.kitti2015 import labelled_scenes
from sceneflow_training.preparation import Sources, require_files
from sceneflow_training.raft_msf.clip import ClipBatch, StereoClip, Triplet
from sceneflow_training.raft_msf.kitti_raw import RawClip, find_clips
from sceneflow_training.raft_msf.segments import label_file
from sceneflow_training.raft_msf.settings import RaftMsfSettings
from sceneflow_training.task import Data, Randomness

HELD_OUT_SCENES = {2, *range(34, 43), *range(77, 82), 83, *range(99, 103), 105, 106, *range(112, 118), 133, 141}
HELD_OUT_SCENES |= {144, 145, 167, 187, *range(190, 194), 195, 199}
_TRIPLET, _CLIP = range(9, 12), range(9, 13)


def raw_clips(settings: RaftMsfSettings, sources: Sources) -> Data:
    scenes = labelled_scenes(sources.kitti2015, _TRIPLET) if sources.kitti2015 else []
    training = [partial(_draw, read, settings) for read in _raw_readers(settings, sources)]
    return Data(training, [partial(_read_triplet, scene) for scene in scenes])


def labelled_and_raw_clips(settings: RaftMsfSettings, sources: Sources) -> Data:
    """A sample is a labelled scene together with any raw clip."""
    assert settings.kitti is not None
    if sources.kitti2015 is None:
        raise SceneFlowError("fine-tuning needs the labelled scenes; name them with --kitti2015")
    scenes = validation = labelled_scenes(sources.kitti2015, _CLIP, stereo=True)
    if settings.kitti.hold_out:
        scenes, validation = ([s for s in scenes if (s.index in HELD_OUT_SCENES) == held] for held in (False, True))
    if not scenes:
        raise SceneFlowError(f"{sources.kitti2015} has only held-out scenes; get the others")
    raw = _raw_readers(settings, sources)
    segments = _segments(settings, sources, [scene.image_path(n) for scene in scenes for n in _CLIP[1:3]])
    training = [partial(_draw_two, partial(_read_scene, scene, segments), raw, settings) for scene in scenes]
    return Data(training, [partial(_read_triplet, scene) for scene in validation])


def _raw_readers(settings: RaftMsfSettings, sources: Sources) -> list[Callable[[], StereoClip]]:
    assert settings.kitti is not None
    clips = find_clips(sources.root, settings.kitti)
    sides = [side for clip in clips for side in clip.images]
    require_files((file for side in sides for file in side), "training needs every image of cameras 2 and 3")
    segments = _segments(settings, sources, [file for side in sides for file in side[1:3]])
    return [partial(_read_raw, clip, segments) for clip in clips]


def _segments(settings: RaftMsfSettings, sources: Sources, images: list[Path]) -> Path | None:
    """The folder of label maps, if any are needed."""
    if not settings.regularises:
        return None
    remedy = "make the label maps with `sceneflow train segments`, or --set loss.occlusion_regularisation=false"
    require_files((label_file(sources.segment_folder, image) for image in images), remedy)
    return sources.segment_folder


def _draw(read: Callable[[], StereoClip], settings: RaftMsfSettings, random: Randomness) -> list[ClipBatch]:
    return [settings.augment(read(), settings.size, random)]


def _draw_two(
    labelled: Callable[[], StereoClip],
    raw: Sequence[Callable[[], StereoClip]],
    settings: RaftMsfSettings,
    random: Randomness,
) -> list[ClipBatch]:
    seed, clips = random.shared.integers(2**32), (labelled(), raw[int(random.own.integers(len(raw)))]())
    draws = (Randomness(random.own, np.random.default_rng(seed)) for _ in clips)
    return [settings.augment(clip, settings.size, next(draws), with_labels=True) for clip in clips]


def _read_raw(clip: RawClip, segments: Path | None) -> StereoClip:
    images = {file: read_image(file) for side in clip.images for file in side}
    height, width = images[clip.images[0][0]].shape[:2]
    stack = np.array([[_of_size(images[file], file, (height, width)) for file in side] for side in clip.images])
    regions = np.array([[_regions(segments, file, (height, width)) for file in side[1:3]] for side in clip.images])
    return StereoClip(clip.calibration.camera(width, height), stack, regions)


def _read_scene(scene: KittiScene, segments: Path | None) -> StereoClip:
    images = np.array([[scene.image(frame, right) for frame in _CLIP] for right in (False, True)])
    left = np.array([_regions(segments, scene.image_path(frame), images.shape[2:4]) for frame in _CLIP[1:3]])
    labels = np.dstack([each for each in scene.truth() if each is not None])
    right = np.zeros_like(left)  # a labelled clip is never mirrored
    return StereoClip(scene.camera, images, np.stack([left, right]), labels=labels)


def _read_triplet(scene: KittiScene) -> Triplet:
    images = [scene.image(frame) for frame in _TRIPLET]
    return Triplet(scene.camera, images, scene.truth(), scene.truth("noc"), scene.foreground())


def _regions(segments: Path | None, image: Path, size: tuple[int, ...]) -> np.ndarray:
    if segments is None:
        return np.zeros(size, np.uint8)
    file = label_file(segments, image)
    return _of_size(decode_file(file, cv2.IMREAD_GRAYSCALE), file, size)


def _of_size(values: np.ndarray, file: Path, size: tuple[int, ...]) -> np.ndarray:
    if values.shape[:2] != size:
        found = f"{values.shape[1]}x{values.shape[0]}"
        raise SceneFlowError(f"{file} has {found} pixels but its clip has {size[1]}x{size[0]}; get or make it again")
    return values
