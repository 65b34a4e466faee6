"""`geometric-mono` on simulated and real drives, and on what one camera cannot know."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

import sceneflow_perception as sf
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.io.flow_files import read_image, read_kitti_disparity, read_kitti_flow
from sceneflow_perception.monocular import results, scale, travel
from sceneflow_perception.monocular.road import Road
from sceneflow_perception.monocular.scale_filter import Distance
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.simulation.rig import Rig

CAMERA = sf.Camera(480, 240, 340, 340, 239.5, 110)


def estimate(image, next_image, camera=CAMERA, odometry=None, **options):
    estimator = sf.create_estimator("geometric-mono", camera, **options)
    assert estimator.step(sf.Frame(0, image, pose=odometry)) is None
    return estimator.step(sf.Frame(10**8, next_image, pose=None if odometry is None else np.eye(4)))


def run(images, camera=CAMERA, **options):
    estimator = sf.create_estimator("geometric-mono", camera, **options)
    return [estimator.step(sf.Frame(index * 10**8, image)) for index, image in enumerate(images)][1:]


@cache
def drive(**extrinsics):
    return Drive(0, Rig(camera=CAMERA, beams=16, columns=64, **extrinsics))


@cache
def simulated(index=0, **extrinsics):
    """Two images and the truth between them."""
    street = drive(**extrinsics)
    return street.image(index), street.image(index + 1), street.truth(index)


def noisy(image, seed=0):
    return np.clip(image + np.random.default_rng(seed).normal(0, 1.5, image.shape), 0, 255).astype(np.uint8)


def with_board(image, box, shift=0, zoom=1.0):
    """The image with a textured board over (top, bottom, left, right), moved right and zoomed about the axis."""
    texture = cv2.resize(np.random.default_rng(1).integers(0, 256, (60, 120, 3), np.uint8), image.shape[1::-1])
    layer = np.zeros((*image.shape[:2], 4), np.uint8)
    region = np.s_[box[0] : box[1], box[2] : box[3]]
    layer[region] = np.dstack([texture, np.full(image.shape[:2], 255, np.uint8)])[region]
    warp = np.array([[zoom, 0, shift + (1 - zoom) * CAMERA.cx], [0, zoom, (1 - zoom) * CAMERA.cy]])
    layer = cv2.warpAffine(layer, warp, image.shape[1::-1])
    return np.where(layer[..., 3:] == 255, layer[..., :3], image)


def assert_no_metres(flow, warning):
    assert flow.problems == (warning,)
    assert all(np.isnan(field).all() for field in (flow.depth, flow.points, flow.displacement, flow.velocity))


def assert_depth(found, true, coverage):
    errors = np.abs(found / true - 1)[true < 30]
    assert np.isfinite(errors).mean() > coverage and np.nanmedian(errors) < 0.15


@pytest.mark.parametrize(
    "extrinsics",
    [
        {"camera_height": 1.65},
        {"camera_height": 2.6, "camera_angles": (3.0, 25.0, 0.0)},
        {"camera_height": 1.2, "camera_angles": (0.0, 10.0, 180.0)},
        {"camera_height": 2.0, "camera_angles": (0.0, 10.0, 60.0)},
        {"camera_height": 1.65, "camera_angles": (35.0, 5.0, 0.0)},
    ],
    ids=["level", "pitched", "rear", "oblique", "leaning"],
)
def test_the_cameras_height_gives_speed_and_depth(extrinsics):
    first = drive(**extrinsics).image(0)
    *images, truth = simulated(1, **extrinsics)
    flow = run([first, *images], camera_height=extrinsics["camera_height"])[-1]
    assert (flow.scale_source, flow.problems) == ("camera height", ())
    error = flow.ego_motion @ rigid.invert(truth.ego_motion)
    assert scale.travel(error) < 0.06 * scale.travel(truth.ego_motion)
    assert np.linalg.norm(rigid.rotation_vector(error)) < 0.002
    static = truth.moving_mask == STATIC
    assert_depth(flow.depth[static], truth.depth[static], coverage=0.25)
    assert np.nanmax(np.abs(flow.velocity[~flow.moving])) < 0.01
    assert (flow.moving_mask[static] == MOVING).mean() < 0.02
    assert np.all(np.linalg.eigvalsh(flow.ego_covariance) > 0)


def street(count=5):
    """Images, and the true motions between them."""
    pairs = [simulated(index, camera_height=1.65) for index in range(count - 1)]
    return [pairs[0][0], *(pair[1] for pair in pairs)], [pair[2].ego_motion for pair in pairs]


def assert_speeds(flows, motions):
    for flow, motion in zip(flows, motions, strict=True):
        error, path = scale.travel(flow.ego_motion) - scale.travel(motion), flow.ego_motion[:3, 3]
        deviation = np.sqrt(path @ flow.ego_covariance[:3, :3] @ path / (path @ path))
        assert abs(error) < min(0.06 * scale.travel(motion), 2 * deviation) and deviation < 0.08 * scale.travel(motion)


@pytest.mark.parametrize("turns", [1, 2], ids=["on its side", "upside down"])
def test_down_is_found_from_the_scene(turns):
    images, motions = street(3)
    camera = CAMERA
    for _ in range(turns):
        camera = sf.Camera(camera.height, camera.width, camera.fy, camera.fx, camera.cy, camera.width - 1 - camera.cx)
    assert_speeds(run([np.rot90(image, turns) for image in images], camera, camera_height=1.65), motions)


@pytest.mark.parametrize("fault", ["dim", "blurred", "hidden road"])
def test_memory_carries_the_speed_through_poor_images(fault):
    images, motions = street()
    if fault == "dim":
        images = [image // 5 for image in images]
    elif fault == "blurred":
        images[3] = cv2.GaussianBlur(images[3], (0, 0), 2)
    else:
        images[3:] = [np.vstack([image[:118], np.full_like(image[118:], 90)]) for image in images[3:]]
    assert_speeds(run(images, camera_height=1.65), motions)


def test_memory_ends_after_a_gap_and_outlasts_skipped_windows():
    images, motions = street()
    estimator = sf.create_estimator("geometric-mono", CAMERA, camera_height=1.65)
    frames = [estimator.keyframe(sf.Frame(index * 10**8, image)) for index, image in enumerate(images)]
    assert_speeds([estimator.register(frames[first : first + 2]) for first in (0, 3)], motions[::3])
    for index, image in enumerate(images[:2]):
        flow = estimator.step(sf.Frame((30 + index) * 10**8, np.vstack([image[:118], np.full_like(image[118:], 90)])))
    assert_no_metres(flow, travel.NO_ROAD)


def test_a_camera_that_comes_to_rest_knows_it_and_still_places_movers():
    road = drive(camera_height=1.65)
    images = [road.image(index) for index in (0, 0.2, 0.36, 0.48, 0.56, 0.6)]
    box = (112, 180, 190, 280)
    images += [noisy(with_board(images[-1], box, shift), shift) for shift in (0, 8)]
    flow = run(images, camera_height=1.65)[-1]
    assert flow.scale_source == "camera height" and scale.travel(flow.ego_motion) < 0.02
    assert np.nanmedian(flow.velocity[flow.moving], 0) == pytest.approx((8 / CAMERA.fx * 8 * 10, 0, 0), abs=0.4)


def test_the_bonnet_is_learned_and_left_out():
    images, motions = street()
    flows = run([with_board(image, (195, 240, 60, 420)) for image in images], camera_height=1.65)
    assert_speeds(flows[1:], motions[1:])
    assert (flows[-1].moving_mask[200:, 70:410] == UNKNOWN).all() and np.isnan(flows[-1].depth[200:, 70:410]).all()


def test_odometry_gives_the_scale_even_without_a_road_in_view():
    image, next_image, truth = simulated(camera_height=1.65)
    camera, top = replace(CAMERA, height=115), np.s_[:115]
    assert_no_metres(estimate(image[top], next_image[top], camera, camera_height=1.65), travel.NO_ROAD)
    flow = estimate(image[top], next_image[top], camera, odometry=truth.ego_motion)
    assert (flow.scale_source, flow.problems) == ("odometry", ())
    assert_depth(flow.depth, truth.depth[top], coverage=0.25)


def test_odometry_that_the_images_contradict_is_not_believed():
    image, next_image, truth = simulated(camera_height=1.65)
    flow = estimate(image, next_image, odometry=np.eye(4))
    assert_no_metres(flow, scale.CONTRADICTS_ODOMETRY)
    assert np.isnan(flow.ego_motion).all()
    flow = estimate(image, next_image, odometry=rigid.invert(truth.ego_motion), camera_height=1.65)
    assert (flow.scale_source, flow.problems) == ("camera height", (scale.CONTRADICTS_ODOMETRY,))


def test_without_a_scale_there_is_optical_flow_only():
    image, next_image, truth = simulated(camera_height=1.65)
    flow = estimate(image, next_image)
    assert_no_metres(flow, travel.NEEDS_SCALE)
    assert flow.scale_source == "none" and np.isnan(flow.ego_motion).all()
    assert np.nanmedian(np.linalg.norm(flow.optical_flow - truth.optical_flow, axis=-1)) < 1


def with_vehicle(depth, columns, right=0.0, ahead=0.0):
    """The result for a board that stands on the road and moves so many m/s, and its pixels."""
    image, next_image, truth = simulated(camera_height=1.65)
    foot = round(CAMERA.cy + CAMERA.fy * 1.65 / depth)
    box, left = (112, foot, *columns), depth - scale.travel(truth.ego_motion) + ahead / 10
    shift = CAMERA.fx * (rigid.rotation_vector(truth.ego_motion)[1] + right / 10 / left)
    flow = estimate(with_board(image, box), with_board(next_image, box, shift, depth / left), camera_height=1.65)
    return flow, np.s_[box[0] + 4 : box[1] - 10, box[2] + 5 : box[3] - 5]


@pytest.mark.parametrize(
    ("depth", "columns", "velocity"),
    [(8, (190, 280), (4, 0)), (8, (190, 280), (0, 10)), (12, (130, 185), (0, -12))],
    ids=["crossing", "driving ahead", "oncoming"],
)
def test_a_mover_gets_its_depth_and_velocity_from_its_foot(depth, columns, velocity):
    flow, inside = with_vehicle(depth, columns, *velocity)
    assert (flow.moving_mask[inside] == MOVING).mean() > 0.8
    assert np.nanmedian(flow.depth[inside]) == pytest.approx(depth, rel=0.15)
    on_it = np.zeros(flow.depth.shape, bool)
    on_it[inside] = True
    found = np.nanmedian(flow.velocity[on_it[::2, ::2].ravel()], 0)
    assert found[::2] == pytest.approx(velocity, abs=0.2 * np.hypot(*velocity) + 1)


def test_a_mover_whose_foot_is_out_of_view_gets_no_metres():
    image, next_image, _ = simulated(camera_height=1.65)
    box, inside = (112, 240, 170, 310), np.s_[125:225, 185:295]
    flow = estimate(with_board(image, box), with_board(next_image, box, 8), camera_height=1.65)
    assert (flow.moving_mask[inside] == MOVING).mean() > 0.8 and np.isnan(flow.depth[inside]).all()


def test_a_shadow_that_moves_over_the_road_is_no_mover():
    image, next_image, _ = simulated(camera_height=1.65)
    shade = np.ones((*image.shape[:2], 1))
    shade[165:185, 180:300] = 0.4
    flow = estimate((image * shade).astype(np.uint8), (next_image * shade).astype(np.uint8), camera_height=1.65)
    assert np.isfinite(flow.ego_motion).all() and not (flow.moving_mask[160:190, 175:305] == MOVING).any()


def test_a_low_vehicle_that_crosses_fast_is_followed():
    image, next_image, _ = simulated(camera_height=1.65)
    box, inside = (105, 130, 200, 270), np.s_[110:125, 208:262]
    flow = estimate(with_board(image, box), with_board(next_image, box, 40), camera_height=1.65)
    assert np.median(flow.optical_flow[inside], axis=(0, 1)) == pytest.approx((40, 0), abs=1)
    assert (flow.moving_mask[inside] == MOVING).mean() > 0.7


@pytest.mark.parametrize(("speed", "static"), [(0, 1), (2, 0)], ids=["parked", "slow"])
def test_a_slow_vehicle_in_the_next_lane_is_not_called_static(speed, static):
    flow, inside = with_vehicle(8, (300, 380), ahead=speed)
    assert (flow.moving_mask[inside] == STATIC).mean() == pytest.approx(static, abs=0.2)


def test_a_car_that_creeps_alongside_with_its_foot_out_of_view_is_not_called_static():
    flow, _ = with_vehicle(3, (290, 400), ahead=1.5)
    assert np.isfinite(flow.ego_motion).all() and (flow.moving_mask[125:190, 295:350] == STATIC).mean() < 0.1


def test_a_walker_along_a_wall_is_not_called_static():
    image, next_image, truth = simulated(camera_height=1.65)
    distance, shift = scale.travel(truth.ego_motion), CAMERA.fx * rigid.rotation_vector(truth.ego_motion)[1]
    for box, depth, step in ((20, 161, 300, 400), 11, 0), ((108, 166, 340, 358), 10, 0.1):
        image, next_image = (
            with_board(image, box),
            with_board(next_image, box, shift, depth / (depth - distance + step)),
        )
    flow = estimate(image, next_image, camera_height=1.65)
    assert (flow.moving_mask[112:148, 342:356] == STATIC).mean() < 0.1
    assert (flow.moving_mask[30:80, 310:390] == STATIC).mean() > 0.8


def test_a_ground_that_contradicts_the_landmarks_widens_the_error_and_a_vague_speed_confirms_none():
    ground = Distance(1.25, 0.04**2, scale.CAMERA_HEIGHT, trust=0)
    young = Distance(1.0, 0.03**2, scale.CAMERA_HEIGHT, trust=2).corrected(ground)
    assert young.metres == 1 and 2 * young.total_variance**0.5 > 0.23
    assert not Distance(1.0, 0.5**2, scale.CAMERA_HEIGHT, trust=0).corrected(ground).is_known


@pytest.mark.parametrize("weakness", [{"patches": 45}, {"support": 0.3}, {"error": 0.058}])
def test_a_weak_ground_gives_a_speed_only_once_a_second_frame_agrees(weakness):
    found, clear = scale.Scale(1.0, scale.CAMERA_HEIGHT), Road(np.array([0, 0.6, 0]), 1.65, 0.02, 1.0, 200, 0.0)
    first = Distance.measured(found, replace(clear, **weakness))
    assert Distance.measured(found, clear).is_known and not first.is_known
    assert first.by_landmarks(1.0, 1e-4).corrected(first).is_known


@pytest.mark.parametrize("yaw", [0, 0.02], ids=["standing", "turning"])
def test_without_parallax_there_is_flow_and_a_mask_but_no_depth(yaw):
    image, box = simulated(camera_height=1.65)[0], (100, 170, 200, 300)
    turn = CAMERA.matrix @ rigid.from_vectors([0, yaw, 0], np.zeros(3))[:3, :3] @ np.linalg.inv(CAMERA.matrix)
    turned = cv2.warpPerspective(with_board(image, box, 4), turn, (480, 240), borderMode=cv2.BORDER_REPLICATE)
    flow = estimate(noisy(with_board(image, box)), noisy(turned, 1), camera_height=1.65)
    assert_no_metres(flow, travel.NO_PARALLAX)
    assert np.isnan(flow.ego_motion).all()
    assert np.median(flow.optical_flow[:80, 180:300, 0]) == pytest.approx(yaw * CAMERA.fx, abs=0.3)
    assert (flow.moving_mask[105:165, 205:295] == MOVING).mean() > 0.9
    assert (flow.moving_mask[:80] == MOVING).mean() < 0.02


@pytest.mark.parametrize("motion", [{"shift": 8}, {"zoom": 1.03}, {}], ids=["crossing", "closing", "moving along"])
def test_a_truck_that_fills_the_view_is_not_taken_for_the_world(motion):
    image, next_image, _ = simulated(camera_height=1.65)
    box = (0, 240, 30, 450)
    flow = estimate(with_board(image, box), with_board(next_image, box, **motion), camera_height=1.65)
    assert flow.problems and np.isnan(flow.ego_motion).all() and np.isnan(flow.depth).all()


@pytest.mark.parametrize("level", [0, 128], ids=["black", "bare wall"])
def test_a_blank_image_gives_nothing(level):
    image = simulated(camera_height=1.65)[0]
    flow = estimate(image, noisy(np.full_like(image, level)), camera_height=1.65)
    assert_no_metres(flow, results.BLANK)
    assert np.isnan(flow.optical_flow).all()


def test_a_camera_that_freezes_at_speed_gives_no_standstill_and_no_leap():
    images = [drive().image(index) for index in (0, 1, 1, 1, 4, 5)]
    flows = run([noisy(image, seed) for seed, image in enumerate(images)], camera_height=1.65)
    assert [results.FROZEN in flow.problems for flow in flows] == [False, True, True, True, False]
    assert all(np.isnan(flow.ego_motion).all() for flow in flows[1:4])


def test_a_frozen_image_has_no_flow_unless_odometry_shows_it_to_be_stale():
    image, _, truth = simulated(camera_height=1.65)
    flow = estimate(image, image, camera_height=1.65)
    assert_no_metres(flow, results.FROZEN)
    assert not flow.optical_flow.any() and np.isnan(flow.ego_motion).all()
    flow = estimate(image, image, odometry=truth.ego_motion)
    assert np.isnan(flow.optical_flow).all() and np.allclose(flow.ego_motion, truth.ego_motion)
    re_encoded = cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_COLOR)
    assert np.isnan(estimate(image, re_encoded, odometry=truth.ego_motion).optical_flow).all()


@pytest.mark.parametrize("size", [(40, 40), (97, 41), (480, 240)])
def test_unrelated_images_give_no_metres(size):
    images = np.random.default_rng(0).integers(0, 256, (2, size[1], size[0], 3), np.uint8)
    flow = estimate(*images, CAMERA.resized(*size), camera_height=1.65)
    assert flow.problems and np.isnan(flow.depth).all() and np.isnan(flow.ego_motion).all()


def test_a_large_image_gives_results_at_its_own_size_and_a_small_cloud():
    image, next_image, truth = simulated(camera_height=1.65)
    large = (cv2.resize(picture, (1920, 960)) for picture in (image, next_image))
    flow = estimate(*large, CAMERA.resized(1920, 960), camera_height=1.65)
    assert flow.depth.shape == flow.moving_mask.shape == flow.optical_flow.shape[:2] == (960, 1920)
    assert len(flow.points) == len(flow.moving) == 240 * 120
    assert scale.travel(flow.ego_motion) == pytest.approx(scale.travel(truth.ego_motion), rel=0.06)


@pytest.mark.parametrize("height", [0, -1.65, 1650, float("nan"), "1.65", True])
def test_an_impossible_height_is_refused(height):
    with pytest.raises(SceneFlowError, match="camera_height must be"):
        sf.create_estimator("geometric-mono", CAMERA, camera_height=height)


def test_it_does_not_import_torch():
    code = "import sys, sceneflow_perception.monocular.triangulated_scene; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


# The distances are those of the LiDAR's sweeps, registered by point-to-plane ICP.
@pytest.mark.parametrize(
    ("calibration", "images", "sweeps", "distances"),
    [
        (
            "kitti_tracking/training/calib/0001.txt",
            "kitti_tracking/training/image_02/0001/*.png",
            "kitti_tracking/training/velodyne/0001/*.bin",
            {0: 1.119, 5: 1.111, 10: 1.102},
        ),
        (
            "kitti_raw/2011_09_26",
            "kitti_raw/*/*/image_02/data/*.png",
            "kitti_raw/*/*/velodyne_points/data/*.bin",
            {0: 0.243, 6: 0.236, 12: 0.227},
        ),
    ],
    ids=["past parked cars", "in dense traffic"],
)
def test_real_drives_agree_with_the_lidar(data, calibration, images, sweeps, distances):
    calibration = read_kitti_calibration(data / calibration)
    images, sweeps, camera = sorted(data.glob(images)), sorted(data.glob(sweeps)), calibration.camera(1242, 375)
    for index, distance in distances.items():
        flow = estimate(read_image(images[index]), read_image(images[index + 1]), camera, camera_height=1.65)
        assert scale.travel(flow.ego_motion) == pytest.approx(distance, rel=0.1)
        points = rigid.apply(calibration.lidar_to_camera, np.fromfile(sweeps[index], np.float32).reshape(-1, 4)[:, :3])
        points = points[camera.sees(points)]
        assert_depth(at_pixels(flow.depth, camera.project(points)), points[:, 2], coverage=0.1)


def test_parked_cars_and_a_passing_tanker_are_not_taken_for_the_road(data):
    def first_images(pattern):
        return [read_image(path) for path in sorted(data.glob(pattern))[:3]]

    camera = read_kitti_calibration(data / "kitti_raw/2011_09_26").camera(1242, 375)
    on_its_side = sf.Camera(375, 1242, camera.fy, camera.fx, 374 - camera.cy, camera.cx)
    images = [np.rot90(image, 3) for image in first_images("kitti_tracking/training/image_02/0001/*.png")]
    assert scale.travel(run(images, on_its_side, camera_height=1.65)[-1].ego_motion) == pytest.approx(1.12, rel=0.05)
    images = [image[:, 560:] for image in first_images("kitti_raw/*/*/image_02/data/*.png")]
    for flow in run(images, replace(camera, width=682, cx=camera.cx - 560), camera_height=1.65):
        assert not abs(flow.ego_motion[2, 3] + 0.24) > 0.036  # right, or unknown


@pytest.mark.parametrize("scene", ["000027", "000151"])
def test_real_static_scenes_agree_with_their_ground_truth(data, scene):
    folder = data / "kitti_2012" / "training"
    image, next_image = (read_image(folder / "image_0" / f"{scene}_{frame}.png") for frame in (10, 11))
    calibration = read_kitti_calibration(folder / "calib" / f"{scene}.txt", camera=0)
    camera = calibration.camera(*image.shape[1::-1])
    flow = estimate(image, next_image, camera, camera_height=1.65)
    disparity = read_kitti_disparity(folder / "disp_occ" / f"{scene}_10.png")
    assert_depth(flow.depth, camera.fx * calibration.baseline / disparity, coverage=0.5)
    errors = np.linalg.norm(flow.optical_flow - read_kitti_flow(folder / "flow_occ" / f"{scene}_10.png"), axis=-1)
    assert np.nanmedian(errors) < 1.5 and (flow.moving_mask == MOVING).mean() < 0.08


def test_a_real_car_that_creeps_ahead_in_traffic_moves(data):
    camera = read_kitti_calibration(data / "kitti_raw/2011_09_26").camera(1242, 375)
    images = sorted(data.glob("kitti_raw/*/*/image_02/data/*.png"))[:2]
    flow = estimate(*map(read_image, images), camera, camera_height=1.65)
    car = np.s_[215:300, 565:690]
    assert (flow.moving_mask[car] == MOVING).mean() > 0.5
    assert not (np.abs(flow.depth[car] - 7.8) > 2).any()  # as the LiDAR has it, or unknown
