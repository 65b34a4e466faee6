"""Measures that need no labels: whether a result agrees with the next image, the next sweep and the next result."""

import cv2
import numpy as np

from sceneflow_perception.evaluation.baselines import StaticScene
from sceneflow_perception.evaluation.labelled import covering_camera
from sceneflow_perception.evaluation.metrics import Tally, end_point_error, finite, nearest
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION, Column, Table
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.visibility import points_in_view, visible_to_camera
from sceneflow_perception.imaging import at_pixels, grey
from sceneflow_perception.io.late_flow import ImageResult
from sceneflow_perception.stream.result import Result

MAX_CLOUD_DISTANCE = 1.0  # metres; what the next sweep does not show must not swamp the mean
_SAME_SURFACE = 0.3  # metres
_ENOUGH_POINTS = 5_000  # for a mean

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


def photometric_residual(result: ImageResult, flow: np.ndarray) -> np.ndarray:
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
    """By method. All are measured on the same points: those with an estimate, which one camera must keep in view."""
    tallies = {method: Tally() for method in (ESTIMATE, NO_MOTION, EGO_ONLY)}
    flow, camera = result.flow, covering_camera(result)
    if (seen := ImageResult.of(result)) and seen.next_image is not None:
        _add_photometric(
            tallies, seen, static if flow.optical_flow is not None else StaticScene.of(seen.camera, seen.flow)
        )
    if result.next_points is not None:
        sweep, kept = result.next_points.compress(finite(result.next_points), 0), finite(flow.displacement)
        if camera is not None:
            sweep, kept = points_in_view(camera, sweep), _stay_in_view(camera, flow)
        if len(sweep) and kept.any():
            _add_cloud_distance(tallies, flow, static, sweep, np.flatnonzero(kept))
    tallies[ESTIMATE].add("ego_speed", np.linalg.norm(flow.ego_motion[:3, 3]) / flow.dt)
    return tallies


def _stay_in_view(camera: Camera, flow: SceneFlow) -> np.ndarray:
    return camera.sees(flow.points) & camera.sees(flow.points + flow.displacement)


def _sampled(rows: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An even sample of the rows and then one of those that are `moving`, and which of these belong to the first."""
    samples = [each[:: len(each) // _ENOUGH_POINTS | 1] for each in (rows, rows[moving[rows]])]  # odd, for every beam
    return np.concatenate(samples), np.repeat([True, False], list(map(len, samples)))


def _add_cloud_distance(
    tallies: dict[str, Tally], flow: SceneFlow, static: StaticScene, sweep: np.ndarray, rows: np.ndarray
) -> None:
    rows, even = _sampled(rows, flow.moving)
    points = flow.points[rows]
    ends = {
        ESTIMATE: points + flow.displacement[rows],
        NO_MOTION: points,
        EGO_ONLY: points + static.displacement(points),
    }
    ends = {method: moved for method, moved in ends.items() if np.isfinite(moved).all()}
    distances = nearest(sweep, np.concatenate(list(ends.values())), reach=MAX_CLOUD_DISTANCE)[0].clip(
        max=MAX_CLOUD_DISTANCE
    )
    for method, distance in zip(ends, distances.reshape(len(ends), -1), strict=True):
        tallies[method].add("cloud_distance", distance[even])
        tallies[method].add("cloud_distance_moving", distance[~even])


def _add_photometric(tallies: dict[str, Tally], result: ImageResult, static: StaticScene) -> None:
    assert static.optical_flow is not None
    camera, flow = result.camera, result.optical_flow
    points = result.flow.points[_stay_in_view(camera, result.flow)]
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
    known, next_known = (np.flatnonzero(finite(each)) for each in (velocity, next_velocity))
    if not (len(known) and len(next_known)):
        return np.zeros(0), np.zeros(0, bool)
    known = known[:: len(known) // (4 * _ENOUGH_POINTS) | 1]  # larger, as it must serve the movers too
    ends = flow.points[known] + flow.displacement[known]
    distances, indices = nearest(following.points.take(next_known, 0), ends, reach=_SAME_SURFACE)
    close = distances[:, 0] < _SAME_SURFACE
    these, partners = known[close], next_known[indices[close, 0]]
    return end_point_error(velocity[these], next_velocity[partners]), flow.moving[these] | following.moving[partners]
