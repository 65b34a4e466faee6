import numpy as np
import pytest
from scipy.spatial import KDTree
from support.boxes import GROUND, World, car, spinning, street

from sceneflow_perception import sweep
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MOVING, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.sweep.neighbours import VERTICAL, Neighbours

WORLD = World([car((12, 3), (-8, 0)), *street()], 5)


def test_neighbours_agree_with_a_tree():
    points, queries = np.random.default_rng(0).uniform(-1, 1, (2, 3000, 3)).astype(np.float32) * np.float32([4, 4, 40])
    gaps, rows = KDTree(points * [1, 1, VERTICAL]).query(queries * [1, 1, VERTICAL], distance_upper_bound=0.6)
    assert np.array_equal(Neighbours(points).nearest(queries, 0.6), np.where(np.isfinite(gaps), rows, -1))
    assert np.array_equal(Neighbours(points).covers(queries, 0.6), np.isfinite(gaps))


def test_reflections_do_not_sink_a_sloping_ground():
    points, hits = WORLD.see(0)
    points[:, 2] += 0.06 * np.maximum(points[:, 0] - 5, 0)
    heights = sweep.prepare(0, np.r_[points, [[9, 2, -5], [10, 2, -4], [10, 3, -6]]]).return_heights[:-3]
    assert np.mean(np.abs(heights[hits == GROUND]) < 0.2) > 0.99
    assert np.mean(heights[hits == 0] > 0.2) > 0.9


def test_a_steep_ramp_is_ground_and_the_car_on_it_is_not():
    points, hits = World([car((12, 3))], rays=spinning(64, 720, -24, -4)).see(0)
    points[:, 2] += 0.15 * np.maximum(points[:, 0] - 7, 0)
    heights = sweep.prepare(0, points).return_heights
    assert np.mean(heights[(hits == GROUND) & (points[:, 0] > 7)] < 0.2) > 0.97
    assert np.mean(heights[hits == 0] > 0.2) > 0.9


@pytest.mark.parametrize("rotation", [(np.pi / 2, 0, 0), (0, -np.pi / 2, 0), (0, 0.8, 0)])
def test_the_road_is_found_beside_a_lidar_that_lies_on_its_side(rotation):
    turn = rigid.from_vectors(rotation, np.zeros(3))
    assert sweep.prepare(0, rigid.rotate(turn, WORLD.see(0)[0])).up == pytest.approx(turn[:3, 2], abs=0.01)


def test_missing_and_doubled_returns_change_nothing():
    junk = np.float32([[np.nan] * 3, [0, 0, 0], [np.inf, 0, 0], [1e30, 1e30, 0]]).repeat(500, 0)
    scene = WORLD.run([0, 0.1], spoil=lambda points: np.r_[points, points, junk])[0].scene
    (clean,) = WORLD.run([0, 0.1])
    assert (scene.verdicts[-len(junk) :] == UNKNOWN).all()
    assert np.mean(scene.verdicts[: len(clean.hits)] == clean.scene.verdicts) > 0.99
    assert scene.objects[0].velocity == pytest.approx([-8, 0, 0], abs=0.4)


def test_a_wedge_is_enough():
    (result,) = WORLD.run([0, 0.1], spoil=lambda points: points * (points[:, :1] > np.abs(points[:, 1:2])))
    assert abs(result.ego_error[0]) < 0.01 and result.share(0, MOVING) > 0.9


@pytest.mark.parametrize("count", [0, 1, 7, 60])
@pytest.mark.parametrize("odometry", [False, True])
def test_a_sweep_of_next_to_nothing_is_survived(count, odometry):
    counts = iter([None, count, count, None, None])
    priors = (lambda motion: [(motion, 1e-4 * np.eye(6))]) if odometry else None
    results = WORLD.run(np.arange(5) / 10, spoil=lambda points: points[: next(counts)], priors=priors)
    assert len(results[1].scene.verdicts) == count and not results[1].scene.objects
    assert all(not result.ego.known or result.chi_squared < 22 for result in results)
    assert all(result.ego.known for result in results) or not odometry
    assert results[-1].share(0, MOVING) > 0.9


def test_a_body_box_is_ignored():
    points, hits = WORLD.see(0)
    scan = sweep.prepare(0, points, body_box=np.array([[9, 1, -1.6], [15, 5, 1]]))
    assert (scan.voxel[hits == 0] < 0).all() and (scan.voxel[hits > 0] >= 0).mean() > 0.9


@pytest.mark.parametrize(("points", "up"), [(np.zeros((5, 2)), None), (np.zeros((5, 3)), (0, 0, 0))])
def test_bad_input_is_named(points, up):
    with pytest.raises(SceneFlowError, match=r"N×3|not a direction"):
        sweep.prepare(0, points, up)


def test_a_planar_lidar_is_not_taken_to_see_ground():
    (result,) = World(WORLD.boxes, 5, height=1, rays=spinning(1, 2000, 0, 0)).run([0, 0.1])
    assert not result.ego.known and (result.scene.verdicts == UNKNOWN).all()
