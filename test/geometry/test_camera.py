import cv2
import numpy as np
import pytest

from sceneflow_perception import Camera, SceneFlowError
from sceneflow_perception.geometry import rigid

CAMERA = Camera(640, 480, 500.0, 450.0, 300.0, 250.0)


def test_lifting_undoes_projection():
    points = np.random.default_rng(0).uniform((-5, -5, 1), (5, 5, 50), (100, 3))
    np.testing.assert_allclose(CAMERA.lift(CAMERA.project(points), points[:, 2]), points)


def test_sees_only_finite_points_ahead_and_inside():
    points = np.array([[0, 0, 5], [0, 0, -5], [0, 0, 0], [50, 0, 5], [np.nan, 0, 5], [0, 0, np.inf]])
    assert CAMERA.sees(points).tolist() == [True, False, False, False, False, False]


def test_resized_camera_follows_opencv():
    small = CAMERA.resized(160, 240)
    came_from = cv2.resize(CAMERA.pixel_grid(), (160, 240))[100, 70]
    np.testing.assert_allclose(small.project(CAMERA.lift(came_from, np.float64(7))), (70, 100), atol=1e-3)


@pytest.mark.parametrize("values", [(0, 480, 500, 500, 1, 1), (640, 480, 0, 500, 1, 1), (9000, 9000, 500, 500, 1, 1)])
def test_impossible_cameras_are_refused(values):
    with pytest.raises(SceneFlowError):
        Camera(*values)


def test_numpy_scalars_and_whole_floats_become_plain_numbers():
    camera = Camera(np.uint16(640), 480.0, *np.array([500, 500, 320, 240]))
    assert repr(camera) == "Camera(width=640, height=480, fx=500.0, fy=500.0, cx=320.0, cy=240.0)"
    with pytest.raises(SceneFlowError, match="whole pixels"):
        Camera(640.5, 480, 500, 500, 320, 240)


@pytest.mark.parametrize("shape", [(3,), (0, 3), (7, 3), (4, 5, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rigid_motion_of_any_array(shape, dtype):
    motion = rigid.from_vectors(np.array([0.1, -0.4, 0.2]), np.array([1, 2, 3]))
    points = np.random.default_rng(0).normal(size=shape).astype(dtype)
    moved = rigid.apply(motion, points)
    assert moved.dtype == dtype
    np.testing.assert_allclose(moved, points @ motion[:3, :3].T + motion[:3, 3], atol=1e-5)
    np.testing.assert_allclose(rigid.apply(rigid.invert(motion), moved), points, atol=1e-5)
