"""CamLiFlow's rigid refinement of a KITTI submission's background, after RigidMask (Yang and Ramanan, 2021)."""

import cv2
import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.static_flow import static_flow
from sceneflow_perception.io.kitti_scenes import BASELINE, Maps
from sceneflow_perception.io.stereo_clouds import depth_to_disparity, lift_disparity

LAST_BACKGROUND_LABEL = 22  # Cityscapes' ids above it are sky, people and vehicles

_SAMPLES = 3000
_MIN_PIXELS = 10
_STILL_PIXELS = 8.0  # mean parallax below which the camera counts as standing
_MAX_POSE_PIXELS = 50_000


def move_rigidly(camera: Camera, disparity: np.ndarray, motion: np.ndarray) -> Maps:
    """The maps of a static scene under a 4×4 motion."""
    flow, next_depth = static_flow(camera, lift_disparity(camera, BASELINE, disparity)[..., 2], motion)
    return Maps(disparity, depth_to_disparity(camera, BASELINE, next_depth), flow)


def refine_background(camera: Camera, estimate: Maps, labels: np.ndarray) -> Maps:
    """Replace the background's flow and next disparity by those of the camera's motion, unless it stands still.

    Pixels without disparity keep their flow; the authors' release gives them meaningless values.
    """
    disparity, next_disparity, flow = estimate
    assert disparity is not None and next_disparity is not None and flow is not None
    background = labels <= LAST_BACKGROUND_LABEL
    motion = _camera_motion(camera, disparity, flow, background)
    if motion is None:
        return estimate
    _, rigid_disparity, rigid_flow = move_rigidly(camera, disparity, motion)
    assert rigid_disparity is not None and rigid_flow is not None
    replaced = background & np.isfinite(rigid_flow).all(-1)
    next_disparity = np.where(replaced, rigid_disparity, next_disparity)
    return Maps(disparity, next_disparity, np.where(replaced[..., None], rigid_flow, flow))


def _camera_motion(
    camera: Camera, disparity: np.ndarray, flow: np.ndarray, background: np.ndarray
) -> np.ndarray | None:
    pixels = camera.pixel_grid().astype(np.float64)
    ends = pixels + flow
    usable = background & (disparity > 0) & ((ends >= 0) & (ends <= (camera.width, camera.height))).all(-1)
    if usable.sum() < _MIN_PIXELS:
        return None
    rays, end_rays = (camera.lift(positions, np.ones(usable.shape)) for positions in (pixels, ends))
    back = rigid.invert(_unit_motion(rays[usable], end_rays[usable]))
    end_rays = rigid.rotate(back, end_rays)
    if np.nanmean(np.linalg.norm(camera.project(end_rays) - pixels, axis=-1)[background]) < _STILL_PIXELS:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        depth = _midpoint_depth(rays[usable], end_rays[usable], back[:3, 3])
        triangulated = np.fmax(BASELINE * camera.fx / depth, 1e-6)
    agreeing = _agreeing(triangulated, disparity[usable])
    if len(agreeing) < _MIN_PIXELS:
        return None
    points = lift_disparity(camera, BASELINE, disparity)[usable][agreeing].astype(np.float64)
    problem = points, ends[usable][agreeing], camera.matrix, np.zeros(4)
    _, rotation, translation = cv2.solvePnP(*problem, flags=cv2.SOLVEPNP_EPNP)  # which OpenCV 4 runs when asked for DLS
    _, rotation, translation = cv2.solvePnP(*problem, rotation, translation, True, cv2.SOLVEPNP_ITERATIVE)
    return rigid.from_vectors(rotation, translation)


def _sample(count: int) -> np.ndarray:
    return np.random.RandomState(0).choice(count, min(count, _SAMPLES))


def _unit_motion(rays: np.ndarray, end_rays: np.ndarray) -> np.ndarray:
    """The 4×4 of the essential matrix between N×3 rays with z = 1. Its translation has length 1."""
    drawn = _sample(len(rays))
    starts, ends = rays[drawn, :2], end_rays[drawn, :2]
    essential, _ = cv2.findEssentialMat(starts, ends, np.eye(3), cv2.RANSAC, 1 - 1e-12, 1e-4, 1000)
    if essential is not None:
        in_front, rotation, translation, *_ = cv2.recoverPose(
            essential[:3], starts, ends, np.eye(3), distanceThresh=1e6
        )
        if in_front:
            return rigid.compose(rotation, translation)
    return rigid.compose(np.eye(3), np.array([0.0, 0.0, -1.0]))


def _midpoint_depth(rays: np.ndarray, other_rays: np.ndarray, other_centre: np.ndarray) -> np.ndarray:
    """z of the point midway between each of N×3 rays from the origin and its partner from `other_centre`."""
    normal = np.cross(rays, other_rays)
    along, other_along = (
        (np.cross(other_centre, partner) * normal).sum(1) / (normal**2).sum(1) for partner in (other_rays, rays)
    )
    return (along * rays[:, 2] + other_centre[2] + other_along * other_rays[:, 2]) / 2


def _agreeing(triangulated: np.ndarray, stereo: np.ndarray) -> np.ndarray:
    """Indices of the pixels whose triangulated disparity, once it has a scale, is close to the stereo one."""
    log_ratio = np.log(triangulated / stereo)
    near = np.flatnonzero(triangulated > np.median(triangulated))
    if len(near):
        near = near[np.abs(np.log(triangulated[near] / np.median(triangulated[near]))) < np.log(5)]
    if len(near) < _MIN_PIXELS:
        return near[:0]
    samples = log_ratio[near[_sample(len(near))]]
    candidates = samples[:100]
    log_scale = candidates[np.argmax((np.abs(samples - candidates[:, None]) < 0.01).sum(1))]
    mismatch = np.abs(log_ratio - log_scale)
    best = np.argsort(mismatch)[:_MAX_POSE_PIXELS]
    return best[mismatch[best] < np.log(1.2)]
