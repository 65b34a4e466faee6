"""CamLiFlow's augmentations. Each keeps images, clouds, labels and intrinsics in agreement."""

from dataclasses import dataclass, replace
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.settings import Share

_LUMA = np.array([0.2989, 0.587, 0.114], np.float32)
_HOLES = 5
_LEAST_ERROR, _RADIANS_A_METRE = 0.003, 0.04  # of a stray motion: as a share of the limit, and its rotation


@dataclass(frozen=True)
class PairAugmentation:
    """Flips, zooming, centring and holes are given as probabilities."""

    jitter: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """The greatest changes of brightness, contrast and saturation as shares, and of hue in turns."""
    flip_horizontal: Share = 0.5
    flip_vertical: Share = 0.0
    crop: tuple[int, int] = (0, 0)
    """Height and width; 0 for the whole side."""
    on_movers: Share = 0.0
    """Centre the crop on something that moves, where the data tells."""
    zoom: Share = 0.0
    max_zoom: Annotated[float, Field(ge=1, le=8)] = 1.5
    point_share: Share = 1.0
    """Of the network's points. With the crop's share of the image, they lie as densely as in a whole frame."""
    flicker: Share = 0.0
    """The greatest change of exposure from one frame to the next, as a share."""
    holes: Share = 0.0
    """Remove the points in a few patches, as windows and dark paint do."""
    prior_error: float = 0.0
    """The scale of the worst errors of a rigid prior's ego-motion, in metres. Most are far smaller."""
    misalignment: float = 0.0
    """The error of the extrinsics' rotation, in degrees (1σ)."""

    def __call__(self, pair: Pair, random: np.random.Generator) -> Pair:
        if any(self.jitter):
            pair = jitter_colours(pair, self.jitter, random)
        for axis, probability in enumerate((self.flip_horizontal, self.flip_vertical)):
            if random.random() < probability:
                pair = flip(pair, axis)
        height, width = self.crop[0] or pair.camera.height, self.crop[1] or pair.camera.width
        if any(self.crop):
            pair = random_crop(pair, width, height, random, on_mover=random.random() < self.on_movers)
        if random.random() < self.zoom:
            scale = random.uniform(1, self.max_zoom)
            pair = enlarge(random_crop(pair, int(width / scale), int(height / scale), random), width, height)
        if self.flicker:
            pair = flicker(pair, self.flicker, random)
        if self.holes and random.random() < self.holes:
            pair = cut_holes(pair, random)
        if self.misalignment:
            pair = misalign(pair, random.normal(0, np.radians(self.misalignment), 3))
        if self.prior_error and pair.ego_motion is not None:
            pair = replace(pair, ego_motion=stray_motion(self.prior_error, random) @ pair.ego_motion)
        return pair


def flicker(pair: Pair, limit: float, random: np.random.Generator) -> Pair:
    """A tone curve for both frames, from flat to harsh with burnt highlights, and a change of exposure between them."""
    curve = 255 * np.exp(random.uniform(-0.2, 0.6)) * np.linspace(0, 1, 256) ** np.exp(random.uniform(-0.2, 0.7))
    gains = 1, 1 + random.triangular(-limit, 0, limit)
    tables = (np.rint(gain * curve).clip(0, 255).astype(np.uint8) for gain in gains)
    image, next_image = map(cv2.LUT, map(np.ascontiguousarray, (pair.image, pair.next_image)), tables)
    return replace(pair, image=image, next_image=next_image)


def cut_holes(pair: Pair, random: np.random.Generator) -> Pair:
    """The holes stay in place from one frame to the next."""
    camera = pair.camera
    centres = random.uniform(0, (camera.width, camera.height), (_HOLES, 2))
    reaches = camera.height * random.uniform(0.02, (0.2, 0.1), (_HOLES, 2))

    def outside(points: np.ndarray) -> np.ndarray:
        columns, rows = camera.project(points).T
        return ((abs(columns - centres[:, :1]) > reaches[:, :1]) | (abs(rows - centres[:, 1:]) > reaches[:, 1:])).all(0)

    return pair.subset(outside(pair.points), outside(pair.next_points))


def misalign(pair: Pair, rotation: np.ndarray) -> Pair:
    """Rotate the clouds against the images, by a rotation vector."""
    error = rigid.from_vectors(rotation, np.zeros(3))
    points, next_points, displacement = (
        rigid.rotate(error, each) for each in (pair.points, pair.next_points, pair.displacement)
    )
    return replace(
        pair,
        points=points,
        next_points=next_points,
        displacement=displacement,
        ego_motion=_in_new_axes(pair.ego_motion, error[:3, :3]),
    )


def stray_motion(limit: float, random: np.random.Generator) -> np.ndarray:
    """The rare large errors make every pixel a lesson in matching, where movers alone would be few."""
    size = limit * _LEAST_ERROR ** random.random()
    return rigid.from_vectors(random.normal(0, size * _RADIANS_A_METRE, 3), random.normal(0, size, 3) * (0.3, 0.1, 1))


