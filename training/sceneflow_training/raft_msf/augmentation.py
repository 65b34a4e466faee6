"""RAFT-MSF++'s augmentations. Each treats a clip's images and regions alike, and keeps the intrinsics true."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_training.raft_msf.clip import ClipBatch, StereoClip
from sceneflow_training.settings import Share
from sceneflow_training.task import Randomness


@dataclass(frozen=True)
class ClipAugmentation:
    crop: tuple[int, int] = (370, 1224)
    """Height and width; 0 for the whole side."""
    mirror: Share = 0.5
    """The probability of mirroring, which swaps left and right."""
    min_window: Annotated[float, Field(ge=0.1, le=1)] = 0.93
    """The least share of the crop's sides that the network sees."""
    colour: Share = 0.5
    """The probability that a batch has its gamma, brightness and colours changed."""

    def __call__(
        self, clip: StereoClip, size: tuple[int, int], random: Randomness, with_labels: bool = False
    ) -> ClipBatch:
        """`size` is the network's. With labels a batch shares one whole-pixel window, so that they need no resizing."""
        height, width = self.crop[0] or clip.camera.height, self.crop[1] or clip.camera.width
        clip = random_crop(clip, width, height, random.own)
        if clip.labels is None and random.own.random() < self.mirror:
            clip = mirror(clip)
        if with_labels:
            share = random.shared.uniform(self.min_window, 1)
            clip = window = random_crop(clip, int(share * width), int(share * height), random.shared)
            unknown = np.full((*clip.images.shape[2:4], 4), np.nan, np.float32)
            labels, share, offset = unknown if clip.labels is None else clip.labels, 1.0, np.zeros(2)
        else:
            window, labels = clip, np.zeros((0, 0, 4), np.float32)
            share = random.own.uniform(self.min_window, 1)
            offset = random.own.uniform(-1, 1, 2) * (width, height) * (1 - share) / 2
        clip = resample(clip, size, share, offset)
        images = np.ascontiguousarray(np.moveaxis(clip.images, -1, 2)) / np.float32(255)
        if random.shared.random() < self.colour:
            images = change_colours(images, random.own)
        return ClipBatch(
            images=images,
            segments=clip.segments[0],
            intrinsics=_intrinsics(clip.camera),
            baseline=np.float32(clip.baseline),
            labels=np.ascontiguousarray(np.moveaxis(labels, -1, 0)),
            label_intrinsics=_intrinsics(window.camera),
        )


def random_crop(clip: StereoClip, width: int, height: int, random: np.random.Generator) -> StereoClip:
    camera = clip.camera
    if width > camera.width or height > camera.height:
        raise SceneFlowError(
            f"an image of {camera.height},{camera.width} pixels is smaller than augment.crop; lower that"
        )
    left, top = random.integers([camera.width - width + 1, camera.height - height + 1]).tolist()
    rows, columns = slice(top, top + height), slice(left, left + width)
    return replace(
        clip,
        camera=replace(camera, width=width, height=height, cx=camera.cx - left, cy=camera.cy - top),
        images=clip.images[:, :, rows, columns],
        segments=clip.segments[:, :, rows, columns],
        labels=None if clip.labels is None else clip.labels[rows, columns],
    )


def mirror(clip: StereoClip) -> StereoClip:
    """The mirror image of the right camera is a left camera."""
    camera = replace(clip.camera, cx=clip.camera.width - 1 - clip.camera.cx)
    return StereoClip(camera, clip.images[::-1, :, :, ::-1], clip.segments[::-1, :, :, ::-1], clip.baseline)


def resample(clip: StereoClip, size: tuple[int, int], share: float, offset: np.ndarray) -> StereoClip:
    """A window of `share` of each side, `offset` pixels off the centre, stretched to `size` (height, width)."""
    camera, old, new = clip.camera, np.array([clip.camera.width, clip.camera.height]), np.array(size[::-1])
    step = np.floor(share * old) / new
    origin = (old - 1) / 2 + offset - step * (new - 1) / 2
    to_source = np.column_stack([np.diag(step), origin])

    def warp(stack: np.ndarray, interpolation: int) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        move = partial(cv2.warpAffine, M=to_source, dsize=size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return np.array([[move(each) for each in side] for side in stack])

    (fx, fy), (cx, cy) = ((camera.fx, camera.fy) / step).tolist(), (((camera.cx, camera.cy) - origin) / step).tolist()
    images, segments = warp(clip.images, cv2.INTER_LINEAR), warp(clip.segments, cv2.INTER_NEAREST)
    return StereoClip(Camera(size[1], size[0], fx, fy, cx, cy), images, segments, clip.baseline)


def change_colours(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One change for ...×3×H×W images in [0, 1]."""
    gamma, gains = random.uniform(0.8, 1.2), random.uniform(0.5, 2) * random.uniform(0.8, 1.2, (3, 1, 1))
    return (images ** np.float32(gamma) * gains.astype(np.float32)).clip(0, 1)


def _intrinsics(camera: Camera) -> np.ndarray:
    return np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
