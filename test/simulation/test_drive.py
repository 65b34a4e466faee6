"""The ground truth is checked against the images and sweeps, which are rendered without it."""

import pickle
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import Drive, Indoor, Look, Rig, scaled_camera, things_rig

TINY = Rig(scaled_camera(96, 32), beams=16, columns=256)
CLEAN = {"image_noise": 0, "range_noise": 0, "blur": 0.6}
CASES = {
    "demo": (0, replace(Rig(scaled_camera(480, 144)), **CLEAN), "street", 18),
    "random rig, an hour in": (3, replace(Rig.random(3, 400, 160), **CLEAN), "street", 36_000),
    "tumbling": (1, replace(things_rig(320, 180), elevations=(-8, 8), **CLEAN), "tumbling", 2),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    seed, rig, scene, index = CASES[request.param]
    return Drive(seed, rig, scene=scene), index


def sample(image, drive, flow, interpolation=cv2.INTER_LINEAR):
    positions = np.nan_to_num(drive.camera.pixel_grid() + flow).astype(np.float32)
    return cv2.remap(image.astype(np.float32), positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


def warp_error(drive, image, other, flow):
    return np.abs(sample(other, drive, flow) - image).mean(2)


def test_flow_warps_the_next_image_onto_this_one_better_than_any_nearby_flow(case):
    drive, index = case
    truth, visible, images = drive.pixel_truth(index), ~drive.occluded(index), map(drive.image, (index, index + 1))
    image, following = images
    for region in (visible & truth.moving, visible & ~truth.moving):
        assert region.sum() > 200
        exact = warp_error(drive, image, following, truth.optical_flow)[region]
        assert np.median(exact) < 2.5
        for shift in [(0.4, 0), (-0.4, 0), (0, 0.4), (0, -0.4)]:
            assert exact.mean() < warp_error(drive, image, following, truth.optical_flow + shift)[region].mean()


def test_depth_warps_the_right_image_onto_the_left(case):
    drive, index = case
    disparity = drive.camera.fx * drive.rig.baseline / drive.pixel_truth(index).depth
    left, right, visible = drive.image(index), drive.right_image(index), ~drive.stereo_occluded(index)
    errors = [
        warp_error(drive, left, right, np.dstack([shift - disparity, 0 * disparity]))[visible].mean()
        for shift in (-0.4, 0, 0.4)
    ]
    assert errors[1] == min(errors) < 3


def test_visible_points_land_on_the_next_depth_map_and_occluded_ones_behind_it(case):
    drive, index = case
    truth, following, occluded = drive.pixel_truth(index), drive.pixel_truth(index + 1), drive.occluded(index)
    arrives = truth.depth + truth.displacement[..., 2]
    ratio = arrives * sample(1 / following.depth, drive, truth.optical_flow)
    in_view = drive.camera.contains(drive.camera.pixel_grid() + truth.optical_flow)
    solid = np.isfinite(truth.depth)
    assert occluded[~in_view].all()
    assert np.median(np.abs(ratio[solid & ~occluded] - 1)) < 1e-3
    assert (ratio[solid & occluded & in_view] > 1.001).mean() > 0.9
    same = sample(following.instance, drive, truth.optical_flow, cv2.INTER_NEAREST) == truth.instance.astype("f4")
    assert same[~occluded & (truth.instance > 0)].mean() > 0.93


def test_the_sweep_lies_on_the_depth_map_and_moves_onto_the_next_sweep(case):
    drive, index = case
    frame, truth = drive.frame(index), drive.truth(index)
    np.testing.assert_array_equal(truth.points, frame.points[drive.camera.sees(frame.points)])
    pixels = drive.camera.project(truth.points)[None]
    ratio = cv2.remap(1 / truth.depth, pixels, None, cv2.INTER_LINEAR)[0] * truth.points[:, 2]
    assert np.median(np.abs(ratio - 1)) < 1e-3

    tree, movers = cKDTree(drive.frame(index + 1).points), truth.moving
    moved, as_if_static = truth.points + truth.displacement, rigid.apply(truth.ego_motion, truth.points)
    assert tree.query(moved[movers])[0].mean() < tree.query(as_if_static[movers])[0].mean()


def test_scenery_has_no_velocity_and_poses_give_the_ego_motion(case):
    drive, index = case
    frame, truth = drive.frame(index), drive.truth(index)
    scenery = drive.sweep(index).instance[drive.camera.sees(frame.points)] == 0
    speed = np.linalg.norm(truth.velocity, axis=1)
    assert speed[scenery].max() < 1e-3 and speed[truth.moving].min() > 0.499
    np.testing.assert_allclose(drive.frame(index + 1).pose @ truth.ego_motion, frame.pose, atol=1e-6)


def test_an_image_is_close_to_a_larger_one_scaled_down():
    rig = replace(Rig(scaled_camera(240, 72)), image_noise=0, blur=0)
    small = Drive(0, rig, look=Look(overcast=1)).image(10)
    large = Drive(0, replace(rig, camera=rig.camera.resized(720, 216)), look=Look(overcast=1)).image(10)
    reference = cv2.resize(large, (240, 72), interpolation=cv2.INTER_AREA).astype(float)
    assert np.abs(small - reference).mean() < 0.7 * np.abs(large[1::3, 1::3] - reference).mean()


def test_a_frame_depends_on_the_seed_and_not_on_order_threads_or_pickling():
    drive, threads = Drive(4, TINY), torch.get_num_threads()
    drive.frame(900)
    first = drive.frame(7)
    torch.set_num_threads(3)
    try:
        again = pickle.loads(pickle.dumps(drive)).frame(7)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(first.image, again.image)
    np.testing.assert_array_equal(first.points, again.points)
    assert np.abs(Drive(5, TINY).image(7).astype(int) - first.image).mean() > 10


def test_the_lidar_has_its_beams_extrinsics_and_noise():
    rig = replace(TINY, beams=128, lidar_position=(-1, 0.2, 0.4), lidar_angles=(1, 3, 90), range_noise=0)
    drive = Drive(0, rig)
    exact, noisy = drive.sweep(0), Drive(0, replace(rig, range_noise=0.05)).sweep(0)
    elevations = np.degrees(np.arcsin(exact.points[:, 2] / np.linalg.norm(exact.points, axis=1)))
    np.testing.assert_allclose(elevations, np.linspace(-24.8, 2, 128)[exact.ring], atol=1e-3)
    assert np.linalg.norm(noisy.points - exact.points, axis=1).mean() == pytest.approx(0.05 * 0.8, rel=0.05)
    heights = rigid.apply(drive.pose(0), drive.frame(0).points)[:, 2]
    assert heights.min() > -0.03 and (np.abs(heights) < 0.005).mean() > 0.3  # the road is level in the world


def test_a_camera_that_sees_only_sky():
    truth = Drive(0, Rig(replace(TINY.camera, fx=900, fy=900), camera_angles=(0, -90, 0))).truth(0)
    assert np.isinf(truth.depth).all() and np.isfinite(truth.optical_flow).all() and truth.points.shape == (0, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rig(beams=8), "16 to 128"),
        (lambda: Rig(range_noise=float("nan")), "range_noise"),
        (lambda: Rig(camera_height=0), "camera_height"),
        (lambda: Rig(cameras=7), "0 to 6 cameras"),
        (lambda: Rig(sweep_time=100), "0.5 seconds"),
        (lambda: Rig(camera_rate=0), "camera_rate"),
        (lambda: Rig(body="boat"), "car, robot"),
        (lambda: Indoor(people=3), "none, one or many"),
        (lambda: Drive().frame(0, "back"), "front, lidar"),
        (lambda: Drive(0, Rig(cameras=0)).image(0), "a rig with a camera"),
        (lambda: Drive().truth(0, "all"), "camera or sweep"),
        (lambda: Drive(-1), "seed"),
        (lambda: Drive(scene="moon"), "street, crowd, tumbling"),
        (lambda: Drive(rate=0), "rate"),
        (lambda: Drive().frame(-1), "outside the drive"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(SceneFlowError, match=message):
        make()


def test_the_renderer_needs_no_ros_bags_or_open3d():
    check = "import sys, sceneflow_perception.simulation; assert not {'rclpy', 'rosbags', 'open3d'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
