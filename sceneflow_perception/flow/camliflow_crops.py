"""CamLiFlow from the rigid prior on a mosaic of the places that are in doubt."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from sceneflow_perception import timers
from sceneflow_perception.flow.mosaic import Mosaic
from sceneflow_perception.flow.network_cloud import network_cloud, thinned
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.networks.camliflow import CamLiFlow, CamLiFlowConfig, RigidPrior
from sceneflow_perception.networks.camliflow.point_layers import Neighbourhood, blend
from sceneflow_perception.networks.graphs import map_tensors
from sceneflow_perception.networks.runners import Runner
from sceneflow_perception.problems import NOT_FINITE
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import complete_depth, reprojection, rigid_flow
from sceneflow_perception.rigid_scene.piecewise.surface import CELL
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.stages import Proposal
from sceneflow_perception.threads import openmp_limited, start

SPARE = 3  # points to draw from, for each that is drawn
PIXEL_SHARE, POINT_SHARE = 0.11, 5 / 16  # of a whole image's; with fewer points it misses motion across the view
SKIPPED_LEVELS = 2  # the coarsest have a few cells here, but cost as many calls as any


class Canvas(NamedTuple):
    """It keeps one size, as oneDNN compiles kernels for each."""

    size: tuple[int, int]
    point_counts: tuple[int, ...]
    focal_length: float
    """The greatest: that with which the network sees a whole image."""

    @classmethod
    def of(cls, whole: Camera, config: CamLiFlowConfig, pixels: int, point_share: float) -> "Canvas":
        scale = min(1, (PIXEL_SHARE * pixels / (whole.width * whole.height)) ** 0.5)
        width, height = (
            config.cell * max(2, round(scale * side / config.cell)) for side in (whole.width, whole.height)
        )
        levels = max(2, len(config.points) - SKIPPED_LEVELS)
        return cls((width, height), config.point_counts(POINT_SHARE * point_share)[:levels], whole.fx)


def propose_around(
    doubts: np.ndarray, views: Sequence[View], ego_motion: np.ndarray, runner: Runner[CamLiFlow], canvas: Canvas
) -> Proposal | None:
    """NaN away from the N×3 `doubts`; None without any, or with too few points around them."""
    if len(doubts) == 0:
        return None
    view, counts = views[0], canvas.point_counts
    mosaic = Mosaic.around(view.camera, doubts, canvas.size, canvas.focal_length / view.camera.fx)
    tiles = [mosaic.tile_of(each.points) for each in views]
    rows = [np.flatnonzero(each >= 0) for each in tiles]
    shown = [mosaic.to_canvas(each.points[own], on[own]) for each, on, own in zip(views, tiles, rows, strict=True)]
    first, second = (network_cloud(mosaic.canvas, thinned(points, SPARE * counts[0]), counts[0]) for points in shown)
    if first is None or second is None:
        return None
    with timers.stage("rigid prior"):
        own = mosaic.tile_at(first)
        ends = mosaic.to_canvas(rigid.apply(ego_motion, mosaic.from_canvas(first, own)), own)
        prior = RigidPrior(runner.upload(_static_flow(mosaic, view, ego_motion)[None]), runner.upload(ends[None]))
    images, seen = np.stack([mosaic.image(each.frame.rgb) for each in views]), mosaic.canvas
    intrinsics = np.array([[seen.fx, seen.fy, seen.cx, seen.cy]] * 2, np.float32)
    inputs = map(runner.upload, (images, np.stack([first, second]), intrinsics))
    near = start(lambda: _neighbours(runner.upload(first[None]), runner.upload(shown[0][None])))
    with openmp_limited(1):  # these layers take less time than waking a thread
        flow, added = runner.download(runner.call(_infer, runner.draft, counts, prior, near, *inputs))
    if not (np.isfinite(flow).all() and np.isfinite(added).all()):
        return Proposal(flow, problems=(NOT_FINITE,))
    points, displacement = view.points[rows[0]], np.full_like(view.points, np.nan)
    displacement[rows[0]] = mosaic.from_canvas(added, tiles[0][rows[0]]) + rigid.apply(ego_motion, points) - points
    return Proposal(mosaic.flow(flow), view.points, displacement, rough=True)


def _infer(
    network: CamLiFlow,
    counts: Sequence[int],
    prior: RigidPrior,
    near: Future[Neighbourhood],
    images: Tensor,
    clouds: Tensor,
    intrinsics: Tensor,
) -> tuple[Tensor, Tensor]:
    """The optical flow, and what the displacement of `near`'s queries adds to the prior."""
    both = network.encode(images, clouds, intrinsics, counts)
    first, second = (map_tensors(partial(_item, index), both) for index in (0, 1))
    prediction = network.decode(first, second, prior)
    added = first.cloud + prediction.scene_flow - prior.ends
    return prediction.optical_flow[0], blend(near.result(), added)[0]


def _neighbours(cloud: Tensor, queries: Tensor) -> Neighbourhood:
    with openmp_limited(1):
        return Neighbourhood.search(cloud, queries, 3)


def _item(index: int, batch: Tensor) -> Tensor:
    """Vectors are constants, which a batch shares."""
    return batch[index : index + 1] if batch.ndim > 1 else batch


def _static_flow(mosaic: Mosaic, view: View, ego_motion: np.ndarray) -> np.ndarray:
    """On the canvas."""
    parts, projection = [], reprojection(view.camera, ego_motion)
    for tile in mosaic.tiles:
        rows, columns = (slice(span.start // CELL, span.stop // CELL) for span in (tile.rows, tile.columns))
        owner, corner = np.ascontiguousarray(view.surface.owner[rows, columns]), (rows.start, columns.start)
        cells = rigid_flow(projection, complete_depth(view.surface, view.layout, owner, corner)[0], corner)
        scale = tile.camera.fx / view.camera.fx, tile.camera.fy / view.camera.fy, 0, 0
        parts.append(cv2.multiply(cv2.resize(cells, (tile.camera.width, tile.camera.height)), scale))  # type: ignore[call-overload]
    return np.hstack(parts)
