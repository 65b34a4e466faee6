"""Timed sweeps, several cameras and the robot's body, checked against the scene's surfaces and each other."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sceneflow_perception.frames import UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import BODY, Drive, Rig, indoor_rig, scaled_camera
from sceneflow_perception.simulation.parts import PLANES, QUADRICS

RIG = Rig(scaled_camera(160, 48), beams=32, columns=500, range_noise=0, lidar_angles=(1, 2, 30))


def off_surface(drive, index, points, delay):
    """Metres, to first order, from points of a sweep in the world to the surface of their parts, some time later."""
    time, rows = index / drive.rate, drive.sweep(index).part
    parts = drive.scene.cast(time)(time + delay).where(rows)
    unit = np.einsum("nji,nj->ni", parts.pose[:, :3, :3], points - parts.pose[:, :3, 3]) / parts.half_size
    normals, offsets, weights = PLANES[parts.shape, :, :3], PLANES[parts.shape, :, 3], QUADRICS[parts.shape]
    planes = ((normals @ unit[..., None])[..., 0] - offsets) / np.linalg.norm(
        normals / parts.half_size[:, None], axis=2
    )
    slope = np.linalg.norm(weights**2 * unit / parts.half_size, axis=1) + 1e-9
    return np.abs(np.maximum(planes.max(1), (np.linalg.norm(weights * unit, axis=1) - 1) / slope))


@pytest.mark.parametrize("start", [0, -0.1])
def test_a_timed_point_is_on_its_surface_at_its_own_time_and_the_truth_at_the_stamps(start):
    drive = Drive(0, replace(RIG, sweep_time=0.1, sweep_start=start))
    frame, truth = drive.frame(5), drive.truth(5, "sweep")
    x, y, _ = drive.sweep(5).points.T
    clockwise = np.remainder(np.pi - 1e-4 - np.arctan2(y, x), 2 * np.pi) / (2 * np.pi)
    np.testing.assert_allclose(frame.point_times, start + 0.1 * clockwise, atol=0.0008)

    for time in np.unique(frame.point_times)[::9].tolist():
        measured = rigid.apply(drive.pose(5 + time * 10), frame.points.astype(float))
        assert off_surface(drive, 5, measured, time)[frame.point_times == time].max() < 0.002
    assert off_surface(drive, 5, rigid.apply(frame.pose, truth.points), 0).max() < 0.002
    assert off_surface(drive, 5, rigid.apply(drive.pose(6), truth.points + truth.displacement), 0.1).max() < 0.002
    assert off_surface(drive, 5, rigid.apply(frame.pose, frame.points), 0).max() > 0.5
    assert truth.moving.sum() > 200


def test_a_sweep_in_slices_loses_no_part():
    whole, sliced = (Drive(0, replace(RIG, sweep_time=time)).sweep(5) for time in (0, 1e-9))
    np.testing.assert_allclose(sliced.points, whole.points, atol=0.01)


def test_the_whole_sweep_has_the_same_truth_in_every_sensors_frame():
    drive = Drive(0, replace(RIG, cameras=6, sweep_time=0.1))
    blind = pickle.loads(pickle.dumps(Drive(0, replace(drive.rig, cameras=0))))
    frame, lidar = blind.frame(5), blind.truth(5)
    assert frame.image is None and lidar.optical_flow is None and len(lidar.points) == len(frame.point_times)
    np.testing.assert_array_equal(frame.points, drive.sweep(5).points)
    np.testing.assert_allclose(blind.frame(6).pose @ lidar.ego_motion, frame.pose, atol=1e-6)

    seen = np.zeros(len(lidar.points), bool)
    for name in drive.rig.camera_names:
        whole, part, to_camera = drive.truth(5, "sweep", name), drive.truth(5, "camera", name), drive.rig.lidar_to(name)
        np.testing.assert_allclose(whole.velocity, rigid.rotate(to_camera, lidar.velocity), atol=2e-3)
        in_view = drive.camera.sees(whole.points)
        np.testing.assert_allclose(part.displacement, whole.displacement[in_view], atol=1e-5)
        inverse_depth = cv2.remap(1 / part.depth, drive.camera.project(part.points)[None], None, cv2.INTER_LINEAR)[0]
        assert np.median(np.abs(inverse_depth * part.points[:, 2] - 1)) < 2e-3
        seen |= in_view
    assert seen[np.linalg.norm(lidar.points, axis=1) > 10].all()


def test_an_image_between_sweeps_is_that_of_a_faster_drive():
    rig = replace(RIG, cameras=2, image_noise=0, camera_rate=15, camera_phase=0.02)
    drive = Drive(0, rig)
    indices = [at for index in range(4) for at in drive.image_indices(index)]
    np.testing.assert_allclose(np.divide(indices, 10), 0.02 + np.arange(6) / 15)
    frame, same = drive.frame(indices[3], "back"), Drive(0, rig, rate=50).frame(11, "back")
    assert frame.points is None and frame.stamp_ns == same.stamp_ns
    assert np.abs(frame.image.astype(int) - same.image).mean() < 0.01
    assert [Drive(0, replace(RIG, camera_rate=5)).image_indices(index) for index in range(3)] == [[0], [], [2]]


@pytest.mark.parametrize(
    ("scene", "rig"), [("street", replace(RIG, body="car")), ("indoor", replace(indoor_rig(96, 60), body="robot"))]
)
def test_the_body_stays_put_in_both_sensors_and_has_no_velocity(scene, rig):
    drive = Drive(0, replace(rig, range_noise=0, sweep_time=0.1), scene=scene)
    sweep, later, truth, pixels = drive.sweep(0), drive.sweep(9), drive.truth(0, "sweep"), drive.pixel_truth(0)
    own, in_image = sweep.instance == BODY, pixels.instance == BODY
    assert 0.02 < own.mean() < 0.6 and 0.03 < in_image.mean() < 0.4
    assert np.linalg.norm(later.points[later.instance == BODY].mean(0) - sweep.points[own].mean(0)) < 0.003
    np.testing.assert_array_equal(np.isnan(truth.velocity[:, 0]), own)
    np.testing.assert_array_equal(truth.moving_mask == UNKNOWN, in_image)
    assert np.abs(pixels.optical_flow[in_image]).max() < 0.01 and not truth.moving[own].any()
