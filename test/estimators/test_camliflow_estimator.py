"""CamLiFlow on what real sensors give. The weights are untrained, so these test handling, not accuracy."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from support.weights import small_camliflow, write_recipe_checkpoint, write_small_camliflow

import sceneflow_perception as sf
from sceneflow_perception.flow.camliflow import NOT_FINITE, TOO_FEW_POINTS
from sceneflow_perception.flow.network_cloud import network_cloud
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA as CAMERA
from sceneflow_perception.flow.warm_up import warm_up_frames
from sceneflow_perception.rigid_scene import camera_scene, repeats

KITTI = sf.Camera(1242, 375, 721.5, 721.5, 609.6, 172.9)
FRAMES = warm_up_frames(3)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_small_camliflow(tmp_path_factory.mktemp("camliflow") / "small.safetensors")


def estimate(weights, frames=FRAMES[:2], camera=CAMERA, refine=False, **options):
    return sf.create_estimator("camliflow", camera, weights=weights, device="cpu", refine=refine, **options).estimate(
        frames
    )


def with_points(change):
    return [replace(frame, points=change(frame.points)) for frame in FRAMES[:2]]


def assert_complete(result, camera, points):
    assert result.optical_flow.shape == (camera.height, camera.width, 2)
    assert result.optical_flow.dtype == result.displacement.dtype == np.float32
    np.testing.assert_array_equal(result.points, points)
    assert result.displacement.shape == points.shape
    assert np.isfinite(result.optical_flow).all()
    assert np.isfinite(result.displacement).all()


def sixteen_beams():
    """Level beams 2° apart, over ground 1.6 m below and a wall 15 m ahead."""
    azimuth, elevation = np.radians(np.meshgrid(np.arange(-45, 45, 0.2), np.arange(-15, 16, 2)))
    rays = np.stack([np.tan(azimuth), -np.tan(elevation) / np.cos(azimuth), np.ones_like(azimuth)], -1).reshape(-1, 3)
    sweep = rays * np.minimum(1.6 / np.maximum(rays[:, 1:2], 1e-6), 15)
    return sweep[KITTI.sees(sweep)].astype(np.float32)


def test_the_bare_estimator_computes_what_the_authors_model_does(specs, tmp_path):
    vectors = np.load(specs / "camliflow" / "parity_small.npz")
    f, cx, cy = vectors["intrinsics"].tolist()
    camera = sf.Camera(250, 120, f, f, cx, cy)
    frames = [sf.Frame(t * 100_000_000, vectors[f"image{t}"], vectors[f"pc{t}"]) for t in (1, 2)]
    result = estimate(write_recipe_checkpoint(tmp_path / "kitti.pt", specs, gain=1.0), frames, camera)
    flow_errors = np.linalg.norm(result.optical_flow - vectors["flow2d"], axis=-1)
    point_errors = np.linalg.norm(result.displacement - vectors["flow3d"][camera.sees(vectors["pc1"])], axis=-1)
    assert (np.percentile(flow_errors, [50, 99]) <= (5e-5, 2e-4)).all()
    assert (np.percentile(point_errors, [50, 99]) <= (2e-5, 1e-4)).all()
    assert np.isnan(result.velocity).all()


def test_a_stream_encodes_each_frame_once_and_keeps_no_history(weights):
    estimator, encoded = sf.create_estimator("camliflow", CAMERA, weights=weights, device="cpu", refine=False), []
    estimator._runner.network.encoder.register_forward_hook(lambda *_: encoded.append(1))
    first, _, last = map(estimator.step, FRAMES)
    assert first is None
    assert len(encoded) == 3
    np.testing.assert_array_equal(last.displacement, estimate(weights, FRAMES[1:]).displacement)


def test_refinement_gives_ego_motion(weights):
    result = estimate(weights, refine=True)
    assert_complete(result, CAMERA, FRAMES[0].points)
    assert result.ego_motion[2, 3] == pytest.approx(-0.4, abs=0.03)
    assert np.median(np.linalg.norm(result.velocity, axis=1)) < 0.01


@pytest.mark.parametrize(
    ("image", "warning"),
    [(0 * FRAMES[1].image, camera_scene.BLANK_IMAGE), (FRAMES[0].image, camera_scene.FROZEN_IMAGE)],
)
def test_with_a_dead_camera_the_lidar_goes_on(weights, image, warning):
    result = estimate(weights, [FRAMES[0], replace(FRAMES[1], image=image)], refine=True)
    assert result.problems == (warning,) and np.isnan(result.optical_flow).all()
    assert result.ego_motion[2, 3] == pytest.approx(-0.4, abs=0.03)
    assert np.nanmedian(np.linalg.norm(result.velocity, axis=1)) < 0.01


def test_a_frozen_lidar_leaves_only_the_odometry_and_optical_flow(weights):
    frames = [FRAMES[0], replace(FRAMES[1], points=FRAMES[0].points)]
    result = estimate(weights, frames, refine=True)
    assert result.problems == (repeats.FROZEN_LIDAR,) and np.isfinite(result.optical_flow).all()
    assert np.isnan(result.displacement).all() and result.ego_motion[2, 3] == pytest.approx(-0.4)
    assert np.isnan(estimate(weights, [replace(frame, pose=None) for frame in frames], refine=True).ego_motion).all()


def test_points_out_of_view_change_nothing(weights):
    strays = np.array([[0, 0, 0], [1, 0, -5], [900, 0, 1], [np.nan, 0, 5], [0, 0, np.inf]], np.float32)
    clean, result = estimate(weights), estimate(weights, with_points(lambda points: np.concatenate([strays, points])))
    assert_complete(result, CAMERA, clean.points)
    np.testing.assert_array_equal(result.optical_flow, clean.optical_flow)


def test_a_cloud_padded_with_zeros_to_the_networks_size_is_still_filtered(weights):
    frames = with_points(lambda points: np.pad(points[::20], ((0, 512 - len(points[::20])), (0, 0))))
    assert_complete(estimate(weights, frames), CAMERA, FRAMES[0].points[::20])


def test_the_order_and_repetition_of_points_change_nothing(weights):
    clean, result = estimate(weights), estimate(weights, with_points(lambda points: np.tile(points[::-1], (2, 1))))
    np.testing.assert_array_equal(result.optical_flow, clean.optical_flow)
    np.testing.assert_array_equal(result.displacement[: len(clean.points)], clean.displacement[::-1])


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("counts", [(0, 0), (1, 5), (40, None), (None, 0)])
def test_a_tiny_sweep_still_gives_optical_flow(weights, counts, refine):
    frames = [replace(frame, points=frame.points[:count]) for frame, count in zip(FRAMES, counts, strict=False)]
    result = estimate(weights, frames, refine=refine)
    assert TOO_FEW_POINTS in result.problems
    assert np.nanmedian(result.optical_flow[65:100, 190:230, 0]) == pytest.approx(0.3 * 240 / 6.6, abs=1)  # the board
    assert result.displacement.shape == frames[0].points.shape
    if counts != (None, 0) or not refine:  # what is known comes from the odometry and the images
        assert not result.moving.any() and not np.nan_to_num(result.velocity).round(2).any()
    assert refine or np.isnan(result.displacement).all()


@pytest.mark.parametrize("refine", [False, True])
def test_weights_that_overflow_give_nan_and_a_warning(tmp_path, refine):
    network = small_camliflow()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter *= 1e4
    result = estimate(write_small_camliflow(tmp_path / "huge.safetensors", network), refine=refine)
    assert result.problems == (NOT_FINITE,)
    if refine:
        sensors = sf.create_estimator("geometric", CAMERA).estimate(FRAMES[:2])
        np.testing.assert_array_equal(result.displacement, sensors.displacement)
    else:
        assert np.isnan(result.optical_flow).all() and np.isnan(result.displacement).all()


@pytest.mark.parametrize(
    ("size", "refine", "network_size"),
    [
        ((48, 41), False, (41, 48)),
        ((200, 333), True, (333, 200)),  # fx and fy differ eightfold
        ((1226, 370), True, (376, 1242)),
        ((1226, 370), False, (370, 1226)),
        ((1920, 1080), True, (540, 960)),
    ],
)
def test_other_image_sizes(weights, size, refine, network_size):
    camera = CAMERA.resized(*size)
    frames = [replace(frame, image=cv2.resize(frame.image, size)) for frame in FRAMES[:2]]
    estimator = sf.create_estimator("camliflow", camera, weights=weights, device="cpu", refine=refine)
    window = [estimator.keyframe(frame) for frame in frames]
    assert_complete(estimator.register(window), camera, FRAMES[0].points)
    assert window[1].exposures[""].features().features.image_size == network_size


def test_flow_from_a_scaled_image_is_in_the_cameras_pixels(weights):
    large = [replace(frame, image=frame.image.repeat(2, 0).repeat(2, 1)) for frame in FRAMES[:2]]
    result = estimate(weights, large, CAMERA.resized(832, 256), max_pixels=416 * 128)
    np.testing.assert_allclose(result.optical_flow.mean((0, 1)), 2 * estimate(weights).optical_flow.mean((0, 1)), 0.02)


def test_sparse_beams_are_filled_in_on_their_surfaces():
    sweep = sixteen_beams()[::2]
    cloud = network_cloud(KITTI, sweep, 8192)
    assert len(sweep) < 4096
    assert len(np.unique(cloud, axis=0)) == 8192
    assert KITTI.sees(cloud).all()
    off_surface = np.minimum(np.abs(cloud[:, 1] - 1.6), np.abs(cloud[:, 2] - 15))
    assert np.percentile(off_surface, 85) < 1e-3  # the rest cut the corner between ground and wall
    assert off_surface.max() < 15 * np.radians(2)  # by less than the gap between beams
    elevation = np.degrees(np.arctan2(cloud[:, 1], np.hypot(cloud[:, 0], cloud[:, 2])))
    assert np.mean(np.abs(elevation % 2 - 1) > 0.3) > 0.4  # between the beams


def test_a_single_scan_line_is_filled_in():
    line = np.column_stack([np.linspace(-4, 4, 300), np.zeros(300), np.full(300, 10)]).astype(np.float32)
    cloud = network_cloud(KITTI, line, 8192)
    assert len(np.unique(cloud, axis=0)) == 8192
    assert np.abs(cloud[:, 1:] - (0, 10)).max() < 0.02


def test_hidden_far_and_high_points_are_kept_from_the_network():
    wall = KITTI.lift(KITTI.pixel_grid()[150::4, :600:4].reshape(-1, 2), np.full(57 * 150, 10, np.float32))
    hidden, far, high = [-8, 2, 20], [20, 0, 95], [5, -2, 12]
    cloud = network_cloud(KITTI, np.concatenate([wall, [hidden, far, high]], dtype=np.float32), len(wall) + 3)
    np.testing.assert_allclose(cloud[:, 2], 10, atol=1e-4)


def test_the_limits_for_a_car_do_not_blind_another_rig():
    from_above = KITTI.lift(KITTI.pixel_grid()[150::8, ::8].reshape(-1, 2), np.full(29 * 156, 120, np.float32))
    assert network_cloud(KITTI, from_above, 8192).shape == (8192, 3)
