"""The camera scene's kernels, against plain NumPy and OpenCV."""

import cv2
import numpy as np
import pytest

from sceneflow_perception import Camera
from sceneflow_perception.geometry.visibility import rows_in_view
from sceneflow_perception.rigid_scene.piecewise.nearest import nearest_seed
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import enlarged
from sceneflow_perception.rigid_scene.piecewise.textures import NOISE_FLOOR, texture


@pytest.mark.parametrize("shape", [(5, 6), (47, 155)])
def test_texture_is_detail_over_contrast(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    detail = cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0) - cv2.blur(image.astype(np.float32), (9, 9))
    np.testing.assert_allclose(texture(image), detail / (cv2.blur(np.abs(detail), (9, 9)) + NOISE_FLOOR / 2), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 30), (30, 1), (40, 60)])
def test_each_cell_gets_about_the_nearest_seed(shape):
    seeds, chosen = np.full(shape, -1, np.int32), np.random.default_rng(0).choice(np.prod(shape), 9, replace=False)
    assert (nearest_seed(seeds) == -1).all()
    seeds.flat[chosen] = range(9)
    cells = np.indices(shape).reshape(2, -1).T
    distances = np.linalg.norm(cells[:, None] - cells[chosen], axis=-1)
    assert (distances[np.arange(len(cells)), nearest_seed(seeds).ravel()] <= 1.09 * distances.min(1)).all()


def test_a_seed_stops_at_an_edge():
    seeds, guide = np.full((9, 20), -1, np.int32), np.zeros((9, 20), np.uint8)
    seeds[4, [0, 19]], guide[:, 4:] = (0, 1), 255
    np.testing.assert_array_equal(nearest_seed(seeds, guide), guide > 0)


@pytest.mark.parametrize(("width", "height"), [(12, 8), (11, 7)])
def test_enlarged_flow_keeps_slopes_and_edges(width, height):
    camera = Camera(width, height, 10, 10, 5, 3)
    flow = 0.5 * camera.pixel_grid()
    flow[:, 6:] += 20
    error = np.abs(enlarged(flow[::2, ::2].copy(), camera) - flow)
    assert error.max() <= 0.5 and error[:7, :5].max() == error[:7, 6:11].max() == 0


def test_the_rows_in_view_are_those_that_the_camera_sees():
    camera, points = Camera(64, 48, 50, 40, 30, 20), np.random.default_rng(0).normal(0, 1, (5000, 3)).astype(np.float32)
    points[:4] = [[0, 0, np.inf], [np.nan, 0, 1], [0, 0, 0], [0, 0, 0.05]]
    np.testing.assert_array_equal(rows_in_view(camera, points), np.flatnonzero(camera.sees(points)))
