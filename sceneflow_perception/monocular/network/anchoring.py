"""Replacing a network's learned scale, which holds for KITTI's rig only, by a measured one."""

from dataclasses import dataclass, replace

import numpy as np

from sceneflow_perception.frames import STATIC, Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular import scale
from sceneflow_perception.monocular.layout import Layout
from sceneflow_perception.monocular.lines import EpipolarLines
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.network.prediction import FlowFusion, Prediction
from sceneflow_perception.monocular.travel import (
    DIRECTION_ERROR,
    FEW_TRACKS,
    NEEDS_SCALE,
    NO_ROAD,
    ROTATION_ERROR,
    Travel,
)
from sceneflow_perception.problems import Problem
from sceneflow_perception.rigid_scene.ground import THICKNESS, fit_ground_plane
from sceneflow_perception.rigid_scene.pnp import reprojection_error, rigid_motions, spread_in_space
from sceneflow_perception.settings.options import Options

MIN_PARALLAX = 2.0  # pixels, for a depth that can check the network's
MIN_PIXELS = 200
FLOW_TOLERANCE = 0.5  # pixels
TRAVEL_ERROR = 0.01  # metres
USUAL_ERROR = 0.1  # relative standard deviation of a network's depth and scale, until it has been measured
MAX_ERROR = 0.25  # beyond it the images contradict the network's depth

UNANCHORED = Problem(
    "learned_scale",
    "the scale is the network's guess, which holds for a rig like KITTI's; give camera_height or odometry",
)


@dataclass(frozen=True)
class Anchor:
    factor: float
    """Metres for each of the network's."""
    error: float = USUAL_ERROR
    """The relative standard deviation of its depth."""

    @property
    def is_sound(self) -> bool:
        return self.error < MAX_ERROR


class Anchoring:
    """A network's scale holds for a rig, so the last one measured serves while the camera stands."""

    def __init__(self, options: Options) -> None:
        self._height, self._learned = options.camera_height, options.learned_scale
        self._anchor: Anchor | None = None

    def forget(self) -> None:
        self._anchor = None

    def measure(self, evidence: Evidence, layout: Layout, network: Prediction, fusion: FlowFusion) -> Anchor | None:
        """Against a layout in metres: by its static depths, or else as before, or by the ground."""
        travel, stereo = evidence.travel, evidence.stereo
        static = stereo.measured & (layout.mask == STATIC)
        self._anchor = (
            _by_parallax(evidence.lines, stereo.inverse_depth, travel.distance, static, network) or self._anchor
        )
        if self._anchor is None and self._height:
            ground = _ground(network, fusion, None if travel.plane is None else -travel.plane)
            return None if ground is None else Anchor(self._height * float(np.linalg.norm(ground)))
        return self._anchor

    def scaled(self, travel: Travel, frame: Frame, camera: Camera, network: Prediction, fusion: FlowFusion) -> Travel:
        """A travel without a scale in metres, by the ground that the network sees or on request at its own scale."""
        if not (self._height or (self._learned and frame.pose is None)):
            return travel
        ground = _ground(network, fusion, frame.up if travel.plane is None else -travel.plane)
        if self._height and ground is None:
            return travel
        factor = self._height * float(np.linalg.norm(ground)) if self._height and ground is not None else 1.0
        anchor, motion, plane = self._anchor or Anchor(factor), travel.motion, ground
        if motion is None and ground is not None and frame.pose is None:
            motion = _motion_over_ground(camera, network, fusion, ground)
        elif motion is not None and travel.distance:
            lines = EpipolarLines(camera, motion)
            inverse_depth = lines.inverse_depth_of(lines.parallax_to(fusion.ends))
            if (unit := _by_parallax(lines, inverse_depth, 1, fusion.checked, network)) is None:
                return travel
            anchor, motion = unit, rigid.compose(motion[:3, :3], motion[:3, 3] / unit.factor)
            plane = ground if travel.plane is None else travel.plane * unit.factor
        if motion is None or not anchor.is_sound:
            return travel
        self._anchor, source = replace(anchor, factor=factor), scale.CAMERA_HEIGHT if self._height else scale.LEARNED
        motion = rigid.compose(motion[:3, :3], motion[:3, 3] * factor)
        problems = [problem for problem in travel.problems if problem not in (NEEDS_SCALE, NO_ROAD, FEW_TRACKS)]
        problems += [UNANCHORED] * (source == scale.LEARNED)
        return Travel(motion, _covariance(motion), None if plane is None else plane / factor, source, tuple(problems))


def _by_parallax(
    lines: EpipolarLines, inverse_depth: np.ndarray, distance: float, static: np.ndarray, network: Prediction
) -> Anchor | None:
    """From the `static` pixels' triangulated inverse depth, in units of the `distance` travelled."""
    checked = static & (lines.parallax_of(inverse_depth) > MIN_PARALLAX) & (network.depth > 0)
    if np.count_nonzero(checked) < MIN_PIXELS:
        return None
    ratios = np.log(inverse_depth[checked] * network.depth[checked])
    middle = np.median(ratios)
    return Anchor(float(distance / np.exp(middle)), float(1.48 * np.median(np.abs(ratios - middle))))


def _ground(network: Prediction, fusion: FlowFusion, up: np.ndarray | None) -> np.ndarray | None:
    """The plane as in `Travel`, at the network's scale."""
    points = network.points[fusion.credible & (network.depth > 0)]
    ground = fit_ground_plane(points, None if up is None else up / np.linalg.norm(up))
    return None if ground is None else ground[0] / ground[1]


def _motion_over_ground(
    camera: Camera, network: Prediction, fusion: FlowFusion, ground: np.ndarray
) -> np.ndarray | None:
    """Depth tells a crawl from traffic that passes, which tracks alone cannot. At the network's scale."""
    known = fusion.credible & (network.depth > 0)
    points, ends = network.points[known], fusion.ends[:, known].T
    samples, on_ground = spread_in_space(points), np.abs(points @ ground - 1) < THICKNESS
    for motion in rigid_motions(camera, points[samples], ends[samples], 2, FLOW_TOLERANCE):
        if np.mean(reprojection_error(camera, motion, points[on_ground], ends[on_ground]) < FLOW_TOLERANCE) > 0.5:
            return motion
    return None


def _covariance(motion: np.ndarray) -> np.ndarray:
    covariance = np.diag(np.repeat([DIRECTION_ERROR * scale.travel(motion) + TRAVEL_ERROR, ROTATION_ERROR], 3) ** 2)
    covariance[:3, :3] += USUAL_ERROR**2 * np.outer(motion[:3, 3], motion[:3, 3])
    return covariance
