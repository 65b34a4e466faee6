"""A network's result at the wrong scale, made from the simulator's truth, through refinement and anchoring."""

from dataclasses import replace

import numpy as np
import pytest

from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.monocular import anchoring, scale
from sceneflow_perception.monocular.depth_scene import make_rigid
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.simulation.rig import Rig, scaled_camera

HEIGHT, GUESS = 1.1, np.float32(1.5)


@pytest.fixture(scope="module")
def scene():
    drive = Drive(0, Rig(camera=scaled_camera(416, 128), camera_height=HEIGHT, beams=16, columns=64))
    truth, grid = drive.pixel_truth(0), PointGrid(drive.camera, 2)
    depth = np.where(truth.depth < 80, truth.depth * GUESS, np.float32(np.nan))
    displacement = grid.sample(truth.displacement) * GUESS
    raw = SceneFlow.unrefined(drive.frame(0), drive.frame(1), truth.optical_flow, grid.points(depth), displacement)
    return make_rigid(drive.camera, replace(raw, depth=depth, scale_source=scale.LEARNED)), drive.truth(0)


@pytest.mark.parametrize("source", [scale.ODOMETRY, scale.CAMERA_HEIGHT])
def test_either_source_restores_metres(scene, source):
    guess, truth = scene
    flow = anchoring.anchor(guess, *((truth.ego_motion, None) if source == scale.ODOMETRY else (None, HEIGHT)))
    assert (flow.scale_source, flow.problems) == (source, ())
    assert np.nanmedian(flow.depth / truth.depth) == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(flow.ego_motion, truth.ego_motion, atol=0.03)
    assert np.nanmax(np.abs(flow.velocity[~flow.moving])) < 0.01
    np.testing.assert_array_equal(flow.optical_flow, guess.optical_flow)


def test_without_a_source_the_guess_stays_and_is_called_one(scene):
    flow = anchoring.anchor(scene[0], None, None)
    assert (flow.scale_source, flow.problems) == (scale.LEARNED, (anchoring.UNANCHORED,))
    np.testing.assert_array_equal(flow.depth, scene[0].depth)


def test_odometry_wins_over_a_wrong_height_and_says_so(scene):
    flow = anchoring.anchor(scene[0], scene[1].ego_motion, 2 * HEIGHT)
    assert (flow.scale_source, flow.problems) == (scale.ODOMETRY, (scale.SCALES_DIFFER,))


def test_odometry_that_runs_the_other_way_gives_no_scale(scene):
    backwards = rigid.invert(scene[1].ego_motion)
    flow = anchoring.anchor(scene[0], backwards, None)
    assert np.isnan(flow.depth).all() and np.isnan(flow.ego_motion).all()
    assert scale.CONTRADICTS_ODOMETRY in flow.problems
    flow = anchoring.anchor(scene[0], backwards, HEIGHT)
    assert (flow.scale_source, flow.problems) == (scale.CAMERA_HEIGHT, (scale.CONTRADICTS_ODOMETRY,))


def test_a_height_without_ground_in_view_gives_no_metres(scene):
    guess = scene[0]
    wall = guess.points / guess.points[:, 2:] * 8
    flow = anchoring.anchor(replace(guess, points=wall), None, HEIGHT)
    assert (flow.scale_source, flow.problems) == (scale.NO_SCALE, (anchoring.NO_ANCHOR,))
    assert np.isnan(flow.depth).all() and np.isnan(flow.velocity).all() and np.isfinite(flow.optical_flow).any()


def test_standing_still_odometry_gives_the_ego_motion_but_no_scale(scene):
    flow = anchoring.anchor(replace(scene[0], ego_motion=np.eye(4)), np.eye(4), None)
    assert np.array_equal(flow.ego_motion, np.eye(4)) and np.isnan(flow.depth).all()
    assert anchoring.STILL_CAMERA in flow.problems
