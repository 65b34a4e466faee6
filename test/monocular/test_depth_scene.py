"""The scene around a monocular network. The simulator's truth, with known faults, stands in for the network."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

import sceneflow_perception as sf
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.frames import MOVING, STATIC
from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular import scale
from sceneflow_perception.monocular.depth_scene import CONTRADICTS_NETWORK, STILL_CAMERA
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.monocular.network.anchoring import UNANCHORED
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.simulation.rig import Rig
from sceneflow_perception.stages import Proposal

CAMERA, HEIGHT, GUESS = sf.Camera(480, 200, 340, 340, 239.5, 90), 1.65, 1.5
GRID, PIXELS = PointGrid(CAMERA), CAMERA.pixel_grid()
DRIVING, STANDING, CREEPING = 102, 109, 101  # seeds


@cache
def simulated(seed):
    drive = Drive(seed, Rig(CAMERA, beams=16, columns=64))
    frames = [sf.Frame(drive.stamp_ns(index), drive.image(index), pose=drive.pose(index)) for index in (12, 13, 14)]
    return frames, drive.pixel_truth(13), rigid.invert(frames[2].pose) @ frames[1].pose


def run(seed=DRIVING, spoil=lambda *fields: fields, odometry=False, **options):
    frames, truth, _ = simulated(seed)
    depth = np.where(truth.depth < 80, truth.depth, np.float32(np.nan))
    flow, depth, displacement = (
        field.astype(np.float32) for field in spoil(truth.optical_flow, depth, truth.displacement)
    )
    proposal = Proposal(flow, GRID.points(depth * GUESS), GRID.sample(displacement * GUESS), depth * GUESS)
    spec = replace(SPECS["raft-msf"], source="stages:FlowSource", network=None)
    estimator = Estimator(replace(choose_estimator("geometric-mono"), spec=spec, options=options), CAMERA)
    estimator.cameras[""].source.propose = lambda *_: proposal
    return estimator.estimate([frame if odometry else replace(frame, pose=None) for frame in frames])


@cache
def geometric():
    estimator = sf.create_estimator("geometric-mono", CAMERA, camera_height=HEIGHT)
    return [estimator.step(replace(frame, pose=None)) for frame in simulated(DRIVING)[0]][-1]


def outliers(result):
    return np.mean(~(np.linalg.norm(result.optical_flow - simulated(DRIVING)[1].optical_flow, axis=-1) < 2))


def true_velocity(seed):
    _, truth, motion = simulated(seed)
    points = GRID.points(np.where(truth.depth < 40, truth.depth, np.nan))
    return 10 * (rigid.apply(rigid.invert(motion), points + GRID.sample(truth.displacement)) - points)


def smooth_noise(seed):
    return cv2.resize(np.random.default_rng(seed).normal(size=(6, 12)), (CAMERA.width, CAMERA.height))


@pytest.mark.parametrize("source", [scale.CAMERA_HEIGHT, scale.ODOMETRY])
def test_a_good_network_improves_on_triangulation_in_metres(source):
    result, truth = run(odometry=True) if source == scale.ODOMETRY else run(camera_height=HEIGHT), simulated(DRIVING)[1]
    assert (result.scale_source, result.problems) == (source, ())
    assert outliers(result) < 0.7 * outliers(geometric())
    right, before = (
        np.mean(np.abs(each.depth / truth.depth - 1)[truth.depth < 80] < 0.1) for each in (result, geometric())
    )
    assert right > 0.9 and right > before + 0.1
    speed = np.linalg.norm(true_velocity(DRIVING), axis=1)
    assert np.nanmedian(np.linalg.norm(result.velocity - true_velocity(DRIVING), axis=1)[speed > 3]) < 1
    assert np.isfinite(result.velocity[speed > 3]).mean() > 0.8 and result.moving[speed < 0.1].mean() < 0.01


def test_the_learned_scale_is_published_on_request_only():
    plain, asked = run(), run(learned_scale=True)
    assert plain.scale_source == scale.NO_SCALE and outliers(plain) < outliers(geometric())
    assert all(np.isnan(field).all() for field in (plain.depth, plain.points, plain.velocity, plain.ego_motion))
    assert (asked.scale_source, asked.problems) == (scale.LEARNED, (UNANCHORED,))
    assert np.nanmedian(asked.depth / simulated(DRIVING)[1].depth) == pytest.approx(GUESS, rel=0.03)
    assert scale.travel(asked.ego_motion) == pytest.approx(GUESS * scale.travel(simulated(DRIVING)[2]), rel=0.03)


def test_triangulation_fills_what_lies_outside_the_window():
    def window(*fields):
        return [np.concatenate([field[:140], field[140:] * np.nan]) for field in fields]

    result = run(spoil=window, camera_height=HEIGHT)
    assert np.isfinite(result.optical_flow).all() and outliers(result) < outliers(geometric())
    assert np.mean(np.abs(result.depth / simulated(DRIVING)[1].depth - 1)[140:] < 0.1) > 0.3


def test_the_images_overrule_a_wrong_flow_and_a_wrong_depth():
    wrong_flow = run(spoil=lambda flow, *rest: (flow + 20 * smooth_noise(0)[..., None], *rest), camera_height=HEIGHT)
    np.testing.assert_allclose(wrong_flow.optical_flow, geometric().optical_flow, atol=1e-3)
    np.testing.assert_allclose(wrong_flow.depth, geometric().depth, atol=1e-3)
    wrong_depth = run(
        spoil=lambda flow, depth, step: (flow, depth * np.exp(smooth_noise(1)), step), camera_height=HEIGHT
    )
    assert np.nanmedian(np.abs(wrong_depth.depth / simulated(DRIVING)[1].depth - 1)) < 0.05
    assert wrong_flow.problems == wrong_depth.problems == (CONTRADICTS_NETWORK,)


def test_motion_that_a_depth_error_explains_is_neither_static_nor_moving():
    wall = np.zeros(PIXELS.shape[:2], bool)
    wall[10:80, 110:180] = True

    def too_near(flow, depth, displacement):
        """With the same flow, which makes the wall move along at a fifth of the camera's speed."""
        return flow, np.where(wall, 0.8, 1) * depth, np.where(wall, 0.8, 1)[..., None] * displacement

    assert np.mean(run(camera_height=HEIGHT).moving_mask[wall] == STATIC) > 0.9
    mask = run(spoil=too_near, camera_height=HEIGHT).moving_mask[wall]
    assert np.mean(mask == STATIC) < 0.15 and not (mask == MOVING).any()


@pytest.mark.parametrize("seed", [STANDING, CREEPING])
def test_without_parallax_the_networks_ground_gives_the_scale(seed):
    result, (_, truth, motion) = run(seed, camera_height=HEIGHT), simulated(seed)
    assert (result.scale_source, result.problems) == (scale.CAMERA_HEIGHT, (STILL_CAMERA,))
    assert np.mean(np.abs(result.depth / truth.depth - 1)[truth.depth < 80] < 0.05) > 0.8
    np.testing.assert_allclose(result.ego_motion, motion, atol=0.02)


def test_standing_with_odometry_alone_gives_the_ego_motion_but_no_depth():
    result = run(STANDING, odometry=True, learned_scale=True)
    assert np.allclose(result.ego_motion, np.eye(4), atol=1e-3) and np.isnan(result.depth).all()
