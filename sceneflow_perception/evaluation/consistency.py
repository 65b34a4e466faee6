"""Measures that need no labels: whether a result agrees with the next image, the next sweep and the next result."""

import cv2
import numpy as np

from sceneflow_perception.evaluation.baselines import StaticScene
from sceneflow_perception.evaluation.metrics import Tally, end_point_error, nearest
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION, Column, Table
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.visibility import points_in_view, visible_to_camera
from sceneflow_perception.imaging import at_pixels, grey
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
        "Braking at 1 m/s² adds 0.1 m/s at 10 Hz. The baselines are steady because they let nothing move.",
    ),
]


def photometric_residual(result: Result, flow: np.ndarray) -> np.ndarray:
    """H×W grey levels between each pixel and where H×W×2 `flow` takes it; NaN outside the next image."""
    assert result.next_image is not None
    camera = result.camera
    ends = np.moveaxis(flow, -1, 0).astype(np.float32, order="C")  # as two planes, all that follows is much faster
    ends[0] += np.arange(camera.width, dtype=np.float32)
    ends[1] += np.arange(camera.height, dtype=np.float32)[:, None]
    columns, rows = (cv2.patchNaNs(plane, -1) for plane in ends)
    next_grey = grey(result.next_image).astype(np.float32)
    moved = cv2.remap(next_grey, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    moved -= grey(result.image)
    moved[~camera.contains(np.moveaxis(ends, 0, -1))] = np.nan
    return np.abs(moved, out=moved)


def consistency_metrics(result: Result, static: StaticScene) -> dict[str, Tally]:
    """By method. All are measured on the same points: those that the estimate keeps in view."""
    tallies = {method: Tally() for method in (ESTIMATE, NO_MOTION, EGO_ONLY)}
    camera, flow = result.camera, result.flow
    kept = camera.sees(flow.points) & camera.sees(flow.points + flow.displacement)
    points = flow.points[kept]
    ends = {ESTIMATE: points + flow.displacement[kept], NO_MOTION: points}
    ends[EGO_ONLY] = points + static.displacement(points)
    if result.next_image is not None:
        _add_photometric(tallies, result, points, static)
    if result.next_points is not None and len(sweep := points_in_view(camera, result.next_points)):
        for method, moved in ends.items():
            if len(moved) and np.isfinite(moved).all():
                distance = np.minimum(nearest(sweep, moved)[0][:, 0], MAX_CLOUD_DISTANCE)
                tallies[method].add("cloud_distance", distance)
                tallies[method].add("cloud_distance_moving", distance[flow.moving[kept]])
    tallies[ESTIMATE].add("ego_speed", np.linalg.norm(flow.ego_motion[:3, 3]) / flow.dt)
    return tallies


def _add_photometric(tallies: dict[str, Tally], result: Result, points: np.ndarray, static: StaticScene) -> None:
    camera, flow = result.camera, result.flow.optical_flow
    flows = {ESTIMATE: flow, NO_MOTION: np.zeros_like(flow), EGO_ONLY: static.optical_flow}
    residuals = {method: photometric_residual(result, each) for method, each in flows.items()}
    counted = ~np.isnan(residuals[ESTIMATE])
    pixels = camera.project(points[visible_to_camera(camera, points)])
    pixels = pixels[at_pixels(counted, pixels)]
    for method, residual in residuals.items():
        tallies[method].add("photometric_error", at_pixels(residual, pixels))
        tallies[method].add("photometric_error_dense", residual[counted])


def steadiness_metrics(flow: SceneFlow, following: SceneFlow) -> dict[str, Tally]:
    """By method: how much velocities change from a result to the one that starts where it ends."""
    own, next_own = (-each.ego_motion[:3, 3] / each.dt for each in (flow, following))
    own_change, (change, moving) = np.linalg.norm(next_own - own), _velocity_changes(flow, following)
    changes = {
        ESTIMATE: (change, own_change),
        NO_MOTION: (0 * change, 0 * own_change),
        EGO_ONLY: (0 * change, own_change),
    }
    tallies = {method: Tally() for method in changes}
    for method, (of_points, of_sensor) in changes.items():
        tallies[method].add("velocity_change", of_points)
        tallies[method].add("velocity_change_moving", of_points[moving])
        tallies[method].add("ego_velocity_change", of_sensor)
    return tallies


def _velocity_changes(flow: SceneFlow, following: SceneFlow) -> tuple[np.ndarray, np.ndarray]:
    """For the points that are found again: m/s of change, and whether either result calls them moving."""
    velocity, next_velocity = rigid.rotate(flow.ego_motion, flow.velocity), following.velocity
    known, next_known = (np.flatnonzero(np.isfinite(each).all(1)) for each in (velocity, next_velocity))
    if not (len(known) and len(next_known)):
        return np.zeros(0), np.zeros(0, bool)
    distances, indices = nearest(following.points[next_known], (flow.points + flow.displacement)[known])
    close = distances[:, 0] < _SAME_SURFACE
    these, partners = known[close], next_known[indices[close, 0]]
    return end_point_error(velocity[these], next_velocity[partners]), flow.moving[these] | following.moving[partners]
