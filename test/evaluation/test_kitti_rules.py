import numpy as np
import pytest

from sceneflow_perception import Camera
from sceneflow_perception.evaluation.kitti import write_submission
from sceneflow_perception.evaluation.kitti_background import move_rigidly, refine_background
from sceneflow_perception.evaluation.kitti_rules import fill_holes, kitti_metrics
from sceneflow_perception.evaluation.metrics import Tally, interpolate, outlier_ratio
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.flow_files import read_kitti_disparity, read_kitti_flow
from sceneflow_perception.io.kitti_scenes import KittiScene, Maps

_ = np.nan


def maps(first, second, across):
    return Maps(np.array([first], float), np.array([second], float), np.array([[[u, 0] for u in across]], float))


def test_the_devkits_sample_scores_as_in_its_matlab_and_its_evaluator(data):
    folder = data / "kitti_scene_flow/devkit/matlab/data"
    estimate, truth = (
        Maps(*[read_kitti_disparity(folder / f"disp_{kind}.png")] * 2, read_kitti_flow(folder / f"flow_{kind}.png"))
        for kind in ("est", "gt")
    )
    unfilled = outlier_ratio(np.nan_to_num(estimate.disparity, nan=-1), truth.disparity)
    assert 100 * np.mean(unfilled[np.isfinite(truth.disparity)] > 1) == pytest.approx(13.623, abs=5e-4)
    right = np.broadcast_to(np.arange(truth.disparity.shape[1]) > 700, truth.disparity.shape)
    scores = kitti_metrics(estimate, truth, foreground=right).means()
    # From evaluate_scene_flow.cpp, which fills holes, with the same foreground.
    official = {"d1_all": 13.6213, "fl_all": 20.6879, "sf_all": 22.8231, "sf_bg": 29.0702, "sf_fg": 8.5609}
    assert {key: scores[key] for key in official} == pytest.approx(official, abs=1e-4)


def test_an_outlier_exceeds_both_limits():
    truth, estimate = np.array([[10, 10, 100, 100, _]]), np.array([[13, 13.1, 105, 105.1, 0]])
    assert (outlier_ratio(estimate, truth) > 1).tolist() == [[False, True, False, True, False]]


def test_holes_are_filled_as_the_evaluator_fills_them():
    holes = np.array([[_, _, _, _, _], [_, 7, _, 3, _], [_, _, _, _, _], [1, _, _, 9, 2], [_, _, _, _, _]])
    assert fill_holes(holes).tolist() == [[7, 7, 3, 3, 3]] * 2 + [[-1] * 5] + [[1, 1, 1, 9, 2]] * 2
    assert fill_holes(np.array([[[1, 5], [_, _], [4, -2]]])).tolist() == [[[1, 5], [1, -2], [4, -2]]]


def test_scene_flow_counts_pixels_with_all_three_labels_and_any_outlier():
    truth = maps([9, 9, 9, 9, 9], [9, 9, 9, 9, _], [0, 0, 0, 0, 0])
    visible = maps([9, 9, 9, 9, 9], [9, 9, _, 9, _], [0, 0, 0, _, 0])
    estimate = maps([9, 9, 1, 9, 1], [9, 9, 9, 9, 9], [0, 5, 0, 5, 0])
    scores = kitti_metrics(estimate, truth, visible, np.array([[0, 1, 0, 0, 0]], bool)).means()
    expected = {"d1_all": 40, "d2_all": 0, "fl_all": 40, "sf_all": 75, "sf_fg": 100, "sf_noc": 50, "fl_occ": 100}
    assert {key: scores[key] for key in expected} == expected
    assert scores["sf_occ"] == 50  # the third pixel's outlier is in D1, which is not occluded there


def test_pooling_weighs_pixels_and_not_frames():
    total, other = Tally(), Tally()
    total.add("rate", np.array([True]))
    other.add("rate", np.array([False] * 3))
    total.merge(other)
    assert total.means() == {"rate": 25}


def test_interpolation_weighs_three_neighbours_by_inverse_distance():
    points = np.array([[1, 0, 0], [0, 2, 0], [0, 0, 4], [9, 9, 9]], np.float32)
    values = interpolate(points, np.eye(4, 3, dtype=np.float32), np.array([[0, 0, 0], [0, 2, 0], [_, _, _]]))
    np.testing.assert_allclose(values, [[4 / 7, 2 / 7, 1 / 7], [0, 1, 0], [_, _, _]], atol=1e-6)


@pytest.mark.parametrize(("forward", "changes"), [(1.5, True), (0.02, False)])
def test_the_refinement_makes_the_background_rigid_unless_the_camera_stands(forward, changes):
    camera, random = Camera(310, 94, 360, 360, 155, 40), np.random.default_rng(0)
    truth = move_rigidly(camera, random.uniform(5, 30, (94, 310)), rigid.from_vectors([0, 0.02, 0], [0, 0, -forward]))
    flow, labels = truth.flow + random.normal(0, 0.1, truth.flow.shape), np.full((94, 310), 7)
    flow[:10, :50] *= -1  # a mistake in the background
    flow[60:, 200:], labels[60:, 200:] = 9, 26  # a car
    truth.disparity[0, 0] = _
    refined = refine_background(camera, Maps(truth.disparity, truth.disparity, flow), labels)
    replaced = (labels == 7) & np.isfinite(truth.disparity) & changes
    np.testing.assert_array_equal(refined.flow[~replaced], flow[~replaced])
    np.testing.assert_allclose(refined.flow[replaced], truth.flow[replaced], atol=0.1)
    np.testing.assert_allclose(refined.next_disparity[replaced], truth.next_disparity[replaced], atol=0.05)


def test_a_submission_is_truncated_as_the_papers_were(tmp_path):
    scene, ones = KittiScene(tmp_path, 0), np.ones((2, 3), np.float32)
    write_submission(tmp_path, scene, Maps(ones * 1.003, ones * 300, np.dstack([ones * 1.015, ones * -1.001])))
    first, second = (read_kitti_disparity(tmp_path / name / scene.file_name())[0, 0] for name in ("disp_0", "disp_1"))
    assert (first, second) == (1, 256 - 1 / 256)
    assert read_kitti_flow(tmp_path / "flow" / scene.file_name())[0, 0].tolist() == [1, -1 - 1 / 64]
