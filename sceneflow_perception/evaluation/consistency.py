"""Measures that need no labels: whether a result agrees with the next image, the next sweep and the next result."""

import cv2
import numpy as np

from sceneflow_perception.estimators.classical_flow import at_pixels, grey
from sceneflow_perception.estimators.lidar import points_in_view, visible_to_camera
from sceneflow_perception.evaluation.metrics import Tally, end_point_error, nearest
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION, Column, Table
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.result import Result

MAX_CLOUD_DISTANCE = 1.0  # metres; what the next sweep does not show must not swamp the mean
_SAME_SURFACE = 0.3  # metres

PHOTOMETRIC = Column("photometric_error", "Photometric", "grey")
PHOTOMETRIC_DENSE = Column("photometric_error_dense", "Whole image", "grey")
CLOUD_DISTANCE = Column("cloud_distance", "To next sweep", "m")
OWN_SPEED = Column("ego_speed", "Own speed", "m/s")
TABLES = [
    Table(
        "Without labels",
        (PHOTOMETRIC, PHOTOMETRIC_DENSE, CLOUD_DISTANCE, Column("cloud_distance_moving", "For movers", "m")),
        "Mean difference in grey level (0-255) from the next image, at the points and over the whole image; and mean "
        "distance from the moved points, all and those found moving, to the next sweep. Noise keeps them above 0.",
    ),
    Table(
        "Steadiness",
        (
            Column("velocity_change", "Velocity change", "m/s"),
            Column("velocity_change_moving", "For movers", "m/s"),
            Column("ego_velocity_change", "Own", "m/s"),
        ),
        "Mean change of a point's velocity, and of the sensor's, from one result to the next. "
        "Braking at 1 m/s² adds 0.1 m/s at 10 Hz.",
    ),
]


def photometric_residual(result: Result, flow: np.ndarray) -> np.ndarray:
    """H×W grey levels between each pixel and where H×W×2 `flow` takes it; NaN outside the next image."""
    assert result.next_image is not None
    ends = np.nan_to_num(result.camera.pixel_grid() + flow, nan=-1)
    next_grey = grey(result.next_image).astype(np.float32)
    moved = cv2.remap(next_grey, ends, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return np.where(result.camera.contains(ends), np.abs(moved - grey(result.image)), np.nan)


def consistency_metrics(result: Result, ego_motion: np.ndarray) -> dict[str, Tally]:
    """By method. All are measured on the same points: those that the estimate keeps in view."""
    tallies = {method: Tally() for method in (ESTIMATE, NO_MOTION, EGO_ONLY)}
    camera, flow = result.camera, result.flow
    kept = camera.sees(flow.points) & camera.sees(flow.points + flow.displacement)
    points = flow.points[kept]
    ends = {ESTIMATE: points + flow.displacement[kept], NO_MOTION: points, EGO_ONLY: rigid.apply(ego_motion, points)}
    if result.next_image is not None:
        _add_photometric(tallies, result, points, ends)
    if result.next_points is not None and len(sweep := points_in_view(camera, result.next_points)):
        for method, moved in ends.items():
            if len(moved) and np.isfinite(moved).all():
                distance = np.minimum(nearest(sweep, moved)[0][:, 0], MAX_CLOUD_DISTANCE)
                tallies[method].add("cloud_distance", distance)
                tallies[method].add("cloud_distance_moving", distance[flow.moving[kept]])
    tallies[ESTIMATE].add("ego_speed", np.linalg.norm(flow.ego_motion[:3, 3]) / flow.dt)
    return tallies


def _add_photometric(
    tallies: dict[str, Tally], result: Result, points: np.ndarray, ends: dict[str, np.ndarray]
) -> None:
    camera, flow = result.camera, result.flow.optical_flow
    estimated, still = photometric_residual(result, flow), photometric_residual(result, np.zeros_like(flow))
    tallies[ESTIMATE].add("photometric_error_dense", estimated)
    tallies[NO_MOTION].add("photometric_error_dense", still[~np.isnan(estimated)])
    visible = visible_to_camera(camera, points)
    pixels = camera.project(points[visible])
    counted = ~np.isnan(at_pixels(estimated, pixels))
    rigid_flow = _scattered(camera, pixels, camera.project(ends[EGO_ONLY][visible]) - pixels)
    residuals = {ESTIMATE: estimated, NO_MOTION: still, EGO_ONLY: photometric_residual(result, rigid_flow)}
    for method, residual in residuals.items():
        tallies[method].add("photometric_error", at_pixels(residual, pixels[counted]))


def _scattered(camera: Camera, pixels: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """H×W×2, NaN but for the vectors at N×2 pixels."""
    field = np.full((camera.height, camera.width, 2), np.nan, np.float32)
    columns, rows = np.rint(pixels).astype(np.intp).T
    field[rows, columns] = vectors
    return field


def steadiness_metrics(flow: SceneFlow, following: SceneFlow) -> Tally:
    """How much velocities change from a result to the one that starts where it ends."""
    tally = Tally()
    own, next_own = (-each.ego_motion[:3, 3] / each.dt for each in (flow, following))
    tally.add("ego_velocity_change", np.linalg.norm(next_own - own))
    velocity, next_velocity = rigid.rotate(flow.ego_motion, flow.velocity), following.velocity
    known, next_known = (np.flatnonzero(np.isfinite(each).all(1)) for each in (velocity, next_velocity))
    if len(known) and len(next_known):
        distances, indices = nearest(following.points[next_known], (flow.points + flow.displacement)[known])
        close = distances[:, 0] < _SAME_SURFACE
        these, partners = known[close], next_known[indices[close, 0]]
        change = end_point_error(velocity[these], next_velocity[partners])
        tally.add("velocity_change", change)
        tally.add("velocity_change_moving", change[flow.moving[these] | following.moving[partners]])
    return tally