def jitter_colours(pair: Pair, limits: tuple[float, ...], random: np.random.Generator) -> Pair:
    """One change for both frames, its four parts in a random order."""
    both: np.ndarray = np.concatenate([pair.image, pair.next_image]).astype(np.float32)
    for part in random.permutation(4):
        if part == 3:
            hsv = cv2.cvtColor(both, cv2.COLOR_RGB2HSV)
            hsv[..., 0] = (hsv[..., 0] + 360 * random.uniform(-limits[3], limits[3])) % 360
            both = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
        else:
            factor, blend = random.uniform(max(0, 1 - limits[part]), 1 + limits[part]), np.zeros((3, 4))
            if part == 1:  # brightness blends with black, contrast with the mean grey, saturation with the pixel's own
                blend[:, 3] = _LUMA @ cv2.mean(both)[:3]
            elif part == 2:
                blend[:, :3] = _LUMA
            both = cv2.transform(both, factor * np.eye(3, 4) + (1 - factor) * blend)
        both.clip(0, 255, out=both)
    image, next_image = np.split(np.rint(both).astype(np.uint8), 2)
    return replace(pair, image=image, next_image=next_image)


def flip(pair: Pair, axis: int) -> Pair:
    """Mirror left to right (axis 0) or top to bottom (axis 1). Points keep their depth, and the camera stays."""
    camera = pair.camera
    last = (camera.width, camera.height)[axis] - 1
    focal, centre = camera.matrix[axis, axis], camera.matrix[axis, 2]

    def mirrored(vectors: np.ndarray) -> np.ndarray:  # linear, so it serves displacements too
        result = vectors.copy()
        result[:, axis] = (last - 2 * centre) / focal * vectors[:, 2] - vectors[:, axis]
        return result

    signs = np.where(np.arange(2) == axis, -1, 1).astype(np.float32)
    return replace(
        pair,
        image=np.flip(pair.image, 1 - axis),
        next_image=np.flip(pair.next_image, 1 - axis),
        flow=np.flip(pair.flow, 1 - axis) * signs,
        points=mirrored(pair.points),
        next_points=mirrored(pair.next_points),
        displacement=mirrored(pair.displacement),
        movers=None if pair.movers is None else pair.movers * signs + last * (signs < 0),
        ego_motion=_in_new_axes(pair.ego_motion, mirrored(np.eye(3)).T),
    )


def random_crop(pair: Pair, width: int, height: int, random: np.random.Generator, on_mover: bool = False) -> Pair:
    size = np.array([width, height])
    room = (pair.camera.width, pair.camera.height) - size
    if (room < 0).any():
        raise SceneFlowError(
            f"an image of {pair.camera.height},{pair.camera.width} pixels is smaller than augment.crop; lower that"
        )
    if on_mover and pair.movers is not None and len(pair.movers):
        corner = (random.choice(pair.movers) - size * random.uniform(0.25, 0.75, 2)).clip(0, room).astype(int)
    else:
        corner = random.integers(room + 1)
    return crop(pair, int(corner[0]), int(corner[1]), width, height)


def crop(pair: Pair, left: int, top: int, width: int, height: int) -> Pair:
    """Each cloud keeps the points in the window."""
    camera = replace(pair.camera, width=width, height=height, cx=pair.camera.cx - left, cy=pair.camera.cy - top)
    window = np.s_[top : top + height, left : left + width]
    return replace(
        pair.subset(camera.sees(pair.points), camera.sees(pair.next_points)),
        camera=camera,
        image=pair.image[window],
        next_image=pair.next_image[window],
        flow=pair.flow[window],
        movers=None,
    )


def enlarge(pair: Pair, width: int, height: int) -> Pair:
    """Stretch the scene sideways with the image, so that depth and focal length stay. Sparse flow stays sparse."""
    camera = pair.camera
    scale = np.array([(width - 1) / (camera.width - 1), (height - 1) / (camera.height - 1), 1], np.float32)
    rows, columns = np.nonzero(np.isfinite(pair.flow).all(-1))
    flow = np.full((height, width, 2), np.nan, np.float32)
    targets = np.rint(rows * scale[1]).astype(int), np.rint(columns * scale[0]).astype(int)
    flow[targets] = pair.flow[rows, columns] * scale[:2]
    image, next_image = (
        cv2.warpAffine(
            np.ascontiguousarray(each), np.eye(2, 3) * scale, (width, height), borderMode=cv2.BORDER_REPLICATE
        )
        for each in (pair.image, pair.next_image)
    )
    cx, cy = camera.cx * float(scale[0]), camera.cy * float(scale[1])
    return replace(
        pair,
        camera=replace(camera, width=width, height=height, cx=cx, cy=cy),
        image=image,
        next_image=next_image,
        flow=flow,
        points=pair.points * scale,
        next_points=pair.next_points * scale,
        displacement=pair.displacement * scale,
        ego_motion=_in_new_axes(pair.ego_motion, np.diag(scale)),
    )


def _in_new_axes(motion: np.ndarray | None, change: np.ndarray) -> np.ndarray | None:
    """A 4×4 motion, for points to which the 3×3 `change` has been applied."""
    whole = rigid.compose(change, np.zeros(3))
    return None if motion is None else whole @ motion @ np.linalg.inv(whole)
